"""Stops a robot from outside its loop, on any bus, through the port that the loop left open."""

from contextlib import suppress

from servoloop.core.clock import Clock
from servoloop.core.errors import ServoloopError
from servoloop.core.spec import SERVO_BUSES, RobotSpec
from servoloop.hardware.buses import open_plant
from servoloop.hardware.link import LinkPlant
from servoloop.hardware.servo_bus import PROTOCOLS, ServoBus
from servoloop.hardware.servo_stop import hold, release
from servoloop.hardware.wire import Wire

PATIENCE_S = 1.0


def stop_robot(spec: RobotSpec, wire: Wire, clock: Clock) -> bool:
    """Stop it as the robot file says. Returns whether the robot confirmed that."""
    give_up_at = clock.now() + PATIENCE_S
    while clock.now() < give_up_at:
        with suppress(ServoloopError):
            if _disarm(spec, wire, clock):
                return True
        clock.sleep_until(clock.now() + 0.005)
    return False


def _disarm(spec: RobotSpec, wire: Wire, clock: Clock) -> bool:
    if spec.bus.kind in SERVO_BUSES:
        bus = ServoBus(PROTOCOLS[spec.bus.kind], wire, clock, spec.bus.baud)
        ids = [each.id or 0 for each in spec.actuators]
        return not (release(bus, ids) if spec.bus.stop == "release" else hold(bus, dict.fromkeys(ids, 0)))
    if spec.bus.kind == "link":
        LinkPlant(spec, wire, clock, handover={}).disarm()
        return True
    try:
        open_plant(spec, wire, clock).disarm()
    except Exception:  # Another package's code.
        return False
    return True
