"""Says when learning has levelled off, so that a run can end where success never holds or is not defined."""

import math
from typing import NamedTuple

import numpy as np

from servoloop.core.arrays import Array

FEWEST_STEPS = 40_000
"""In each of the two stretches that are compared."""


class Milestone(NamedTuple):
    """Where a run stood at one evaluation."""

    steps: int
    score: float
    score_error: float
    """The evaluation's mean return, and its standard error."""
    episodes: float
    """The number of training episodes so far. The next two are summed over those."""
    return_sum: float
    squared_sum: float


def has_levelled_off(marks: list[Milestone]) -> bool:
    """Whether the last quarter of the run has brought no gain beyond a standard error: neither in an evaluation over
    the best before it, nor in its training episodes over those of the quarter before.

    Training episodes are many, and show progress long before the greedy policy does. A run in which they have all had
    the same return has found nothing to learn from yet, and goes on.
    """
    now = marks[-1]
    stretch = max(FEWEST_STEPS, now.steps // 4)
    middle = _last_by(marks, now.steps - stretch)
    start = _last_by(marks, now.steps - 2 * stretch) or Milestone(0, 0.0, 0.0, 0.0, 0.0, 0.0)
    if middle is None or now.steps < 2 * stretch:
        return False
    earlier_best = max(mark.score for mark in marks if mark.steps <= middle.steps)
    has_new_best = any(mark.score - mark.score_error > earlier_best for mark in marks)
    earlier, later, whole = _sums(middle) - _sums(start), _sums(now) - _sums(middle), _sums(now)
    if has_new_best or min(earlier[0], later[0]) < 2:
        return False
    has_varied = _variance(whole) > 1e-9 * _mean(whole) ** 2
    standard_error = math.sqrt(_variance(earlier) / earlier[0] + _variance(later) / later[0])
    return has_varied and _mean(later) - _mean(earlier) <= standard_error


def _last_by(marks: list[Milestone], steps: int) -> Milestone | None:
    return next((mark for mark in reversed(marks) if mark.steps <= steps), None)


def _sums(mark: Milestone) -> Array:
    return np.array([mark.episodes, mark.return_sum, mark.squared_sum])


def _mean(sums: Array) -> float:
    return float(sums[1] / sums[0])


def _variance(sums: Array) -> float:
    return max(0.0, float(sums[2] / sums[0]) - _mean(sums) ** 2)
