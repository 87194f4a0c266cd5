"""The wiring check: gentle test pushes that show which way a drive moves its joint, and the loads that swing from it.

With a reversed motor the Guard's braking would be a drive, with a dead encoder it would never come, and with a load's
encoder reversed the reset would pump the swing. A drive passes only once the readings have shown that none is so.

A joint at rest gets one test push. One that moves by itself is rocked to and fro, until a fit (direction.py) can tell
the motor's doing from the joint's own motion. Loads are always judged by such a fit.
"""

import math
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from servoloop.controller.preflight.direction import EffectSign, drive_direction, load_direction
from servoloop.controller.ticks import TickRunner
from servoloop.controller.trace import Trace
from servoloop.core.arrays import Array
from servoloop.core.guard.trips.frozen_sensors import FROZEN_COUNTS
from servoloop.core.plant import PlantFault
from servoloop.core.spec import RobotSpec
from servoloop.core.spec.actuator import GENTLE_SHARE
from servoloop.formats.log_row import Phase
from servoloop.system.clock import Clock

LONGEST_PUSH_S = 0.3
MARGIN_SHARE = 0.08
"""The joint has gone far enough once it has gone this share of its travel margin."""
SETTLING_S = 0.4
"""How long a joint is given to come to rest."""
STRONGEST = 4.0
"""A rig may accelerate this many times as fast as `travel.deceleration`, which is the weakest one's."""


class Rocking(NamedTuple):
    length_share: float
    """Of the longest rocking. The lengths differ so that no motion of the joint's own keeps in step."""
    error_ratio: float
    """How many times better one sign must then fit than the other. A short record may fit by chance."""


ROCKINGS = (
    Rocking(0.3, 6.0),
    Rocking(0.5, 3.0),
    Rocking(0.4, 2.5),
    Rocking(0.8, 2.0),
    Rocking(1.0, 2.0),
    Rocking(0.7, 2.0),
    Rocking(1.0, 1.8),
    Rocking(0.9, 1.8),
)
"""One for each attempt. An attempt that finds the joint at rest makes a test push instead."""


class JointHeld(Exception):
    """The named joint did not clearly move, and a hand may be why."""


def check_wiring(spec: RobotSpec, ticks: TickRunner, clock: Clock, until: float, may_be_held: bool = False) -> bool:
    """Check each of an armed robot's unchecked drives. False if `until` comes first.

    Wrong wiring raises PlantFault. With `may_be_held`, whatever a hand could explain raises JointHeld instead.
    """
    for drive in reversed(ticks.unchecked):
        for action in WiringCheck(spec, drive, ticks.trace, may_be_held).actions():
            if clock.now() >= until:
                return False
            ticks.send(Phase.RESET, action)
            ticks.sense()
        ticks.mark_wiring_checked(drive)
    return True


class WiringCheck:
    """Checks the drive at `index`, which has travel limits.

    Its methods are generators. Each yields one tick's drive, and finds that tick's reading in `trace` when it resumes.
    """

    def __init__(self, spec: RobotSpec, index: int, trace: Trace, may_be_held: bool = False) -> None:
        actuator = spec.actuators[index]
        travel = actuator.travel
        assert travel
        self._spec = spec
        self._index = index
        self._joint = spec.driven[index]
        self._actuator = actuator
        self._travel = travel
        self._trace = trace
        self._may_be_held = may_be_held
        self._readings_seen = 1

        # Two distances: less than the first may be the encoder's flicker, and a push ends at the second.
        self._flicker = FROZEN_COUNTS * abs(float(spec.per_count[self._joint]))
        self._far = max(MARGIN_SHARE * travel.margin, 2 * self._flicker)

        # About how long a gentle push takes to move the weakest rig by more than flicker.
        showing_s = math.sqrt(self._flicker / (GENTLE_SHARE * travel.deceleration))
        # To push a joint for longer than this without seeing it move would be to drive blind.
        self._blind_ticks = self._ticks_in(travel.delay_s + 3 * showing_s)
        # Any force of half a push's strength would move it in this time, even at the turning point of a swing.
        self._still_ticks = max(3, round(min(4 * showing_s, SETTLING_S) * spec.rate_hz))
        # Even the strongest rig is rocked no further than its margin.
        highest_acceleration = STRONGEST * travel.nudge_share * travel.deceleration
        self._longest_rock_s = min(math.sqrt(travel.margin / highest_acceleration), LONGEST_PUSH_S)

    def actions(self) -> Iterator[Array]:
        """Yields each tick's [1, actuators] action. Raises PlantFault or JointHeld unless the wiring is right."""
        for drive in self._attempts():
            action = np.zeros((1, len(self._spec.actuators)))
            action[0, self._index] = drive
            yield action
            self._readings_seen += 1

    def _attempts(self) -> Iterator[float]:
        """Push or rock, until the motor's direction and that of every load are known."""
        motor = EffectSign.UNKNOWN
        settling_s = SETTLING_S
        has_left_a_stop = False
        for rocking in ROCKINGS:
            is_at_rest = False
            if motor is EffectSign.UNKNOWN:
                is_at_rest = yield from self._settle(settling_s)
            settling_s = 0.0

            if is_at_rest:
                moved_before_resting = self._readings_seen > self._still_ticks + 1
                was_thrown_at_a_stop = moved_before_resting and self._is_near_a_stop()
                motor = yield from self._test_push()
                if motor is EffectSign.POSITIVE and was_thrown_at_a_stop and not has_left_a_stop:
                    # What pressed it there may just then have let go, so it must follow a second time.
                    motor = EffectSign.UNKNOWN
                    settling_s = SETTLING_S
                    has_left_a_stop = True
            else:
                yield from self._rock(rocking.length_share * self._longest_rock_s)
                if motor is EffectSign.UNKNOWN:
                    motor = drive_direction(
                        self._spec, self._index, self._trace, self._readings_seen, rocking.error_ratio
                    )

            if motor is EffectSign.NEGATIVE:
                raise PlantFault(f'reversed motor: "{self._actuator.name}" moves against its command. Run `calibrate`')
            if motor is EffectSign.POSITIVE and not self._unproven_loads():
                return
        if motor is EffectSign.UNKNOWN:
            raise self._cannot_tell_motor()
        raise self._cannot_tell_load(self._unproven_loads()[0])

    def _settle(self, seconds: float) -> Generator[float, None, bool]:
        """Wait undriven, for that long or while it does not move, and return whether the joint is at rest."""
        waited_ticks = 0
        still_ticks = 0
        while True:
            # One that has been seen to move may only be pausing, and must stay still for longer.
            has_always_been_still = self._readings_seen == still_ticks + 1
            needed_ticks = self._still_ticks if has_always_been_still else 2 * self._still_ticks
            if still_ticks >= needed_ticks:
                return True
            yield 0.0
            waited_ticks += 1
            still_ticks += 1
            if np.ptp(self._positions(still_ticks + 1)) >= self._flicker:
                if waited_ticks >= self._ticks_in(seconds):
                    return False
                still_ticks = 0

    def _test_push(self) -> Generator[float, None, EffectSign]:
        """Push a joint that is at rest, and return whether it follows its command or goes against it."""
        drive = self._inward_drive()
        forward = math.copysign(1, drive)
        start = self._position()
        wander = float(np.ptp(self._positions(self._still_ticks + 1)))
        clear_move = max(self._flicker, 4 * wander)

        push_ticks = yield from self._push(drive)
        turning_point = self._position()
        moved = (turning_point - start) * forward
        has_followed = moved > clear_move
        has_stirred = abs(moved) > self._flicker
        if has_followed and not self._travel.sway:
            return EffectSign.POSITIVE

        # The same drive the other way takes back the speed, swings a load, or frees a joint that rests on a stop.
        speed_before_pull = self._speed()
        for _ in range(push_ticks):
            yield -drive
            if not has_stirred and abs(self._position() - turning_point) >= self._far:
                break
        moved_back = (turning_point - self._position()) * forward

        if has_followed:
            return EffectSign.POSITIVE
        if self._may_be_held and moved > -self._far:
            raise JointHeld(self._actuator.name)
        if moved < -clear_move:
            # A hand that lets go, or a knock, can throw the joint just then. A reversed motor also fails to pull.
            pulled_the_wrong_way = (self._speed() - speed_before_pull) * drive > 0
            return EffectSign.NEGATIVE if pulled_the_wrong_way and not self._may_be_held else EffectSign.UNKNOWN
        if has_stirred:
            return EffectSign.UNKNOWN
        if moved_back > self._flicker:
            return EffectSign.POSITIVE if moved_back > clear_move else EffectSign.UNKNOWN
        raise PlantFault(
            f'stall: "{self._actuator.name}" does not follow a test push. It is jammed or reversed, or its encoder is '
            'dead. If it is only stiff or heavy, raise its "travel.nudge_share"'
        )

    def _push(self, drive: float) -> Generator[float, None, int]:
        """Drive until the joint has gone far or the time is up, and return for how many ticks."""
        start = self._position()
        ticks = 0
        distance = 0.0
        while distance < self._far:
            is_moving = distance > self._flicker
            most_ticks = self._ticks_in(LONGEST_PUSH_S) if is_moving else self._blind_ticks
            if ticks >= most_ticks:
                break
            yield drive
            ticks += 1
            distance = abs(self._position() - start)
        return ticks

    def _rock(self, seconds: float) -> Iterator[float]:
        """Push, pull for twice as long, and push: whatever the sign, that leaves the joint as it was."""
        drive = self._inward_drive()
        ticks = self._ticks_in(seconds)
        yield from [drive] * ticks
        yield from [-drive] * (2 * ticks)
        yield from [drive] * ticks
        # Wait for the last command to take effect.
        yield from [0.0] * self._ticks_in(self._travel.delay_s - self._spec.period_s)

    def _unproven_loads(self) -> list[str]:
        """The loads that have not yet been seen to swing the right way. One that swings the wrong way is a fault."""
        unproven = []
        for name, sway in self._travel.sway.items():
            seen = load_direction(self._spec, self._index, name, self._trace, self._readings_seen)
            agreement = seen * sway
            if agreement < 0 and not self._may_be_held:
                raise PlantFault(
                    f'reversed encoder: "{name}" swings the wrong way when "{self._actuator.sensor}" moves. Change '
                    f'the sign of "{name}", or the signs of both "{self._actuator.sensor}" and "{self._actuator.name}".'
                    " `calibrate` finds which"
                )
            if sway and agreement <= 0:
                unproven.append(name)
        return unproven

    def _cannot_tell_motor(self) -> Exception:
        if self._may_be_held:
            return JointHeld(self._actuator.name)
        return PlantFault(
            f'cannot tell which way "{self._actuator.name}" turns, because its joint keeps moving by itself. Bring it '
            'to rest, or raise its "travel.nudge_share"'
        )

    def _cannot_tell_load(self, load: str) -> Exception:
        if self._may_be_held:
            return JointHeld(load)
        sensor = self._spec.sensor_names.index(load)
        angles = self._trace.last(self._readings_seen).values[:, sensor]
        if np.ptp(angles) < FROZEN_COUNTS * abs(self._spec.per_count[sensor]):
            return PlantFault(f'dead encoder: "{load}" is shaken and does not move')
        return PlantFault(
            f'cannot tell which way "{load}" swings when "{self._actuator.name}" moves. Let it swing freely'
        )

    def _inward_drive(self) -> float:
        """A gentle drive toward the middle of the travel, or the only way that a one-way drive can push."""
        least, most = self._actuator.min, self._actuator.max
        if least == 0:
            full_drive = most
        elif most == 0:
            full_drive = least
        else:
            full_drive = most if self._position() < self._travel.middle else least
        return self._travel.nudge_share * full_drive

    def _is_near_a_stop(self) -> bool:
        return min(abs(self._position() - stop) for stop in self._travel.stops) < self._far

    def _position(self) -> float:
        return float(self._positions(1)[-1])

    def _speed(self) -> float:
        recent = self._trace.last(2)
        before, now = recent.values[:, self._joint]
        before_s, now_s = recent.times
        return float((now - before) / (now_s - before_s))

    def _positions(self, ticks: int) -> Array:
        return self._trace.last(ticks).values[:, self._joint]

    def _ticks_in(self, seconds: float) -> int:
        """Rounded up, but not for a rounding error."""
        return max(0, math.ceil(seconds * self._spec.rate_hz - 1e-6))
