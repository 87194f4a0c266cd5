"""Corrects a policy's aim. One that walks a tenth too slowly in the twin is made to take each goal as a tenth more.

Training is slow to remove such steady errors, since each step's reward barely shows them. A regression finds them in
seconds. The correction goes into the actor's first layer, so the result is an ordinary policy.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from servoloop.core.arrays import Array, State
from servoloop.core.history import History
from servoloop.core.robot import Robot
from servoloop.core.task import Task
from servoloop.sim.envs.robot_batch import RobotBatch

EPISODES = 96
LONGEST_S = 6.0
SAMPLED_TICKS = 12
EPISODES_PER_UNKNOWN = 5
"""With fewer episodes that last, a regression would mostly fit their noise."""
RIDGE = 1e-4
FIRST_WEIGHT, FIRST_BIAS = "body.0.weight", "body.0.bias"


def miss_columns(task: Task) -> list[int]:
    """Of its privileged inputs: "GOAL miss" for each goal, which is what was done less what was asked. Or none."""
    names = [f"{goal} miss" for goal in task.goals]
    privileged = list(task.privileged)
    return [privileged.index(name) for name in names] if set(names) <= set(privileged) else []


def with_corrected_aim(weights: State, act: Callable[[Array], Array], robot: Robot, seed: int, threads: int) -> State:
    """New weights for the actor that `act` runs. They are the same ones if the task does not say how it misses."""
    if not miss_columns(robot.task):
        return weights
    goals, misses, visited = _measure(act, robot, seed, threads)
    if len(goals) < EPISODES_PER_UNKNOWN * (goals.shape[1] + 1):
        return weights
    slopes = np.linalg.lstsq(_with_ones(goals), misses)[0]
    is_asked = visited.goal.any(axis=1, keepdims=True)  # A goal of zero means rest, and stays zero.
    corrected = replace(visited, goal=visited.goal - is_asked * (_with_ones(visited.goal) @ slopes))
    return seeing_instead(weights, robot.task.observe(visited), robot.task.observe(corrected))


def seeing_instead(weights: State, obs: Array, wanted_obs: Array) -> State:
    """Weights that act on `obs` as these do on `wanted_obs`, as nearly as a change to the first layer can."""
    mean, scale, weight, bias = (
        weights[name].numpy(force=True) for name in ("obs_mean", "obs_scale", FIRST_WEIGHT, FIRST_BIAS)
    )
    inputs = _with_ones((obs - mean) * scale)
    changes = ((wanted_obs - obs) * scale) @ weight.T  # [row, unit]
    penalty = RIDGE * len(inputs) * np.eye(inputs.shape[1])
    fitted = np.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ changes)  # [input + 1, unit]
    new = {FIRST_WEIGHT: weight + fitted[:-1].T, FIRST_BIAS: bias + fitted[-1]}
    return weights | {name: torch.as_tensor(array).to(weights[name]) for name, array in new.items()}


def _measure(act: Callable[[Array], Array], robot: Robot, seed: int, threads: int) -> tuple[Array, Array, History]:
    """The goal and the mean miss of each episode that had a goal and did not end, and some of all the histories."""
    batch, columns = RobotBatch(robot, EPISODES, seed, threads=threads), miss_columns(robot.task)
    history = batch.stepper.history
    goals = history.goal.copy()
    ticks = min(robot.spec.episode_steps - 1, round(LONGEST_S * robot.spec.rate_hz))
    misses, lasts, visited = np.zeros(goals.shape), np.ones(EPISODES, dtype=bool), []
    for tick in range(ticks):
        if tick % max(1, ticks // SAMPLED_TICKS) == 0:
            visited.append(history[lasts])
        step = batch.step(act(batch.obs))
        misses += step.next_privileged[:, columns] / ticks
        lasts &= ~step.ended
    counted = lasts & goals.any(axis=1)
    return goals[counted], misses[counted], History.joined(visited)


def _with_ones(columns: Array) -> Array:
    return np.column_stack([columns, np.ones(len(columns))])
