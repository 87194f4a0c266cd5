"""History: the last few readings and applied commands, which is all that a Task or the Guard can see."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.plant import Readings
from servoloop.core.spec import RobotSpec
from servoloop.core.validation import suggest

ARRAYS = ("times", "values", "commands", "goal", "ages")


@dataclass(frozen=True)
class History:
    """Arrays are [batch, tick, ...], newest last. `commands[:, k]` was applied just before reading k."""

    sensors: tuple[str, ...]
    actuators: tuple[str, ...]
    times: Array
    """[batch, tick]: when each reading was taken, in seconds of the plant's own clock."""
    values: Array
    """[batch, tick, sensors]: the readings, in each sensor's unit."""
    commands: Array
    """[batch, tick, actuators]: what was sent, after the Guard."""
    goal: Array
    """[batch, goals]: what the episode asks for, where the task has goals."""
    ages: Array = field(default_factory=lambda: np.zeros(0))
    """[batch, tick, sensors]: how many seconds old each reading was at its tick. Zeros, if left out."""

    def __post_init__(self) -> None:
        if self.__dict__["ages"].ndim == 1:
            object.__setattr__(self, "ages", np.zeros(self.values.shape))

    @classmethod
    def empty(cls, spec: RobotSpec, batch: int, goals: int) -> "History":
        """All zeros, with the newest tick at time 0."""
        shape = (batch, spec.episode.history)
        times = np.zeros(shape) + _times_up_to_zero(spec.episode.history, spec.period_s)
        values = np.zeros((*shape, len(spec.sensors)))
        commands = np.zeros((*shape, len(spec.actuators)))
        return cls(spec.sensor_names, spec.actuator_names, times, values, commands, np.zeros((batch, goals)))

    @staticmethod
    def joined(parts: Sequence["History"]) -> "History":
        """The rows of all the parts, in one batch."""
        arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in ARRAYS)
        return History(parts[0].sensors, parts[0].actuators, *arrays)

    def __getitem__(self, rows: Array | slice) -> "History":
        """Some of the batch's rows, chosen as in numpy."""
        return History(self.sensors, self.actuators, *(getattr(self, name)[rows] for name in ARRAYS))

    # These run dozens of times a tick. They read `__dict__`, since a Snapshot's attribute copies a whole array.

    def value(self, sensor: str, ago: int = 0) -> Array:
        """[batch]: a sensor's reading, `ago` ticks back."""
        values: Array = self.__dict__["values"]
        if sensor not in self.sensors or not 0 <= ago < values.shape[1]:
            raise _read_error("sensor", sensor, self.sensors, ago, ticks_needed=ago + 1)
        return values[:, -1 - ago, self.sensors.index(sensor)].copy()

    def speed(self, sensor: str, ago: int = 0) -> Array:
        """[batch]: its change over one tick, per second of the plant's own clock."""
        values, times = self.__dict__["values"], self.__dict__["times"]
        if sensor not in self.sensors or not 0 <= ago < values.shape[1] - 1:
            raise _read_error("sensor", sensor, self.sensors, ago, ticks_needed=ago + 2)
        column = self.sensors.index(sensor)
        change = values[:, -1 - ago, column] - values[:, -2 - ago, column]
        elapsed_s = times[:, -1 - ago] - times[:, -2 - ago]
        return np.asarray(change / elapsed_s)

    def mean(self, sensor: str) -> Array:
        """[batch]: the mean of a sensor's readings, over all the ticks that are kept."""
        if sensor not in self.sensors:
            raise _read_error("sensor", sensor, self.sensors, ago=0, ticks_needed=1)
        return np.asarray(self.__dict__["values"][:, :, self.sensors.index(sensor)].mean(axis=1))

    def age(self, sensor: str, ago: int = 0) -> Array:
        """[batch]: seconds since its reading arrived. A Python sensor's reading stays until the next one comes."""
        ages: Array = self.__dict__["ages"]
        if sensor not in self.sensors or not 0 <= ago < ages.shape[1]:
            raise _read_error("sensor", sensor, self.sensors, ago, ticks_needed=ago + 1)
        return ages[:, -1 - ago, self.sensors.index(sensor)].copy()

    def command(self, actuator: str, ago: int = 0) -> Array:
        """[batch]: what an actuator was last sent, after the Guard."""
        commands: Array = self.__dict__["commands"]
        if actuator not in self.actuators or not 0 <= ago < commands.shape[1]:
            raise _read_error("actuator", actuator, self.actuators, ago, ticks_needed=ago + 1)
        return commands[:, -1 - ago, self.actuators.index(actuator)].copy()

    def at_tick(self, array: Literal["times", "values", "commands"], ago: int = 0) -> Array:
        """One tick of an array, for all of its channels at once."""
        whole: Array = self.__dict__[array]
        return whole[:, -1 - ago].copy()

    def push(self, readings: Readings, applied: Array) -> None:
        """Add a tick, and drop the oldest. `applied` is [batch, actuators]: the commands that led to the readings."""
        for array, newest in (
            (self.times, readings.time_s),
            (self.values, readings.values),
            (self.ages, readings.ages),
            (self.commands, applied),
        ):
            array[:, :-1] = array[:, 1:]
            array[:, -1] = newest

    def fill(self, readings: Readings, which: Mask, period_s: float) -> None:
        """Make it look as if the chosen robots had always been at rest where they are now."""
        self.times[which] = readings.time_s[which, None] + _times_up_to_zero(self.times.shape[1], period_s)
        self.values[which] = readings.values[which, None]
        self.ages[which] = readings.ages[which, None]
        self.commands[which] = readings.in_force[which, None]


class _CopiedOnRead:
    """An array attribute that gives a new copy each time that it is read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else instance.__dict__[self._name].copy()

    def __set__(self, instance: object, array: Array) -> None:
        instance.__dict__[self._name] = array


class Snapshot(History):
    """The History that a task function gets. It shares no memory with the original, and every read of it is a new
    copy, so arithmetic in place changes neither the original nor what the next read gives."""

    times = _CopiedOnRead()
    values = _CopiedOnRead()
    commands = _CopiedOnRead()
    goal = _CopiedOnRead()
    ages = _CopiedOnRead()

    @classmethod
    def of(cls, history: History) -> "Snapshot":
        snapshot = object.__new__(cls)  # It is made several times a tick, and `__init__` takes twice as long.
        snapshot.__dict__.update(
            sensors=history.sensors,
            actuators=history.actuators,
            times=history.times.copy(),
            values=history.values.copy(),
            commands=history.commands.copy(),
            goal=history.goal.copy(),
            ages=history.ages.copy(),
        )
        return snapshot


def _times_up_to_zero(ticks: int, period_s: float) -> Array:
    """[tick]: evenly spaced times, of which the last is 0."""
    return period_s * np.arange(1 - ticks, 1)


def _read_error(kind: str, name: str, names: tuple[str, ...], ago: int, ticks_needed: int) -> Exception:
    """Why a sensor or an actuator cannot be read."""
    if name not in names:
        return ValueError(f'there is no {kind} "{name}". {suggest(str(name), names)}')
    if ago < 0:
        return IndexError(f"ago={ago} asks for the future. It counts ticks back, from 0.")
    return IndexError(f'ago={ago} needs {ticks_needed} ticks of history. Raise "episode.history" in robot.toml.')
