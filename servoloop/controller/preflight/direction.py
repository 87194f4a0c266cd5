"""Reads from a Trace which way a drive moves its joint, and which way a load swings, while both move by themselves too.

Each fits a small linear model with and without the effect in question. A sign is given only if it explains most of what
is otherwise left over.
"""

from enum import IntEnum

import numpy as np

from servoloop.controller.trace import Trace, impulse, midpoints
from servoloop.core.arrays import Array
from servoloop.core.spec import RobotSpec

LOAD_ERROR_RATIO = 4.0
"""How many times better one sign of a load's swing must fit than the other."""
SPARE_READINGS = 6
"""A fit needs this many beyond one for each coefficient."""
DELAYS = 7
"""How many delays are tried, from none to the longest."""
FIT_RATE_HZ = 100
"""Faster readings are thinned, since their differences would be mostly rounding."""


class EffectSign(IntEnum):
    """The sign of an effect, as far as the readings show it. For a drive, NEGATIVE is a reversed motor."""

    NEGATIVE = -1
    UNKNOWN = 0
    POSITIVE = 1


def drive_direction(spec: RobotSpec, index: int, trace: Trace, ticks: int, error_ratio: float) -> EffectSign:
    """The sign of the gain in: acceleration = gain · the late command + a steady force, spring, drag and loads.

    Both sides are integrated once, so the fit is of the speeds between the last `ticks` readings.
    """
    travel, joint = spec.actuators[index].travel, spec.driven[index]
    assert travel
    recent = trace.last(ticks)
    times = _thinned(spec, recent.times)
    values = _thinned(spec, recent.values)
    steps_s = np.diff(times)
    middles_s = midpoints(times)
    speeds = np.diff(values[:, joint]) / steps_s
    positions = midpoints(values[:, joint])

    first_speed = np.ones_like(positions)
    steady_force = middles_s - times[0]
    drag = positions
    spring = np.cumsum(positions * steps_s)
    own_motion = np.column_stack([first_speed, steady_force, drag, spring])
    passive = [each for each in spec.encoders if each not in spec.driven]
    sway = np.diff(np.sin(values[:, passive]), axis=0) / steps_s[:, None]

    delays_s = np.linspace(0, travel.delay_s, DELAYS)
    pushes = [impulse(recent.times, recent.commands[:, index], middles_s - delay_s) for delay_s in delays_s]
    # The std of the difference of two readings, each rounded to a count, as a speed.
    rounding_std = abs(spec.per_count[joint]) / steps_s.mean() / np.sqrt(6)

    with_loads = _clear_sign(speeds, np.column_stack([own_motion, sway]), pushes, rounding_std, error_ratio)
    if with_loads is not EffectSign.UNKNOWN:
        return with_loads
    # Passive joints that only follow this one, like those of a free base, would explain the motor's doing away.
    return _clear_sign(speeds, own_motion, pushes, rounding_std, error_ratio)


def load_direction(spec: RobotSpec, index: int, load: str, trace: Trace, ticks: int) -> EffectSign:
    """The sign that the load's `sway` has on this rig. It needs neither the commands nor their delay.

    A load lags behind its joint: its acceleration = −lag · cos(angle) · the joint's + gravity · sin(angle) − drag.
    Both sides are integrated twice, so that the fit is of angles and rounding is not amplified.
    """
    sensor = spec.sensor_names.index(load)
    recent = trace.last(ticks)
    times = _thinned(spec, recent.times)
    times = times - times[0]
    values = _thinned(spec, recent.values)
    steps_s = np.diff(times)
    angles = values[:, sensor]
    joint_speeds = np.diff(values[:, spec.driven[index]]) / steps_s

    def angle_from(speed_changes: Array) -> Array:
        """[reading]: what a change of speed at each reading but the first and last adds up to."""
        speeds = np.cumsum(speed_changes)
        return np.concatenate([[0.0, 0.0], np.cumsum(speeds * steps_s[1:])])

    first_angle = np.ones_like(times)
    first_speed = times
    gravity = angle_from(np.sin(angles[1:-1]) * midpoints(steps_s))
    drag = angle_from((angles[2:] - angles[:-2]) / 2)
    own_motion = np.column_stack([first_angle, first_speed, gravity, drag])
    lag = angle_from(-np.cos(angles[1:-1]) * np.diff(joint_speeds))
    rounding_std = abs(spec.per_count[sensor]) / np.sqrt(12)
    return _clear_sign(angles, own_motion, [lag], rounding_std, LOAD_ERROR_RATIO)


def _thinned(spec: RobotSpec, array: Array) -> Array:
    """Every so many of a [tick, ...] array's ticks, ending with the newest."""
    stride = max(1, int(spec.rate_hz // FIT_RATE_HZ))
    newest_first = array[::-stride]
    return newest_first[::-1]


def _clear_sign(
    measured: Array, own_motion: Array, candidates: list[Array], rounding_std: float, error_ratio: float
) -> EffectSign:
    """The sign with which one of the candidates explains what the [row, term] `own_motion` leaves of `measured`.

    Without it, or with the other sign, the squared errors must be `error_ratio` times as large.
    """
    coefficients = own_motion.shape[1] + 1
    if len(measured) < coefficients + SPARE_READINGS:
        return EffectSign.UNKNOWN

    # Take out of every column whatever the joint's own motion could explain.
    columns = np.column_stack([measured, *candidates])
    weights, *_ = np.linalg.lstsq(own_motion, columns, rcond=None)
    residuals = columns - own_motion @ weights
    unexplained, effects = residuals[:, 0], residuals[:, 1:]

    # For each candidate: the sum of the squared errors that are left once it is fitted too.
    error_with_none = unexplained @ unexplained
    agreement = unexplained @ effects
    effect_sizes = np.maximum((effects**2).sum(axis=0), 1e-30)
    errors = error_with_none - agreement**2 / effect_sizes

    best = int(errors.argmin())
    has_other_sign = agreement * agreement[best] < 0
    rival_error = errors[has_other_sign].min(initial=error_with_none)
    rounding_error = len(measured) * rounding_std**2
    if rival_error > error_ratio * max(errors[best], rounding_error):
        return EffectSign(int(np.sign(agreement[best])))
    return EffectSign.UNKNOWN
