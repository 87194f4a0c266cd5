"""Observer: the simulator, sent a track's commands, and pulled toward its readings after every tick.

Left alone, even a perfect model of a walker would soon part from the recording. Pulled gently, it stays with it, and
what no sensor measures follows from the physics. How hard it has to be pulled says how wrong its parameters are.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco.batch import Batch

from servoloop.core.arrays import Array, Mask
from servoloop.sim.model import Model
from servoloop.sim.model_params import ModelParams
from servoloop.sim.parameters import LONGEST_EXTRA_LAG_S
from servoloop.sim.physics import Physics
from servoloop.sim.sensing import sensordata_index
from servoloop.sysid.observer.tracks import Track

POSITION_PULL_S, SPEED_PULL_S = 0.12, 0.03
"""The time constants with which a measured position, and a measured speed, follow their readings."""
SETTLING_S = 0.4
"""Before a track, the robot is held still at its first readings for so long, to find its footing."""
NUDGE = 1e-5
"""The step of the finite differences that say how each sensor depends on the unmeasured state."""
LEAST_SENSITIVITY = 0.03
"""In SI units. A direction in which the sensors change by much less than this is not pulled."""


class Step(NamedTuple):
    """One tick of a batch of observers."""

    misses: Array
    """[robot, sensor]: simulated less measured, before the pull. It is 0 where there was no new reading."""
    sensordata: Array
    """[robot, nsensordata]: all of the model's sensors, the simulator's own too."""
    qpos: Array
    qvel: Array
    """The last three are live views, which the next tick changes."""


class Observer:
    """Follows one track, with any number of robots at once."""

    def __init__(self, model: Model, track: Track) -> None:
        mj, spec = model.mj, model.robot.spec
        self._model, self._track = model, track
        self._encoders, self._encoder_qpos = list(spec.encoders), model.encoder_qpos_indices()
        self._sourced = [index for index, sensor in enumerate(spec.sensors) if sensor.source]
        """The sensors that are not encoders."""
        sensors = [spec.sensors[index] for index in self._sourced]
        self._addresses = np.array([sensordata_index(model, each) for each in sensors], dtype=int)
        stages = mj.sensor_needstage[[model.find("sensor", str(each.source)) for each in sensors]]
        self._reads_position = stages == int(mujoco.mjtStage.mjSTAGE_POS)
        self._reads_speed = stages == int(mujoco.mjtStage.mjSTAGE_VEL)
        self._last_stage = int(max(mj.sensor_needstage, default=mujoco.mjtStage.mjSTAGE_NONE))
        self._hidden_dofs = np.setdiff1d(np.arange(mj.nv), model.encoder_dofs())

        lag_s = np.array([each.delay_ms / 1000 for each in sensors]) + track.ages[:, self._sourced]
        self._lag_s = np.where(track.is_new[:, self._sourced], lag_s, 0.0)
        """[tick, sourced]: how long ago each reading was true, going by the robot file."""
        self._position_pull = 1 - math.exp(-spec.period_s / POSITION_PULL_S)
        self._speed_pull = 1 - math.exp(-spec.period_s / SPEED_PULL_S)
        self._probe = Batch(mj, 1 + 2 * len(self._hidden_dofs), 1)
        self._gains: dict[int, tuple[Array, Array]] = {}
        """By tick. They are found along the first run, and kept, so that all later runs are pulled alike."""

    def follow(self, params: ModelParams, threads: int = 1) -> Iterator[Step]:
        """A Step for each tick of the track."""
        model, track = self._model, self._track
        robots = len(params.delay_s)
        physics = Physics(model, robots, threads)
        physics.reset(np.arange(robots), params)
        batch = physics.batch
        sensordata = batch.sensordata  # A live view.
        idle = track.commands[0] * model.robot.spec.positional  # Drives get nothing, and servos their first goals.
        sent = np.tile(idle, (robots, physics.queue_length, 1))
        self._place(batch, params)
        self._settle(physics, sent)

        past = self._still_past(sensordata)
        for tick in range(len(track)):
            if tick:
                sent[:, :-1] = sent[:, 1:]
                sent[:, -1] = track.commands[tick - 1]
                recorded = physics.advance(sent, record=("sensordata",))["sensordata"]
                batch.forward(stage=self._last_stage)  # What is recorded after a substep is of the state before it.
                newest = np.concatenate([recorded[:, 1:], sensordata[:, None]], axis=1)[..., self._addresses]
                past = np.concatenate([past, newest], axis=1)[:, -past.shape[1] :]
            misses = self._misses(tick, batch.qpos, past, params)
            yield Step(misses, sensordata, batch.qpos, batch.qvel)
            self._pull(tick, batch, misses)

    def _still_past(self, sensordata: Array) -> Array:
        """[robot, substep, sourced], oldest first: the present values, as far back as a reading can come from."""
        longest_lag_s = self._lag_s.max(initial=0.0) + LONGEST_EXTRA_LAG_S
        substeps = 2 + math.ceil(longest_lag_s / self._model.mj.opt.timestep)
        return np.repeat(sensordata[:, None, self._addresses], substeps, axis=1)

    def _settle(self, physics: Physics, sent: Array) -> None:
        """Hold it still at its first readings, and then let it go at their speeds."""
        batch, params = physics.batch, physics.params
        for _ in range(round(SETTLING_S / self._model.robot.spec.period_s)):
            physics.advance(sent, record=())
            batch.forward(stage=self._last_stage)
            self._pull(0, batch, self._misses(0, batch.qpos, self._still_past(batch.sensordata), params))
            batch.qvel[:] = 0.0
        batch.qvel[:] = self._first_speeds(params)
        batch.forward()

    def _place(self, batch: Batch, params: ModelParams) -> None:
        """At rest in the start pose, moved to where the first readings say."""
        track = self._track
        wanted = track.values[0] - params.zero_error
        batch.qpos[:] = self._model.middle_start()
        batch.qpos[:, self._encoder_qpos] = wanted[:, self._encoders]
        batch.forward()
        if 0 not in self._gains:
            self._gains[0] = self._find_gains(batch.qpos[0], track.is_new[0])
        misses = batch.sensordata[:, self._addresses] - wanted[:, self._sourced]
        move_hidden(self._model.mj, batch.qpos, self._hidden_dofs, -misses @ self._gains[0][0].T)
        batch.forward()

    def _first_speeds(self, params: ModelParams) -> Array:
        """[robot, dof], as far as the first readings tell."""
        model, first = self._model, self._track.values[:2]
        speeds = np.zeros((len(params.delay_s), model.mj.nv))
        speeds[:, model.encoder_dofs()] = (first[-1] - first[0])[self._encoders] * model.robot.spec.rate_hz
        speeds[:, self._hidden_dofs] = (first[0] - params.zero_error)[:, self._sourced] @ self._gains[0][1].T
        return speeds

    def _misses(self, tick: int, qpos: Array, past: Array, params: ModelParams) -> Array:
        simulated = params.zero_error.copy()
        simulated[:, self._encoders] += qpos[:, self._encoder_qpos]
        lag_s = np.maximum(self._lag_s[tick] + params.extra_lag_s[:, self._sourced], 0.0)
        whole, part = np.divmod(lag_s / self._model.mj.opt.timestep, 1)  # In substeps.
        robot, sensor = np.ogrid[: len(qpos), : len(self._sourced)]
        later = -1 - whole.astype(int)
        simulated[:, self._sourced] += (1 - part) * past[robot, later, sensor] + part * past[robot, later - 1, sensor]
        return np.asarray((simulated - self._track.values[tick]) * self._track.is_new[tick])

    def _pull(self, tick: int, batch: Batch, misses: Array) -> None:
        if tick not in self._gains:
            self._gains[tick] = self._find_gains(batch.qpos[0], self._track.is_new[tick])
        position_gain, speed_gain = self._gains[tick]
        of_sourced = misses[:, self._sourced]
        batch.qpos[:, self._encoder_qpos] -= self._position_pull * misses[:, self._encoders]
        move_hidden(self._model.mj, batch.qpos, self._hidden_dofs, -self._position_pull * of_sourced @ position_gain.T)
        batch.qvel[:, self._hidden_dofs] -= self._speed_pull * of_sourced @ speed_gain.T

    def _find_gains(self, qpos: Array, is_new: Mask) -> tuple[Array, Array]:
        """Two [hidden dof, sourced] matrices: the least move, and change of speed, that change each reading by one."""
        probe, dofs = self._probe, self._hidden_dofs
        moved, sped = slice(1, 1 + len(dofs)), slice(1 + len(dofs), None)
        probe.qpos[:], probe.qvel[:] = qpos, 0.0
        move_hidden(self._model.mj, probe.qpos[moved], dofs, NUDGE * np.eye(len(dofs)))
        probe.qvel[sped, dofs] = NUDGE * np.eye(len(dofs))
        sensordata = probe.sensordata
        probe.forward(stage=int(mujoco.mjtStage.mjSTAGE_VEL))
        slopes = (sensordata - sensordata[0])[:, self._addresses] * is_new[self._sourced] / NUDGE
        return _damped_inverse(slopes[moved] * self._reads_position), _damped_inverse(slopes[sped] * self._reads_speed)


def move_hidden(mj: mujoco.MjModel, qpos: Array, dofs: Array, moves: Array) -> None:
    """Move each of the [robot, nq] poses, in place, by [robot, dof] amounts. A free joint turns about its own axes."""
    if not moves.any():
        return
    velocities = np.zeros((len(qpos), mj.nv))
    velocities[:, dofs] = moves
    for pose, velocity in zip(qpos, velocities, strict=True):
        mujoco.mj_integratePos(mj, pose, velocity, 1.0)


def _damped_inverse(slopes: Array) -> Array:
    """From [dof, sensor] slopes, the [dof, sensor] moves that undo them, by damped least squares."""
    return np.asarray(np.linalg.solve(slopes @ slopes.T + LEAST_SENSITIVITY**2 * np.eye(len(slopes)), slopes))
