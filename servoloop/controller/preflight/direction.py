"""Reads from a Trace which way a drive moves its joint, and which way a load swings, while both move by themselves too.

Each fits a small linear model with and without the effect in question. The answer is 1 or −1 only if that sign explains
most of what is otherwise left over, and 0 if the readings cannot tell.
"""

import numpy as np

from servoloop.controller.trace import Trace, impulse
from servoloop.core.arrays import Array
from servoloop.core.spec import RobotSpec

LOAD_BETTER = 4.0
SPARE_READINGS = 6
"""Beyond one for each coefficient."""
DELAYS = 7
FIT_RATE_HZ = 100
"""Faster readings are thinned, since their differences would be mostly rounding."""


def drive_direction(spec: RobotSpec, index: int, trace: Trace, ticks: int, better: float) -> int:
    """The sign of the gain in: acceleration = gain · the late command + a steady force, spring, drag and loads."""
    actuator, joint = spec.actuators[index], spec.driven[index]
    assert actuator.travel
    every_time, every_value, commands = trace.last(ticks)
    times, values = _thinned(spec, every_time), _thinned(spec, every_value)
    positions, steps_s, middles_s = values[:, joint], np.diff(times), (times[1:] + times[:-1]) / 2
    middles = (positions[1:] + positions[:-1]) / 2
    passive = [each for each in spec.encoders if each not in spec.driven]
    swaying = np.diff(np.sin(values[:, passive]), axis=0) / steps_s[:, None]
    others = np.column_stack([np.ones_like(middles), middles_s - times[0], middles, np.cumsum(middles * steps_s)])
    delays_s = np.linspace(0, actuator.travel.delay_ms / 1000, DELAYS)
    pushes = [impulse(every_time, commands[:, index], middles_s - delay_s) for delay_s in delays_s]
    rounding = abs(spec.per_count[joint]) / steps_s.mean() / np.sqrt(6)
    speeds = np.diff(positions) / steps_s
    with_loads = _clear_sign(speeds, np.column_stack([others, swaying]), pushes, rounding, better)
    # Passive joints that only follow this one, like those of a free base, would explain the motor's doing away.
    return with_loads or _clear_sign(speeds, others, pushes, rounding, better)


def load_direction(spec: RobotSpec, index: int, load: str, trace: Trace, ticks: int) -> int:
    """The sign that the load's `sway` has on this rig. It needs neither the commands nor their delay.

    A load lags behind its joint: its acceleration = −lag · cos(angle) · the joint's + gravity · sin(angle) − drag.
    Both sides are summed twice, so that the fit is of angles and rounding is not amplified.
    """
    sensor = spec.sensor_names.index(load)
    times, values = (_thinned(spec, each) for each in trace.last(ticks)[:2])
    times, angles, steps_s = times - times[0], values[:, sensor], np.diff(times)
    speeds, spans_s = np.diff(values[:, spec.driven[index]]) / steps_s, (steps_s[1:] + steps_s[:-1]) / 2

    def angle_from(speed_changes: Array) -> Array:
        return np.concatenate([[0.0, 0.0], np.cumsum(np.cumsum(speed_changes) * steps_s[1:])])

    cos, sin = np.cos(angles[1:-1]), np.sin(angles[1:-1])
    gravity, drag = angle_from(sin * spans_s), angle_from((angles[2:] - angles[:-2]) / 2)
    others = np.column_stack([np.ones_like(times), times, gravity, drag])
    lagging = angle_from(-cos * np.diff(speeds))
    return _clear_sign(angles, others, [lagging], abs(spec.per_count[sensor]) / np.sqrt(12), LOAD_BETTER)


def _thinned(spec: RobotSpec, array: Array) -> Array:
    return array[:: -max(1, int(spec.rate_hz // FIT_RATE_HZ))][::-1]


def _clear_sign(measured: Array, others: Array, candidates: list[Array], rounding: float, better: float) -> int:
    """The sign with which one of the candidate columns explains what the `others` columns leave of `measured`.

    Without it, or with the other sign, the squared errors must be `better` times as large.
    """
    if len(measured) < others.shape[1] + 1 + SPARE_READINGS:
        return 0
    columns = np.column_stack([measured, *candidates])
    left = columns - others @ np.linalg.lstsq(others, columns, rcond=None)[0]
    unexplained, effects = left[:, 0], left[:, 1:]
    agreement = unexplained @ effects
    errors = unexplained @ unexplained - agreement**2 / np.maximum((effects**2).sum(axis=0), 1e-30)
    best = int(errors.argmin())
    rival = errors[agreement * agreement[best] < 0].min(initial=unexplained @ unexplained)
    is_clear = rival > better * max(errors[best], len(measured) * rounding**2)
    return int(np.sign(agreement[best])) * bool(is_clear)
