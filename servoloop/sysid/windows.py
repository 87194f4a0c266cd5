"""Short stretches of recorded motion, and the simulator's replay of them."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.spec import RobotSpec
from servoloop.formats.log_row import Phase
from servoloop.formats.recording import Recording
from servoloop.sim.model import Model
from servoloop.sim.model_params import ModelParams
from servoloop.sim.physics import Physics, queue_length

WINDOW_S = 0.2
LEAD_IN_S = 1.0
"""A servo's own target may be this far behind its goal, so a window also has the commands of so long before it."""
MARGIN_TICKS = 2
"""A start speed is differenced from so many readings on either side."""


@dataclass(frozen=True)
class Windows:
    """A batch of stretches of equal length, each with a start state, the commands sent, and the readings."""

    rows: Array
    """[window]: where in the recording each starts."""
    start: Array
    """[window, 2 · encoders]: the positions, and then the speeds."""
    commands: Array
    """[window, lead-in + queued + tick, actuator]. After the lead-in, they are as `Physics.advance` takes them."""
    values: Array
    """[window, tick, encoder]: what was read after each tick."""

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, which: Array) -> "Windows":
        return Windows(self.rows[which], self.start[which], self.commands[which], self.values[which])

    def at_most(self, count: int) -> "Windows":
        """No more than `count` of them, spread evenly over the recording."""
        picked = np.unique(np.linspace(0, len(self) - 1, min(count, len(self))).astype(int))
        return self[picked]


def tile_windows(model: Model, recording: Recording, ticks: int) -> Windows:
    """As many windows as the recording holds end to end, but for those in which nothing moves."""
    rows, next_free_row = [], 0
    for row in window_rows(model, recording, ticks).tolist():
        if row >= next_free_row:
            rows.append(row)
            next_free_row = row + ticks
    windows = windows_at(model, recording, np.array(rows, dtype=int), ticks)
    return windows[np.ptp(windows.values, axis=1).any(axis=1)]


def simulate_windows(model: Model, params: ModelParams, start: Array, commands: Array) -> Array:
    """[robot, tick, encoder] readings of simulated robots that start as measured, and are sent what the real one was.

    `params`, `start` and `commands` each have one row for each robot.
    """
    positions, speeds = np.hsplit(start, 2)
    qpos, qvel = np.tile(model.mj.qpos0, (len(start), 1)), np.zeros((len(start), model.mj.nv))
    qpos[:, model.encoder_qpos_indices()] = positions - params.zero_error[:, model.robot.spec.encoders]
    qvel[:, model.encoder_dofs()] = speeds
    return simulate_from(model, params, qpos, qvel, commands)


def simulate_from(model: Model, params: ModelParams, qpos: Array, qvel: Array, commands: Array) -> Array:
    """The same, from the whole of each robot's true state."""
    physics = Physics(model, len(qpos))
    physics.reset(np.arange(len(qpos)), params)
    physics.batch.qpos[:], physics.batch.qvel[:] = qpos, qvel
    zero_error = params.zero_error[:, model.robot.spec.encoders]

    lead_in = lead_in_ticks(model.robot.spec)
    physics.lead_in(commands[:, : lead_in + physics.queue_length - 1])
    after_each_substep = physics.advance(commands[:, lead_in:], record=("qpos",))["qpos"]
    after_each_tick = after_each_substep[:, model.substeps - 1 :: model.substeps]
    return np.asarray(after_each_tick[..., model.encoder_qpos_indices()] + zero_error[:, None])


def short_ticks(spec: RobotSpec) -> int:
    """The length of the shortest windows."""
    return max(2, round(WINDOW_S * spec.rate_hz))


def lead_in_ticks(spec: RobotSpec) -> int:
    return ceil(LEAD_IN_S * spec.rate_hz) if spec.positional.any() else 0


def window_rows(model: Model, recording: Recording, ticks: int) -> Array:
    """The rows at which a window of this length can start."""
    spec = model.robot.spec
    before = max(MARGIN_TICKS, queue_length(spec) - 1)
    return np.flatnonzero(recording.unbroken(spec, before, ticks + 2, _was_driven(spec, recording)))


def windows_at(model: Model, recording: Recording, rows: Array, ticks: int) -> Windows:
    """`rows` are some of the `window_rows`."""
    spec = model.robot.spec
    queued = queue_length(spec) - 1

    # Each window's readings: the margin, its start, its ticks, and one more for the slope at its end.
    span = rows[:, None] + np.arange(-MARGIN_TICKS, ticks + 2)
    times = recording.column("time_s").astype(np.float64)[span]
    values = _remove_jitter(times, recording.group("value", model.encoder_names())[span], spec.period_s)

    two_before, one_before, position, one_after, two_after = values[:, :5].swapaxes(0, 1)
    speed = (two_before - 8 * one_before + 8 * one_after - two_after) / (12 * spec.period_s)  # Five-point stencil.

    # A lead-in that would reach back past a break has what was in force at the first step after it instead.
    follows_on = recording.unbroken(spec, 1, 0, _was_driven(spec, recording))
    stretch_starts = np.maximum.accumulate(np.where(follows_on, 0, np.arange(len(recording))))[rows, None]
    command_rows = rows[:, None] + np.arange(-lead_in_ticks(spec) - queued, ticks)
    applied = recording.group("applied", spec.actuator_names)[np.maximum(command_rows, stretch_starts)]
    in_force = recording.group("in_force", spec.actuator_names)[stretch_starts]
    commands = np.where((command_rows < stretch_starts)[..., None] & np.isfinite(in_force), in_force, applied)
    return Windows(rows, np.hstack([position, speed]), commands, values[:, MARGIN_TICKS + 1 : -1])


def _was_driven(spec: RobotSpec, recording: Recording) -> Mask:
    return np.asarray(~recording.lost_writes(spec) & (recording.column("phase") != Phase.SHADOW))


def _remove_jitter(times: Array, values: Array, period_s: float) -> Array:
    """Readings come a little early or late. Move each along its own slope to where the tick should have been.

    `times` are [window, tick], and `values` [window, tick, encoder].
    """
    jitter_s = times - period_s * np.arange(times.shape[1])
    jitter_s -= jitter_s.mean(axis=1, keepdims=True)
    return np.asarray(values - np.gradient(values, period_s, axis=1) * jitter_s[..., None])
