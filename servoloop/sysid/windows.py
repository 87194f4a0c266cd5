"""Short stretches of recorded motion, and the simulator's replay of them."""

from dataclasses import dataclass

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.robot import Robot
from servoloop.formats.log_row import Phase
from servoloop.formats.recording import Recording
from servoloop.sim.model import Model
from servoloop.sim.parameters import find_parameters, make_rigs
from servoloop.sim.physics import Physics, depth_for

WINDOW_S = 0.2
BLOCK_S = 1.0
HELD_OUT_EVERY = 4


@dataclass(frozen=True)
class Windows:
    """Each array is [window, ...]."""

    rows: Array
    start: Array
    """[window, 2 · sensors]: the values, and then the speeds."""
    commands: Array
    """As `Physics.advance` takes them."""
    values: Array
    """[window, tick, sensor]: what was read after each tick."""

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, which: Array) -> "Windows":
        return Windows(self.rows[which], self.start[which], self.commands[which], self.values[which])

    def at_most(self, count: int) -> "Windows":
        """Spread evenly over the recording."""
        picked = np.unique(np.linspace(0, len(self) - 1, min(count, len(self))).astype(int))
        return self[picked]


@dataclass(frozen=True)
class Replayed:
    """The simulator's values by encoder, with NaN between one stretch and the next."""

    times: Array
    values: dict[str, Array]


def cut_windows(model: Model, steps: Recording) -> tuple[Windows, Windows]:
    """Windows to fit to, and windows to hold out. They come from different blocks of time, so they share no step."""
    ticks = max(2, round(WINDOW_S * model.robot.spec.rate_hz))
    windows, block = _windows(model, steps, ticks), max(round(BLOCK_S * model.robot.spec.rate_hz), 3 * ticks)
    moving = np.ptp(windows.values, axis=1).any(axis=1)
    usable, held_out = moving & (windows.rows % block + ticks < block), windows.rows // block % HELD_OUT_EVERY == 1
    return windows[usable & ~held_out], windows[usable & held_out]


def replay_recording(robot: Robot, steps: Recording) -> Replayed:
    """In short stretches, each from the measured state: left alone, even a perfect model would drift off."""
    model, ticks = Model.load(robot), max(2, round(WINDOW_S * robot.spec.rate_hz))
    windows = _windows(model, steps, ticks)
    if not len(windows := windows[(windows.rows - windows.rows[:1].sum()) % ticks == 0]):
        return Replayed(np.zeros(0), {})
    fitted = np.tile(list(robot.twin.values.values()) if robot.twin else [], (len(windows), 1))
    rigs = make_rigs(model, find_parameters(model) if robot.twin else [], fitted)
    values = replay_windows(Physics(model, len(windows)), rigs, windows.start, windows.commands)
    values = np.pad(values, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, values.shape[2])
    times = steps.column("time_s").astype(np.float64)[windows.rows[:, None] + np.arange(1, ticks + 2)].ravel()
    return Replayed(times, dict(zip(model.encoder_names(), values.T, strict=True)))


def _windows(model: Model, steps: Recording, ticks: int) -> Windows:
    """Every one that the steps hold."""
    spec = model.robot.spec
    before = max(2, depth_for(spec) - 1)
    times, values = steps.column("time_s").astype(np.float64), steps.group("value", model.encoder_names())
    applied = steps.group("applied", spec.actuator_names)
    sound = ~steps.lost_writes(spec) & (steps.column("phase") != Phase.SHADOW)
    rows = np.flatnonzero(steps.unbroken(spec, before, ticks + 2, sound))
    span = rows[:, None] + np.arange(-2, ticks + 2)
    # Readings come a little early or late. Each is moved along its own slope to where the tick should have been.
    jitter = times[span] - spec.period_s * np.arange(span.shape[1])
    jitter -= jitter.mean(axis=1, keepdims=True)
    even = values[span] - np.gradient(values[span], spec.period_s, axis=1) * jitter[..., None]
    speed = (even[:, 0] - 8 * even[:, 1] + 8 * even[:, 3] - even[:, 4]) / (12 * spec.period_s)
    start, commands = np.hstack([even[:, 2], speed]), applied[rows[:, None] + np.arange(1 - depth_for(spec), ticks)]
    return Windows(rows, start, commands, even[:, 3:-1])


def replay_windows(physics: Physics, rigs: dict[str, Array], start: Array, commands: Array) -> Array:
    """[rig, tick, sensor] values of rigs that are started as measured, and sent what the robot was sent."""
    model, sensors = physics.model, start.shape[1] // 2
    zero_error = rigs["zero_error"][:, model.robot.spec.encoders]
    physics.install(np.arange(len(start)), rigs)
    physics.batch.qpos[:, model.sensed()] = start[:, :sensors] - zero_error
    physics.batch.qvel[:, [model.dof(name) for name in model.encoder_names()]] = start[:, sensors:]
    qpos = physics.advance(commands, ("qpos",))["qpos"][:, model.substeps - 1 :: model.substeps]
    return np.asarray(qpos[..., model.sensed()] + zero_error[:, None])
