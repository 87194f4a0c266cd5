"""Stepper: turns readings into observations and rewards, and proposed actions into guarded commands."""

from dataclasses import dataclass

import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.guard import Guard
from servoloop.core.guard.limit import Trip
from servoloop.core.guard.pose_offset import PoseOffsets
from servoloop.core.history import ARRAYS, History
from servoloop.core.plant import Readings
from servoloop.core.robot import Robot


@dataclass(frozen=True)
class StepScore:
    """What one step of an episode led to. Each array is [batch]."""

    reward: Array
    terminated: Mask
    truncated: Mask
    on_target: Mask
    success: Mask
    """Set only on the last step of an episode."""
    terms: dict[str, Array]
    """The reward's named parts, if it has any."""


class Stepper:
    """One tick is `sense`, `score`, `observe`, `act`, for a batch of simulated robots or for one real one."""

    def __init__(self, robot: Robot, batch: int) -> None:
        self._spec, self._task = robot.spec, robot.task
        self.history = History.empty(robot.spec, batch, len(robot.task.goals))
        self.guard = Guard(robot.spec, batch)
        self._offsets = PoseOffsets(robot.spec)
        self.applied = np.zeros((batch, len(robot.spec.actuators)))
        self._steps = np.zeros(batch, dtype=np.int64)
        self._on_target_for = np.zeros(batch, dtype=np.int64)
        self._hold_steps = robot.spec.hold_steps

    def restart(self, readings: Readings, which: Mask) -> None:
        """Start the chosen robots' history afresh, from rest."""
        self.history.fill(readings, which, self._spec.period_s)
        self.applied = np.where(which[:, None], readings.in_force, self.applied)

    def begin_episode(self, which: Mask, rng: np.random.Generator) -> None:
        self.history.goal[which] = self._task.draw_goals(rng, int(which.sum()))
        self._steps[which] = 0
        self._on_target_for[which] = 0

    def sense(self, readings: Readings) -> bool:
        """Take in new readings. Stale ones are left out, and give False."""
        fresh = bool(self.guard.inspect(readings, self.applied, self.history).all())
        if fresh:
            self.history.push(readings, self.applied)
        return fresh

    def score(self, sim: object | None = None) -> StepScore:
        """Judge the step that led to the newest readings. In simulation, `sim` is for the task's training functions."""
        judged = self._task.judge(self.history, sim)
        self._steps += 1
        self._on_target_for = (self._on_target_for + 1) * judged.on_target
        terminated = judged.ended | (self.guard.trips != Trip.NONE)
        truncated = (self._steps >= self._spec.episode_steps) & ~terminated
        success = truncated & self.has_held_target
        return StepScore(judged.reward, terminated, truncated, judged.on_target, success, judged.terms)

    @property
    def has_held_target(self) -> Mask:
        """[batch]: whether the episode would be a success, if its time were up now."""
        return np.asarray(self._on_target_for >= self._hold_steps)

    def observe(self) -> Array:
        return self._task.observe(self.history)

    def act(self, actions: Array) -> Array:
        """`command`, for a policy's actions, some of which may be offsets from a pose."""
        return self.command(self._offsets.apply(actions, self.history) if self._offsets.applies else actions)

    def command(self, proposed: Array) -> Array:
        """Pass [batch, actuators] drives and goal speeds through the Guard, and remember the result as applied."""
        self.applied = self.guard.limit(proposed, self.history)
        return self.applied

    def state(self) -> State:
        return {**self._arrays(), "guard": self.guard.state()}

    def restore(self, state: State) -> None:
        state = {"ages": 0.0} | state  # A checkpoint that lacks them is of a robot whose readings have no age.
        for name, array in self._arrays().items():
            array[...] = state[name]
        self.guard.restore(state["guard"])

    def _arrays(self) -> dict[str, Array]:
        return {
            **{name: getattr(self.history, name) for name in ARRAYS},
            "applied": self.applied,
            "steps": self._steps,
            "on_target_for": self._on_target_for,
        }
