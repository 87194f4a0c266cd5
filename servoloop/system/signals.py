"""Turns the signals that would end or suspend the process into a request to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import FrameType

from servoloop.core.errors import Interrupted


def existing(*names: str) -> tuple[signal.Signals, ...]:
    """Those of these signals that the system has."""
    return tuple(getattr(signal, name) for name in names if hasattr(signal, name))


ENDING = existing("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
STOPPING = (*ENDING, *existing("SIGTSTP"))
"""Ctrl-Z would suspend a loop with its motors driven, so it stops a robot as the others do."""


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

    with ExitStack() as stack:
        for number in numbers:
            stack.enter_context(handled(number, note))
        yield request


@contextmanager
def handled(number: signal.Signals, handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Outside the main thread this does nothing."""
    if not on_main_thread():
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL if previous is None else previous)


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
