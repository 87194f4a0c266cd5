"""Wire: bytes to and from a serial port, with deadlines."""

import errno
import select
import termios
import time
from contextlib import suppress
from typing import Protocol

import serial

from servoloop.core.errors import InputError
from servoloop.core.plant import PlantFault

WRITE_TIMEOUT_S = 0.02
TURNAROUND_S = 0.003
"""How long a robot may take to answer, beyond the bytes' own time, before the request is repeated."""
LATENCY_FIX = (
    "A USB adapter's latency timer is the usual cause: "
    "as root, write 1 to /sys/bus/usb-serial/devices/ttyUSB*/latency_timer."
)
HANG_UPS = (OSError, termios.error)  # pyserial's own exception is an OSError; termios's is not.


class Wire(Protocol):
    name: str

    def send(self, data: bytes) -> None: ...

    def receive(self, deadline: float) -> bytes:
        """What has arrived, waiting until `deadline` on the clock if nothing has."""


class SerialWire:
    def __init__(self, port: str, baud: int) -> None:
        self.name = port
        try:
            self._port = serial.Serial(port, baud, timeout=0, write_timeout=WRITE_TIMEOUT_S, exclusive=True)
        except (*HANG_UPS, ValueError) as error:
            raise InputError(f"cannot open the port {port}: {_reason(error)}") from error
        # Without this an FTDI adapter holds each reply for 16 ms. Other ports have no such setting.
        with suppress(ValueError, NotImplementedError):
            self._port.set_low_latency_mode(True)

    def send(self, data: bytes) -> None:
        try:
            self._port.write(data)
        except HANG_UPS as error:
            raise self._lost() from error

    def receive(self, deadline: float) -> bytes:
        try:
            select.select([self._port], [], [], max(0.0, deadline - time.monotonic()))
            return self._port.read(4096)
        except HANG_UPS as error:
            raise self._lost() from error

    def close(self) -> None:
        with suppress(*HANG_UPS):
            self._port.close()

    def _lost(self) -> PlantFault:
        return PlantFault(f"the port {self.name} was unplugged, or takes no more data")


def _reason(error: Exception) -> str:
    busy = "it is busy. Close the program that is using it."
    reasons = {
        errno.ENOENT: "it does not exist. Is the board plugged in?",
        errno.EACCES: "permission denied. Add yourself to the port's group, which is usually dialout.",
        errno.EBUSY: busy,
        errno.EAGAIN: busy,
    }
    return reasons.get(getattr(error, "errno", 0), f"it is not a serial port at this baud rate ({error}).")
