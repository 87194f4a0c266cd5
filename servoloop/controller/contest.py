"""Decides, from returns measured on the robot, which policy drives next, which is best, and when to roll back."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev

from servoloop.controller.log import Episode
from servoloop.controller.policy import Policy
from servoloop.core.steps import Phase

OPENING_TRIALS = 2
PROMOTION_TRIALS = 3
PROOF_TRIALS = 10
"""A policy that has succeeded in this many trials, and failed in none, needs no more help."""
EXPLORE_EVERY = 4
SLUMP_SHARE = 0.3
SLUMP_EPISODES = 3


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


class Contest:
    """The learner's newest policy explores. One that does well becomes the challenger and is tried without noise,
    for as long as it keeps up with the best. It replaces the best only on the strength of those trials."""

    def __init__(self, best: Policy, past: Sequence[Episode] = ()) -> None:
        self.best = best
        self.episodes = list(past)
        self._challenger: Policy | None = None
        self._slump = 0

    def standing(self, version: int) -> Standing:
        trials = [each for each in self.episodes if each.version == version and each.phase == Phase.POLICY]
        return Standing([each.total_reward for each in trials], sum(each.success for each in trials))

    @property
    def leading(self) -> Standing:
        return self.standing(self.best.manifest.version)

    @property
    def proved(self) -> bool:
        return self.leading.flawless and self.leading.successes >= PROOF_TRIALS

    def next_trial(self) -> Policy | None:
        """The policy to try next, or None when it is time to explore."""
        if len(self.leading.returns) < OPENING_TRIALS:
            return self.best
        if self._challenger:
            return self._challenger
        explored_lately = any(each.phase == Phase.EXPLORE for each in self.episodes[1 - EXPLORE_EVERY :])
        return self.best if self.leading.flawless and explored_lately else None

    def enter(self, policy: Policy, episode: Episode) -> bool:
        """Take in an episode's result. True when the learner has slumped, and should go back to the best policy."""
        self.episodes.append(episode)
        if episode.phase == Phase.EXPLORE:
            return self._judge_exploring(policy, episode)
        if policy is self._challenger:
            self._judge_trial(policy)
        return False

    def _judge_exploring(self, policy: Policy, episode: Episode) -> bool:
        leading = self.leading
        promising = episode.total_reward > leading.mean or (episode.success and not leading.flawless)
        if promising and policy.manifest.version != self.best.manifest.version:
            self._challenger = policy
        slumped = episode.total_reward < leading.mean - SLUMP_SHARE * abs(leading.mean)
        self._slump = self._slump + 1 if slumped else 0
        return self._slump > 0 and self._slump % SLUMP_EPISODES == 0

    def _judge_trial(self, challenger: Policy) -> None:
        own, leading = self.standing(challenger.manifest.version), self.leading
        keeps_up = own.rank() > leading.rank() and own.mean >= leading.mean - pstdev(leading.returns)
        if keeps_up and len(own.returns) >= PROMOTION_TRIALS and own.rank(doubt=1) > leading.rank(doubt=1):
            self.best, self._challenger = challenger, None
        elif not keeps_up or len(own.returns) >= PROOF_TRIALS:
            self._challenger = None
