"""Brakes a driven joint before it reaches an end stop.

At every tick it predicts where the joint would come to rest. As that point nears the margin before a stop, the drive
that is allowed toward the stop falls through zero into braking. `[actuators.travel]` in robot.toml has the figures.
On a real robot the limit starts once the drive has passed the wiring check, since a reversed motor would turn its
braking into a push.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.guard.limit import clip
from servoloop.core.guard.sway import Sway
from servoloop.core.history import History
from servoloop.core.spec import RobotSpec
from servoloop.core.spec.actuator import Actuator


@dataclass(frozen=True)
class TravelFigures:
    """The robot file's figures, as [drive] arrays."""

    lowest: Array
    highest: Array
    """The joint is to be at rest between these, which are a margin inside its stops."""
    taper: Array
    deceleration: Array
    delay_s: Array
    full_drive: Array
    brake_gain: Array

    @classmethod
    def of(cls, drives: Sequence[Actuator]) -> "TravelFigures":
        travels = [each.travel for each in drives if each.travel]
        return cls(
            lowest=np.array([each.stops[0] + each.margin for each in travels]),
            highest=np.array([each.stops[1] - each.margin for each in travels]),
            taper=np.array([each.taper for each in travels]),
            deceleration=np.array([each.deceleration for each in travels]),
            delay_s=np.array([each.delay_s for each in travels]),
            full_drive=np.array([each.full_drive for each in drives]),
            brake_gain=np.array([each.brake_gain for each in drives]),
        )


def stopping_point(position: Array, speed: Array, travel: TravelFigures) -> Array:
    """Where a joint comes to rest if full braking is commanded now."""
    while_waiting = speed * travel.delay_s
    while_braking = speed * np.abs(speed) / (2 * travel.deceleration)
    return np.asarray(position + while_waiting + while_braking)


def allowed_drive(position: Array, speed: Array, travel: TravelFigures) -> tuple[Array, Array]:
    """The least and the most that each drive may be commanded. All are [batch, drive]."""
    stops_at = stopping_point(position, speed, travel)
    # Full drive is allowed while the stopping point is a taper inside the margin, none at it, and braking beyond it.
    least = travel.full_drive * (travel.lowest - stops_at) / travel.taper
    most = travel.full_drive * (travel.highest - stops_at) / travel.taper
    # Braking fades with the speed, so a joint that is already past the margin is halted there, not thrown back.
    braking_a_fall = -travel.brake_gain * np.minimum(speed, 0)
    braking_a_rise = -travel.brake_gain * np.maximum(speed, 0)
    return np.minimum(least, braking_a_fall), np.maximum(most, braking_a_rise)


class TravelLimit:
    """For the drives that have `travel`."""

    def __init__(self, spec: RobotSpec) -> None:
        self.applies = bool(spec.drives_with_travel)
        self._spec = spec
        self._sway = Sway(spec)
        self.cover_all_but(())

    def cover_all_but(self, left_out: Collection[int]) -> None:
        """Limit every drive that has `travel`, but for those at these indices."""
        drives = [index for index in self._spec.drives_with_travel if index not in left_out]
        self._drives = np.array(drives, dtype=np.intp)
        self._figures = TravelFigures.of([self._spec.actuators[index] for index in drives])

    def apply(self, commands: Array, history: History) -> Array:
        # As measured, but with the sway of any swinging load taken out.
        position, speed = self._sway.steady_motion(history, self._drives)
        least, most = allowed_drive(position, speed, self._figures)
        limited = commands.copy()
        limited[:, self._drives] = clip(commands.take(self._drives, axis=1), least, most)
        return limited
