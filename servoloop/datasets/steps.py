"""Makes a log's rows of an imported episode: it works out the actions, goals and rewards that a source lacks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.history import History
from servoloop.core.plant import HEALTH
from servoloop.core.robot import Robot
from servoloop.core.spec import RobotSpec
from servoloop.datasets.resample import TickedEpisode
from servoloop.formats.log_row import Ending, LogRow, Mark, Phase

HINDSIGHT_GOALS, HINDSIGHT_TICKS = 2000, 5
"""How many goals are drawn for an episode that has none, and at how many of its last ticks each is judged."""
LEEWAY = 0.02
"""Of an action's range. An action that is further out than this is beyond what a policy can ask for."""


@dataclass(frozen=True)
class ImportedEpisode:
    """An episode with all that the log stores of it."""

    ticked: TickedEpisode
    actions: Array
    """[row, actuators]: what a policy would have proposed. NaN where none could have had that effect."""
    is_beyond_limits: Mask
    """[row, actuators]: the source asked for more than a policy can."""
    rewards: Array
    """[row]: NaN where the task cannot tell."""
    by_person: Mask
    success: bool
    mark: Mark | None

    def rows(self, spec: RobotSpec, number: int) -> Iterator[LogRow]:
        ticked = self.ticked
        counts, _ = spec.quantise(np.nan_to_num(ticked.values))
        in_force = spec.to_outputs(_commands_before(ticked, ticked.commands)) * spec.per_output
        for row, tick in enumerate(ticked.ticks.tolist()):
            is_last = row == len(ticked.ticks) - 1
            yield LogRow(
                episode=number,
                tick=tick,
                phase=Phase.PERSON if self.by_person[row] else Phase.POLICY,
                policy_version=0,
                time_s=float(ticked.times[row]),
                late_us=0.0,
                count=counts[row].tolist(),
                value=ticked.values[row].tolist(),
                goal=ticked.goals[row].tolist(),
                proposed=self.actions[row].tolist(),
                applied=ticked.commands[row].tolist(),
                in_force=in_force[row].tolist(),
                reward=float(self.rewards[row]),
                ended=Ending.TRUNCATED if is_last else None,
                success=self.success if is_last else None,
                age=ticked.ages[row].tolist(),
                health=[None] * (len(HEALTH) * int(spec.positional.sum())),
                mark=self.mark if is_last else None,
            )


def complete(ticked: TickedEpisode, robot: Robot, verdict: bool | None) -> ImportedEpisode:
    """The task judges the episode's end, as it does on a robot. `verdict` is whether the source calls it a success."""
    spec, task = robot.spec, robot.task
    hold_ticks = spec.hold_steps
    # Reaching a goal that was chosen in hindsight proves nothing.
    has_own_goals = bool(np.isfinite(ticked.goals).all())
    if not has_own_goals:
        ticked = replace(ticked, goals=_hindsight_goals(ticked, robot, hold_ticks))

    rewards = np.full(len(ticked.ticks), np.nan)
    on_target = np.zeros(len(ticked.ticks), dtype=bool)
    steps = np.flatnonzero(np.diff(ticked.ticks) == 1)
    outcomes = _histories(ticked, spec, steps + 1, ticked.goals[steps])
    if _can_be_judged(robot, outcomes):
        rewards[steps] = task.where_defined("reward", outcomes)
        on_target[steps + 1] = (task.where_defined("on_target", outcomes) > 0) & has_own_goals
    has_held = np.convolve(on_target, np.ones(hold_ticks))[: len(on_target)] == hold_ticks

    # Where a source does not say who acted, an episode that did the task is a demonstration, whoever gave it.
    did_the_task = has_held.any() or on_target[-1]
    by_person = np.full(len(on_target), did_the_task) if ticked.by_person is None else ticked.by_person
    actions, is_beyond_limits = _actions(ticked, spec)
    success = bool(has_held[-1])
    mark = _mark(verdict, success, is_demonstration=bool(by_person.all()))
    return ImportedEpisode(ticked, actions, is_beyond_limits, rewards, by_person, success, mark)


def _mark(verdict: bool | None, success: bool, is_demonstration: bool) -> Mark | None:
    """A source's verdict counts as a person's, where it says more than the task's own `success`."""
    if verdict is None:
        return None
    if verdict:
        return None if success else Mark.SUCCESS
    return Mark.FAILURE if success or is_demonstration else None


def _actions(ticked: TickedEpisode, spec: RobotSpec) -> tuple[Array, Mask]:
    """[row, actuators]: the commands as a policy's actions, and which of those were beyond its limits.

    A servo that was moved too fast gets the fastest action, which a policy can follow it with. A drive's command
    that is too strong gets none, since a weaker one would not have led to the next reading.
    """
    goals_before = _commands_before(ticked, ticked.smooth_commands)
    goal_speeds = (ticked.smooth_commands - goals_before) / spec.period_s
    actions = np.where(spec.positional, goal_speeds, ticked.commands)
    for index, actuator in enumerate(spec.actuators):
        if actuator.pose is not None:
            closing_s = max(actuator.smoothing_ms / 1000, spec.period_s)
            actions[:, index] = goals_before[:, index] + goal_speeds[:, index] * closing_s - actuator.pose
    limited = np.clip(actions, spec.low, spec.high)
    is_beyond_limits = np.abs(actions - limited) > LEEWAY * (spec.high - spec.low)
    return np.where(is_beyond_limits & ~spec.positional, np.nan, limited), is_beyond_limits


def _commands_before(ticked: TickedEpisode, commands: Array) -> Array:
    """[row, actuators]: those of the tick before. Where that is unknown, they are taken to be the row's own."""
    follows_on = np.diff(ticked.ticks, prepend=-2) == 1
    return np.asarray(commands[np.arange(len(commands)) - follows_on])


def _histories(ticked: TickedEpisode, spec: RobotSpec, rows: Array, goals: Array) -> History:
    """What a task sees just after each of those rows' readings. Before the first row, the robot stands still."""
    wanted = rows[:, None] + np.arange(1 - spec.episode.history, 1)
    known = np.maximum(wanted, 0)
    times = ticked.times[known] + (wanted - known) * spec.period_s
    commands = ticked.commands[np.maximum(wanted - 1, 0)]
    return History(
        spec.sensor_names, spec.actuator_names, times, ticked.values[known], commands, goals, ticked.ages[known]
    )


def _can_be_judged(robot: Robot, histories: History) -> bool:
    """False if the task's reward needs a sensor that the source lacks."""
    return bool(np.isfinite(robot.task.where_defined("reward", histories[-1:])).all())


def _hindsight_goals(ticked: TickedEpisode, robot: Robot, hold_ticks: int) -> Array:
    """[row, goals]: of many that the task draws, the one that the episode's end served best. Stated ones stay."""
    drawn = robot.task.draw_goals(np.random.default_rng(0), HINDSIGHT_GOALS)
    drawn = np.where(np.isnan(ticked.goals[-1]), drawn, ticked.goals[-1])
    last = len(ticked.ticks) - 1
    returns = np.zeros(len(drawn))
    for row in np.linspace(max(last - hold_ticks, 0), last, HINDSIGHT_TICKS).astype(int):
        histories = _histories(ticked, robot.spec, np.full(len(drawn), row), drawn)
        if _can_be_judged(robot, histories):
            returns += np.nan_to_num(robot.task.where_defined("reward", histories))
    return np.where(np.isnan(ticked.goals), drawn[returns.argmax()], ticked.goals)
