"""Session: the span in which a command has the robot. It defers signals, and takes everything down however it ends."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from servoloop.controller.status import StatusLine
from servoloop.core.robot import Robot
from servoloop.system.clock import WallClock
from servoloop.system.signals import STOPPING, StopRequest, deferred_signals
from servoloop.workflows.session.outcome import SessionProgress, reporting


@dataclass(frozen=True)
class Session:
    """What the parts of a session share."""

    robot: Robot
    stop: StopRequest
    status: StatusLine
    progress: SessionProgress
    result: Callable[[], dict[str, Any]]
    """The command's result so far."""
    before_teardown: ExitStack
    """Unwound the moment that the command's work ends."""
    teardown: ExitStack
    """Unwound after that, with no time limit."""
    clock: WallClock = field(default_factory=WallClock)
    checks: list[Callable[[], None]] = field(default_factory=list)
    """Called in every tick, so none may wait. A check raises to stop the robot."""


@contextmanager
def open_session(robot: Robot, result_of: Callable[[SessionProgress], dict[str, Any]]) -> Iterator[Session]:
    """Whatever ends the block early comes out as a ServoloopError that carries the result so far."""
    progress = SessionProgress()
    result = partial(result_of, progress)
    with reporting(progress, result):
        with (
            deferred_signals(STOPPING) as stop,
            closing(StatusLine()) as status,
            ExitStack() as teardown,
            ExitStack() as before_teardown,
        ):
            yield Session(robot, stop, status, progress, result, before_teardown, teardown)
        stop.check()
