"""Trips when an action is NaN or infinite."""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.guard.limit import Trip
from servoloop.core.spec import RobotSpec


class NonFiniteCheck:
    trip = Trip.NON_FINITE

    def __init__(self, spec: RobotSpec) -> None:
        self._names = spec.actuator_names

    def find(self, proposed: Array) -> Mask:
        """[batch, actuators]"""
        return ~np.isfinite(proposed)

    def explain(self, channel: int) -> str:
        return f'the policy\'s action was NaN or infinite, for "{self._names[channel]}"'
