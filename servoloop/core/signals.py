"""Turns the signals that would end or suspend the process into a request to stop."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import FrameType

from servoloop.core.errors import Interrupted
from servoloop.core.lines import readable

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
STOPPING = (*ENDING, signal.SIGTSTP)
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
    if not _on_main_thread():
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL if previous is None else previous)


class SignalCopies:
    """A pipe that gets the number of each signal that Python handles, as a byte, the moment that it arrives.

    Another process can then act on a signal while this one is too busy to, and this one's handlers stay as they are.
    Python has room for one such pipe, set from the main thread. Where that is taken, as by asyncio, ours stays empty.
    """

    _in_use: "SignalCopies | None" = None

    def __init__(self) -> None:
        self.descriptor, self._writing = os.pipe()
        os.set_blocking(self._writing, False)
        if _on_main_thread():
            previous = signal.set_wakeup_fd(self._writing, warn_on_full_buffer=False)
            if previous == -1:
                SignalCopies._in_use = self
            else:
                signal.set_wakeup_fd(previous)

    def close(self) -> None:
        if SignalCopies._in_use is self:
            if not _on_main_thread():
                return  # Python goes on writing to the pipe, so it must stay open.
            self._stop_copying()
        os.close(self.descriptor)
        os.close(self._writing)

    @classmethod
    def _stop_copying(cls) -> None:
        if cls._in_use and (current := signal.set_wakeup_fd(-1)) != cls._in_use._writing:
            signal.set_wakeup_fd(current)  # The program has set its own since.
        cls._in_use = None


# A signal to a forked process is not one to its parent.
os.register_at_fork(after_in_child=SignalCopies._stop_copying)


def was_told_to_stop(copies: int) -> int | None:
    """The first of STOPPING among the signals that have come through SignalCopies since the last call."""
    numbers = os.read(copies, 4096) if readable([copies], 0) else b""
    return next((number for number in numbers if number in STOPPING), None)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
