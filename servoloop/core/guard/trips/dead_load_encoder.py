"""The trip for a dead encoder on a swinging load, such as a pendulum."""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.guard.limit import Trip
from servoloop.core.guard.sway import Sway
from servoloop.core.guard.trips.frozen_sensors import FrozenSensors
from servoloop.core.history import History
from servoloop.core.plant import Readings
from servoloop.core.spec import RobotSpec

SHAKEN_SPEED = 4.0
"""No swinging load stays still while the speed of the joint that carries it ranges over this much."""
SHAKEN_S = 0.3
"""Nor for this long."""


class DeadLoadEncoderCheck:
    """Trips when a load's encoder stays frozen while the joint that carries it is shaken."""

    trip = Trip.DEAD_ENCODER

    def __init__(self, spec: RobotSpec, batch: int, frozen: FrozenSensors) -> None:
        self._spec = spec
        self._frozen = frozen
        self._sway = Sway(spec)
        # For each load, the index of its sensor and of the actuator that carries it.
        self._loads, self._carriers = np.nonzero(self._sway.amounts)
        self.applies = len(self._loads) > 0
        # The range of the carrier's speed since the load's encoder froze.
        self._slowest = np.zeros((batch, len(self._loads)))
        self._fastest = np.zeros((batch, len(self._loads)))

    def find(self, readings: Readings, applied: Array, history: History) -> Mask:
        """[batch, load]"""
        speed = self._sway.steady_motion(history, self._carriers).speed
        is_frozen = self._frozen.is_frozen.take(self._loads, axis=1)
        self._slowest = np.where(is_frozen, np.minimum(self._slowest, speed), speed)
        self._fastest = np.where(is_frozen, np.maximum(self._fastest, speed), speed)
        is_shaken = self._fastest - self._slowest > SHAKEN_SPEED
        is_long_frozen = self._frozen.frozen_ticks.take(self._loads, axis=1) >= SHAKEN_S * self._spec.rate_hz
        return is_shaken & is_long_frozen

    def explain(self, channel: int) -> str:
        return f'dead encoder: "{self._spec.sensor_names[self._loads[channel]]}" is shaken and does not move'

    def memory(self) -> dict[str, Array]:
        return {"slowest": self._slowest, "fastest": self._fastest}
