"""Scores the actor as it learns, chooses the policy to keep, and says when there is no need to go on."""

import math
import time
from dataclasses import asdict

from servoloop.core.arrays import Array, State
from servoloop.formats.policy.visits import Visits
from servoloop.learn.collector import Collector
from servoloop.learn.settings import Settings
from servoloop.learn.training.plateau import Milestone, has_levelled_off
from servoloop.learn.training.policy_files import PolicyFiles
from servoloop.sim.evaluation import Score, score

EVAL_SEED = 2**33
"""Added to the run's seed, so that no evaluation repeats a training episode."""
SOLVED_RATE = 0.99
CONFIRMING_EPISODES = 4
"""Success holds when it also shows in this many times the usual episodes, all new."""
PLAY_OFF_SHARE = 0.25
"""Of the steps trained: the most that each of two policies plays in short episodes at the end."""
PLAY_OFF_EVALUATIONS = 20
"""And no more than the steps of so many evaluations."""


class Evaluations:
    """Each evaluation gives a snapshot: its `score` and `steps`, with the actor that earned them."""

    def __init__(self, settings: Settings, collector: Collector, policies: PolicyFiles) -> None:
        self._settings = settings
        self._collector = collector
        self._policies = policies
        self.solved = False
        self.levelled_off = False
        self.last: State | None = None
        """The `steps` and the `score` of the newest evaluation."""
        self.duration_s = 0.0
        """How long the newest evaluation took."""
        # The best of the scheduled evaluations. The extra one at a stop may be kept but never changes this, so that a
        # resumed run makes the same choices as one that was never stopped.
        self._best: State | None = None
        self._newest: State | None = None
        self._next_at = settings.eval_every
        self._scored_steps = 0
        self._marks: list[Milestone] = []

    @property
    def is_due(self) -> bool:
        return self._collector.steps >= self._next_at

    def scheduled(self) -> State:
        """Evaluate, and plan the next evaluation. Returns the best snapshot so far."""
        settings, steps = self._settings, self._collector.steps
        budgeted = settings.has_budget
        self._scored_steps = 0
        candidate = self._evaluate(may_solve=not budgeted)
        gap_for_share = round(self._scored_steps / settings.eval_share) if budgeted else 0
        self._next_at = steps + max(settings.eval_every, steps // 10, gap_for_share)
        self._best = self._better(candidate, self._best)
        result = Score(**candidate["score"])
        standard_error = result.return_std / math.sqrt(max(1, result.episodes))
        self._marks.append(Milestone(steps, result.return_mean, standard_error, *self._collector.return_sums.tolist()))
        # A robot has a success to wait for. So has an environment that defines one, until it has had some.
        may_level_off = not (self._collector.target.robot or settings.anneal_lr or self.solved)
        self.levelled_off = may_level_off and self._best["score"]["success_rate"] != 0 and has_levelled_off(self._marks)
        return self._best

    def at_stop(self) -> State:
        """Evaluate once more. Returns the better of that snapshot and the best scheduled one."""
        return self._better(self._evaluate(may_solve=False), self._best)

    def play_off(self, kept: State, rate_is_zero: bool) -> State:
        """The best score of many may be luck. So that policy and the last play more episodes, all new, which decide.

        They do so if the rate has fallen to zero, since the last is then likely the best, and if episodes are short,
        since more of them then cost little. Those are many enough to replace the winner's score, too.
        """
        settings, newest = self._settings, self._newest
        if newest is None or kept["confirmed"]:
            return kept
        are_short = newest["score"]["episodes"] > settings.eval_episodes
        finalists = [newest] if newest is kept else [newest, kept]
        if not (are_short or (rate_is_zero and len(finalists) > 1)):
            return kept
        episodes, seed = CONFIRMING_EPISODES * settings.eval_episodes, EVAL_SEED * 3 + settings.seed
        steps = min(PLAY_OFF_EVALUATIONS * settings.eval_steps, round(PLAY_OFF_SHARE * self._collector.steps))

        def replayed(snapshot: State) -> State:
            act = self._policies.acting(snapshot["actor"])
            result = score(self._collector.target, act, episodes, seed, threads=settings.threads, steps=steps)
            return snapshot | {"score": asdict(result)}

        rescored = [replayed(snapshot) for snapshot in finalists]
        winner = 0 if self._is_no_worse(rescored[0], rescored[-1]) else 1
        return rescored[winner] if are_short else finalists[winner]

    def state(self) -> State:
        stopping = {"solved": self.solved, "levelled_off": self.levelled_off, "marks": self._marks}
        return stopping | {"best": self._best, "last": self.last, "next_eval": self._next_at}

    def restore(self, state: State) -> None:
        self.solved = state["solved"]
        self.levelled_off = state.get("levelled_off", False)
        self._marks = [Milestone(*each) for each in state.get("marks", [])]
        self._best = state["best"]
        self._next_at = state["next_eval"]
        self.last = state.get("last")

    def _evaluate(self, may_solve: bool) -> State:
        """Score the current actor, on the same episodes as every other."""
        settings, steps, robot = self._settings, self._collector.steps, self._collector.target.robot
        began = time.monotonic()
        visits = Visits(robot) if robot else None
        result = self._score(settings.eval_episodes, EVAL_SEED + settings.seed, visits)
        self.duration_s = time.monotonic() - began
        confirmed = False
        if (result.success_rate or 0) >= SOLVED_RATE and may_solve:
            confirmation = self._score(CONFIRMING_EPISODES * settings.eval_episodes, EVAL_SEED * 2 + steps, visits)
            confirmed = (confirmation.success_rate or 0) >= SOLVED_RATE
            self.solved = confirmed
        self.last = {"score": asdict(result), "steps": steps}
        self._newest = self._policies.snapshot(self.last | {"confirmed": confirmed}, visits)
        return self._newest

    def _score(self, episodes: int, seed: int, visits: Visits | None) -> Score:
        current = self._policies.acting()

        def act(obs: Array) -> Array:
            self._scored_steps += len(obs)
            return current(obs)

        settings = self._settings
        return score(self._collector.target, act, episodes, seed, visits, settings.threads, settings.eval_steps)

    def _is_no_worse(self, new: State, old: State) -> bool:
        """Success ranks before return. But where evaluations play unequal numbers of episodes, a difference in the
        success rate counts only beyond two standard errors."""
        if new["confirmed"] != old["confirmed"]:
            return bool(new["confirmed"])
        ours, theirs = Score(**new["score"]), Score(**old["score"])
        lead = (ours.success_rate or 0.0) - (theirs.success_rate or 0.0)
        noise = 2 * math.hypot(_success_error(ours), _success_error(theirs)) if self._settings.eval_steps else 0.0
        return lead > 0 if abs(lead) > noise else ours.return_mean >= theirs.return_mean

    def _better(self, new: State, old: State | None) -> State:
        return new if old is None or self._is_no_worse(new, old) else old


def _success_error(score: Score) -> float:
    rate = score.success_rate or 0.0
    return math.sqrt(rate * (1 - rate) / score.episodes) if score.episodes else 0.0
