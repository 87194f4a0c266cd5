"""History: the last few readings and applied commands, which is all that a Task or the Guard can see."""

from dataclasses import dataclass

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.plant import Readings
from servoloop.core.spec import RobotSpec


@dataclass(frozen=True)
class History:
    """Arrays are [batch, tick, ...], newest last. `commands[:, k]` was applied just before reading k."""

    sensors: tuple[str, ...]
    actuators: tuple[str, ...]
    times: Array
    values: Array
    commands: Array
    goal: Array
    """[batch, goals]: what the episode asks for, where the task has goals."""

    @classmethod
    def empty(cls, spec: RobotSpec, batch: int, goals: int) -> "History":
        shape = (batch, spec.episode.history)
        times = np.zeros(shape) + spec.period_s * np.arange(1 - shape[1], 1)
        values, commands = np.zeros((*shape, len(spec.sensors))), np.zeros((*shape, len(spec.actuators)))
        return cls(spec.sensor_names, spec.actuator_names, times, values, commands, np.zeros((batch, goals)))

    def value(self, sensor: str, ago: int = 0) -> Array:
        """[batch]: a sensor's reading, `ago` ticks back."""
        return self.values[:, -1 - ago, self.sensors.index(sensor)]

    def speed(self, sensor: str, ago: int = 0) -> Array:
        """[batch]: its change over one tick, per second of the plant's own clock."""
        seconds = self.times[:, -1 - ago] - self.times[:, -2 - ago]
        return np.asarray((self.value(sensor, ago) - self.value(sensor, ago + 1)) / seconds)

    def command(self, actuator: str, ago: int = 0) -> Array:
        """[batch]: what an actuator was last sent, after the Guard."""
        return self.commands[:, -1 - ago, self.actuators.index(actuator)]

    def push(self, readings: Readings, applied: Array) -> None:
        for column, newest in ((self.times, readings.time_s), (self.values, readings.values), (self.commands, applied)):
            column[:, :-1] = column[:, 1:]
            column[:, -1] = newest

    def fill(self, readings: Readings, which: Mask, period_s: float) -> None:
        """Make it look as if the chosen robots had always been at rest where they are now."""
        self.times[which] = readings.time_s[which, None] + period_s * np.arange(1 - self.times.shape[1], 1)
        self.values[which] = readings.values[which, None]
        self.commands[which] = readings.in_force[which, None]
