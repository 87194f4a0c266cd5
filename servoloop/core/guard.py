"""Guard: the last step before a Plant, in simulation as on the robot."""

from enum import IntEnum

import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.history import History
from servoloop.core.plant import Readings
from servoloop.core.spec import RobotSpec

STALL_COUNTS = 2.5
"""An encoder that stays within this many counts is frozen: one that sits on an edge flickers."""
STALE_READINGS = 3


class Trip(IntEnum):
    NONE = 0
    NON_FINITE = 1
    STALE = 2
    STALL = 3

    @property
    def cause(self) -> str:
        return {
            Trip.NON_FINITE: "the policy's action was NaN or infinite",
            Trip.STALE: "stale readings: the board's clock has stopped",
            Trip.STALL: "stall: a motor is driven hard and its encoder does not move",
        }[self]


class Guard:
    """Bounds, slew and travel change a command. A Trip latches, and from then on every command is zero."""

    def __init__(self, spec: RobotSpec, batch: int) -> None:
        self._spec = spec
        actuators = spec.actuators
        self._driven = [spec.sensor_names.index(each.sensor) for each in actuators]
        self._slew = np.array([each.slew_per_s or np.inf for each in actuators]) * spec.period_s
        self._brake_gain = np.array([each.brake_gain for each in actuators])
        self._full = np.maximum(spec.high, -spec.low)
        self._hard = self._full * [each.stall_share for each in actuators]
        self._stall_ticks = np.array([each.stall_s for each in actuators]) * spec.rate_hz
        self._frozen_within = STALL_COUNTS * np.abs(spec.per_count[self._driven])
        self._lowest, self._highest, self._taper, self._deceleration, self._delay_s = np.array(
            [
                (t.stops[0] + t.margin, t.stops[1] - t.margin, t.taper, t.deceleration, t.delay_ms / 1000)
                if (t := each.travel)
                else (-np.inf, np.inf, 1.0, 1.0, 0.0)
                for each in actuators
            ]
        ).T
        sways = [each.travel.sway if each.travel else {} for each in actuators]
        self._sway = np.array([[sway.get(name, 0.0) for sway in sways] for name in spec.sensor_names])
        self.trips = np.zeros(batch, dtype=np.int64)
        self._stale_for = np.zeros(batch)
        self._stalled_for = np.zeros((batch, len(actuators)))
        self._stalled_at = np.zeros((batch, len(actuators)))

    def limit(self, proposed: Array, history: History) -> Array:
        """The [batch, actuators] commands that may be applied."""
        self._trip(~np.asarray(np.isfinite(proposed).all(axis=1)), Trip.NON_FINITE)
        last = history.commands[:, -1]
        commands = np.minimum(np.maximum(proposed, last - self._slew), last + self._slew)
        # Travel comes after slew: braking cannot wait.
        commands = self._bounded(self._within_travel(commands, history))
        return np.where(self.trips[:, None] == Trip.NONE, commands, 0.0)

    def brake(self, history: History) -> Array:
        """Commands that oppose the driven joints' motion. They need neither the task nor the policy."""
        return self._bounded(-self._brake_gain * self.motion(history)[1])

    def coast(self, history: History) -> Array:
        """Commands for a tick with no reading: no drive, unless a joint was last seen heading for a stop."""
        return self._bounded(self._within_travel(np.zeros_like(history.commands[:, -1]), history))

    def inspect(self, readings: Readings, applied: Array, history: History) -> Mask:
        """Look for trouble in new readings, before they join the history. Returns which of them are fresh."""
        fresh = np.asarray(readings.time_s > history.times[:, -1])
        self._stale_for = (self._stale_for + 1) * ~fresh
        self._trip(self._stale_for >= STALE_READINGS, Trip.STALE)
        positions = readings.values[:, self._driven]
        stuck = (np.abs(applied) >= self._hard) & (np.abs(positions - self._stalled_at) < self._frozen_within)
        self._stalled_for = (self._stalled_for + 1) * stuck
        self._stalled_at = np.where(stuck, self._stalled_at, positions)
        self._trip((self._stalled_for >= self._stall_ticks).any(axis=1), Trip.STALL)
        return fresh

    def motion(self, history: History) -> tuple[Array, Array]:
        """[batch, actuators] positions and speeds of the driven joints, less the sway that their loads cause."""
        values = history.values[:, -2:]
        steady = values[..., self._driven] + np.sin(values) @ self._sway
        return steady[:, 1], (steady[:, 1] - steady[:, 0]) / (history.times[:, -1:] - history.times[:, -2:-1])

    def renew(self, which: Mask) -> None:
        """Forget the chosen robots' past. Simulation does so when it replaces them with new ones."""
        self.trips[which] = Trip.NONE
        self._stalled_for[which] = 0

    def state(self) -> State:
        return {"trips": self.trips, "stalled_for": self._stalled_for, "stalled_at": self._stalled_at}

    def restore(self, state: State) -> None:
        for name, array in self.state().items():
            array[...] = state[name]

    def _within_travel(self, commands: Array, history: History) -> Array:
        position, speed = self.motion(history)
        stopping_distance = speed * self._delay_s + speed * np.abs(speed) / (2 * self._deceleration)
        rest = position + stopping_distance
        # The drive allowed toward a stop falls through zero into braking, which fades with the speed: a joint that
        # is already past the margin is halted there, not thrown back.
        most = np.maximum(self._full * (self._highest - rest) / self._taper, -self._brake_gain * np.maximum(speed, 0))
        least = np.minimum(self._full * (self._lowest - rest) / self._taper, -self._brake_gain * np.minimum(speed, 0))
        return np.asarray(np.minimum(np.maximum(commands, least), most))

    def _bounded(self, commands: Array) -> Array:
        return np.asarray(np.minimum(np.maximum(commands, self._spec.low), self._spec.high))

    def _trip(self, which: Mask, trip: Trip) -> None:
        self.trips[which & (self.trips == Trip.NONE)] = trip
