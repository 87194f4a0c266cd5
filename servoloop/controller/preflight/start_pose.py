"""Says which readings keep a robot from its start pose, and notices a reset that takes it further away."""

import math

import numpy as np

from servoloop.controller.trace import Trace
from servoloop.core.arrays import Array
from servoloop.core.history import History
from servoloop.core.robot import Robot
from servoloop.core.spec import RobotSpec

LOOK_BACK_S = 1.0
MOST_MOMENTS = 25
FIRST_S, STRETCH_S = 0.5, 0.75
"""A reset is judged by comparing two stretches in a row with its first moments."""
WORSE = 3.0
NEAR = {"rad": 0.2, "m": 0.05}
"""This far from the middle of its start range, a joint is near it however narrow that range is."""


def start_values(spec: RobotSpec) -> Array:
    """[sensors]: the middle of each start range, or zero."""
    return np.array([sum(spec.simulation.start.get(name, (0.0, 0.0))) / 2 for name in spec.sensor_names])


def unready_sensors(robot: Robot, trace: Trace, goal: Array) -> list[int]:
    """Those that lately made `ready` false on their own, with all the others put at rest at their start values.

    If `ready` wants another pose than that, it is those that make it true when they alone are put there.
    """
    spec, count = robot.spec, len(robot.spec.sensors)
    length = spec.episode.history
    times, values, commands = trace.last(math.ceil(LOOK_BACK_S * spec.rate_hz) + length)
    ends = np.unique(np.linspace(0, len(times) - 1, MOST_MOMENTS).round().astype(int))
    moments = np.maximum(ends[ends >= min(length, len(times)) - 1, None] + np.arange(1 - length, 1), 0)
    at_start = start_values(spec)
    resting_commands = at_start[spec.driven] * spec.positional

    def ready_with(real: Array) -> Array:
        """[trial, moment], where `real` is [trial, sensors] and says which keep their real readings."""
        history = History.empty(spec, len(real) * len(moments), len(goal))
        history.goal[:] = goal
        if len(times) >= length:
            history.times[:] = np.tile(times[moments], (len(real), 1))
        history.values[:] = np.concatenate([np.where(kept, values[moments], at_start) for kept in real])
        history.commands[:] = np.concatenate(
            [np.where(kept[spec.driven], commands[moments], resting_commands) for kept in real]
        )
        return robot.task.ready(history).reshape(len(real), -1)

    alone, none = np.eye(count, dtype=bool), np.zeros((1, count), dtype=bool)
    was_ready, ready_at_start = ready_with(np.concatenate([~none, none]))
    blamed = ~ready_with(alone) if ready_at_start.all() else ready_with(~alone)
    return [int(each) for each in np.flatnonzero((blamed & ~was_ready).any(axis=1))]


def describe_readings(spec: RobotSpec, trace: Trace, sensors: list[int]) -> str:
    """What those sensors have read lately, in words."""
    values, phrases = trace.last(math.ceil(LOOK_BACK_S * spec.rate_hz))[1], []
    for index in sensors:
        sensor, least, most = spec.sensors[index], values[:, index].min(), values[:, index].max()
        if most - least < 3 * sensor.count_worth:
            phrases.append(f'"{sensor.name}" stays at {most:+.3g} {sensor.unit}')
        else:
            phrases.append(f'"{sensor.name}" moves between {least:+.3g} and {most:+.3g} {sensor.unit}')
    return ", and ".join(phrases)


def explain_unready(robot: Robot, trace: Trace, goal: Array) -> str:
    if sensors := unready_sensors(robot, trace, goal):
        return describe_readings(robot.spec, trace, sensors)
    everything = describe_readings(robot.spec, trace, list(range(len(robot.spec.sensors))))
    return f"no one reading keeps `ready` false: {everything}"


class ResetProgress:
    """Follows how far the furthest joint is from its start, in units of its start range.

    A sound reset may well throw one joint out to calm another, but not much further than that other was, nor for long.
    """

    def __init__(self, spec: RobotSpec) -> None:
        ranges, sensors = spec.simulation.start, spec.sensors
        self._start = start_values(spec)
        self._near = np.full(len(sensors), np.inf)
        for index in spec.encoders:
            if sensors[index].name in ranges or sensors[index].hangs:
                low, high = ranges.get(sensors[index].name, (0.0, 0.0))
                self._near[index] = max(abs(high - low) / 2, NEAR[sensors[index].unit])
        bounded = {each.sensor for each in spec.actuators if each.travel or each.mode == "position"}
        self._turns = np.array([each.unit == "rad" and each.name not in bounded for each in sensors])
        self._ticks_left, self._stretch = math.ceil(FIRST_S * spec.rate_hz), math.ceil(STRETCH_S * spec.rate_hz)
        self._peaks = np.zeros(len(sensors))
        self._earlier_peaks: list[Array] = []

    def runaways(self, values: Array) -> list[int]:
        """Take one tick's [sensors] values. Returns the sensors that have gone much further out, and stay there."""
        offsets = values - self._start
        offsets = np.where(self._turns, (offsets + np.pi) % math.tau - np.pi, offsets)
        self._peaks = np.maximum(self._peaks, np.abs(offsets) / self._near)
        self._ticks_left -= 1
        if self._ticks_left:
            return []
        self._earlier_peaks.append(self._peaks)
        self._peaks, self._ticks_left = np.zeros_like(self._peaks), self._stretch
        if len(self._earlier_peaks) < 3:
            return []
        first, *_, previous, latest = self._earlier_peaks
        far = np.minimum(previous, latest) > WORSE * max(first.max(), 1.0)
        return [int(each) for each in np.flatnonzero(far & (latest > 0.9 * previous))]
