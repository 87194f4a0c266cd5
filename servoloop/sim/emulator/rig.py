"""Rig: one robot's mechanics and motors, with a preset's wear, advanced in small steps."""

import math
from collections import deque

import mujoco
import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.sim.emulator.preset import Preset
from servoloop.sim.model import Model
from servoloop.sim.sensing import Sensing

STEP_S = 0.001


class Rig:
    def __init__(self, robot: Robot, preset: Preset) -> None:
        self._preset = preset
        self.model = model = Model.load(robot, STEP_S, lambda spec: _add_payloads(spec, preset))
        model.mj.actuator_gainprm *= preset.motor
        model.mj.actuator_biasprm *= preset.motor
        for joint, friction in preset.friction.items():
            model.mj.dof_frictionloss[model.dof(joint)] += friction
        for joint, stiffness in preset.spring.items():
            model.mj.jnt_stiffness[model.find("joint", joint)] += stiffness
        self.data = mujoco.MjData(model.mj)
        middles = {joint: sum(limits) / 2 for joint, limits in robot.spec.simulation.start.items()}
        for joint, position in (middles | preset.start).items():
            self.data.qpos[model.position(joint)] = position
        self.step_s = float(model.mj.opt.timestep)
        self.time_s = 0.0
        self.hardest_strike = 0.0
        """The highest speed at which a joint has been at one of its mechanical stops."""
        self._controls, self._sensing, self._rng = model.controls(), Sensing(model, 1), np.random.default_rng(0)
        mujoco.mj_forward(model.mj, self.data)
        self._sensing.restart(np.arange(1), self.data.sensordata[None], self._rng)
        self._start = self.data.qpos.copy()
        self._cogging = [(model.position(joint), model.dof(joint), each) for joint, each in preset.cogging.items()]
        self._stops = [
            (model.position(each.sensor), model.dof(each.sensor), each.travel.stops)
            for each in robot.spec.actuators
            if each.travel and each.sensor
        ]
        self._coming: deque[tuple[float, Array]] = deque()

    def values(self) -> Array:
        """[sensors], before they are rounded to counts."""
        self.model.require_stable(self.data.warning.number)
        return np.asarray(self._sensing.values(self.data.qpos[None], self._rng)[0])

    def hold_by_hand(self) -> None:
        """Stand in for an operator who holds the robot in its start pose."""
        self.data.qpos[:], self.data.qvel[:] = self._start, 0.0

    def drive(self, commands: Array) -> None:
        felt = np.sign(commands) * np.maximum(np.abs(commands) - self._preset.dead_band, 0)
        self._coming.append((self.time_s + self._preset.delay_ms / 1000, felt))

    def step(self) -> None:
        data = self.data
        while self._coming and self._coming[0][0] < self.time_s + self.step_s / 2:
            data.ctrl[self._controls] = self._coming.popleft()[1]
        for position, dof, cogging in self._cogging:
            data.qfrc_applied[dof] = cogging.torque * math.sin(cogging.per_turn * data.qpos[position])
        mujoco.mj_step(self.model.mj, data)
        if self._sensing.channels:
            self._sensing.follow(data.sensordata[None, None])
        self.time_s += self.step_s
        for position, dof, (low, high) in self._stops:
            if not low < data.qpos[position] < high:
                self.hardest_strike = max(self.hardest_strike, abs(float(data.qvel[dof])))


def _add_payloads(spec: mujoco.MjSpec, preset: Preset) -> None:
    for name, mass in preset.payload_kg.items():
        site = spec.site(name)
        if site is None:
            raise InputError(f'the preset puts a payload on the site "{name}", which the model lacks.')
        site.parent.add_body(pos=site.pos, mass=mass, ipos=[0, 0, 0], inertia=[1e-10] * 3, explicitinertial=True)
