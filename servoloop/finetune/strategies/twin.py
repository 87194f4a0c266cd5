"""One round with a twin: fit it, train in it, and send to the robot only a candidate that does well there."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.errors import InputError
from servoloop.core.twin import Twin
from servoloop.finetune.evidence import Forecast
from servoloop.finetune.messages import RoundResult
from servoloop.finetune.strategies.adaptation import Adaptation
from servoloop.formats.log_row import Phase
from servoloop.formats.policy.file import Policy
from servoloop.formats.recording import Recording
from servoloop.formats.twin import save_twin
from servoloop.sim.evaluation import make_batch, play_episodes
from servoloop.sysid.fit import identify
from servoloop.system.files import write_atomically

RECENT_S = 120.0
"""The twin is fitted to no more than this much of the newest driving."""
BOUT_STEPS = 500
SCREENING_EPISODES = 32
GATE_EPISODES = 128
GATE_RATE = 0.98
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

Act = Callable[[Array], Array]


@dataclass(frozen=True)
class TwinScore:
    """A policy's episodes in the twin."""

    returns: Array
    successes: Mask

    @property
    def passes_gate(self) -> bool:
        return len(self.returns) >= GATE_EPISODES and self.successes.mean() >= GATE_RATE

    @property
    def rank(self) -> tuple[bool, float, float]:
        """Among policies that pass the gate, the return decides."""
        return self.passes_gate, 0.0 if self.passes_gate else self.successes.mean(), self.returns.mean()

    def earns_more_than(self, other: "TwinScore") -> bool:
        """By over two standard errors."""
        standard_error = math.sqrt(sum(each.returns.var() / len(each.returns) for each in (self, other)))
        return bool(self.returns.mean() - other.returns.mean() > 2 * standard_error)

    def forecast(self) -> Forecast:
        of_successes = self.returns[self.successes] if self.successes.any() else np.zeros(1)
        return Forecast(
            episodes=len(self.returns),
            successes=int(self.successes.sum()),
            return_std=float(self.returns.std()),
            success_return_mean=float(of_successes.mean()),
            success_return_std=float(of_successes.std()),
        )

    def __str__(self) -> str:
        return f"{self.returns.mean():.1f} ± {self.returns.std():.1f}, {self.successes.mean():.0%} success"


def real_share(floor: float, twin: Twin, surprises: int) -> float:
    """It rises with the twin's error, and with each policy that passed the gate and then failed on the robot."""
    return min(MOST_REAL, floor + SHARE_PER_ERROR * twin.error_after / twin.motion + SHARE_PER_SURPRISE * surprises)


class TwinTrainer:
    def __init__(self, adaptation: Adaptation, working: Callable[[], None]) -> None:
        """`working` is called every second or so, and may raise to give up."""
        self._adaptation, self._working = adaptation, working
        self._passed_gate: set[int] = set()
        self._seeds = np.random.default_rng([adaptation.settings.seed, adaptation.updates])

    def start_over(self) -> None:
        self._adaptation.start_over()
        self._passed_gate.clear()

    def adapt(self) -> RoundResult:
        adaptation, run = self._adaptation, self._adaptation.run
        adaptation.read()
        try:
            twin = identify(adaptation.robot, self._recent_steps(), self._working)
        except InputError as error:
            return RoundResult(note=str(error))
        save_twin(twin, run.twin)
        earlier = adaptation.robot.twin
        is_new = earlier is None or earlier.distance(twin) > SAME_ROBOT
        adaptation.move_into(twin, forget=is_new)
        note = f"the twin predicts to {twin.error_after:.3f} (the model to {twin.error_before:.3f})"

        best = Policy.load(run.policy)
        best_score = self._score_anew(best)
        forecasts = {best.manifest.version: best_score.forecast()}
        episodes = adaptation.log.episodes(adaptation.first_episode)
        failed = {each.version for each in episodes if each.phase == Phase.POLICY and not each.success}
        best_will_do = best_score.passes_gate and best.manifest.version not in failed
        # A policy may get by on a robot that it was not trained for, and still have much to gain.
        if best_will_do and not (is_new and twin.error_before > UNLIKE * twin.error_after):
            return RoundResult(forecasts=forecasts, note=f"{note}, and the best policy succeeds in it")

        weights = self._train(real_share(adaptation.settings.real_share, twin, len(self._passed_gate & failed)))
        candidate = Policy(adaptation.export(weights), "the candidate")
        score = self._score_anew(candidate)
        note += f"; after training there a policy scores {score}"
        gains = score.rank > best_score.rank and score.earns_more_than(best_score)
        # If the twin likes the best policy and the robot does not, any policy that the twin likes deserves a trial.
        if not (gains or (score.passes_gate and not best_will_do)):
            return RoundResult(forecasts=forecasts, note=f"{note}, which is no better")
        write_atomically(run.candidate, candidate.data)
        forecasts[candidate.manifest.version] = score.forecast()
        return RoundResult(candidate=candidate.manifest.version, forecasts=forecasts, note=note)

    def _recent_steps(self) -> Recording:
        adaptation, log = self._adaptation, self._adaptation.log
        recent = round(RECENT_S * adaptation.robot.spec.rate_hz)
        parts = [each.steps(each.count() - recent) for each in adaptation.earlier_logs]
        return Recording.joined([*parts, log.steps(max(adaptation.first_row, log.count() - recent))])

    def _train(self, share: float) -> State:
        """Returns the weights of the best actor that was seen."""
        adaptation = self._adaptation
        top: TwinScore | None = None
        weights: State = {}
        for check in range(1, CHECKS * MOST_PRACTICE + 1):
            for _ in range(0, adaptation.settings.practice_steps // CHECKS, BOUT_STEPS):
                adaptation.practise(BOUT_STEPS, share)
                self._working()
            score = self._play(adaptation.training.act, SCREENING_EPISODES)
            could_win = top is None or not top.passes_gate or score.returns.mean() > top.returns.mean()
            if score.successes.all() and could_win:
                score = self._play(adaptation.training.act, GATE_EPISODES)
            if top is None or score.rank > top.rank:
                top, weights = score, copy.deepcopy(adaptation.training.learner.actor.state_dict())
            if check >= CHECKS and top.passes_gate:
                break
        return weights

    def _score_anew(self, policy: Policy) -> TwinScore:
        """For a forecast. The episodes on which a policy won its place would flatter it."""
        score = self._play(policy.act, GATE_EPISODES)
        if score.passes_gate:
            self._passed_gate.add(policy.manifest.version)
        return score

    def _play(self, act: Act, episodes: int) -> TwinScore:
        self._working()
        env = make_batch(self._adaptation.training.target, episodes, seed=int(self._seeds.integers(2**31)))
        return TwinScore(*play_episodes(env, act))
