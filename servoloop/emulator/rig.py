"""Rig: one robot's mechanics and motors, with a preset's wear, advanced in small steps."""

import math
from collections import deque

import mujoco
import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.emulator.preset import Preset
from servoloop.sim.model import Model
from servoloop.sim.sensing import Sensing

STEP_S = 0.001
SPEED_TERM = 2
"""Of an actuator's `biasprm`: the force for each unit of speed."""
PAYLOAD, NO_MASS = "payload on ", 1e-9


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
        self._unloaded = {}
        if preset.payload_after_s:
            for body in (model.mj.body(PAYLOAD + name) for name in preset.payload_kg):
                self._unloaded[body.id], body.mass = float(body.mass[0]), NO_MASS
            mujoco.mj_setConst(model.mj, mujoco.MjData(model.mj))
        self.data = mujoco.MjData(model.mj)
        middles = {joint: sum(limits) / 2 for joint, limits in robot.spec.simulation.start.items()}
        for joint, position in (middles | preset.start).items():
            self.data.qpos[:] = model.placed(self.data.qpos[None], joint, np.array([position]))[0]
        self.step_s = float(model.mj.opt.timestep)
        self.time_s, self._first_armed_s = 0.0, math.inf
        self.hardest_strike = 0.0
        """The highest speed at which a joint has been at one of its mechanical stops."""
        self.strikes: dict[int, float] = {}
        """The same for each drive's joint, by the actuator's index."""
        self._controls, self._sensing, self._rng = model.controls(), Sensing(model, 1), np.random.default_rng(0)
        mujoco.mj_forward(model.mj, self.data)
        self._sensing.restart(np.arange(1), self.data.sensordata[None], self._rng)
        self._start = self.data.qpos.copy()
        self._cogging = [(model.position(joint), model.dof(joint), each) for joint, each in preset.cogging.items()]
        self._stops = [
            (index, model.position(each.sensor), model.dof(each.sensor), each.travel.stops)
            for index, each in enumerate(robot.spec.actuators)
            if each.travel and each.sensor
        ]
        self.has_stops = bool(self._stops)
        self._coming: deque[tuple[float, Array]] = deque()
        spec = robot.spec
        self._is_servo, servos = spec.positional, [each for each in spec.actuators if each.mode == "position"]
        self._servos = np.array([model.find("actuator", each.name) for each in servos], dtype=int)
        self._servo_controls = np.array(self._controls)[self._is_servo]
        self._shafts = np.array([model.position(str(each.sensor)) for each in servos], dtype=int)
        self._shaft_dofs = np.array([model.dof(str(each.sensor)) for each in servos], dtype=int)
        model.mj.actuator_forcerange[self._servos] *= preset.motor
        self._gains, self._biases = model.mj.actuator_gainprm[self._servos], model.mj.actuator_biasprm[self._servos]
        self._goals, self._targets = self.data.qpos[self._shafts], self.data.qpos[self._shafts]
        self._powered = np.ones(len(servos), dtype=bool)
        self._drives = [model.find("actuator", each.name) for each in spec.actuators if each.mode == "drive"]
        self._back_emf = model.mj.actuator_biasprm[self._drives, SPEED_TERM]

    def values(self) -> Array:
        """[sensors], before they are rounded to counts."""
        self.model.require_stable(self.data.warning.number)
        return np.asarray(self._sensing.values(self.data.qpos[None], self._rng)[0])

    def note_arming(self) -> None:
        self._first_armed_s = min(self._first_armed_s, self.time_s)

    def is_due(self, after_s: float | None) -> bool:
        """Whether `after_s` have passed since the robot was first armed. A preset times its faults so."""
        return after_s is not None and self.time_s >= self._first_armed_s + after_s

    def hold_by_hand(self) -> None:
        """Stand in for an operator who holds the robot in its start pose."""
        self.data.qpos[:], self.data.qvel[:] = self._start, 0.0

    def place(self, joint: str, position: float) -> None:
        """Stand in for an operator who moves one joint, and takes that for the start pose."""
        self._start[self.model.position(joint)] = self.data.qpos[self.model.position(joint)] = position

    def drive(self, commands: Array) -> None:
        """[actuators]: a drive's volts, torque or force, and a servo's goal."""
        felt = np.sign(commands) * np.maximum(np.abs(commands) - self._preset.dead_band * ~self._is_servo, 0)
        self._coming.append((self.time_s + self._preset.delay_ms / 1000, felt))

    def enable_bridges(self, enabled: bool) -> None:
        """An enabled H-bridge shorts an undriven motor, whose back-EMF then brakes it. A disabled one lets it coast."""
        self.model.mj.actuator_biasprm[self._drives, SPEED_TERM] = self._back_emf * enabled

    def power(self, powered: Mask) -> None:
        """Turn each servo's torque on or off, after its goal was given. They start on."""
        waking = powered & ~self._powered
        self._targets[waking] = self.data.qpos[self._shafts[waking]]
        if waking.any() and self._coming:
            # Goals from before it woke, which are still on their way, were never acted on.
            self._goals[waking] = self._targets[waking]
            for _, commands in list(self._coming)[:-1]:
                commands[np.flatnonzero(self._is_servo)[waking]] = self._targets[waking]
        self._powered = powered
        self.model.mj.actuator_gainprm[self._servos] = self._gains * powered[:, None]
        self.model.mj.actuator_biasprm[self._servos] = self._biases * powered[:, None]

    def efforts(self) -> tuple[Array, Array]:
        """Each servo's speed, and its force as a share of its most."""
        most = self.model.mj.actuator_forcerange[self._servos, 1]
        return self.data.qvel[self._shaft_dofs], self.data.qfrc_actuator[self._shaft_dofs] / np.where(
            most, most, np.inf
        )

    def step(self) -> None:
        data = self.data
        while self._coming and self._coming[0][0] < self.time_s + self.step_s / 2:
            data.ctrl[self._controls] = commands = self._coming.popleft()[1]
            self._goals = commands[self._is_servo]
        if len(self._servos):
            slew, play = self._preset.goal_slew * self.step_s, self._preset.backlash / 2
            self._targets += np.minimum(np.maximum(self._goals - self._targets, -slew), slew)
            slack = np.minimum(np.maximum(self._targets - data.qpos[self._shafts], -play), play)
            data.ctrl[self._servo_controls] = self._targets - slack
        for position, dof, cogging in self._cogging:
            data.qfrc_applied[dof] = cogging.torque * math.sin(cogging.per_turn * data.qpos[position])
        mujoco.mj_step(self.model.mj, data)
        if self._sensing.channels:
            self._sensing.follow(data.sensordata[None, None])
        self.time_s += self.step_s
        if self._unloaded and self.time_s >= self._preset.payload_after_s:
            self._load()
        for index, position, dof, (low, high) in self._stops:
            if not low < data.qpos[position] < high:
                self.strikes[index] = max(self.strikes.get(index, 0.0), abs(float(data.qvel[dof])))
                self.hardest_strike = max(self.hardest_strike, self.strikes[index])

    def _load(self) -> None:
        while self._unloaded:
            body, self.model.mj.body_mass[body] = self._unloaded.popitem()
        mujoco.mj_setConst(self.model.mj, mujoco.MjData(self.model.mj))


def _add_payloads(spec: mujoco.MjSpec, preset: Preset) -> None:
    for name, mass in preset.payload_kg.items():
        site = spec.site(name)
        if site is None:
            raise InputError(f'the preset puts a payload on the site "{name}", which the model lacks.')
        site.parent.add_body(
            name=PAYLOAD + name, pos=site.pos, mass=mass, ipos=[0, 0, 0], inertia=[1e-10] * 3, explicitinertial=True
        )
