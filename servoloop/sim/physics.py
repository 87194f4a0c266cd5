"""Physics: a batch of MuJoCo simulations, each with parameters of its own, driven by delayed commands."""

from dataclasses import replace
from math import ceil

import mujoco
import numpy as np
from mujoco.batch import Batch
from numpy.lib.stride_tricks import sliding_window_view

from servoloop.core.arrays import Array, State
from servoloop.core.errors import InputError
from servoloop.core.spec import RobotSpec
from servoloop.sim.model import Model
from servoloop.sim.model_params import MUJOCO_FIELDS, ModelParams
from servoloop.sim.parameters import LONGEST_DELAY_S
from servoloop.sim.servos.dynamics import ServoDynamics
from servoloop.sim.servos.figures import UNLIMITED

STATE_FORMAT = 2
ADDED_PARAMS = (
    "dof_armature",
    "jnt_range",
    "geom_margin",
    "geom_gap",
    "geom_friction",
    "extra_lag_s",
    "stiction",
    "stiction_speed",
)
"""In a stored state that lacks them, they were the model's own."""


def longest_delay_s(spec: RobotSpec) -> float:
    """The most that a twin's delay and the randomised delay can come to together."""
    _, longest_drawn_ms = spec.simulation.randomise.delay_ms
    return LONGEST_DELAY_S + longest_drawn_ms / 1000


def queue_length(spec: RobotSpec) -> int:
    """How many commands can be on their way at once."""
    return 1 + ceil(longest_delay_s(spec) / spec.period_s)


class Physics:
    def __init__(self, model: Model, size: int, threads: int = 1) -> None:
        """The results are the same with any number of threads."""
        self.model = model
        self.batch = Batch(model.mj, size, threads)
        mujoco_arrays = {name: self.batch.expand(name) for name in MUJOCO_FIELDS}
        self._friction = mujoco_arrays.pop("dof_frictionloss")
        """What the batch simulates with: the parameter, and what the servos' loads add to it."""
        nominal = ModelParams.nominal(model, size)
        for name, array in mujoco_arrays.items():
            array[...] = getattr(nominal, name)
        self.params = replace(nominal, **mujoco_arrays)
        """Its other MUJOCO_FIELDS are the very arrays that the batch simulates with."""
        self.queue_length = queue_length(model.robot.spec)
        self._ctrl_indices = model.ctrl_indices()
        self._delay_weights = self._compute_delay_weights(self.params.delay_s)

        self.servos = ServoDynamics(model, size, model.mj.opt.timestep)
        self._servo_columns = np.flatnonzero(model.robot.spec.positional)
        self._just_reset = np.ones(size, dtype=bool)
        """These robots' servos will start at rest, at the oldest goal that they are given."""
        if len(self._servo_columns):
            self._actuator_forces = self.batch.bind("qfrc_actuator")

    def reset(self, ids: Array, params: ModelParams) -> None:
        """Give the chosen simulations new parameters, one row for each, and reset their state."""
        for name, array in self.params.arrays().items():
            array[ids] = getattr(params, name)
        self._friction[ids] = params.dof_frictionloss
        self.batch.set_const(ids)
        self.batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        self._delay_weights[ids] = self._compute_delay_weights(params.delay_s)
        self._just_reset[ids] = True

    def advance(self, commands: Array, record: tuple[str, ...]) -> dict[str, Array]:
        """Run for some ticks, and return the MuJoCo fields in `record` as [robot, substep, ...].

        `commands` are [robot, queue_length − 1 + ticks, actuator], oldest first: those on their way, then the new.
        """
        in_force = self._in_force(commands)
        if not len(self._servo_columns):
            return self._roll_out(in_force, record)
        ticks = in_force.shape[1] // self.model.substeps
        if ticks == 1:
            return self._servo_tick(in_force, record)
        recorded = [self._servo_tick(of_tick, record) for of_tick in np.split(in_force, ticks, axis=1)]
        return {name: np.concatenate([each[name] for each in recorded], axis=1) for name in record}

    def lead_in(self, commands: Array) -> None:
        """Give the servos the targets and loads that they would have after `commands`, in the present pose and speed.

        This is for a simulation that starts in mid-motion. `commands` are as `advance` takes them.
        """
        if not len(self._servo_columns):
            return
        batch, in_force = self.batch, self._in_force(commands)
        goals = in_force[..., self._servo_columns]
        self.servos.follow(goals[:, :-1], self.params)
        in_force[:, -1:, self._servo_columns] = self.servos.controls(goals[:, -1:], batch.qpos, batch.qvel, self.params)
        batch.ctrl[:, self._ctrl_indices] = in_force[:, -1]
        batch.forward()
        self.servos.note_loads(self._actuator_forces, batch.qvel, self.params)

    def state(self) -> State:
        """The live arrays, not copies."""
        own = {"physics_format": np.array([STATE_FORMAT]), "physics": self.batch.state, "just_reset": self._just_reset}
        return {**self.params.arrays(), **self.servos.state(), **own}

    def upgraded(self, state: State) -> State:
        """A stored state, in today's format."""
        nominal = ModelParams.nominal(self.model, len(self._just_reset))
        state = {name: getattr(nominal, name) for name in ADDED_PARAMS} | state
        if "physics_format" in state:
            if state["physics_format"][0] > STATE_FORMAT:
                raise InputError("the checkpoint is from a newer servoloop. Upgrade servoloop.")
            return state
        # The first format had ideal servos. The episodes that it holds end with them, and later ones draw their own.
        size, shape = len(self._just_reset), self.servos.targets.shape
        added = {name: np.zeros(shape) for name in ("load_friction", "backlash", *self.servos.state())}
        added |= {name: np.full(shape, UNLIMITED) for name in ("goal_speed", "goal_acceleration")}
        return {**state, **added, "just_reset": np.ones(size, dtype=bool), "physics_format": np.array([STATE_FORMAT])}

    def restore(self, state: State) -> None:
        params = ModelParams(**{name: state[name] for name in self.params.arrays()})
        self.reset(np.arange(len(self._just_reset)), params)
        for name, array in self.state().items():
            array[...] = state[name]

    def _in_force(self, commands: Array) -> Array:
        """[robot, substep of every tick, actuator]: the commands as they reach the actuators."""
        spec, params = self.model.robot.spec, self.params
        # A servo works to its own encoder, whose zero may be off. A drive has no such error.
        goal_errors = params.zero_error[:, None, spec.driven] * (spec.positional & spec.has_sensor)
        effective = commands - goal_errors
        if params.dead_band.any():
            effective = past_dead_band(effective, params.dead_band[:, None])
        if len(self._servo_columns) and self._just_reset.any():
            self.servos.rest_at(self._just_reset[:, None], effective[:, 0, self._servo_columns])
            self._just_reset[:] = False

        if commands.shape[1] == self.queue_length:  # One tick: the same as below, but faster.
            return np.asarray(self._delay_weights @ effective)
        queues = sliding_window_view(effective, self.queue_length, axis=1)  # [robot, tick, actuator, queued]
        in_force: Array = self._delay_weights[:, None] @ queues.swapaxes(2, 3)
        return in_force.reshape(len(commands), -1, commands.shape[2])

    def _servo_tick(self, in_force: Array, record: tuple[str, ...]) -> dict[str, Array]:
        servos, params, qpos, qvel = self.servos, self.params, self.batch.qpos, self.batch.qvel
        in_force[..., self._servo_columns] = servos.controls(in_force[..., self._servo_columns], qpos, qvel, params)
        self._friction[:, servos.dofs] = servos.friction(qvel, params)
        recorded = self._roll_out(in_force, record)
        servos.note_loads(self._actuator_forces, qvel, params)
        return recorded

    def _roll_out(self, controls: Array, record: tuple[str, ...]) -> dict[str, Array]:
        robots, substeps, _ = controls.shape
        ctrl = np.zeros((robots, substeps, self.model.mj.nu))
        ctrl[:, :, self._ctrl_indices] = controls
        recorded: dict[str, Array] = self.batch.rollout(substeps, ctrl, record=record)
        return recorded

    def _compute_delay_weights(self, delay_s: Array) -> Array:
        """[robot, substep, queued]: the share of each substep of a tick for which each queued command is in force.

        MuJoCo's own `delay` is silently cut to its buffer, so the delay is applied here. Times are from the tick's
        start, when the newest command is sent.
        """
        period_s, step_s = self.model.robot.spec.period_s, self.model.mj.opt.timestep
        sent_s = period_s * np.arange(1 - self.queue_length, 1)  # [queued]
        command_starts_s = delay_s[:, None, None] + sent_s  # [robot, 1, queued]
        substep_starts_s = step_s * np.arange(self.model.substeps)[:, None]  # [substep, 1]
        overlap_starts_s = np.maximum(command_starts_s, substep_starts_s)
        overlap_ends_s = np.minimum(command_starts_s + period_s, substep_starts_s + step_s)
        return np.asarray(np.maximum(overlap_ends_s - overlap_starts_s, 0) / step_s)


def past_dead_band(commands: Array, dead_band: Array) -> Array:
    """What is left of each command once it is moved towards zero by the dead band."""
    effective: Array = np.sign(commands) * np.maximum(np.abs(commands) - dead_band, 0)
    return effective
