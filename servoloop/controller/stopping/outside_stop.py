"""Stops a robot from outside its loop, on any bus, through the port that the loop left open."""

from contextlib import suppress

import numpy as np

from servoloop.controller.stopping.braking import longest_brake_s, plan_braking
from servoloop.controller.trace import Trace
from servoloop.core.errors import ServoloopError
from servoloop.core.history import History
from servoloop.core.plant import Plant, Readings
from servoloop.core.spec import RobotSpec
from servoloop.hardware.buses import bus_type
from servoloop.hardware.wire import Wire
from servoloop.system.clock import Clock

PATIENCE_S = 1.0


def brake(spec: RobotSpec, plant: Plant, clock: Clock, heartbeat: np.void) -> None:
    """Brake the drives as the loop would have, carrying on from the motion that it last saw.

    Once the board's own watchdog would have ended the drive, only a joint that would strike its stop is braked.
    """
    applied = heartbeat["commands"][None]
    next_at = heartbeat["read_at"] + spec.period_s
    if clock.now() > next_at:  # The last command is stale, and the board's watchdog may be about to fire.
        plant.write(np.zeros_like(applied))
    count = int(heartbeat["readings"])
    history, trace = _recent_motion(spec, heartbeat["recent"], count)
    watchdog_at = heartbeat["wrote_at"] + spec.bus.watchdog_ms / 1000
    give_up_at = clock.now() + longest_brake_s(spec)
    while count > 0 and next_at < give_up_at:
        clock.sleep_until(next_at)
        next_at = clock.now() + spec.period_s
        readings = plant.read()
        if readings is None or readings.time_s[0] <= history.times[0, -1]:
            return
        history.push(readings, applied)
        trace.add(history)
        applied, is_done, would_strike = plan_braking(spec, history, trace)
        if is_done or (next_at > watchdog_at and not would_strike):
            return
        plant.write(applied)


def _recent_motion(spec: RobotSpec, ring: np.ndarray, count: int) -> tuple[History, Trace]:
    """Rebuilt from the heartbeat's ring after `count` readings, less the slot that the loop may have been writing."""
    history = History.empty(spec, 1, 0)
    trace = Trace(spec.rate_hz)
    oldest = max(0, count + 1 - len(ring))
    for tick in ring[np.arange(oldest, count) % len(ring)]:
        values, commands = tick["values"][None], tick["commands"][None]
        history.push(Readings(np.array([tick["time_s"]]), values, values, commands), commands)
        trace.add(history)
    return history, trace


def stop_robot(spec: RobotSpec, wire: Wire, clock: Clock) -> bool:
    """Stop it as the robot file says. Returns whether the robot confirmed that."""
    give_up_at = clock.now() + PATIENCE_S
    while clock.now() < give_up_at:
        with suppress(ServoloopError):
            if bus_type(spec.bus.kind).stop_from_outside(spec, wire, clock):
                return True
        clock.sleep_until(clock.now() + 0.005)
    return False
