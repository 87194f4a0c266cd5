"""One round of thinking: fit the twin, practise in it, and let through only a candidate that does well there."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

from servoloop.controller.finetune.contest import Forecast
from servoloop.controller.finetune.schedule import Verdict
from servoloop.controller.policy import Policy
from servoloop.core.arrays import Array, State
from servoloop.core.errors import InputError
from servoloop.core.files import write_atomically
from servoloop.core.steps import Steps
from servoloop.core.twin import Twin
from servoloop.learn.finetune.adaptation import Adaptation
from servoloop.sim.evaluation import Score, score
from servoloop.sim.identify import identify

RECENT_S = 120.0
"""The twin is fitted to no more than this much of the newest driving."""
BOUT_STEPS = 500
GATE_EPISODES = 32
CONFIRMING_EPISODES = 96
GATE_RATE = 0.96
CHECKS = 6
"""Evaluations within the least practice."""
MOST_PRACTICE = 2
MOST_REAL = 0.6
SHARE_PER_ERROR = 3.0
SHARE_PER_SURPRISE = 0.1
SAME_ROBOT = 0.8
"""Simulated steps are kept while the last twin's values lie within this many priors of the new one's."""
UNLIKE = 5.0
"""A robot is unlike its model if the twin predicts it this many times better."""


@dataclass(frozen=True)
class _Entry:
    score: Score
    passes: bool
    weights: State | None

    @property
    def rank(self) -> tuple[bool, float, float]:
        return self.passes, 0.0 if self.passes else self.score.success_rate or 0.0, self.score.return_mean

    @property
    def forecast(self) -> Forecast:
        return Forecast(mean=self.score.return_mean, spread=self.score.return_std, passes=self.passes)


def real_share(floor: float, twin: Twin, surprises: int) -> float:
    """It rises with the twin's error, and with each round whose twin vouched for a policy that then failed."""
    return min(MOST_REAL, floor + SHARE_PER_ERROR * twin.error_after / twin.motion + SHARE_PER_SURPRISE * surprises)


class Thinker:
    def __init__(self, adaptation: Adaptation, working: Callable[[], None]) -> None:
        """`working` is called every second or so, and may raise to give up."""
        self._adaptation, self._working = adaptation, working
        self._vouched: set[int] = set()
        self._first_row = 1

    def start_over(self) -> None:
        """The robot changed in its last episode."""
        self._first_row = self._adaptation.log.last_episode_start()
        self._adaptation.start_over(self._first_row)
        self._vouched.clear()

    def think(self) -> Verdict:
        adaptation, run, log = self._adaptation, self._adaptation.run, self._adaptation.log
        adaptation.read()
        recent = round(RECENT_S * adaptation.robot.spec.rate_hz)
        parts = [each.steps(each.count() - recent) for each in adaptation.earlier_logs]
        try:
            steps = Steps.joined([*parts, log.steps(max(self._first_row, log.count() - recent))])
            twin = identify(adaptation.robot, steps, self._working)
        except InputError as error:
            return Verdict(note=str(error))
        twin.save(run.twin)
        earlier = adaptation.robot.twin
        is_new = earlier is None or earlier.distance(twin) > SAME_ROBOT
        adaptation.move_into(twin, forget=is_new)
        best = Policy.load(run.policy)
        holder = self._judge(best.act, None)
        failed = {each.version for each in log.episodes() if each.phase == "policy" and not each.success}
        note = f"the twin predicts to {twin.error_after:.3f} (the model to {twin.error_before:.3f})"
        forecasts = {best.manifest.version: holder.forecast}
        self._vouched.update([best.manifest.version] * holder.passes)
        # A policy may get by on a robot that it was not trained for, and still have much to gain.
        serves = holder.passes and best.manifest.version not in failed
        if serves and not (is_new and twin.error_before > UNLIKE * twin.error_after):
            return Verdict(forecasts=forecasts, note=f"{note}, and the best policy succeeds in it")

        share = real_share(adaptation.settings.real_share, twin, len(self._vouched & failed))
        top = self._practise(share)
        note += f"; after practice a policy scores {top.score.return_mean:.1f} ± {top.score.return_std:.1f} there"
        note += f", {top.score.success_rate:.0%} success"
        # If the twin likes the best policy and the robot does not, any policy that the twin likes deserves a trial.
        noise = 2 * math.hypot(top.score.return_std, holder.score.return_std) / math.sqrt(GATE_EPISODES)
        gains = top.rank > holder.rank and top.score.return_mean > holder.score.return_mean + noise
        if not (gains or (top.passes and not serves)):
            return Verdict(forecasts=forecasts, note=f"{note}, which is no better")
        write_atomically(run.candidate, adaptation.export(top.weights))
        self._vouched.update([adaptation.version] * top.passes)
        forecasts[adaptation.version] = top.forecast
        return Verdict(candidate=adaptation.version, forecasts=forecasts, note=note)

    def _practise(self, share: float) -> _Entry:
        adaptation = self._adaptation
        entries: list[_Entry] = []
        for check in range(1, CHECKS * MOST_PRACTICE + 1):
            for _ in range(0, adaptation.settings.practice_steps // CHECKS, BOUT_STEPS):
                adaptation.practise(BOUT_STEPS, share)
                self._working()
            weights = copy.deepcopy(adaptation.training.learner.actor.state_dict())
            entries.append(self._judge(adaptation.training.act, weights, max(entries, key=_rank, default=None)))
            if check >= CHECKS and any(each.passes for each in entries):
                break
        return max(entries, key=_rank)

    def _judge(self, act: Callable[[Array], Array], weights: State | None, rival: _Entry | None = None) -> _Entry:
        """The costly second look is given only to a policy that could win."""
        target = self._adaptation.training.target
        first = score(target, act, GATE_EPISODES, seed=1)
        hopeful = _Entry(first, (first.success_rate or 0) >= GATE_RATE, weights)
        if not hopeful.passes or (rival and rival.rank >= hopeful.rank):
            return _Entry(first, False, weights)
        self._working()
        second = score(target, act, CONFIRMING_EPISODES, seed=2 + self._adaptation.updates)
        return hopeful if (second.success_rate or 0) >= GATE_RATE else _Entry(second, False, weights)


def _rank(entry: _Entry) -> tuple[bool, float, float]:
    return entry.rank
