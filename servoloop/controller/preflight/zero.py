"""Before arming: checks that the robot is at its start pose, and takes each hanging joint's zero from its swing."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.core.plant import SerialPlant
from servoloop.core.spec import RobotSpec
from servoloop.system.clock import Clock
from servoloop.system.realtime import Ticker

HANGING_RAD = 0.1
LARGEST_SWING_RAD = 0.5
STILL_S = 0.5
SWING_S = 2.0
"""Three or more swings of a small pendulum. A Hann window over them gives their mean to about 1% of the swing."""
PATIENCE_S = 15.0
PAST_STOP_SHARE = 0.125
"""Of the travel margin."""


def find_zero(spec: RobotSpec, plant: SerialPlant, clock: Clock, check: Callable[[], None]) -> None:
    hangs = np.array([sensor.hangs for sensor in spec.sensors])
    if not hangs.any() and not any(each.travel for each in spec.actuators):
        return
    mean, newest = _resting_mean(spec, plant, clock, check)
    for name, angle in zip(np.array(spec.sensor_names)[hangs], mean[hangs], strict=True):
        if abs(off := math.remainder(angle, math.tau)) > HANGING_RAD:
            raise InputError(
                f'"{name}" rests {off:+.2f} rad from its zero. Let it hang still, and then reset the board.'
            )
    for actuator, index in zip(spec.actuators, spec.driven, strict=True):
        travel, sensor, position = actuator.travel, spec.sensors[index], newest[index]
        if travel and max(travel.stops[0] - position, position - travel.stops[1]) > PAST_STOP_SHARE * travel.margin:
            raise InputError(
                f'"{sensor.name}" reads {position:+.3g} {sensor.unit}, past its stops. Centre it, and then reset '
                "the board."
            )
    plant.shift_zero(mean * hangs)


def _resting_mean(spec: RobotSpec, plant: SerialPlant, clock: Clock, check: Callable[[], None]) -> tuple[Array, Array]:
    """Watch until the hanging joints are still, or swing little enough. Returns the mean and the newest reading."""
    hangs = [sensor.hangs for sensor in spec.sensors]
    ticker = Ticker(clock, spec.period_s)
    still, window = math.ceil(STILL_S * spec.rate_hz), math.ceil(SWING_S * spec.rate_hz)
    seen: deque[Array] = deque(maxlen=window)
    count = 0
    while ticker.tick * spec.period_s < PATIENCE_S:
        check()
        ticker.wait()
        if readings := plant.read():
            seen.append(readings.values[0])
            count += 1
        if readings and count % still == 0:
            values = np.array(seen)
            swing = np.ptp(values, axis=0)[hangs] / 2
            if (swing <= np.abs(spec.per_count[hangs])).all():
                return values.mean(axis=0), values[-1]
            if len(seen) == window and (swing < LARGEST_SWING_RAD).all():
                return np.average(values, axis=0, weights=np.hanning(window)), values[-1]
    raise InputError(f"{spec.name} is still swinging after {PATIENCE_S:g} s. Calm it by hand, and start again.")
