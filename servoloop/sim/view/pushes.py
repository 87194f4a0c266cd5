"""Pushes: a short, level push on a robot, in a random direction and in proportion to its weight."""

import math

import mujoco
import numpy as np

from servoloop.core.arrays import Array

PUSH_S = 0.1
WEIGHT_SHARE = 0.3
"""Of the weight that a loose joint carries. It changes that part's speed by about 0.3 m/s."""
DRIVEN_WEIGHT_SHARE = 1.0
"""Of the whole robot's weight, where a motor holds the body against the push."""
GRAVITY = 9.81


class Pushes:
    def __init__(self, model: mujoco.MjModel, period_s: float, rng: np.random.Generator) -> None:
        self._model, self._period_s, self._rng = model, period_s, rng
        self._ticks = max(1, round(PUSH_S / period_s))
        self._ticks_left = 0
        self._force = np.zeros(3)

        joint_driven = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)
        driven = model.actuator_trnid[joint_driven, 0]
        self._loose_bodies = np.delete(model.jnt_bodyid, driven)
        robots = model.body_rootid[model.jnt_bodyid[driven]] if len(driven) else model.body_rootid
        own_bodies = np.flatnonzero(np.isin(model.body_rootid, robots) & (model.body_subtreemass > 0))
        self._usual_body = int(next(iter(np.intersect1d(own_bodies, self._loose_bodies)), own_bodies[-1]))
        """The robot's first that no motor holds, such as a walker's trunk or a pendulum. Or else an arm's end."""
        self.body = self._usual_body
        self.direction = np.zeros(3)
        """Of the latest push."""

    def start(self, body: int = 0) -> None:
        """Push that body, or with 0 the usual one."""
        model, angle = self._model, self._rng.uniform(0, math.tau)
        self.body = body or self._usual_body
        self.direction = np.array([math.cos(angle), math.sin(angle), 0.0])
        if self.body in self._loose_bodies:
            mass_kg = WEIGHT_SHARE * model.body_subtreemass[self.body]
        else:
            mass_kg = DRIVEN_WEIGHT_SHARE * model.body_subtreemass[model.body_rootid[self.body]]
        impulse = mass_kg * GRAVITY * PUSH_S
        self._force = self.direction * impulse / (self._ticks * self._period_s)
        self._ticks_left = self._ticks

    def next_tick(self) -> Array:
        """[body, 6]: the forces and torques to apply in it."""
        wrenches = np.zeros((self._model.nbody, 6))
        if self._ticks_left:
            self._ticks_left -= 1
            wrenches[self.body, :3] = self._force
        return wrenches
