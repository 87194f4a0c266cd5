"""The MuJoCo Plant: a batch of robots with quantised encoders, late commands and parameters of their own."""

from math import ceil

import mujoco
import numpy as np
from mujoco.batch import Batch

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.plant import Readings
from servoloop.core.robot import Robot
from servoloop.sim.model import Model
from servoloop.sim.randomise import FIELDS, draw_fields, draw_pose


class MujocoPlant:
    """Each `write` advances every robot by one tick."""

    def __init__(self, robot: Robot, batch: int, threads: int = 1) -> None:
        self._spec = spec = robot.spec
        self.model = Model.load(robot)
        self.batch = Batch(self.model.mj, batch, threads)
        self._sensed, self._controls = self.model.sensed(), self.model.controls()
        self._fields = {name: self.batch.expand(name) for name in FIELDS}
        self._armed = False
        self._ticks = np.zeros(batch, dtype=np.int64)
        self._zero_error = np.zeros((batch, len(spec.sensors)))
        self._delay_s = np.zeros(batch)
        # Commands sent, newest first, as far back as the longest delay reaches.
        depth = 1 + ceil(spec.simulation.randomise.delay_ms[1] / 1000 / spec.period_s)
        self._sent = np.zeros((batch, depth, len(spec.actuators)))
        self._shares = self._command_shares()

    def renew(self, which: Mask, rng: np.random.Generator, practice: Mask) -> None:
        """Replace the chosen robots with newly drawn ones, at rest in a start pose or a practice pose."""
        ids, ranges = np.flatnonzero(which), self._spec.simulation.randomise
        for name, values in draw_fields(self.model, rng, len(ids)).items():
            self._fields[name][ids] = values
        self.batch.set_const(ids)
        self.batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        self.batch.qpos[ids] = draw_pose(self.model, rng, practice[ids])
        errors = np.array([ranges.zero_error.get(name, 0.0) for name in self._spec.sensor_names])
        self._zero_error[ids] = rng.uniform(-1, 1, (len(ids), len(errors))) * errors
        self._delay_s[ids] = rng.uniform(*ranges.delay_ms, len(ids)) / 1000
        self._sent[ids] = 0.0
        self._ticks[ids] = 0
        self._shares = self._command_shares()

    def read(self) -> Readings:
        per_count = self._spec.per_count
        counts = np.rint((self.batch.qpos[:, self._sensed] + self._zero_error) / per_count).astype(np.int64)
        return Readings(self._ticks * self._spec.period_s, counts, counts * per_count, self._sent[:, 0].copy())

    def write(self, commands: Array) -> None:
        self._sent[:, 1:] = self._sent[:, :-1]
        self._sent[:, 0] = self._spec.to_outputs(commands) * self._spec.per_output * self._armed
        control = np.zeros((self.batch.nsim, self.model.substeps, self.model.mj.nu))
        control[:, :, self._controls] = self._shares @ self._sent
        self.batch.rollout(self.model.substeps, control, record=())
        self.model.require_stable(self.batch.warning[:, :, 1])
        self._ticks += 1

    def arm(self) -> None:
        self._armed = True

    def disarm(self) -> None:
        self._armed = False

    def state(self) -> State:
        own = {"ticks": self._ticks, "zero_error": self._zero_error, "delay_s": self._delay_s, "sent": self._sent}
        return {**self._fields, **own, "physics": self.batch.state}

    def restore(self, state: State) -> None:
        for name, array in self.state().items():
            array[...] = state[name]
        self.batch.set_const()
        self._shares = self._command_shares()

    def _command_shares(self) -> Array:
        """[batch, substep, command]: the share of each substep for which each sent command is in force.

        MuJoCo's own `delay` is silently cut to its buffer, so the delay is applied here.
        """
        period, step = self._spec.period_s, self.model.mj.opt.timestep
        begins = self._delay_s[:, None, None] - period * np.arange(self._sent.shape[1])
        substep = step * np.arange(self.model.substeps)[:, None]
        overlap = np.minimum(begins + period, substep + step) - np.maximum(begins, substep)
        return np.asarray(np.maximum(overlap, 0) / step)
