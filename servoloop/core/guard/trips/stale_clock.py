"""Trips when the plant's clock stands still for several readings in a row."""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.guard.limit import Trip
from servoloop.core.history import History
from servoloop.core.plant import Readings

STALE_READINGS = 3


class StaleClockCheck:
    trip = Trip.STALE

    def __init__(self, batch: int) -> None:
        self.applies = True
        self.is_fresh: Mask = np.ones(batch, dtype=bool)
        """[batch]: whether the last readings were newer than the history."""
        self._stale_for = np.zeros(batch)

    def find(self, readings: Readings, applied: Array, history: History) -> Mask:
        """[batch, 1]"""
        self.is_fresh = readings.time_s > history.times[:, -1]
        self._stale_for = np.where(self.is_fresh, 0.0, self._stale_for + 1)
        return self._stale_for[:, None] >= STALE_READINGS

    def explain(self, channel: int) -> str:
        return "stale readings: the board's clock has stopped"

    def memory(self) -> dict[str, Array]:
        """None: only a real robot's clock can stop, and a real robot is neither renewed nor restored."""
        return {}
