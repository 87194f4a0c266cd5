"""Chooses the goals of a policy's trials so that they cover all that the task may ask for."""

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.task import Task

HALVINGS = 3
REGIONS = 2**HALVINGS
DRAWS = 64 * REGIONS


def least_trials(task: Task, wanted: int) -> int:
    """A task with goals needs a trial in each region of them."""
    return max(wanted, REGIONS) if task.goals else wanted


def trial_goal(task: Task, seed: int, version: int, trial: int) -> list[float] | None:
    """The goal of a policy's trial of that index. Each run of REGIONS trials takes one from every region.

    The regions are equally likely and come in random order, so each goal is still a fair draw from the task.
    """
    if not task.goals:
        return None
    lap, place = divmod(trial, REGIONS)
    rng = np.random.default_rng([seed, version, lap])
    goals = task.draw_goals(rng, DRAWS)
    scale = goals.std(axis=0)
    regions = [goals]
    for _ in range(HALVINGS):
        regions = [half for region in regions for half in _halves(region, np.where(scale, scale, 1.0))]
    picks = [rng.choice(region) for region in regions]
    return [float(each) for each in picks[rng.permutation(REGIONS)[place]]]


def _halves(goals: Array, scale: Array) -> list[Array]:
    """Split at the median of the coordinate that varies most, for its `scale`."""
    widest = np.argmax(goals.std(axis=0) / scale)
    return np.split(goals[np.argsort(goals[:, widest], kind="stable")], 2)
