"""Trips when a joint is driven hard and does not move."""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.guard.limit import Trip
from servoloop.core.guard.servo_effort import EffortLimit, effort_limits
from servoloop.core.guard.trips.frozen_sensors import FrozenSensors
from servoloop.core.history import History
from servoloop.core.plant import Readings
from servoloop.core.spec import RobotSpec
from servoloop.core.spec.actuator import Actuator

STALL_LEAD_SHARE = 0.97
"""Of the lead that a servo can sustain. A blocked one has stalled from here on, whatever its `stall_share`."""
STALL_TIME_SHARE = 0.8
"""Of a servo's longest burst: the longest that a stall takes, whatever its `stall_s`."""


class StallCheck:
    """For the actuators that have a `sensor`. A drive's effort is its command, and a servo's is its goal's lead."""

    trip = Trip.STALL

    def __init__(self, spec: RobotSpec, batch: int, frozen: FrozenSensors) -> None:
        self.applies = any(each.sensor for each in spec.actuators)
        self._spec = spec
        self._frozen = frozen
        self._joints = np.array(spec.driven)
        limits = list(zip(spec.actuators, effort_limits(spec), strict=True))
        self._hard_effort = np.array([_hard_effort(each, limit) for each, limit in limits])
        stall_s = [min(each.stall_s, STALL_TIME_SHARE * limit.burst_s) for each, limit in limits]
        self._most_ticks = np.array(stall_s) * spec.rate_hz
        self._stalled_ticks = np.zeros((batch, len(spec.actuators)))

    def find(self, readings: Readings, applied: Array, history: History) -> Mask:
        """[batch, actuators]"""
        lead = applied - readings.values.take(self._joints, axis=1)
        effort = np.abs(np.where(self._spec.positional, lead, applied))
        is_stalled = (effort >= self._hard_effort) & self._frozen.is_frozen.take(self._joints, axis=1)
        self._stalled_ticks = np.where(is_stalled, self._stalled_ticks + 1, 0.0)
        # An old reading says nothing about the ticks since it arrived.
        unseen_ticks = readings.ages.take(self._joints, axis=1) * self._spec.rate_hz
        return np.asarray(self._stalled_ticks - unseen_ticks >= self._most_ticks)

    def explain(self, channel: int) -> str:
        name = self._spec.actuator_names[channel]
        return f'stall: "{name}" is driven hard and does not move. It is jammed, or its encoder is dead'

    def restart_count(self) -> None:
        self._stalled_ticks[...] = 0

    def memory(self) -> dict[str, Array]:
        return {"stalled_for": self._stalled_ticks}


def _hard_effort(actuator: Actuator, limit: EffortLimit) -> float:
    """The effort from which a frozen joint counts as stalled."""
    if not actuator.sensor or actuator.blocked == "hold":
        return np.inf
    full_effort = actuator.max_lead or actuator.full_drive
    return min(full_effort * actuator.stall_share, STALL_LEAD_SHARE * limit.sustained)
