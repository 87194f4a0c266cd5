"""Decides, from returns measured on the robot, which policy drives next, which is best, and when to roll back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, pstdev

import numpy as np

from servoloop.controller.log import Episode
from servoloop.controller.policy import Policy
from servoloop.core.steps import Phase
from servoloop.core.validation import Table

UNAIDED_PROOF = 10
"""The flawless trials that end a run when no twin vouches for the policy."""
EXPLORING_BETWEEN_TRIALS = 8
FORETOLD_SPREADS = 2.0
SLUMP_SHARE = 0.3
SLUMP_EPISODES = 3


class Forecast(Table):
    """What the twin expects of a policy."""

    mean: float
    spread: float
    """The standard deviation of one episode's return, over starts and over the robots that fit the data."""
    passes: bool

    def doubt(self, measured: float) -> float:
        """Its spread, or its own error where that is more."""
        return max(self.spread, abs(measured - self.mean))


@dataclass(frozen=True)
class Standing:
    """One policy's trials: its episodes without exploration."""

    returns: list[float]
    successes: int

    @property
    def mean(self) -> float:
        return fmean(self.returns)

    @property
    def flawless(self) -> bool:
        return self.successes == len(self.returns)

    def rank(self, doubt: int = 0) -> tuple[float, float]:
        """`doubt` imaginary failures make a long record count for more than a short one."""
        return self.successes / (len(self.returns) + doubt), self.mean

    def chance_above(self, other: "Standing") -> float | None:
        """How likely it is that this policy's true mean return is the higher: Student's t, with a pooled variance."""
        counts = len(self.returns), len(other.returns)
        freedom = sum(counts) - 2
        if min(counts) < 1 or freedom < 1:
            return None
        squares = sum(len(each.returns) * pstdev(each.returns) ** 2 for each in (self, other))
        error = math.sqrt(squares / freedom * (1 / counts[0] + 1 / counts[1]))
        # With t = √ν · tan θ, the density of θ is proportional to cos^(ν−1) θ.
        edges = np.linspace(-math.pi / 2, math.pi / 2, 4001)
        mass = np.cumsum([0, *np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1)])
        return float(np.interp(math.atan2(self.mean - other.mean, error * math.sqrt(freedom)), edges, mass / mass[-1]))


class Contest:
    """A challenger is tried without noise for as long as it keeps up with the best policy, and replaces it only on
    the strength of those trials. A policy becomes the challenger by passing the twin's gate, or by exploring well.
    Where the twin has foretold a policy's trials, it stands in for one more."""

    def __init__(self, best: Policy, trials: int, past: Sequence[Episode] = ()) -> None:
        self.best, self._trials = best, trials
        self.episodes = list(past)
        self.challenger: Policy | None = None
        self.forecasts: dict[int, Forecast] = {}
        """By version."""
        self.working = False
        """The best policy goes on driving for as long as it succeeds."""
        self._slump = 0

    def forget(self) -> None:
        """What was measured was measured on another robot."""
        self.episodes, self.challenger, self.forecasts = [], None, {}

    def trials(self, version: int) -> list[Episode]:
        return [each for each in self.episodes if each.version == version and each.phase == Phase.POLICY]

    def standing(self, version: int) -> Standing:
        trials = self.trials(version)
        return Standing([each.total_reward for each in trials], sum(each.success for each in trials))

    @property
    def leading(self) -> Standing:
        return self.standing(self.best.manifest.version)

    @property
    def proved(self) -> bool:
        version = self.best.manifest.version
        needed = self._trials_for(version) if self._is_vouched(version) else max(self._trials, UNAIDED_PROOF)
        return not self.challenger and self.leading.flawless and self.leading.successes >= needed

    def chance_of_gain(self, first: int) -> float | None:
        """That the best policy beats the version `first`. One trial each shows no spread, so the twin's is taken."""
        versions = (first, self.best.manifest.version)
        before, after = map(self.standing, versions)
        if len(before.returns) == len(after.returns) == 1 and all(each in self.forecasts for each in versions):
            spread = math.hypot(self.forecasts[first].doubt(before.mean), self.forecasts[versions[1]].doubt(after.mean))
            return NormalDist().cdf((after.mean - before.mean) / spread) if spread else None
        return after.chance_above(before)

    def next_trial(self) -> Policy | None:
        """The policy to try next, or None when it is time to learn."""
        if len(self.leading.returns) < max(1, self._trials - 1):
            return self.best
        if self.challenger:
            return self.challenger
        explored_lately = any(each.phase == Phase.EXPLORE for each in self.episodes[-UNAIDED_PROOF:])
        worth_proving = explored_lately or self._is_vouched(self.best.manifest.version)
        return self.best if self.leading.flawless and (self.working or worth_proving) else None

    def enter(self, policy: Policy, episode: Episode) -> bool:
        """Take in an episode's result. True when the learner has slumped, and should go back to the best policy."""
        self.episodes.append(episode)
        if policy is self.best and episode.phase == Phase.POLICY:
            return False
        leading = self.leading
        if episode.phase == Phase.POLICY:
            self.judge(policy)
        elif policy.manifest.version != self.best.manifest.version and self._is_promising(episode):
            self.challenger = policy
        slumped = episode.total_reward < leading.mean - SLUMP_SHARE * abs(leading.mean)
        self._slump = self._slump + 1 if slumped else 0
        return slumped and self._slump % SLUMP_EPISODES == 0

    def _is_vouched(self, version: int) -> bool:
        return version in self.forecasts and self.forecasts[version].passes

    def _trials_for(self, version: int) -> int:
        own = self.standing(version)
        if not (self._is_vouched(version) and own.returns and own.flawless):
            return self._trials
        forecast = self.forecasts[version]
        foretold = min(own.returns) >= forecast.mean - FORETOLD_SPREADS * forecast.spread
        return max(1, self._trials - foretold)

    def _is_promising(self, episode: Episode) -> bool:
        """Trials teach less than exploring does, so a mere gain in return gets them only now and then."""
        if episode.success and not self.leading.flawless:
            return True
        due = all(each.phase == Phase.EXPLORE for each in self.episodes[-EXPLORING_BETWEEN_TRIALS:])
        return episode.total_reward > self.leading.mean and (due or episode.success)

    def judge(self, challenger: Policy) -> None:
        """On its trials so far: promote it, drop it, or let it go on."""
        version = challenger.manifest.version
        own, leading = self.standing(version), self.leading
        keeps_up = own.rank() > leading.rank() and own.mean >= leading.mean - pstdev(leading.returns)
        if keeps_up and len(own.returns) >= self._trials_for(version) and own.rank(doubt=1) > leading.rank(doubt=1):
            self.best, self.challenger = challenger, None
        elif not keeps_up or len(own.returns) >= max(self._trials, UNAIDED_PROOF):
            self.challenger = None
