"""Ends the countdown that one hard step leaves running in a walker's servo.

A Feetech servo starts to count down when its drive passes its overload trip. It stops only when its shaft has moved
well away, or its drive has all but gone. A knee that stands after a walk does neither, and would cut out under a load
that it can bear for ever. So its goal is put on its joint for one tick. One that needs all the drive that it may
keep up gets no such relief.
"""

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.guard.servo_effort import safe_drive
from servoloop.core.history import History
from servoloop.core.spec import RobotSpec

STRAINED_SHARE = 0.7
"""Of the lead at which a servo trips. A countdown may have begun between two ticks, so this errs low."""
BEARABLE_SHARE = 0.98
"""Of the drive that the Guard lets a servo keep up. A blocked one is held at all of it."""
SLACK_DRIVE = 0.1
MOVED_COUNTS = 75
"""At this share of full drive, or this far from where it last strained, the servo has surely stopped counting."""
WAIT_SHARE = 0.5
"""Of the countdown. A walk ends most of them by itself."""


class OverloadCountdownLimit:
    """For the servos that have a `pose`. Arrays are [batch, actuators]."""

    def __init__(self, spec: RobotSpec, batch: int) -> None:
        figures = [
            (servo.full_lead, servo.kind.overload_drive, servo.kind.overload_s, servo.count_worth)
            if servo and actuator.pose is not None and actuator.sensor
            else (1.0, np.inf, np.inf, 1.0)
            for actuator, servo in zip(spec.actuators, spec.assumed_servos, strict=True)
        ]
        full_lead, trip_drive, trip_s, count_worth = np.array(figures).T
        self.applies = bool(np.isfinite(trip_drive).any())
        self._strained_lead = STRAINED_SHARE * trip_drive * full_lead
        self._bearable_lead = BEARABLE_SHARE * np.array([safe_drive(each) for each in trip_drive]) * full_lead
        self._slack_lead = SLACK_DRIVE * full_lead
        self._far = MOVED_COUNTS * np.abs(count_worth)
        self._wait_s = WAIT_SHARE * trip_s
        self._joints = np.array(spec.driven)
        self._period_s = spec.period_s
        self._counted_s = np.zeros((batch, len(figures)))
        """For how long each may have been counting down."""
        self._strained_at = np.zeros_like(self._counted_s)

    def apply(self, commands: Array, history: History) -> Array:
        positions = history.values[:, -1].take(self._joints, axis=1)
        leads = np.abs(commands - positions)
        is_strained = leads > self._strained_lead
        np.copyto(self._strained_at, positions, where=is_strained)
        has_stopped = (leads < self._slack_lead) | (np.abs(positions - self._strained_at) > self._far)
        goes_on = is_strained | ((self._counted_s > 0) & ~has_stopped)
        is_relieved = goes_on & (leads < self._bearable_lead) & (self._counted_s >= self._wait_s)
        self._counted_s[...] = (self._counted_s + self._period_s) * (goes_on & ~is_relieved)
        return np.where(is_relieved, positions, commands)

    def stop_waiting(self) -> bool:
        """False if none is counting down."""
        np.copyto(self._counted_s, self._wait_s, where=self._counted_s > 0)
        return bool(self._counted_s.any())

    def memory(self) -> dict[str, Array]:
        return {"counted_for": self._counted_s, "strained_at": self._strained_at}
