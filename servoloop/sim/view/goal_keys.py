"""GoalKeys: changes a simulated robot's goal, one notch for each press of a steering key."""

import numpy as np

from servoloop.controller.steering.keyboard import KEYS
from servoloop.core.arrays import Array
from servoloop.core.goal import is_allowed
from servoloop.core.robot import Robot

ARROWS = {"up": "w", "down": "s", "left": "a", "right": "d"}
KEY_PAIRS = ("Up/Down or W/S", "Left/Right or A/D", "Q/E")
DRAW_KEY, ZERO_KEY = "enter", "z"
NOTCHES = 4
"""To either side of the middle of a goal's range, or of zero if it can be steered."""
DRAWS = 1000
"""So many of the task's goals show their ranges."""


class GoalKeys:
    """The first three goals have keys, as in `deploy`. No key leads to a goal that the task does not allow."""

    def __init__(self, robot: Robot, rng: np.random.Generator) -> None:
        self._robot, self._rng = robot, rng
        task = robot.task
        if task.goal_limits:
            shares = np.linspace(0, 1, NOTCHES + 1)
            self._notches = [np.unique(np.outer(limits, shares)) + 0.0 for limits in task.goal_limits.values()]
        else:
            self._notches = [_notches_of(drawn) for drawn in task.draw_goals(rng, DRAWS).T]
        self.help = dict(zip(KEY_PAIRS, task.goals, strict=False))
        if task.goal_limits:
            self.help[ZERO_KEY.upper()] = "a goal of zero"
        if task.goals:
            self.help[DRAW_KEY.capitalize()] = "a random goal"

    def after(self, key: str, goal: Array) -> Array | None:
        """[goals]: what this key makes of `goal`. None if it is no key for a goal."""
        task = self._robot.task
        if key == DRAW_KEY and task.goals:
            return np.array(task.draw_goals(self._rng, 1)[0])
        if key == ZERO_KEY and task.goal_limits:
            return np.zeros_like(goal)
        axis, direction = KEYS.get(ARROWS.get(key, key), (len(goal), 0))
        if axis >= len(goal):
            return None
        notches = self._notches[axis][::direction]
        for notch in notches[direction * notches > direction * goal[axis]]:
            changed = goal.copy()
            changed[axis] = notch
            if is_allowed(self._robot, changed):
                return changed
        return goal


def _notches_of(drawn: Array) -> Array:
    """A goal that takes only a few values keeps to those."""
    values = np.unique(drawn)
    return values if len(values) <= 2 * NOTCHES + 1 else np.linspace(values[0], values[-1], 2 * NOTCHES + 1)
