"""Rig: one robot's mechanics and motors, with a preset's wear, advanced in small steps."""

import math
from collections import deque

import mujoco
import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.robot import Robot
from servoloop.emulator.preset import Preset
from servoloop.emulator.rig.attendant import Attendant
from servoloop.emulator.rig.build import PAYLOAD, SPEED_TERM, build_model, coasting_integrator, require_known
from servoloop.emulator.rig.hand import Hand
from servoloop.emulator.rig.losses import SaggingSupply, UnevenJoints
from servoloop.emulator.rig.servos import RigServos
from servoloop.sim.model import Model
from servoloop.sim.physics import past_dead_band
from servoloop.sim.scene.sight import SingleView
from servoloop.sim.sensing import SensorModel

STEP_S = 0.001
NO_MASS = 1e-9


class Rig:
    """The physical side of an emulated robot. A Board or a Chain is its electronics."""

    def __init__(self, robot: Robot, preset: Preset) -> None:
        spec = robot.spec
        self._preset = preset
        self.model = model = build_model(robot, preset, STEP_S)
        self._later_payloads = _withhold_payloads(model, preset)
        self.data = mujoco.MjData(model.mj)
        self.step_s = float(model.mj.opt.timestep)
        self.time_s = 0.0
        self._first_armed_s = math.inf

        self.data.qpos[:] = model.rest_pose()
        middles = {joint: sum(limits) / 2 for joint, limits in spec.simulation.start.items()}
        for joint, position in (middles | preset.start).items():
            self.data.qpos[:] = model.with_joint_at(self.data.qpos[None], joint, np.array([position]))[0]
        self._rng = np.random.default_rng(0)
        self._drive_ctrl_indices = np.array(model.ctrl_indices())[~spec.positional]
        self._sensors = SensorModel(model, 1, SingleView(model.mj, self.data))
        mujoco.mj_forward(model.mj, self.data)
        self._sensors.reset(np.arange(1), self.data.sensordata[None], self._rng)
        require_known(preset.bias, spec.sensor_names, "bias", "sensor")
        self._bias = np.array([preset.bias.get(name, 0.0) for name in spec.sensor_names])
        self._goal_errors = np.array([preset.bias.get(each.sensor or "", 0.0) for each in spec.actuators])
        self._goal_errors *= spec.positional  # A servo works to its own encoder, and a drive to none.
        self._start_pose = self.data.qpos.copy()
        self.hand = Hand.for_walker(model, self.data)
        self.attendant = Attendant(model, self.data) if robot.task.may_need_hand else None
        self._commanded_s = 0.0

        self._uneven_joints = UnevenJoints(model, self.data, preset)
        self._supply = SaggingSupply(model, preset.sag) if preset.sag else None
        self._stops = [
            (index, model.qpos_index(each.sensor), model.dof(each.sensor), each.travel.stops)
            for index, each in enumerate(spec.actuators)
            if each.travel and each.sensor
        ]
        self.has_stops = bool(self._stops)
        self.hardest_strike = 0.0
        """The highest speed at which a joint has been at one of its mechanical stops."""
        self.strikes: dict[int, float] = {}
        """The same for each drive's joint, by the actuator's index."""

        self._delayed: deque[tuple[float, Array]] = deque()
        """The commands on their way, each after the time at which it acts. None overtakes another."""
        self._jitter_rng = np.random.default_rng(1)
        self._is_servo = spec.positional
        self._drive_commands = np.zeros(len(self._drive_ctrl_indices))
        self._dead_band = np.where(self._is_servo, 0.0, preset.dead_band)
        self._drives = [model.find("actuator", each.name) for each in spec.actuators if each.mode == "drive"]
        self._back_emf = model.mj.actuator_biasprm[self._drives, SPEED_TERM]
        self._driven_integrator = model.mj.opt.integrator
        self._coasting_integrator = coasting_integrator(model)

        self.servos = RigServos(model, self.data, preset)

    def values(self) -> Array:
        """[sensors], before they are rounded to counts."""
        self.model.require_stable(self.data.warning.number)
        return np.asarray(self._sensors.values(self.data.qpos[None], self._rng)[0] + self._bias)

    def ages(self) -> Array:
        """[sensors]: how old the last `values` were."""
        return np.asarray(self._sensors.ages()[0])

    def joint_positions(self) -> Array:
        """[actuators]: where the joint that each one moves truly is."""
        return np.asarray(self.data.qpos[self.model.moved_qpos_indices()])

    def note_arming(self) -> None:
        self._first_armed_s = min(self._first_armed_s, self.time_s)

    def is_due(self, after_s: float | None) -> bool:
        """Whether `after_s` have passed since the robot was first armed. A preset times its faults so."""
        return after_s is not None and self.time_s >= self._first_armed_s + after_s

    def hold_by_hand(self) -> None:
        """Stand in for an operator who holds the robot in its start pose."""
        if self.hand:
            self.hand.steady_limp_legs(self._start_pose)
        else:
            self.data.qpos[:] = self._start_pose
            self.data.qvel[:] = 0.0

    def place(self, joint: str, position: float) -> None:
        """Stand in for an operator who moves one joint, and takes that for the start pose."""
        index = self.model.qpos_index(joint)
        self._start_pose[index] = self.data.qpos[index] = position

    def drive(self, commands: Array) -> None:
        """[actuators]: a drive's volts, torque or force, and a servo's goal."""
        self._commanded_s = self.time_s
        self.model.mj.opt.integrator = self._driven_integrator if commands.any() else self._coasting_integrator
        delay_ms = self._preset.delay_ms + self._preset.jitter_ms * self._jitter_rng.random()
        effective = past_dead_band(commands - self._goal_errors, self._dead_band)
        self._delayed.append((self.time_s + delay_ms / 1000, effective))

    def enable_bridges(self, enabled: bool) -> None:
        """An enabled H-bridge shorts an undriven motor, whose back-EMF then brakes it. A disabled one lets it coast."""
        self.model.mj.actuator_biasprm[self._drives, SPEED_TERM] = self._back_emf if enabled else 0.0

    def power(self, powered: Mask) -> None:
        """Turn each servo's torque on or off, after its goal was given. They start on."""
        waking = self.servos.power(powered)
        if waking.any() and self._delayed:
            # Goals from before it woke, which are still on their way, were never acted on.
            self.servos.goals[waking] = positions = self.servos.positions()[waking]
            for _, commands in list(self._delayed)[:-1]:
                commands[np.flatnonzero(self._is_servo)[waking]] = positions

    def configure(self, gain: Array, torque_limit: Array, goal_speed: Array, goal_acceleration: Array) -> None:
        """[servo] settings, as the registers now have them. They start as the robot file has them.

        `gain` is a factor on the model's, and `torque_limit` a share of full drive. The other two are in SI units, and
        infinite for no limit.
        """
        self.servos.configure(gain, torque_limit, goal_speed, goal_acceleration)

    def supply_volts(self) -> Array:
        """[servo]"""
        return self.servos.volts.copy()

    def set_supply(self, volts: Array) -> None:
        """[servo]. A servo's gain and its most torque are in proportion to its supply."""
        self.servos.set_supply(volts)

    def efforts(self) -> tuple[Array, Array]:
        """Each servo's speed, and its drive as a signed share of the full supply."""
        return self.servos.speeds(), self.servos.drives()

    def step(self) -> None:
        """Advance by `step_s`."""
        data = self.data
        while self._delayed and self._delayed[0][0] < self.time_s + self.step_s / 2:
            _, commands = self._delayed.popleft()
            data.ctrl[self._drive_ctrl_indices] = self._drive_commands = commands[~self._is_servo]
            self.servos.goals = commands[self._is_servo]
        if self._supply:
            self._supply.follow(data.actuator_force)
            data.ctrl[self._drive_ctrl_indices] = self._supply.share * self._drive_commands
            self.servos.supply_share = self._supply.share
        if len(self.servos.goals):
            self.servos.prepare_step()
        if self.hand:
            self.hand.step(self.time_s)
        if self.attendant:
            self.attendant.step(stopped_for_s=self.time_s - self._commanded_s)
        with self._uneven_joints.acting():
            mujoco.mj_step(self.model.mj, data)
        if self._sensors.follows_substeps:
            self._sensors.push(data.sensordata[None, None])
        self.time_s += self.step_s
        if self._later_payloads and self.time_s >= self._preset.payload_after_s:
            self._add_later_payloads()
        self._note_strikes()

    def _note_strikes(self) -> None:
        for index, position, dof, (low, high) in self._stops:
            if not low < self.data.qpos[position] < high:
                self.strikes[index] = max(self.strikes.get(index, 0.0), abs(float(self.data.qvel[dof])))
                self.hardest_strike = max(self.hardest_strike, self.strikes[index])

    def _add_later_payloads(self) -> None:
        for body, mass in self._later_payloads.items():
            self.model.mj.body_mass[body] = mass
        self._later_payloads.clear()
        mujoco.mj_setConst(self.model.mj, mujoco.MjData(self.model.mj))


def _withhold_payloads(model: Model, preset: Preset) -> dict[int, float]:
    """If the payloads come later, make them weightless for now. Returns their masses, by body."""
    masses = {}
    if preset.payload_after_s:
        for name in preset.payload_kg:
            body = model.mj.body(PAYLOAD + name)
            masses[body.id] = float(body.mass[0])
            body.mass = NO_MASS
        mujoco.mj_setConst(model.mj, mujoco.MjData(model.mj))
    return masses
