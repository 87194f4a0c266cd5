"""The one interface through which learners meet robots and Gymnasium ids alike."""

from dataclasses import dataclass
from typing import Protocol

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.signature import PolicySignature


@dataclass(frozen=True)
class StepResult:
    """What one action led to. Each array is [env, ...]."""

    next_obs: Array
    """The state that the step really led to, also where the episode ended there."""
    reward: Array
    terminated: Mask
    truncated: Mask
    success: Mask

    @property
    def ended(self) -> Mask:
        return self.terminated | self.truncated


class BatchEnv(Protocol):
    """Environments stepped together. One that ends starts again at once, so no step spans a reset."""

    signature: PolicySignature
    judges_success: bool
    obs: Array
    """float32 [env, n]: what to act on next. Each step makes a new array."""

    def step(self, actions: Array) -> StepResult:
        """`actions` are in the target's own units."""

    def restart(self, which: Mask) -> None:
        """Give up the chosen environments' episodes, and begin new ones."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...
