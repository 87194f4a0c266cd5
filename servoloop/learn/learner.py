"""The seam between the training loop and an algorithm."""

from typing import Protocol

from servoloop.core.arrays import State
from servoloop.learn.networks import Actor


class Learner(Protocol):
    """Built from its own Settings and a Collector."""

    actor: Actor

    def advance(self, progress: float) -> dict[str, float]:
        """Collect a little and learn from it, and return figures for the metrics. `progress` runs from 0 to 1."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...
