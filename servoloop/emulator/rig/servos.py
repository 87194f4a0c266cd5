"""RigServos: a Rig's position servos, whose settings, supply and torque switch may change at any time."""

import mujoco
import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.emulator.preset import Preset
from servoloop.sim.model import Model
from servoloop.sim.model_params import ModelParams
from servoloop.sim.servos.dynamics import ServoDynamics
from servoloop.sim.servos.figures import UNLIMITED, servo_figures

MOST_STEPS_PER_UPDATE = 3
FEWEST_UPDATES_PER_TICK = 6
"""Updating the servos costs several times as much as a step of MuJoCo, so it is done only every few steps."""


class RigServos:
    """The servos of training and of the twin, as a batch of one. Arrays are [servo]."""

    def __init__(self, model: Model, data: mujoco.MjData, preset: Preset) -> None:
        """The model has the preset's wear already, and `data` is in the start pose."""
        self._mj, self._data = model.mj, data
        self._actuators = model.servo_actuators()
        self._ctrl_indices = model.mj.actuator_ctrladr[self._actuators]
        self._steps_per_update = min(max(model.substeps // FEWEST_UPDATES_PER_TICK, 1), MOST_STEPS_PER_UPDATE)
        self._steps_to_update = 0
        self._dynamics = ServoDynamics(model, 1, self._steps_per_update * model.mj.opt.timestep)
        self._qpos, self._qvel, self._forces = data.qpos[None], data.qvel[None], data.qfrc_actuator[None]

        figures = servo_figures(model.robot.spec)
        self._params = ModelParams.live(model)
        self._top_speeds = np.array([each.goal_speed for each in figures])
        if "goal_slew" in preset.model_fields_set:
            self._top_speeds[:] = preset.goal_slew
        if preset.load_friction is not None:
            self._params.load_friction[:] = preset.load_friction
        if preset.backlash:
            self._params.backlash[:] = preset.backlash

        # At the model's volts and gain, and at full drive.
        self._gains = model.mj.actuator_gainprm[self._actuators]
        self._biases = model.mj.actuator_biasprm[self._actuators]
        self._force_ranges = model.mj.actuator_forcerange[self._actuators]
        self._model_volts = np.array([each.volts for each in figures])

        self.volts = np.array([preset.volts or each.volts for each in figures])
        self.supply_share = 1.0
        """Of `volts`, what is left under the present load."""
        self.goals = self.positions()
        """As they have reached the servos."""
        self._powered = np.ones(len(figures), dtype=bool)
        self._dynamics.rest_at(self._powered, self.goals)
        set_speeds, set_accelerations, torque_shares = model.servo_settings()
        self.configure(np.ones(len(figures)), torque_shares, set_speeds, set_accelerations)
        data.ctrl[self._ctrl_indices] = self.goals
        if self._actuators:
            mujoco.mj_forward(model.mj, data)

    def configure(self, gain: Array, torque_limit: Array, goal_speed: Array, goal_acceleration: Array) -> None:
        self._gain_factors, self._torque_shares = np.array(gain), np.array(torque_limit)
        self._params.goal_speed[0] = np.minimum(np.minimum(goal_speed, self._top_speeds), UNLIMITED)
        self._params.goal_acceleration[0] = np.minimum(goal_acceleration, UNLIMITED)
        self._update_actuators()

    def set_supply(self, volts: Array) -> None:
        self.volts[:] = volts
        self._update_actuators()

    def power(self, powered: Mask) -> Mask:
        """Returns which of them this wakes. Their targets start from where their joints are."""
        waking = powered & ~self._powered
        if (powered != self._powered).any():
            self._dynamics.rest_at(waking, self.positions())
            self._data.ctrl[self._ctrl_indices[waking]] = self.positions()[waking]
            self._powered = powered.copy()
            self._update_actuators()
        return waking

    def positions(self) -> Array:
        return np.asarray(self._data.qpos[self._dynamics.qpos_indices])

    def speeds(self) -> Array:
        return np.asarray(self._data.qvel[self._dynamics.dofs])

    def drives(self) -> Array:
        """Signed shares of the full supply. They are zero where the model has no torque limit."""
        full_torques = self._force_ranges[:, 1] * self.supply_share * self.volts / self._model_volts
        torques = self._data.qfrc_actuator[self._dynamics.dofs]
        return np.asarray(torques / np.where(full_torques, full_torques, np.inf))

    def prepare_step(self) -> None:
        """Set MuJoCo's controls and dry friction for its next step."""
        if self._steps_to_update == 0:
            self._update_controls()
            self._steps_to_update = self._steps_per_update
        self._steps_to_update -= 1

    def _update_controls(self) -> None:
        dynamics, params = self._dynamics, self._params
        if self.supply_share < 1:
            self._update_actuators()
        dynamics.note_loads(self._forces, self._qvel, params)
        self._mj.dof_frictionloss[dynamics.dofs] = dynamics.friction(self._qvel, params)[0]
        controls = dynamics.controls(self.goals[None, None], self._qpos, self._qvel, params)
        self._data.ctrl[self._ctrl_indices] = controls[0, 0]

    def _update_actuators(self) -> None:
        supply = self.supply_share * self.volts / self._model_volts
        gain_factors = (supply * self._gain_factors * self._powered)[:, None]
        self._mj.actuator_gainprm[self._actuators] = self._gains * gain_factors
        self._mj.actuator_biasprm[self._actuators] = self._biases * gain_factors
        self._mj.actuator_forcerange[self._actuators] = self._force_ranges * (supply * self._torque_shares)[:, None]
