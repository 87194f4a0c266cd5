"""Turns a servo's action, which is a speed, into a goal position that stays in range and near the joint."""

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.guard.limit import clip
from servoloop.core.history import History
from servoloop.core.spec import RobotSpec


class ServoGoalLimit:
    """The goal never moves out past `min` or `max`, which keeps the joint off its end stops, nor over `max_lead` ahead.

    A goal that is already outside those limits is not pulled back.
    """

    def __init__(self, spec: RobotSpec) -> None:
        self.applies = bool(spec.positional.any())
        self._spec = spec
        self._min = np.array([each.min for each in spec.actuators])
        self._max = np.array([each.max for each in spec.actuators])
        self._max_lead = np.array([each.max_lead or np.inf for each in spec.actuators])

    def apply(self, commands: Array, history: History) -> Array:
        last_goal = history.commands[:, -1]
        position = history.values[:, -1, self._spec.driven]
        least = np.maximum(self._min, position - self._max_lead)
        most = np.minimum(self._max, position + self._max_lead)
        speeds = commands  # A servo's columns hold its action until this limit, and its goal after it.
        wanted = last_goal + speeds * self._spec.period_s
        # A limit only ever holds a goal back. One that starts outside them may come in, at its own pace.
        goal = clip(wanted, np.minimum(least, last_goal), np.maximum(most, last_goal))
        return np.where(self._spec.positional, goal, commands)
