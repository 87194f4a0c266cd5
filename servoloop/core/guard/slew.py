"""Limits how fast a drive's command may change."""

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.guard.limit import clip
from servoloop.core.history import History
from servoloop.core.spec import RobotSpec


class SlewLimit:
    """For the drives that have a `slew_per_s`."""

    def __init__(self, spec: RobotSpec) -> None:
        self.applies = any(each.slew_per_s for each in spec.actuators)
        slew_per_s = np.array([each.slew_per_s or np.inf for each in spec.actuators])
        self._change_per_tick = slew_per_s * spec.period_s

    def apply(self, commands: Array, history: History) -> Array:
        last = history.commands[:, -1]
        return clip(commands, last - self._change_per_tick, last + self._change_per_tick)
