"""Recomputes transitions for learning from a Recording, and leaves out each step that is not a true one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.history import History
from servoloop.core.robot import Robot
from servoloop.core.spec import RobotSpec
from servoloop.formats.log_row import ACTING, Mark, Phase
from servoloop.formats.recording import Recording

MARK_REWARD = 1.0
"""What a step on target is worth, where a person says otherwise than the task."""


class MarkedEnd(NamedTuple):
    """What a person said of an episode, and the number of the row that ended it."""

    mark: Mark
    row: int


@dataclass(frozen=True)
class Transitions:
    """Each array is [transition, ...]."""

    row: Array
    """The number of the log's row that it begins at."""
    obs: Array
    proposed: Array
    reward: Array
    next_obs: Array
    terminated: Mask
    cut: Mask
    """The next transition does not follow on from this one: there is a gap, an ending, a new goal or a takeover."""
    history: History
    """What `obs` was computed from."""
    episode: Array
    on_target: Mask
    """Whether the step led onto the task's target."""
    by_person: Mask
    imitated: Mask
    """Whether the actor should learn to do the same. Unless something speaks against them, a person's steps are."""

    @classmethod
    def joined(cls, parts: Sequence["Transitions"]) -> "Transitions":
        names = [each.name for each in fields(cls) if each.name != "history"]
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(history=History.joined([part.history for part in parts]), **arrays)

    def __getitem__(self, chosen: Array) -> "Transitions":
        return Transitions(*(getattr(self, each.name)[chosen] for each in fields(self)))

    def marked(self, ends: Mapping[int, MarkedEnd], spec: RobotSpec) -> "Transitions":
        """With what a person said of each episode, by its number. Dropped ones are left out.

        A success was on target through its last `hold_s`, and a failure never was, nor is it imitated. Each step of
        which the task says otherwise gains or loses MARK_REWARD.
        """
        on_target, imitated = self.on_target.copy(), self.imitated.copy()
        is_kept = np.ones(len(self.row), dtype=bool)
        for episode in ends.keys() & set(self.episode.tolist()):
            mark, last_row = ends[episode]
            is_in_it = self.episode == episode
            if mark == Mark.SUCCESS:
                on_target[is_in_it & (self.row > last_row - spec.hold_steps)] = True
            elif mark == Mark.FAILURE:
                on_target[is_in_it] = imitated[is_in_it] = False
            else:
                is_kept[is_in_it] = False
        reward = self.reward + MARK_REWARD * (on_target.astype(float) - self.on_target)
        return replace(self, reward=reward, on_target=on_target, imitated=imitated)[is_kept]


def find_transitions(recording: Recording, robot: Robot, phases: Sequence[Phase] = ACTING) -> Transitions:
    """A policy's or a person's steps, with observations and rewards from `robot`'s task. None spans a gap or a reset.

    All of a transition is under the goal of its own row, and the last one under a goal is cut. So is the last one
    before a takeover, or the policy's step would be credited with the person's rescue.
    """
    spec, task = robot.spec, robot.task
    goals = recording.group("goal", tuple(task.goals))
    proposed = recording.group("proposed", spec.actuator_names)
    history_of = partial(history_at, recording, spec)

    policy_acted = ~(_is_in_another_phase(recording, phases) | _has_non_finite_action(proposed))
    rows = np.flatnonzero(policy_acted & ~_is_beside_a_gap(recording, spec) & ~recording.lost_writes(spec))
    rows = rows[~_goes_on_from_an_ending(robot, history_of(rows, goals[rows]), policy_acted[rows - 1])]

    before = history_of(rows, goals[rows])
    after = history_of(rows + 1, goals[rows])
    terminated = task.ended(after)
    is_next_left_out = ~np.isin(rows + 1, rows)
    has_new_goal_next = (goals[rows + 1] != goals[rows]).any(axis=1)
    by_person = ~_is_in_another_phase(recording, [Phase.PERSON])
    is_taken_over_next = by_person[rows + 1] & ~by_person[rows]
    return Transitions(
        row=recording.column("step")[rows].astype(np.int64),
        obs=task.observe(before),
        proposed=proposed[rows],
        reward=task.reward(after),
        next_obs=task.observe(after),
        terminated=terminated,
        cut=is_next_left_out | terminated | has_new_goal_next | is_taken_over_next,
        history=before,
        episode=recording.column("episode")[rows].astype(np.int64),
        on_target=task.on_target(after),
        by_person=by_person[rows],
        imitated=by_person[rows],
    )


def recorded_terms(recording: Recording, robot: Robot) -> tuple[Array, dict[str, Array]]:
    """The times of the steps that have a reward, and its named terms for each, by `robot`'s task. It may have none."""
    spec = robot.spec
    has_reward = np.isfinite(recording.column("reward").astype(np.float64))
    rows = np.flatnonzero(has_reward & ~_is_beside_a_gap(recording, spec))
    goals = recording.group("goal", tuple(robot.task.goals))[rows]
    terms = robot.task.judge(history_at(recording, spec, rows + 1, goals)).terms if len(rows) else {}
    return recording.column("time_s")[rows].astype(np.float64), terms


def history_at(recording: Recording, spec: RobotSpec, rows: Array, goal: Array) -> History:
    """What the loop held just after each of those rows' readings. A row's command comes after its reading."""
    ticks = rows[:, None] + np.arange(1 - spec.episode.history, 1)
    times = recording.column("time_s").astype(np.float64)[ticks]
    readings = recording.optional_group("value", spec.sensor_names)
    readings[:, np.isnan(readings).all(axis=0)] = 0.0  # A sensor that the task does not read may be missing.
    values = readings[ticks]
    commands = recording.group("applied", spec.actuator_names)[ticks - 1]
    return History(spec.sensor_names, spec.actuator_names, times, values, commands, goal, recording.ages(spec)[ticks])


# The reasons for leaving a step out. One more is `Recording.lost_writes`: its command never reached the robot.


def _is_in_another_phase(recording: Recording, phases: Sequence[Phase]) -> Mask:
    """[row]: something else chose the command, such as the reset or the brake."""
    return ~np.isin(recording.column("phase"), phases)


def _has_non_finite_action(proposed: Array) -> Mask:
    """[row]: the action was NaN or infinite, and the Guard replaced it."""
    return np.asarray(~np.isfinite(proposed).all(axis=1))


def _is_beside_a_gap(recording: Recording, spec: RobotSpec) -> Mask:
    """[row]: a tick is missing or late, among those that this observation and the next are computed from."""
    return ~recording.unbroken(spec, before=spec.episode.history, after=1)


def _goes_on_from_an_ending(robot: Robot, history: History, policy_acted_before: Mask) -> Mask:
    """[batch]: the step before ended the episode. An edited task may end it sooner than the recorded one did."""
    return robot.task.ended(history) & policy_acted_before
