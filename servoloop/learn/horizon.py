"""Lengthens the discount's horizon as a policy that can fall learns not to.

A short horizon finds a gait soon, where a long one settles for standing still. But under a short one a fall costs only
the next 1 / (1 − γ) rewards, so a policy that has learned to last goes on to trade its balance for speed, and its
return sags. The horizon therefore grows with the episodes survived. It stays put while every episode ends in a fall,
and in a task that cannot end early.

A fall takes seconds, whatever the steps' rate, so that is the unit of the limit. To look further ahead than a fall
takes only blurs the effect of each action, and slows the learning of a gait.

An early end may be a goal instead, and then to last is to fail. So the horizon grows only where lasting, over the first
horizon, is already worth more than any ending has paid. Otherwise a longer one would make loitering beat the goal.
"""

from servoloop.core.arrays import Array
from servoloop.learn.saved import Saved
from servoloop.sim.envs.batch_env import StepResult

GROWTH_STEPS = 25_000
"""The horizon grows by its first length for each so many steps survived."""
LONGEST_S = 3.0
LARGEST_GAMMA = 0.997
"""No longer horizon has been tried."""


def default_max_gamma(gamma: float, rate_hz: float | None) -> float | None:
    """None where `gamma` already looks far enough ahead, or a step has no known duration."""
    longest_steps = LONGEST_S * (rate_hz or 0.0)
    if longest_steps * (1 - gamma) <= 1:
        return None
    return min(1 - 1 / longest_steps, LARGEST_GAMMA)


class Horizon(Saved):
    saved = ("can_end_early", "best_ending", "survived_steps", "survived_return")

    def __init__(self, gamma: float, max_gamma: float | None) -> None:
        self._first_gamma = gamma
        self._max_gamma = max(gamma, max_gamma or gamma)
        self.can_end_early = False
        self.best_ending = 0.0
        """The highest reward of a step that terminated its episode."""
        self.survived_steps = 0
        self.survived_return = 0.0
        """Both are sums over the episodes that lasted to their time limit, and earned something."""

    @property
    def gamma(self) -> float:
        if not self._lasting_pays():
            return self._first_gamma
        grown = 1 - (1 - self._first_gamma) / (1 + self.survived_steps / GROWTH_STEPS)
        return min(grown, self._max_gamma)

    def note(self, step: StepResult, episode_lengths: Array, episode_returns: Array) -> None:
        """The lengths and returns include this step."""
        if step.terminated.any():
            self.can_end_early = True
            self.best_ending = max(self.best_ending, float(step.reward[step.terminated].max()))
        if self.can_end_early and step.truncated.any():
            has_survived = step.truncated & ~step.terminated & (episode_returns > 0)
            self.survived_steps += int(episode_lengths[has_survived].sum())
            self.survived_return += float(episode_returns[has_survived].sum())

    def _lasting_pays(self) -> bool:
        reward_per_step = self.survived_return / max(self.survived_steps, 1)
        return reward_per_step > (1 - self._first_gamma) * self.best_ending
