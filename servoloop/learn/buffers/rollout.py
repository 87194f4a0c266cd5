"""On-policy steps, as arrays of [time, env], and the buffer in which they gather."""

from dataclasses import dataclass, fields

import numpy as np

from servoloop.core.arrays import Array, Mask, State


@dataclass(frozen=True)
class Rollout:
    obs: Array
    raw: Array
    """The action as it was drawn: an index, or the Gaussian's variable before the squash."""
    rewards: Array
    next_obs: Array
    terminated: Mask
    truncated: Mask
    ages: Array
    """How many steps into its episode each is."""
    alive: Mask
    """False for steps that only pad a whole episode out to the length of the longest."""


def flatten_steps(array: Array) -> Array:
    """From [time, env, ...] to [time · env, ...]."""
    return array.reshape(-1, *array.shape[2:])


class RolloutBuffer:
    def __init__(self) -> None:
        self._steps: list[Rollout] = []

    def __len__(self) -> int:
        return len(self._steps)

    def add(self, step: Rollout) -> None:
        """`step` has no time axis."""
        self._steps.append(step)

    def take(self) -> Rollout:
        """The steps so far, which leaves the buffer empty."""
        rollout = Rollout(**self.state())
        self._steps = []
        return rollout

    def state(self) -> State:
        return {each.name: np.array([getattr(step, each.name) for step in self._steps]) for each in fields(Rollout)}

    def restore(self, state: State) -> None:
        self._steps = [Rollout(*step) for step in zip(*(state[each.name] for each in fields(Rollout)), strict=True)]
