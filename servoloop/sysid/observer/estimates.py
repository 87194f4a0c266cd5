"""Judges a real episode by its task's training functions, which read the simulator, with the observer in its place."""

from dataclasses import dataclass

import numpy as np

from servoloop.core.robot import Robot
from servoloop.formats.log_row import ACTING
from servoloop.formats.recording import Recording
from servoloop.formats.transitions import history_at
from servoloop.sim.model import Model
from servoloop.sim.parameters import twin_params
from servoloop.sim.scene.truth import SimState
from servoloop.sysid.observer.observer import Observer
from servoloop.sysid.observer.tracks import find_tracks


@dataclass
class GoalEstimate:
    """Of the part of an episode that had one goal."""

    total_reward: float = 0.0
    success: bool = False
    """The task never ended in it, and it closed on target, for as long as an episode must."""


def estimate_episode(robot: Robot, recording: Recording, goal_count: int = 1) -> list[GoalEstimate]:
    """One for each goal that it reached, in the robot's twin or else its model.

    `recording` is of one episode, which gave an equal part of its steps to each of so many goals. They need not differ.
    """
    spec, task, model = robot.spec, robot.task, Model.load(robot)
    params = twin_params(model, robot.twin, 1)
    goals = recording.group("goal", tuple(task.goals))
    acting_rows = np.flatnonzero(np.isin(recording.column("phase"), ACTING))
    acting_rows = acting_rows[(acting_rows >= spec.episode.history - 1) & (acting_rows + 1 < len(recording))]
    # A step is judged by the readings that it led to, which are in the next row.
    after_step = history_at(recording, spec, acting_rows + 1, goals[acting_rows])
    step_before = {int(row) + 1: step for step, row in enumerate(acting_rows)}

    sensordata, only_robot = np.zeros((1, model.mj.nsensordata)), np.ones(1, dtype=bool)
    truth = SimState(model, sensordata, params.delay_s)
    estimates: list[GoalEstimate] = []
    steps_per_goal = spec.episode_steps // goal_count
    on_target_for, has_ended = 0, False
    for track in find_tracks(spec, recording):
        for row, tick in zip(track.rows, Observer(model, track).follow(params), strict=True):
            step = step_before.pop(int(row), None)
            if step is None:
                continue
            sensordata[:] = tick.sensordata
            if len(estimates) < goal_count and step >= len(estimates) * steps_per_goal:
                estimates.append(GoalEstimate())
                truth.restart_means(only_robot)
                on_target_for = 0
            truth.take_in_tick()
            judged = task.judge(after_step[step : step + 1], truth)
            on_target_for = on_target_for + 1 if judged.on_target[0] else 0
            has_ended = has_ended or bool(judged.ended[0])
            estimates[-1].total_reward += float(judged.reward[0])
            estimates[-1].success = on_target_for >= spec.hold_steps and not has_ended
    return estimates
