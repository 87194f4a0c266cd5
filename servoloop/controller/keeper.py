"""The keeper: a process that stops a servo bus if the loop's process dies while it is armed.

Feetech servos have no watchdog, and Dynamixel's can only hold, never release.
"""

import time

from servoloop.controller.realtime import real_time_priority
from servoloop.core.arrays import Array
from servoloop.core.child import Child, Parent, run_child
from servoloop.core.clock import WallClock
from servoloop.core.errors import Fault, InputError
from servoloop.core.plant import Plant, Readings
from servoloop.core.spec import RobotSpec
from servoloop.hardware.servo_bus import PROTOCOLS, ServoBus
from servoloop.hardware.servo_stop import hold, release
from servoloop.hardware.wire import SerialWire

ARMED, STOPPED = "armed", "stopped"
PATIENCE_S = 1.0


def start_keeper(spec: RobotSpec, port: str) -> Child:
    bus, ids = spec.bus, (str(each.id) for each in spec.actuators)
    return Child("keeper", "servoloop.controller.keeper", port, bus.kind, str(bus.baud), bus.stop, *ids)


class Kept:
    """A Plant that tells the keeper when it is armed."""

    def __init__(self, plant: Plant, keeper: Child) -> None:
        self._plant, self._keeper = plant, keeper

    def read(self) -> Readings | None:
        return self._plant.read()

    def write(self, commands: Array) -> None:
        self._plant.write(commands)

    def arm(self) -> None:
        if not self._keeper.send(ARMED):
            raise Fault("the keeper died, so nothing was armed")
        self._plant.arm()

    def disarm(self) -> None:
        try:
            self._plant.disarm()
        finally:
            # Also after a failure: this process lives, reports it, and still holds the port.
            self._keeper.send(STOPPED)


def keep(parent: Parent, port: str, kind: str, baud: str, stop: str, *ids: str) -> None:
    with real_time_priority():
        parent.ready()
        last = STOPPED
        while (lines := parent.listen(None)) is not None:
            last = lines[-1].decode() if lines else last
        if last != ARMED:
            return
        give_up_at = time.monotonic() + PATIENCE_S
        bus = ServoBus(PROTOCOLS[kind], _open(port, int(baud), give_up_at), WallClock(), int(baud))
        waiting = [int(each) for each in ids]
        while waiting and time.monotonic() < give_up_at:
            waiting = release(bus, waiting) if stop == "release" else hold(bus, dict.fromkeys(waiting, 0))


def _open(port: str, baud: int, give_up_at: float) -> SerialWire:
    """The dying process may close its pipe a moment before it lets go of the port."""
    while True:
        try:
            return SerialWire(port, baud)
        except InputError:
            if time.monotonic() >= give_up_at:
                raise
            time.sleep(0.002)


if __name__ == "__main__":
    run_child(keep)
