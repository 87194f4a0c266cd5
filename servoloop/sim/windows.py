"""Short stretches of recorded motion, and the simulator's replay of them."""

from dataclasses import dataclass

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.steps import Phase, Steps
from servoloop.sim.model import Model
from servoloop.sim.physics import Physics, depth_for

WINDOW_S = 0.2
BLOCK_S = 1.0
HELD_OUT_EVERY = 4


@dataclass(frozen=True)
class Windows:
    """Each array is [window, ...]."""

    start: Array
    """[window, 2 · sensors]: the values, and then the speeds."""
    commands: Array
    """As `Physics.advance` takes them."""
    values: Array
    """[window, tick, sensor]: what was read after each tick."""

    def __len__(self) -> int:
        return len(self.start)

    def at_most(self, count: int) -> "Windows":
        """Spread evenly over the recording."""
        picked = np.unique(np.linspace(0, len(self) - 1, min(count, len(self))).astype(int))
        return Windows(self.start[picked], self.commands[picked], self.values[picked])


def cut_windows(model: Model, steps: Steps) -> tuple[Windows, Windows]:
    """Windows to fit to, and windows to hold out. They come from different blocks of time, so they share no step."""
    spec = model.robot.spec
    ticks, before = max(2, round(WINDOW_S * spec.rate_hz)), max(2, depth_for(spec) - 1)
    times, values = steps.column("time_s").astype(np.float64), steps.group("value", model.encoder_names())
    applied = steps.group("applied", spec.actuator_names)
    sound = ~steps.lost_writes(spec) & (steps.column("phase") != Phase.SHADOW)
    rows = np.flatnonzero(steps.unbroken(spec, before, ticks + 2, sound))
    block = max(round(BLOCK_S * spec.rate_hz), 3 * ticks)
    rows = rows[(rows % block + ticks < block) & (np.ptp(values[rows[:, None] + np.arange(ticks)], axis=1).any(axis=1))]
    span = rows[:, None] + np.arange(-2, ticks + 2)
    # Readings come a little early or late. Each is moved along its own slope to where the tick should have been.
    jitter = times[span] - spec.period_s * np.arange(span.shape[1])
    jitter -= jitter.mean(axis=1, keepdims=True)
    even = values[span] - np.gradient(values[span], spec.period_s, axis=1) * jitter[..., None]
    speed = (even[:, 0] - 8 * even[:, 1] + 8 * even[:, 3] - even[:, 4]) / (12 * spec.period_s)
    start, commands = np.hstack([even[:, 2], speed]), applied[rows[:, None] + np.arange(1 - depth_for(spec), ticks)]
    held_out = rows // block % HELD_OUT_EVERY == 1
    fitted, spare = (Windows(start[part], commands[part], even[part, 3:-1]) for part in (~held_out, held_out))
    return fitted, spare


def replay_windows(physics: Physics, rigs: dict[str, Array], start: Array, commands: Array) -> Array:
    """[rig, tick, sensor] values of rigs that are started as measured, and sent what the robot was sent."""
    model, sensors = physics.model, start.shape[1] // 2
    zero_error = rigs["zero_error"][:, model.robot.spec.encoders]
    physics.install(np.arange(len(start)), rigs)
    physics.batch.qpos[:, model.sensed()] = start[:, :sensors] - zero_error
    physics.batch.qvel[:, [model.dof(name) for name in model.encoder_names()]] = start[:, sensors:]
    qpos = physics.advance(commands, ("qpos",))["qpos"][:, model.substeps - 1 :: model.substeps]
    return np.asarray(qpos[..., model.sensed()] + zero_error[:, None])
