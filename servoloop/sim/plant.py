"""The MuJoCo Plant: a batch of randomised robots, seen through quantised encoders."""

import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.plant import Readings
from servoloop.core.robot import Robot
from servoloop.sim.model import Model
from servoloop.sim.physics import Physics
from servoloop.sim.randomise import RigDrawer, draw_pose


class MujocoPlant:
    """Each `write` advances every robot by one tick."""

    def __init__(self, robot: Robot, batch: int) -> None:
        self._spec = robot.spec
        self.model = Model.load(robot)
        self.physics = Physics(self.model, batch)
        self._drawer = RigDrawer(self.model)
        self._armed = False
        self._ticks = np.zeros(batch, dtype=np.int64)
        self._sent = np.zeros((batch, self.physics.depth, len(robot.spec.actuators)))

    def renew(self, which: Mask, rng: np.random.Generator, practice: Mask) -> None:
        """Replace the chosen robots with newly drawn ones, at rest in a start pose or a practice pose."""
        ids = np.flatnonzero(which)
        self.physics.install(ids, self._drawer.draw(rng, len(ids)))
        self.physics.batch.qpos[ids] = draw_pose(self.model, rng, practice[ids])
        self._sent[ids] = 0.0
        self._ticks[ids] = 0

    def read(self) -> Readings:
        per_count = self._spec.per_count
        counts = np.rint(self.physics.values() / per_count).astype(np.int64)
        return Readings(self._ticks * self._spec.period_s, counts, counts * per_count, self._sent[:, -1].copy())

    def write(self, commands: Array) -> None:
        self._sent[:, :-1] = self._sent[:, 1:]
        self._sent[:, -1] = self._spec.to_outputs(commands) * self._spec.per_output * self._armed
        self.physics.advance(self._sent)
        self.model.require_stable(self.physics.batch.warning[:, :, 1])
        self._ticks += 1

    def arm(self) -> None:
        self._armed = True

    def disarm(self) -> None:
        self._armed = False

    def state(self) -> State:
        return {**self.physics.rigs, "ticks": self._ticks, "sent": self._sent, "physics": self.physics.batch.state}

    def restore(self, state: State) -> None:
        self.physics.install(np.arange(len(self._ticks)), state)
        for name, array in self.state().items():
            array[...] = state[name]
