"""Turns a batch's MuJoCo state into what its sensors would count, with their noise, bias and lag."""

import numpy as np

from servoloop.core.arrays import Array, State
from servoloop.core.errors import InputError
from servoloop.sim.model import Model


class Sensing:
    def __init__(self, model: Model, batch: int) -> None:
        spec, mj = model.robot.spec, model.mj
        self._spec, self._joints = spec, model.sensed()
        self.channels = [index for index, sensor in enumerate(spec.sensors) if sensor.source]
        """The sensors that are not encoders."""
        self._addresses = []
        for sensor in (spec.sensors[index] for index in self.channels):
            source = model.find("sensor", str(sensor.source))
            if sensor.axis >= mj.sensor_dim[source]:
                raise InputError(
                    f'{model.robot.folder / "robot.toml"}: sensor "{sensor.name}" asks for axis {sensor.axis}, but '
                    f'"{sensor.source}" has {mj.sensor_dim[source]}. Axes count from 0.'
                )
            self._addresses.append(int(mj.sensor_adr[source]) + sensor.axis)
        self._lags = np.array([round(spec.sensors[i].delay_ms / 1000 / mj.opt.timestep) for i in self.channels], int)
        self._noise, self._bias_range = np.array([(sensor.noise, sensor.bias) for sensor in spec.sensors]).T
        self._noise = np.hypot(self._noise, model.robot.stress.noise * np.maximum(self._noise, np.abs(spec.per_count)))
        self._bias = np.zeros((batch, len(spec.sensors)))
        self._past = np.zeros((batch, 1 + self._lags.max(initial=0), len(self.channels)))

    def restart(self, ids: Array, sensordata: Array, rng: np.random.Generator) -> None:
        """MuJoCo's own delayed sensors would read zero after a reset. These read as if the robot had been at rest."""
        self._past[ids] = sensordata[:, None, self._addresses]
        self._bias[ids] = rng.uniform(-1, 1, self._bias[ids].shape) * self._bias_range

    def follow(self, sensordata: Array) -> None:
        """Take in [batch, substep, ...] of MuJoCo's sensor data."""
        self._past = np.concatenate([self._past, sensordata[..., self._addresses]], axis=1)[:, -self._past.shape[1] :]

    def values(self, qpos: Array, rng: np.random.Generator) -> Array:
        """[batch, sensors], before they are rounded to counts."""
        values = self._bias.copy()
        values[:, self._spec.encoders] = qpos[:, self._joints]
        if self.channels:
            values[:, self.channels] += self._past[:, -1 - self._lags, np.arange(len(self.channels))]
        if self._noise.any():
            values += self._noise * rng.standard_normal(values.shape)
        return values

    def state(self) -> State:
        return {"bias": self._bias, "past": self._past}
