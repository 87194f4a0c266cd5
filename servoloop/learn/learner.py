"""The seam between the training loop and an algorithm."""

from abc import ABC, abstractmethod
from concurrent.futures import Executor

from servoloop.core.errors import Fault
from servoloop.learn.diagnostics import Diagnostics
from servoloop.learn.networks.actor import Actor
from servoloop.learn.networks.critic_view import CriticView
from servoloop.learn.saved import Saved

Metrics = dict[str, float]


class WorkerLost(Fault):
    """A helper process died. What was learned until then is sound, and is saved."""


class Learner(Saved, ABC):
    """Built from its own Settings and a Collector. Only `lr_share` may depend on the budget. So without
    `anneal_lr`, a run that was resumed with a larger budget equals one that had it from the start."""

    actor: Actor
    view: CriticView
    lr_share = 1.0
    """`advance` uses this share of each learning rate. With `anneal_lr`, the loop lowers it to zero."""
    side_thread: Executor | None = None
    """The loop lends one where there is a core for it. No result may depend on whether there is one."""

    def start(self) -> None:
        """Start any helper processes. The loop calls it before the first `advance`, off the budget's clock."""

    @abstractmethod
    def advance(self) -> Metrics:
        """Step each environment once, learn if it is time to, and return any new metrics."""

    def diagnose(self) -> Diagnostics:
        """For a line of the metrics. It changes nothing, so it may be asked at any step."""
        return Diagnostics()

    def close(self) -> None:
        """End whatever `start` started."""
