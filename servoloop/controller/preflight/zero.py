"""Before arming: checks that the robot's zeros are right, and takes each hanging joint's zero from its swing."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.errors import InputError
from servoloop.core.plant import SerialPlant
from servoloop.core.spec import RobotSpec
from servoloop.system.clock import Clock
from servoloop.system.realtime import Ticker

HANGING_RAD = 0.1
"""A hanging joint must rest this near to its zero."""
LARGEST_SWING_RAD = 0.5
STILL_S = 0.5
SWING_S = 2.0
"""Three or more swings of a small pendulum. A Hann window over them gives their mean to about 1% of the swing."""
PATIENCE_S = 15.0
PAST_STOP_SHARE = 0.125
"""Of the travel margin: how far beyond a stop a joint may read."""


class RestingPose(NamedTuple):
    """Each is [sensors]."""

    mean: Array
    newest: Array


def find_zero(spec: RobotSpec, plant: SerialPlant, clock: Clock, check: Callable[[], None]) -> None:
    """Shift the plant's zero to where the hanging joints rest. `check` runs each tick, and raises to stop."""
    hangs = np.array([sensor.hangs for sensor in spec.sensors])
    if not hangs.any() and not spec.drives_with_travel:
        return
    pose = _watch_until_calm(spec, hangs, plant, clock, check)
    _require_hanging_near_zero(spec, pose.mean)
    _require_between_stops(spec, pose.newest)
    plant.shift_zero(np.where(hangs, pose.mean, 0.0))


def _require_hanging_near_zero(spec: RobotSpec, values: Array) -> None:
    for sensor, angle in zip(spec.sensors, values, strict=True):
        offset = math.remainder(angle, math.tau)
        if sensor.hangs and abs(offset) > HANGING_RAD:
            raise InputError(
                f'"{sensor.name}" rests {offset:+.2f} rad from its zero. Let it hang still, and then reset the board.'
            )


def _require_between_stops(spec: RobotSpec, values: Array) -> None:
    for actuator, joint in zip(spec.actuators, spec.driven, strict=True):
        if not actuator.travel:
            continue
        sensor, position = spec.sensors[joint], values[joint]
        low_stop, high_stop = actuator.travel.stops
        beyond = max(low_stop - position, position - high_stop)
        if beyond > PAST_STOP_SHARE * actuator.travel.margin:
            raise InputError(
                f'"{sensor.name}" reads {position:+.3g} {sensor.unit}, past its stops. Centre it, and then reset '
                "the board."
            )


def _watch_until_calm(
    spec: RobotSpec, hangs: Mask, plant: SerialPlant, clock: Clock, check: Callable[[], None]
) -> RestingPose:
    """Until the joints that hang are still, or swing little enough for their mean to be taken."""
    ticker = Ticker(clock, spec.period_s)
    judge_every = math.ceil(STILL_S * spec.rate_hz)
    window = math.ceil(SWING_S * spec.rate_hz)
    recent: deque[Array] = deque(maxlen=window)
    count = 0
    while ticker.tick * spec.period_s < PATIENCE_S:
        check()
        ticker.wait()
        readings = plant.read()
        if readings is None:
            continue
        recent.append(readings.values[0])
        count += 1
        if count % judge_every != 0:
            continue
        values = np.array(recent)
        amplitudes = np.ptp(values, axis=0)[hangs] / 2
        if (amplitudes <= np.abs(spec.per_count[hangs])).all():
            return RestingPose(mean=values.mean(axis=0), newest=values[-1])
        if len(recent) == window and (amplitudes < LARGEST_SWING_RAD).all():
            return RestingPose(mean=np.average(values, axis=0, weights=np.hanning(window)), newest=values[-1])
    raise InputError(f"{spec.name} is still swinging after {PATIENCE_S:g} s. Calm it by hand, and start again.")
