"""SignalLog: lets other processes act on this one's signals, however busy it is, with its handlers left as they are."""

import os
import signal
from typing import ClassVar

from servoloop.system.ipc.memory import memory_file
from servoloop.system.posix import IS_POSIX
from servoloop.system.signals import STOPPING, on_main_thread

if IS_POSIX:
    import fcntl


class SignalLog:
    """A file in memory, to which Python adds the number of each signal that it handles, the moment that it arrives.

    Python has room for one such file, set from the main thread, so all that are open share it. Where the program has
    taken that room itself, as asyncio's signal handlers do, the log stays empty.
    """

    _shared: ClassVar[int | None] = None
    _users: ClassVar[set["SignalLog"]] = set()

    def __init__(self) -> None:
        if SignalLog._shared is None:
            SignalLog._shared = memory_file("signals")
            fcntl.fcntl(SignalLog._shared, fcntl.F_SETFL, os.O_APPEND | os.O_NONBLOCK)
        self.descriptor = SignalLog._shared
        SignalLog._users.add(self)
        if on_main_thread():
            previous = signal.set_wakeup_fd(self.descriptor)
            if previous != -1:  # The room was taken, and there is no way to ask without setting it.
                signal.set_wakeup_fd(previous)

    def close(self) -> None:
        SignalLog._users.discard(self)
        if not SignalLog._users and on_main_thread():
            SignalLog._end()

    @classmethod
    def _end(cls) -> None:
        if cls._shared is not None:
            current = signal.set_wakeup_fd(-1)
            if current != cls._shared:
                signal.set_wakeup_fd(current)
            os.close(cls._shared)
        cls._shared = None
        cls._users = set()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SignalLog._end)  # A signal to a forked process is not one to its parent.


class SignalReader:
    """Follows another process's SignalLog, from now on."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._offset = os.fstat(descriptor).st_size

    def stopping_signal(self) -> int | None:
        """The first of STOPPING to have come since the last call."""
        numbers = os.pread(self._descriptor, 4096, self._offset)
        self._offset += len(numbers)
        return next((number for number in numbers if number in STOPPING), None)
