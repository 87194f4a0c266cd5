"""Wire: bytes to and from a serial port, with deadlines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from servoloop.core.plant import PlantFault
from servoloop.system.clock import Clock

BITS_PER_BYTE = 10
"""On the wire, with its start and stop bits."""
TURNAROUND_S = 0.003
"""How long a robot may take to answer, beyond the bytes' own time, before the request is repeated."""
LATENCY_FIX = (
    "A USB adapter's latency timer is the usual cause: "
    "as root, write 1 to /sys/bus/usb-serial/devices/ttyUSB*/latency_timer."
)


class PortTaken(PlantFault):
    """The stop watchdog has taken the ports over. No device is to blame."""


class Wire(Protocol):
    name: str

    def send(self, data: bytes) -> None: ...

    def receive(self, deadline: float) -> bytes:
        """What has arrived, waiting until `deadline` on the clock if nothing has."""


class BusyWire:
    """A Wire that gets other work done while its Plant waits for a reply."""

    def __init__(self, wire: Wire, clock: Clock) -> None:
        self.name = wire.name
        self._wire, self._clock = wire, clock
        self._work: Callable[[], None] | None = None

    def send(self, data: bytes) -> None:
        self._wire.send(data)

    def receive(self, deadline: float) -> bytes:
        if self._work and deadline > self._clock.now():
            self._work()
        return self._wire.receive(deadline)

    @contextmanager
    def meanwhile(self, work: Callable[[], None]) -> Iterator[None]:
        """Within the block, `work` is called before each wait."""
        self._work = work
        try:
            yield
        finally:
            self._work = None
