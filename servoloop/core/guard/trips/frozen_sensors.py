"""Follows which sensors have stopped changing, for the stall check and the dead encoder check."""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.plant import Readings
from servoloop.core.spec import RobotSpec

FROZEN_COUNTS = 2.5
"""An encoder that stays within this many counts is frozen: one that sits on an edge flickers."""


class FrozenSensors:
    """Each array is [batch, sensors]."""

    def __init__(self, spec: RobotSpec, batch: int) -> None:
        shape = (batch, len(spec.sensors))
        self._flicker = FROZEN_COUNTS * np.abs(spec.per_count)
        self._frozen_at = np.zeros(shape)
        self.is_frozen: Mask = np.zeros(shape, dtype=bool)
        self.frozen_ticks = np.zeros(shape)

    def update(self, readings: Readings) -> None:
        self.is_frozen = np.abs(readings.values - self._frozen_at) < self._flicker
        self._frozen_at = np.where(self.is_frozen, self._frozen_at, readings.values)
        self.frozen_ticks = np.where(self.is_frozen, self.frozen_ticks + 1, 0.0)

    def restart_count(self) -> None:
        self.frozen_ticks[...] = 0

    def memory(self) -> dict[str, Array]:
        return {"frozen_at": self._frozen_at, "frozen_for": self.frozen_ticks}
