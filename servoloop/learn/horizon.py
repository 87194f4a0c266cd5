"""Lengthens the discount's horizon as a policy that can fall learns not to.

A short horizon finds a gait soon, where a long one settles for standing still. But under a short one a fall costs only
the next 1 / (1 − γ) rewards, so a policy that has learned to last goes on to trade its balance for speed, and its
return sags. The horizon therefore grows with the episodes survived. It stays put while every episode ends in a fall,
and in a task that cannot end early.
"""

from servoloop.core.arrays import Array
from servoloop.learn.saved import Saved
from servoloop.sim.envs.batch_env import StepResult

GROWTH_STEPS = 25_000
"""The horizon grows by its first length for each so many steps survived."""


class Horizon(Saved):
    saved = ("can_fall", "survived_steps")

    def __init__(self, gamma: float, max_gamma: float | None) -> None:
        self._first_gamma = gamma
        self._max_gamma = max_gamma or gamma
        self.can_fall = False
        self.survived_steps = 0
        """In the episodes that lasted to their time limit."""

    @property
    def gamma(self) -> float:
        grown = 1 - (1 - self._first_gamma) / (1 + self.survived_steps / GROWTH_STEPS)
        return max(self._first_gamma, min(grown, self._max_gamma)) if self.survived_steps else self._first_gamma

    def note(self, step: StepResult, episode_lengths: Array) -> None:
        """`episode_lengths` include this step."""
        self.can_fall |= bool(step.terminated.any())
        if self.can_fall:
            # Where steps earn nothing, as on the way to a goal, to reach the time limit is to fail.
            has_survived = step.truncated & ~step.terminated & (step.reward > 0)
            self.survived_steps += int(episode_lengths[has_survived].sum())
