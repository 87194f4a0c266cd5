"""A Wire on a serial port, or on the emulator's pseudo-terminal."""

import errno
import fcntl
import os
import re
import select
import termios
import time
from collections.abc import Callable
from contextlib import suppress

import serial

from servoloop.core.errors import InputError
from servoloop.core.plant import PlantFault

WRITE_TIMEOUT_S = 0.02
HANG_UPS = (OSError, termios.error)  # pyserial's own exception is an OSError; termios's is not.
MACOS_PSEUDO_TERMINAL = re.compile(r"/dev/ttys\d+")
MACOS_FASTEST_USUAL_BAUD = 230_400


class SharedWire:
    """A port that is already open and set up, perhaps by another process."""

    def __init__(self, name: str, descriptor: int) -> None:
        self.name, self.descriptor = name, descriptor
        self.before_use: Callable[[float], None] = lambda _waiting_until: None
        """Runs before each read, write and wait. It raises to keep this process off the port."""

    def send(self, data: bytes) -> None:
        try:
            while data:
                self.before_use(0.0)
                with suppress(BlockingIOError):
                    data = data[os.write(self.descriptor, data) :]
                if data and not select.select([], [self.descriptor], [], WRITE_TIMEOUT_S)[1]:
                    raise self._lost()
        except HANG_UPS as error:
            raise self._lost() from error

    def receive(self, deadline: float) -> bytes:
        try:
            self.before_use(deadline)
            has_data = select.select([self.descriptor], [], [], max(0.0, deadline - time.monotonic()))[0]
            self.before_use(0.0)
            data = os.read(self.descriptor, 4096) if has_data else b""
        except BlockingIOError:
            return b""
        except HANG_UPS as error:
            raise self._lost() from error
        if has_data and not data:  # That is how a port that has gone reads.
            self.before_use(0.0)
            raise self._lost()
        return data

    def exclude_others(self) -> None:
        """Have the kernel refuse to open the port for any other program, root's excepted.

        That outlasts this process if anything else holds the port open, so someone must be left to `admit_others`.
        """
        with suppress(*HANG_UPS):
            fcntl.ioctl(self.descriptor, termios.TIOCEXCL)

    def admit_others(self) -> None:
        with suppress(*HANG_UPS):
            fcntl.ioctl(self.descriptor, termios.TIOCNXCL)
        with suppress(*HANG_UPS):  # Closing would not undo the lock while a forked process has the descriptor.
            fcntl.flock(self.descriptor, fcntl.LOCK_UN)

    def _lost(self) -> PlantFault:
        return PlantFault(f"the port {self.name} was unplugged, or takes no more data")


class SerialWire(SharedWire):
    """Opens a port, with the advisory lock that other servoloop commands respect even as root."""

    def __init__(self, port: str, baud: int) -> None:
        try:
            self._port = serial.Serial(port, _settable(port, baud), timeout=0, exclusive=True)
        except (*HANG_UPS, ValueError) as error:
            raise InputError(f"cannot open the port {port}: {_reason(error)}") from error
        super().__init__(port, self._port.fileno())
        # Without this an FTDI adapter holds each reply for 16 ms. Other ports have no such setting.
        with suppress(ValueError, NotImplementedError):
            self._port.set_low_latency_mode(True)

    def set_baud(self, baud: int) -> None:
        try:
            self._port.baudrate = _settable(self.name, baud)
            self._port.reset_input_buffer()
        except (*HANG_UPS, ValueError) as error:
            raise InputError(f"cannot use the port {self.name}: {_reason(error)}") from error

    def close(self) -> None:
        with suppress(*HANG_UPS):
            self._port.close()


def _settable(port: str, baud: int) -> int:
    """macOS refuses an unusual rate on a pseudo-terminal, where the rate has no effect in any case."""
    is_refused = MACOS_PSEUDO_TERMINAL.fullmatch(port) and not hasattr(termios, f"B{baud}")
    return MACOS_FASTEST_USUAL_BAUD if is_refused else baud


def _reason(error: Exception) -> str:
    busy = "it is busy. Close the program that is using it."
    reasons = {
        errno.ENOENT: "it does not exist. Is the board plugged in?",
        errno.EACCES: "permission denied. Add yourself to the port's group, which is usually dialout.",
        errno.EBUSY: busy,
        errno.EAGAIN: busy,
    }
    return reasons.get(getattr(error, "errno", 0), f"it is not a serial port at this baud rate ({error}).")
