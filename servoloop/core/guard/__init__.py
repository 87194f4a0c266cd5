"""Guard: the last step before a Plant, in simulation as on the robot. It is a list of small limits, one to a file.

Some limits change a command. Every action passes them in this order:

    bounds.py         clips it to the actuator's range
    slew.py           lets a drive's command change only so fast
    travel.py         brakes a driven joint before its end stop
    servo_goal.py     moves a servo's goal, and keeps it in range (so off its end stops) and near its joint
    servo_effort.py   keeps a servo below its own overload trip, and limits a gripper's squeeze
    overload_countdown.py   eases a standing walker's servo for a tick, if a hard step has left it counting down

The others trip. A trip latches, and from then on every drive gets zero and every servo stays put:

    trips/non_finite.py          the action is NaN or infinite
    trips/stale_clock.py         the plant's clock has stopped
    trips/stall.py               a joint is driven hard and does not move
    trips/dead_load_encoder.py   a swinging load is shaken and its encoder does not move
    trips/runaway.py             a joint with no end stops runs away against its drive

Two files hold parts that others share. trips/frozen_sensors.py follows which readings have stopped changing, and
sway.py takes a swinging load's share out of a joint's motion.
"""

from collections.abc import Collection

import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.guard.bounds import BoundsLimit
from servoloop.core.guard.limit import CommandLimit, ReadingCheck, Trip, TripCheck
from servoloop.core.guard.overload_countdown import OverloadCountdownLimit
from servoloop.core.guard.servo_effort import ServoEffortLimit
from servoloop.core.guard.servo_goal import ServoGoalLimit
from servoloop.core.guard.slew import SlewLimit
from servoloop.core.guard.travel import TravelLimit
from servoloop.core.guard.trips.dead_load_encoder import DeadLoadEncoderCheck
from servoloop.core.guard.trips.frozen_sensors import FrozenSensors
from servoloop.core.guard.trips.non_finite import NonFiniteCheck
from servoloop.core.guard.trips.runaway import RunawayCheck
from servoloop.core.guard.trips.stale_clock import StaleClockCheck
from servoloop.core.guard.trips.stall import StallCheck
from servoloop.core.history import History
from servoloop.core.plant import Readings
from servoloop.core.spec import RobotSpec

CHECKPOINT_KEYS = ("trips", "frozen_at", "frozen_for", "stalled_for", "slowest", "fastest")
OPTIONAL_KEYS = ("strained_for", "counted_for", "strained_at")
"""What a checkpoint stores of the limits' memory, for every robot. Those of release 0.1.0 lack the optional keys."""


class Guard:
    """Guards a batch of robots with those limits that apply to them."""

    def __init__(self, spec: RobotSpec, batch: int) -> None:
        self._spec = spec
        self.trips = np.zeros(batch, dtype=np.int64)
        """[batch]: each robot's first Trip."""
        self._causes: dict[int, str] = {}

        bounds = BoundsLimit(spec)
        self._travel = TravelLimit(spec)
        # Travel comes after slew, because braking cannot wait. Either may leave the bounds, so those come again.
        limits: list[CommandLimit] = [bounds, SlewLimit(spec), self._travel, bounds, ServoGoalLimit(spec)]
        self._effort = ServoEffortLimit(spec, batch)
        self._countdown = OverloadCountdownLimit(spec, batch)
        limits += [self._effort, self._countdown]
        self._limits = [each for each in limits if each.applies]
        self._bounds = bounds

        self._non_finite = NonFiniteCheck(spec)
        self._frozen = FrozenSensors(spec, batch)
        self._clock = StaleClockCheck(batch)
        self._stall = StallCheck(spec, batch, self._frozen)
        self._all_checks: list[ReadingCheck] = [
            self._clock,
            self._stall,
            DeadLoadEncoderCheck(spec, batch, self._frozen),
            RunawayCheck(spec, batch),
        ]
        self._checks = [each for each in self._all_checks if each.applies]

    def limit(self, proposed: Array, history: History) -> Array:
        """The [batch, actuators] commands that may be applied, for the [batch, actuators] actions proposed."""
        self._latch(self._non_finite, self._non_finite.find(proposed))
        commands = proposed
        for limit in self._limits:
            commands = limit.apply(commands, history)
        if not self.trips.any():
            return commands
        return np.where(self.trips[:, None] == Trip.NONE, commands, self._resting_commands(history))

    def inspect(self, readings: Readings, applied: Array, history: History) -> Mask:
        """Look for trouble in new readings, before they join the history. Returns [batch]: which of them are fresh."""
        self._frozen.update(readings)
        for check in self._checks:
            self._latch(check, check.find(readings, applied, history))
        return self._clock.is_fresh

    def coast(self, history: History, applied: Array) -> Array:
        """Commands for a tick with no reading: no drive, unless a joint was last seen heading for a stop."""
        braking = self._travel.apply(np.zeros_like(applied), history)
        return np.where(self._spec.positional, applied, self._bounds.apply(braking, history))

    def suspend_travel(self, drives: Collection[int]) -> None:
        """Lift the travel limit from just these drives. While a drive's wiring is in doubt, braking could push it."""
        self._travel.cover_all_but(drives)

    def allow_for_a_hand(self) -> None:
        """For this tick. A hand can hold a joint or a load still, which looks like a stall or a dead encoder."""
        self._frozen.restart_count()
        self._stall.restart_count()

    def relieve_servos(self) -> bool:
        """Have the next tick end any overload countdown, as nothing can once disarmed. False if none may be running."""
        return self._countdown.stop_waiting()

    def cause(self, robot: int = 0) -> str:
        """In words, why a robot that has tripped did so."""
        # A checkpoint keeps only the kind of trip.
        return self._causes.get(robot, Trip(self.trips[robot]).name.lower())

    def renew(self, which: Mask) -> None:
        """Forget the chosen robots' past. Simulation does so when it replaces them with new ones."""
        for array in self._memory().values():
            array[which] = 0

    def state(self) -> State:
        memory = self._memory()
        return {key: memory[key] for key in CHECKPOINT_KEYS + OPTIONAL_KEYS}

    def restore(self, state: State) -> None:
        for key, array in self.state().items():
            array[...] = state.get(key, 0) if key in OPTIONAL_KEYS else state[key]

    def _memory(self) -> dict[str, Array]:
        memory = {"trips": self.trips, **self._frozen.memory(), **self._effort.memory(), **self._countdown.memory()}
        for check in self._all_checks:
            memory |= check.memory()
        return memory

    def _latch(self, check: TripCheck, found: Mask) -> None:
        """Trip each robot for which the [batch, channel] mask holds anything, unless it has already tripped."""
        if not found.any():
            return
        for robot in np.flatnonzero(found.any(axis=1) & (self.trips == Trip.NONE)):
            self.trips[robot] = check.trip
            self._causes[int(robot)] = check.explain(int(found[robot].argmax()))

    def _resting_commands(self, history: History) -> Array:
        """Zero for a drive. A servo keeps its goal, or the arm would sag; but after a stall it stops pushing."""
        last_goals = history.commands[:, -1]
        positions = self._spec.servo_positions(history.values[:, -1], unsensed=last_goals)
        goals = np.where(self.trips[:, None] == Trip.STALL, positions, last_goals)
        return np.asarray(goals * self._spec.positional)
