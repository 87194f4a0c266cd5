"""Turns the signals that would end or suspend the process into a request to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

from servoloop.core.errors import Interrupted

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@dataclass
class StopRequest:
    """Remembers the first signal. Nothing is raised until `check`, so no signal can cut a stop or a save short."""

    number: int | None = None

    def check(self) -> None:
        if self.number is not None:
            raise Interrupted(self.number)


@contextmanager
def deferred_signals(numbers: tuple[signal.Signals, ...] = ENDING) -> Iterator[StopRequest]:
    """Defer `numbers` for the length of the block. Python lets only the main thread do so."""
    request = StopRequest()

    def note(number: int, _frame: FrameType | None) -> None:
        request.number = request.number or number

    on_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in numbers if on_main}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
