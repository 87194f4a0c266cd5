"""Recording: what is recorded of each tick on a robot, and the transitions that can be recomputed from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.history import History
from servoloop.core.robot import Robot
from servoloop.core.spec import RobotSpec


class Phase(StrEnum):
    RESET = "reset"
    POLICY = "policy"
    EXPLORE = "explore"
    BRAKE = "brake"
    SHADOW = "shadow"


class Ending(StrEnum):
    TERMINATED = "terminated"
    TRUNCATED = "truncated"
    STOPPED = "stopped"
    """Cut short by a budget, a signal or a fault."""


@dataclass
class LogRow:
    """One tick: the reading, the command that answered it, and what that command led to."""

    episode: int
    tick: int
    phase: Phase
    policy_version: int
    time_s: float
    late_us: float
    count: list[int]
    value: list[float]
    goal: list[float]
    proposed: list[float]
    applied: list[float]
    in_force: list[float]
    reward: float | None = None
    ended: Ending | None = None
    success: bool | None = None

    def cells(self) -> list[Any]:
        """The values in the order of `columns`."""
        return [cell for field in vars(self).values() for cell in (field if isinstance(field, list) else [field])]


def columns(robot: Robot) -> list[str]:
    """A Row's fields, with a column FIELD.NAME for each sensor, goal or actuator."""
    sensors, actuators = robot.spec.sensor_names, robot.spec.actuator_names
    names = {"count": sensors, "value": sensors, "goal": tuple(robot.task.goals)}
    names |= dict.fromkeys(("proposed", "applied", "in_force"), actuators)
    return [
        column
        for field in LogRow.__dataclass_fields__
        for column in ([f"{field}.{name}" for name in names[field]] if field in names else [field])
    ]


@dataclass(frozen=True)
class Transitions:
    """Each array is [transition, ...]."""

    row: Array
    obs: Array
    proposed: Array
    reward: Array
    next_obs: Array
    terminated: Mask
    cut: Mask
    """The next transition does not follow on from this one: there is a gap, an ending or a new goal."""
    history: History
    """What `obs` was computed from."""


class Recording:
    """Consecutive rows of a log, as columns."""

    def __init__(self, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        self._names = list(names)
        self._cells = np.array(rows, dtype=object).reshape(len(rows), len(names))

    def __len__(self) -> int:
        return len(self._cells)

    @classmethod
    def joined(cls, parts: Sequence["Recording"]) -> "Recording":
        """Ticks do not follow on from one log to the next, so nothing is computed across the seam."""
        return cls(parts[0]._names, [row for part in parts for row in part._cells])

    def column(self, name: str) -> Array:
        return self._cells[:, self._names.index(name)]

    def group(self, field: str, names: Sequence[str]) -> Array:
        """[row, name] numbers. NaN is stored as NULL, and comes back as NaN."""
        return self._cells[:, [self._names.index(f"{field}.{name}") for name in names]].astype(np.float64)

    def transitions(self, robot: Robot, phases: Sequence[Phase] = (Phase.POLICY, Phase.EXPLORE)) -> Transitions:
        """The policy's own steps, with observations and rewards from today's task. None spans a gap or a reset.

        All of a transition is under the goal of its own row, and the last one under a goal is cut.
        """
        spec, task = robot.spec, robot.task
        times, values = self.column("time_s").astype(np.float64), self.group("value", spec.sensor_names)
        proposed, applied = self.group("proposed", spec.actuator_names), self.group("applied", spec.actuator_names)
        own = np.isin(self.column("phase"), phases) & np.isfinite(proposed).all(axis=1)
        rows = np.flatnonzero(own & self.unbroken(spec, spec.episode.history, 1) & ~self.lost_writes(spec))
        goals = self.group("goal", tuple(task.goals))

        def history(rows: Array, later: int) -> History:
            ticks = rows[:, None] + later + np.arange(1 - spec.episode.history, 1)
            return History(
                spec.sensor_names, spec.actuator_names, times[ticks], values[ticks], applied[ticks - 1], goals[rows]
            )

        # Today's task may end an episode sooner than the one that was recorded, and it never goes on from an ending.
        rows = rows[~(task.ended(history(rows, 0)) & own[rows - 1])]
        before, after = history(rows, 0), history(rows, 1)
        terminated, new_goal = task.ended(after), (goals[rows + 1] != goals[rows]).any(axis=1)
        return Transitions(
            row=self.column("step")[rows].astype(np.int64),
            obs=task.observe(before),
            proposed=proposed[rows],
            reward=task.reward(after),
            next_obs=task.observe(after),
            terminated=terminated,
            cut=~np.isin(rows + 1, rows) | terminated | new_goal,
            history=before,
        )

    def unbroken(self, spec: RobotSpec, before: int, after: int, sound: Mask | None = None) -> Mask:
        """The rows around which every tick is there and on time, from `before` rows back to `after` rows on."""
        on_time = np.abs(np.diff(self.column("time_s")) / spec.period_s - 1) < 0.5
        follows = (np.diff(self.column("tick")) == 1) & (np.diff(self.column("episode")) == 0) & on_time
        breaks = np.cumsum([0, *~(follows if sound is None else follows & sound[:-1])])
        row = np.arange(len(self))
        inside = (row >= before) & (row + after < len(self))
        return np.asarray(inside & (breaks.take(row - before, mode="clip") == breaks.take(row + after, mode="clip")))

    def lost_writes(self, spec: RobotSpec) -> Mask:
        """The rows whose command never arrived: the next reading shows an earlier one still in force."""
        sent = spec.to_outputs(self.group("applied", spec.actuator_names))
        in_force = np.rint(self.group("in_force", spec.actuator_names) / spec.per_output)
        shown = (in_force[1:] == sent[:-1]).all(axis=1)
        stuck = (in_force[1:] == in_force[:-1]).all(axis=1) & ~shown
        # The commands before and after a stretch of lost ones show on time. On a board that merely reports its
        # outputs late, or limits them, they would not. Beyond the ends of these rows, the worst is assumed.
        on_time = np.concatenate([[True], shown, [True]])
        # A drive's watchdog ends any longer stretch, so that one is a bus that does not report its outputs.
        longest = np.inf if spec.positional.any() else spec.bus.watchdog_ms / 1000 * spec.rate_hz + 1
        lost = np.zeros(len(self), dtype=bool)
        edges = np.flatnonzero(np.diff(np.concatenate([[False], stuck, [False]])))
        for first, after_last in edges.reshape(-1, 2):
            lost[first:after_last] = on_time[first] and on_time[after_last + 1] and after_last - first <= longest
        return lost
