"""Trips when a joint with no end stops runs away against its drive, as a reversed motor makes it."""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.guard.limit import Trip
from servoloop.core.history import History
from servoloop.core.plant import Readings
from servoloop.core.spec import RobotSpec

# No weight or spring turns a joint so far against its drive, for so long, and leaves it so many times faster.
RUNAWAY_RAD = 4 * np.pi
RUNAWAY_S = 0.5
RUNAWAY_GROWTH = 1.25

OPPOSING_SHARE = 0.1
"""Of full drive. A weaker command does not count as opposing the motion."""


class RunawayCheck:
    """For the drives of turning joints that have no travel limits, and so get no wiring check."""

    trip = Trip.RUNAWAY

    def __init__(self, spec: RobotSpec, batch: int) -> None:
        drives = [index for index in range(len(spec.actuators)) if _turns_endlessly(spec, index)]
        self.applies = bool(drives)
        self._spec = spec
        self._drives = np.array(drives, dtype=np.intp)
        self._joints = np.array([spec.driven[index] for index in drives], dtype=np.intp)
        self._opposing_drive = OPPOSING_SHARE * np.array([spec.actuators[index].full_drive for index in drives])
        # Since the drive began to oppose the motion: how far the joint has gone, for how long, and from what speed.
        self._opposed_rad = np.zeros((batch, len(drives)))
        self._opposed_s = np.zeros((batch, len(drives)))
        self._first_speed = np.zeros((batch, len(drives)))

    def find(self, readings: Readings, applied: Array, history: History) -> Mask:
        """[batch, endless drive]"""
        change = (history.values[:, -1] - history.values[:, -2]).take(self._joints, axis=1)
        velocity = change / (history.times[:, -1:] - history.times[:, -2:-1])
        speed = np.abs(velocity)
        drive_against_motion = -np.sign(velocity) * applied.take(self._drives, axis=1)
        is_opposed = drive_against_motion > self._opposing_drive

        period_s = self._spec.period_s
        self._first_speed = np.where(self._opposed_s > 0, self._first_speed, speed)
        self._opposed_rad = np.where(is_opposed, self._opposed_rad + speed * period_s, 0.0)
        self._opposed_s = np.where(is_opposed, self._opposed_s + period_s, 0.0)
        has_sped_up = speed > RUNAWAY_GROWTH * self._first_speed
        return np.asarray((self._opposed_rad > RUNAWAY_RAD) & (self._opposed_s > RUNAWAY_S) & has_sped_up)

    def explain(self, channel: int) -> str:
        name = self._spec.actuator_names[self._drives[channel]]
        return f'reversed motor: "{name}" runs away against its command. Run `calibrate`'

    def memory(self) -> dict[str, Array]:
        return {"opposed_rad": self._opposed_rad, "opposed_s": self._opposed_s, "first_speed": self._first_speed}


def _turns_endlessly(spec: RobotSpec, index: int) -> bool:
    actuator = spec.actuators[index]
    if actuator.mode != "drive" or not actuator.sensor or actuator.travel:
        return False
    return spec.sensors[spec.driven[index]].unit == "rad"
