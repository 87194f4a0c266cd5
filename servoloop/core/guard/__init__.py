"""Guard: the last step before a Plant, in simulation as on the robot."""

import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.guard.limit import Trip
from servoloop.core.history import History
from servoloop.core.plant import Readings
from servoloop.core.spec import RobotSpec

FROZEN_COUNTS = 2.5
"""An encoder that stays within this many counts is frozen: one that sits on an edge flickers."""
STALE_READINGS = 3
SHAKEN_SPEED = 4.0
"""No swinging load stays still while the speed of the joint that carries it ranges over this much."""
SHAKEN_S = 0.3
RUNAWAY_RAD, RUNAWAY_S, RUNAWAY_GROWTH = 4 * np.pi, 0.5, 1.25
"""No weight or spring turns a joint so far against its drive, for so long, and leaves it so many times faster."""
RUNAWAY_DRIVE_SHARE = 0.1


class Guard:
    """Bounds, slew and travel change a command. A Trip latches, and from then on every command is the one for rest."""

    def __init__(self, spec: RobotSpec, batch: int) -> None:
        self._spec, actuators = spec, spec.actuators
        self._servo, self._driven = spec.positional, spec.driven
        self._min, self._max = np.array([(each.min, each.max) for each in actuators]).T
        self._slew = np.array([each.slew_per_s or np.inf for each in actuators]) * spec.period_s
        self._lead = np.array([each.max_lead or np.inf for each in actuators])
        self._brake_gain = np.array([each.brake_gain * bool(each.sensor) for each in actuators])
        self._full = np.maximum(self._max, -self._min)
        shares = [each.stall_share if each.sensor else np.inf for each in actuators]
        self._hard = np.where(self._servo, self._lead, self._full) * shares
        self._stall_ticks = np.array([each.stall_s for each in actuators]) * spec.rate_hz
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
        self._loads, self._carriers = np.nonzero(self._sway)
        self.unchecked: list[int] = []
        """Drives whose wiring is in doubt. Travel does not brake them, since that braking could be a drive."""
        self.trips = np.zeros(batch, dtype=np.int64)
        self._culprits = np.zeros(batch, dtype=np.int64)
        self._stale_for = np.zeros(batch)
        self._frozen_at, self._frozen_for = np.zeros((2, batch, len(spec.sensors)))
        self._stalled_for = np.zeros((batch, len(actuators)))
        self._slowest, self._fastest = np.zeros((2, batch, len(self._loads)))
        # These have no travel limits, and so get no wiring check.
        self._endless = [
            index
            for index, each in enumerate(actuators)
            if each.mode == "drive" and each.sensor and not each.travel
            if spec.sensors[spec.driven[index]].unit == "rad"
        ]
        self._opposed_rad, self._opposed_s, self._opposed_from_speed = np.zeros((3, batch, len(self._endless)))

    def limit(self, proposed: Array, history: History) -> Array:
        """The [batch, actuators] commands that may be applied, for the actions proposed."""
        self._trip(~np.isfinite(proposed), Trip.NON_FINITE)
        last, actions = history.commands[:, -1], _clip(proposed, self._spec.low, self._spec.high)
        # Travel comes after slew: braking cannot wait.
        drives = self._within_travel(_clip(actions, last - self._slew, last + self._slew), history)
        commands = np.where(self._servo, self._goals(actions, history), drives) if self._servo.any() else drives
        if not self.trips.any():
            return commands
        # A servo that has stalled stops pushing. Any other keeps its goal, or the arm would sag.
        held = np.where(self.trips[:, None] == Trip.STALL, history.values[:, -1, self._driven], last)
        return np.where(self.trips[:, None] == Trip.NONE, commands, held * self._servo)

    def coast(self, history: History, applied: Array) -> Array:
        """Commands for a tick with no reading: no drive, unless a joint was last seen heading for a stop."""
        return np.where(self._servo, applied, self._within_travel(np.zeros_like(applied), history))

    def allow_for_a_hand(self) -> None:
        """For this tick. A hand can hold a joint or a load still, which looks like a stall or a dead encoder."""
        self._frozen_for[...] = self._stalled_for[...] = 0

    def inspect(self, readings: Readings, applied: Array, history: History) -> Mask:
        """Look for trouble in new readings, before they join the history. Returns which of them are fresh."""
        fresh = np.asarray(readings.time_s > history.times[:, -1])
        self._stale_for = (self._stale_for + 1) * ~fresh
        self._trip(self._stale_for[:, None] >= STALE_READINGS, Trip.STALE)

        frozen = np.abs(readings.values - self._frozen_at) < FROZEN_COUNTS * np.abs(self._spec.per_count)
        self._frozen_at = np.where(frozen, self._frozen_at, readings.values)
        self._frozen_for = (self._frozen_for + 1) * frozen
        pushed = np.abs(applied - readings.values[:, self._driven] * self._servo) >= self._hard
        self._stalled_for = (self._stalled_for + 1) * (pushed & frozen[:, self._driven])
        self._trip(self._stalled_for >= self._stall_ticks, Trip.STALL)

        speed, still = self.motion(history)[1][:, self._carriers], frozen[:, self._loads]
        self._slowest = np.where(still, np.minimum(self._slowest, speed), speed)
        self._fastest = np.where(still, np.maximum(self._fastest, speed), speed)
        long = self._frozen_for[:, self._loads] >= SHAKEN_S * self._spec.rate_hz
        self._trip(long & (self._fastest - self._slowest > SHAKEN_SPEED), Trip.DEAD_ENCODER)
        if self._endless:
            self._look_for_runaway(applied, history)
        return fresh

    def _look_for_runaway(self, applied: Array, history: History) -> None:
        speed, drive = self.motion(history)[1][:, self._endless], applied[:, self._endless]
        is_opposed = -np.sign(speed) * drive > RUNAWAY_DRIVE_SHARE * self._full[self._endless]
        self._opposed_from_speed = np.where(self._opposed_s > 0, self._opposed_from_speed, np.abs(speed))
        self._opposed_rad = (self._opposed_rad + np.abs(speed) * self._spec.period_s) * is_opposed
        self._opposed_s = (self._opposed_s + self._spec.period_s) * is_opposed
        is_faster = np.abs(speed) > RUNAWAY_GROWTH * self._opposed_from_speed
        self._trip((self._opposed_rad > RUNAWAY_RAD) & (self._opposed_s > RUNAWAY_S) & is_faster, Trip.RUNAWAY)

    def motion(self, history: History) -> tuple[Array, Array]:
        """[batch, actuators] positions and speeds of the driven joints, less the sway that their loads cause."""
        values = history.values[:, -2:]
        steady = values[..., self._driven] + np.sin(values) @ self._sway
        return steady[:, 1], (steady[:, 1] - steady[:, 0]) / (history.times[:, -1:] - history.times[:, -2:-1])

    def cause(self, robot: int = 0) -> str:
        """In words, why a robot has tripped."""
        spec, culprit = self._spec, self._culprits[robot]
        match self.trips[robot]:
            case Trip.NON_FINITE:
                return f'the policy\'s action was NaN or infinite, for "{spec.actuator_names[culprit]}"'
            case Trip.STALL:
                name = spec.actuator_names[culprit]
                return f'stall: "{name}" is driven hard and does not move. It is jammed, or its encoder is dead'
            case Trip.RUNAWAY:
                name = spec.actuator_names[self._endless[culprit]]
                return f'reversed motor: "{name}" runs away against its command. Run `calibrate`'
            case Trip.DEAD_ENCODER:
                return f'dead encoder: "{spec.sensor_names[self._loads[culprit]]}" is shaken and does not move'
        return "stale readings: the board's clock has stopped"

    def renew(self, which: Mask) -> None:
        """Forget the chosen robots' past. Simulation does so when it replaces them with new ones."""
        for array in (*self.state().values(), self._opposed_rad, self._opposed_s, self._opposed_from_speed):
            array[which] = 0

    def state(self) -> State:
        names = ("trips", "_frozen_at", "_frozen_for", "_stalled_for", "_slowest", "_fastest")
        return {name.lstrip("_"): getattr(self, name) for name in names}

    def restore(self, state: State) -> None:
        for name, array in self.state().items():
            array[...] = state[name]

    def _goals(self, speeds: Array, history: History) -> Array:
        """A limit only ever holds a goal back. One that starts outside them may come in, at its own pace."""
        last, position = history.commands[:, -1], history.values[:, -1, self._driven]
        least = np.minimum(np.maximum(self._min, position - self._lead), last)
        most = np.maximum(np.minimum(self._max, position + self._lead), last)
        return _clip(last + speeds * self._spec.period_s, least, most)

    def _within_travel(self, commands: Array, history: History) -> Array:
        position, speed = self.motion(history)
        rest = position + speed * self._delay_s + speed * np.abs(speed) / (2 * self._deceleration)
        # The drive allowed toward a stop falls through zero into braking, which fades with the speed: a joint that
        # is already past the margin is halted there, not thrown back.
        most = np.maximum(self._full * (self._highest - rest) / self._taper, -self._brake_gain * np.maximum(speed, 0))
        least = np.minimum(self._full * (self._lowest - rest) / self._taper, -self._brake_gain * np.minimum(speed, 0))
        if self.unchecked:
            least[:, self.unchecked], most[:, self.unchecked] = -np.inf, np.inf
        return _clip(_clip(commands, least, most), self._min, self._max)

    def _trip(self, where: Mask, trip: Trip) -> None:
        """`where` is [batch, channel]."""
        if where.any():
            new = where.any(axis=1) & (self.trips == Trip.NONE)
            self.trips[new], self._culprits[new] = trip, where.argmax(axis=1)[new]


def _clip(values: Array, least: Array, most: Array) -> Array:
    return np.asarray(np.minimum(np.maximum(values, least), most))
