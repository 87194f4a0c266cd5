"""The MuJoCo Plant: a batch of randomised robots, seen through quantised sensors."""

import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.plant import Readings
from servoloop.core.robot import Robot
from servoloop.sim.model import Model
from servoloop.sim.physics import Physics
from servoloop.sim.randomise import RigDrawer, draw_pose
from servoloop.sim.sensing import Sensing


class MujocoPlant:
    """Each `write` advances every robot by one tick."""

    def __init__(self, robot: Robot, batch: int, rng: np.random.Generator) -> None:
        self._spec, self.rng = robot.spec, rng
        self.model = Model.load(robot)
        self.physics, self._sensing = Physics(self.model, batch), Sensing(self.model, batch)
        self._drawer = RigDrawer(self.model)
        self._armed = False
        self._ticks = np.zeros(batch, dtype=np.int64)
        self._sent = np.zeros((batch, self.physics.depth, len(robot.spec.actuators)))

    def renew(self, which: Mask, practice: Mask) -> None:
        """Replace the chosen robots with newly drawn ones, at rest in a start pose or a practice pose."""
        ids, batch, spec = np.flatnonzero(which), self.physics.batch, self._spec
        self.physics.install(ids, self._drawer.draw(self.rng, len(ids)))
        batch.qpos[ids] = draw_pose(self.model, self.rng, practice[ids])
        if self._sensing.channels:
            sensordata = batch.sensordata
            batch.forward(ids)
            self._sensing.restart(ids, sensordata[ids], self.rng)
        self._sent[ids] = (self.read().values[ids][:, spec.driven] * spec.positional)[:, None]
        self._ticks[ids] = 0

    def read(self) -> Readings:
        per_count, physics = self._spec.per_count, self.physics
        values = self._sensing.values(physics.batch.qpos, self.rng) + physics.rigs["zero_error"]
        counts = np.rint(values / per_count).astype(np.int64)
        return Readings(self._ticks * self._spec.period_s, counts, counts * per_count, self._sent[:, -1].copy())

    def write(self, commands: Array) -> None:
        spec = self._spec
        self._sent[:, :-1] = self._sent[:, 1:]
        self._sent[:, -1] = (
            spec.to_outputs(commands) * spec.per_output if self._armed else self._sent[:, -1] * spec.positional
        )
        record = self.physics.advance(self._sent, ("sensordata",) if self._sensing.channels else ())
        if self._sensing.channels:
            # What is recorded after a substep describes the state before it, so the newest is computed apart.
            self.physics.batch.forward()
            self._sensing.follow(
                np.concatenate([record["sensordata"][:, 1:], self.physics.batch.sensordata[:, None]], axis=1)
            )
        self.model.require_stable(self.physics.batch.warning[:, :, 1])
        self._ticks += 1

    def arm(self) -> None:
        self._armed = True

    def disarm(self) -> None:
        self._armed = False

    def state(self) -> State:
        own = {"ticks": self._ticks, "sent": self._sent, "physics": self.physics.batch.state}
        return {**self.physics.rigs, **self._sensing.state(), **own}

    def restore(self, state: State) -> None:
        self.physics.install(np.arange(len(self._ticks)), state)
        for name, array in self.state().items():
            array[...] = state[name]
