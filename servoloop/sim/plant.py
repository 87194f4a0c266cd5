"""The MuJoCo Plant: a batch of randomised robots, seen through quantised sensors."""

import mujoco
import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.plant import Readings
from servoloop.core.robot import Robot
from servoloop.sim.model import Model, has_diverged
from servoloop.sim.physics import Physics
from servoloop.sim.randomise import DomainRandomiser
from servoloop.sim.scene.floor import Floor
from servoloop.sim.scene.objects import Objects
from servoloop.sim.scene.shoves import Shoves
from servoloop.sim.scene.sight import BatchView
from servoloop.sim.scene.start import sample_start_poses, sample_start_speeds
from servoloop.sim.scene.truth import SimState
from servoloop.sim.sensing import SensorModel

WARNING_COUNT = 1
"""Where MuJoCo keeps, for each kind of warning, how often it was raised."""
ABSURD_SPEED = 1e6
"""A robot this fast is diverging, though MuJoCo has yet to say so."""
LATEST_START_TICKS = 10_000


class MujocoPlant:
    """Each `write` advances every robot by one tick."""

    def __init__(self, robot: Robot, batch: int, rng: np.random.Generator, threads: int = 1) -> None:
        self._spec = robot.spec
        self.rng = rng
        self.model = Model.load(robot)
        self._floor = Floor(self.model)
        self._objects = Objects(self.model)
        self.physics = Physics(self.model, batch, threads)
        self._objects.attach(self.physics.batch)
        self._floor.attach(self.physics.batch)
        self._shoves = Shoves(self.model)
        self._sensors = SensorModel(self.model, batch, BatchView(self.physics.batch))
        self._randomiser = DomainRandomiser(self.model)
        self.truth: SimState | None = None
        """For a task that reads the simulator."""
        if robot.task.reads_simulator:
            self.truth = SimState(self.model, self.physics.batch.sensordata, self.physics.params.delay_s)
        self._needs_sensordata = bool(self._sensors.follows_substeps or self.truth)
        self._sensor_stage = max(self.model.mj.sensor_needstage, default=mujoco.mjtStage.mjSTAGE_NONE)
        self.diverged = np.zeros(batch, dtype=bool)
        """The robots whose state has been nonsense since the last `write` or before. They need a `reset`."""
        self._moved_qpos = self.model.moved_qpos_indices()
        self._armed = False
        self._ticks = np.zeros(batch, dtype=np.int64)
        self._sent = np.zeros((batch, self.physics.queue_length, len(robot.spec.actuators)))
        """[robot, queued, actuator]: the latest commands, oldest first."""

    def reset(self, which: Mask, practice: Mask) -> None:
        """Give the chosen robots newly sampled parameters, and put them in a start pose or a practice pose."""
        ids, batch = np.flatnonzero(which), self.physics.batch
        params = self._randomiser.sample(self.rng, len(ids))
        poses = sample_start_poses(self.model, self.rng, practice[ids])
        self._floor.reset(ids, params, poses, self.rng)
        self._objects.reset(ids, params, self.rng)
        self.physics.reset(ids, params)  # After the floor and the objects, whose figures it hands to MuJoCo.
        batch.qpos[ids] = poses
        batch.qvel[ids] = sample_start_speeds(self.model, self.rng, practice[ids])
        self.diverged[ids] = False
        if self._needs_sensordata:
            sensordata = batch.sensordata  # A live view, which `forward` fills.
            batch.forward(ids)
            self._sensors.reset(ids, sensordata[ids], self.rng)
        if self.truth:
            self.truth.restart(which)
        true_positions = batch.qpos[ids][:, self._moved_qpos]
        self._sent[ids] = self._spec.servo_positions(self.read().values[ids], unsensed=true_positions)[:, None]
        # A real robot's clock reads anything when an episode starts. This draw leaves the others as they are.
        clock_rng = np.random.default_rng(self.rng.bit_generator.state["state"]["state"])
        self._ticks[ids] = clock_rng.integers(LATEST_START_TICKS, size=len(ids))

    def read(self) -> Readings:
        spec, physics = self._spec, self.physics
        params = physics.params
        values = self._sensors.values(physics.batch.qpos, self.rng, params.extra_lag_s) + params.zero_error
        counts, values = spec.quantise(values)
        in_force = self._sent[:, -1].copy()
        return Readings(self._ticks * spec.period_s, counts, values, in_force, self._sensors.ages())

    def write(self, commands: Array) -> None:
        spec, batch = self._spec, self.physics.batch
        self._sent[:, :-1] = self._sent[:, 1:]
        if self._armed:
            self._sent[:, -1] = spec.to_outputs(commands) * spec.per_output  # Rounded, as on the wire.
        else:
            self._sent[:, -1] = self._idle_commands(self._sent[:, -1])

        self._shoves.apply(batch.qvel, self.rng)
        if self._needs_sensordata:
            recorded = self.physics.advance(self._sent, record=("sensordata",))["sensordata"]
            # What is recorded after a substep describes the state before it, so the newest is computed apart.
            batch.forward(stage=int(self._sensor_stage))
            self._sensors.push(np.concatenate([recorded[:, 1:], batch.sensordata[:, None]], axis=1))
        else:
            self.physics.advance(self._sent, record=())
        if self.truth:
            self.truth.take_in_tick()
        is_absurdly_fast = ~(np.abs(batch.qvel) < ABSURD_SPEED).all(axis=1)
        self.diverged = has_diverged(batch.warning[:, :, WARNING_COUNT]) | is_absurdly_fast
        if self.diverged.any():  # Whoever reads them before their reset gets finite numbers.
            ids = np.flatnonzero(self.diverged)
            batch.qpos[ids], batch.qvel[ids] = self.model.mj.qpos0, 0.0
            batch.forward(ids)
            if self._needs_sensordata:
                self._sensors.reset(ids, batch.sensordata[ids], self.rng)
            if self.truth:
                self.truth.restart(self.diverged)
        self._ticks += 1

    def arm(self) -> None:
        self._armed = True

    def disarm(self) -> None:
        self._armed = False

    def state(self) -> State:
        """The live arrays, not copies."""
        own = {"ticks": self._ticks, "sent": self._sent}
        return {**self.physics.state(), **self._sensors.state(), **self._scene_state(), **own}

    def restore(self, state: State) -> None:
        state = self.physics.upgraded(state) | {"past": self._sensors.resized_past(state["past"])}
        for name, array in self._scene_state().items():
            if name in state:  # The robot file may have begun to vary it since.
                array[...] = state[name]
        self.physics.restore(state)
        for name, array in self.state().items():
            if name not in self._scene_state():
                array[...] = state[name]
        if self.truth:
            self.physics.batch.forward(stage=int(self._sensor_stage))

    def _scene_state(self) -> State:
        return self._floor.state() | self._objects.state()

    def _idle_commands(self, goals: Array) -> Array:
        """[robot, actuator]: servos hold these goals, and drives get zero."""
        idle: Array = goals * self._spec.positional
        return idle
