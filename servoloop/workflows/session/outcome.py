"""How far a session got, and the result that it leaves in its run and on its error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from servoloop.controller.loop import Loop
from servoloop.controller.remote.driver import RemoteDriver
from servoloop.core.errors import Fault, ServoloopError, describe
from servoloop.formats.run import Run


@dataclass
class SessionProgress:
    """Each part notes here what it has set up, so that a result can be given wherever the session ends."""

    run: Run | None = None
    loop: Loop | None = None
    remote: RemoteDriver | None = None
    """In place of `loop`, if that runs on another computer."""
    has_real_time_priority: bool = False
    in_control: bool = False
    """Whether the set-up is complete. From then on the robot may have moved, so the run is always kept."""

    def timing(self) -> dict[str, Any]:
        """The part of a result that every command with a loop has."""
        ticks = self.loop.ticks if self.loop else None
        timing: dict[str, Any] = {
            "steps": ticks.steps if ticks else 0,
            "armed_seconds": round(ticks.armed_s, 3) if ticks else 0.0,
            "missed_ticks": ticks.ticker.missed if ticks else 0,
            "late_p99_us": ticks.ticker.late_p99_us() if ticks else None,
            "real_time_priority": self.has_real_time_priority,
        }
        if self.remote:
            timing |= self.remote.timing()
        return timing | {"run": str(self.run.folder) if self.run else None}


@contextmanager
def reporting(progress: SessionProgress, result: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """Put the result on any error that leaves the block, and keep it in the run."""
    failure: dict[str, Any] = {}
    try:
        with _unexpected_errors_as_faults():
            yield
    except ServoloopError as error:
        fault = str(error) if isinstance(error, Fault) else None
        error.result = result() | {"fault": fault}
        failure = {"error": str(error), "fault": fault}
        raise
    finally:
        if progress.run and progress.in_control:
            progress.run.keep_result(result() | failure)


@contextmanager
def _unexpected_errors_as_faults() -> Iterator[None]:
    try:
        yield
    except ServoloopError:
        raise
    except Exception as error:
        raise Fault(describe(error)) from error
