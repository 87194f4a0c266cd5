"""Whether a servo bus's traffic fits in a tick: as computed from the robot file, and as measured."""

import math

from servoloop.core.errors import InputError
from servoloop.core.spec import RobotSpec
from servoloop.hardware.servos.bus import PROTOCOLS, SLOW_ADAPTER_S, ServoBus, read_wire_s
from servoloop.hardware.silence import READ_SHARE
from servoloop.hardware.wire import BITS_PER_BYTE, LATENCY_FIX
from servoloop.system.clock import Clock

TIMED_READS = 10


def servo_tick_wire_s(spec: RobotSpec) -> float:
    """How long one sync read, its replies and one sync write of goals keep the wire busy."""
    protocol, baud, servos = PROTOCOLS[spec.bus.kind], spec.bus.baud, len(spec.actuators)
    write = protocol.encode(protocol.sync_write("goal", dict.fromkeys(range(servos), 0)))
    return read_wire_s(protocol, baud, servos) + BITS_PER_BYTE * len(write) / baud


def require_speed(spec: RobotSpec, bus: ServoBus, ids: list[int], clock: Clock) -> None:
    """Refuse a bus on which not even the fastest of several reads fits in a tick."""
    wire_s = bus.wire_s(len(ids))
    allowed_s = READ_SHARE * spec.period_s
    fastest_s = math.inf
    for _ in range(TIMED_READS):
        asked_at = clock.now()
        bus.states(ids, asked_at + wire_s + 2 * SLOW_ADAPTER_S)
        fastest_s = min(fastest_s, clock.now() - asked_at)
        if fastest_s < allowed_s:
            return
    raise InputError(
        f"reading the servos takes {fastest_s * 1000:.1f} ms, too long for {spec.rate_hz:g} Hz. "
        + ("Raise the baud rate." if wire_s > fastest_s / 2 else LATENCY_FIX)
    )
