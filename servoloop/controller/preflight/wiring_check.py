"""The wiring check: gentle pushes that show which way a drive moves its joint, and the loads that swing from it.

With a reversed motor the Guard's braking would be a drive, with a dead encoder it would never come, and with a load's
encoder reversed the reset would pump the swing. A drive passes only once the readings have shown that none is so.
"""

import math
from collections.abc import Generator, Iterator

import numpy as np

from servoloop.controller.preflight.direction import drive_direction, load_direction
from servoloop.controller.trace import Trace
from servoloop.core.arrays import Array
from servoloop.core.guard.frozen_sensors import FROZEN_COUNTS
from servoloop.core.plant import PlantFault
from servoloop.core.spec import RobotSpec
from servoloop.core.spec.channels import GENTLE_SHARE

LONGEST_PUSH_S = 0.3
MARGIN_SHARE = 0.08
"""The joint has clearly moved once it has gone this share of its travel margin."""
SETTLING_S = 0.4
ROCKS = ((0.3, 6.0), (0.5, 3.0), (0.4, 2.5), (0.8, 2.0), (1.0, 2.0), (0.7, 2.0), (1.0, 1.8), (0.9, 1.8))
"""For each rocking in turn: its length as a share of the longest, and how many times better one sign must then fit than
the other. The lengths differ so that no motion of the joint's own keeps in step. A short record may fit by chance."""
STRONGEST = 4.0
"""A rig may accelerate this many times as fast as `travel.deceleration`, which is the weakest one's."""


class Held(Exception):
    """The named joint did not clearly move, and a hand may be why."""


class WiringCheck:
    """Of one drive with travel limits. `trace` must gain each new reading."""

    def __init__(self, spec: RobotSpec, index: int, trace: Trace, may_be_held: bool = False) -> None:
        self._spec, self._index, self._trace, self._may_be_held = spec, index, trace, may_be_held
        self._actuator = actuator = spec.actuators[index]
        assert actuator.travel
        self._travel = travel = actuator.travel
        self._least = FROZEN_COUNTS * abs(float(spec.per_count[spec.driven[index]]))
        self._far = max(MARGIN_SHARE * travel.margin, 2 * self._least)
        showing_s = math.sqrt(self._least / (GENTLE_SHARE * travel.deceleration))
        # By then even the weakest rig shows that it moves. To push on would be to drive blind.
        self._blind_ticks = self._ticks(travel.delay_ms / 1000 + 3 * showing_s)
        # Any force of half a push's strength would move it in this time, even at the turning point of a swing.
        self._still_ticks = max(3, round(min(4 * showing_s, SETTLING_S) * spec.rate_hz))
        # Even the strongest rig is rocked no further than its margin.
        fastest = STRONGEST * travel.nudge_share * travel.deceleration
        self._longest_rock_s = min(math.sqrt(travel.margin / fastest), LONGEST_PUSH_S)
        self._seen = 1

    def actions(self) -> Iterator[Array]:
        """Yields the action for each tick. Raises PlantFault or Held unless the wiring is right."""
        for drive in self._drives():
            action = np.zeros((1, len(self._spec.actuators)))
            action[0, self._index] = drive
            yield action
            self._seen += 1

    def _drives(self) -> Iterator[float]:
        direction, settling_s, has_left_a_stop = 0, SETTLING_S, False
        for share, better in ROCKS:
            if not direction and (yield from self._settle(settling_s)):
                was_thrown_at_a_stop = self._seen > self._still_ticks + 1 and self._is_near_a_stop()
                direction, settling_s = (yield from self._push_from_rest()), 0.0
                if direction > 0 and was_thrown_at_a_stop and not has_left_a_stop:
                    # What pressed it there may just then have let go, so it must follow a second time.
                    direction, settling_s, has_left_a_stop = 0, SETTLING_S, True
            else:
                settling_s = 0.0
                # The joint moves by itself, so only a fit can tell its own motion from the motor's doing.
                yield from self._rock(share * self._longest_rock_s)
                direction = direction or drive_direction(self._spec, self._index, self._trace, self._seen, better)
            if direction < 0:
                raise PlantFault(f'reversed motor: "{self._actuator.name}" moves against its command. Run `calibrate`')
            if direction and not self._unproven_loads():
                return
        raise self._cannot_tell(self._unproven_loads()[0] if direction else None)

    def _settle(self, seconds: float) -> Generator[float, None, bool]:
        """Wait undriven, for that long or while it does not move, and return whether the joint is at rest."""
        waited = still_for = 0
        # One that has been seen to move may only be pausing, and must stay still for longer.
        while still_for < self._still_ticks * (1 if self._seen == still_for + 1 else 2):
            yield 0.0
            waited, still_for = waited + 1, still_for + 1
            if np.ptp(self._positions(still_for + 1)) >= self._least:
                if waited >= self._ticks(seconds):
                    return False
                still_for = 0
        return True

    def _push_from_rest(self) -> Generator[float, None, int]:
        """1 or −1 as the joint follows its command or goes against it, and 0 if it moved too little to tell."""
        drive, start, clear = self._inward_drive(), self._position(), max(self._least, 4 * self._wander())
        ticks = yield from self._push(drive)
        moved = (self._position() - start) * math.copysign(1, drive)
        if moved > clear and not self._travel.sway:
            return 1
        # The same drive the other way takes back the speed, swings a load, or frees a joint that rests on a stop.
        turned, speed_out = self._position(), self._speed()
        for _ in range(ticks):
            yield -drive
            if abs(moved) <= self._least and abs(self._position() - turned) >= self._far:
                break
        moved_back = (turned - self._position()) * math.copysign(1, drive)
        if moved > clear:
            return 1
        if self._may_be_held and moved > -self._far:
            raise Held(self._actuator.name)
        if moved < -clear:
            # A hand that lets go, or a knock, can throw the joint just then. A reversed motor also fails to pull.
            pulled_the_wrong_way = (self._speed() - speed_out) * drive > 0
            return -1 if pulled_the_wrong_way and not self._may_be_held else 0
        if abs(moved) > self._least:
            return 0
        if moved_back > self._least:
            return int(moved_back > clear)
        raise PlantFault(
            f'stall: "{self._actuator.name}" does not follow a nudge. It is jammed or reversed, or its encoder is dead.'
            ' If it is only stiff or heavy, raise its "travel.nudge_share"'
        )

    def _push(self, drive: float) -> Generator[float, None, int]:
        """Until the joint has gone far, and return for how many ticks."""
        start, ticks, gone = self._position(), 0, 0.0
        while gone < self._far and ticks < (self._ticks(LONGEST_PUSH_S) if gone > self._least else self._blind_ticks):
            yield drive
            ticks, gone = ticks + 1, abs(self._position() - start)
        return ticks

    def _rock(self, seconds: float) -> Iterator[float]:
        """Push, pull for twice as long, and push: whatever the sign, that leaves the joint as it was."""
        drive, ticks = self._inward_drive(), self._ticks(seconds)
        yield from [drive] * ticks + [-drive] * 2 * ticks + [drive] * ticks
        yield from [0.0] * self._ticks(self._travel.delay_ms / 1000 - self._spec.period_s)

    def _unproven_loads(self) -> list[str]:
        unproven = []
        for name, sway in self._travel.sway.items():
            direction = load_direction(self._spec, self._index, name, self._trace, self._seen)
            if direction * sway < 0 and not self._may_be_held:
                raise PlantFault(
                    f'reversed encoder: "{name}" swings the wrong way when "{self._actuator.sensor}" moves. Change '
                    f'the sign of "{name}", or the signs of both "{self._actuator.sensor}" and "{self._actuator.name}".'
                    " `calibrate` finds which"
                )
            if sway and direction * sway <= 0:
                unproven.append(name)
        return unproven

    def _cannot_tell(self, load: str | None) -> Exception:
        name = self._actuator.name
        if self._may_be_held:
            return Held(load or name)
        if load is None:
            return PlantFault(
                f'cannot tell which way "{name}" turns, because its joint keeps moving by itself. Bring it to rest, '
                'or raise its "travel.nudge_share"'
            )
        sensor = self._spec.sensor_names.index(load)
        if np.ptp(self._trace.last(self._seen)[1][:, sensor]) < FROZEN_COUNTS * abs(self._spec.per_count[sensor]):
            return PlantFault(f'dead encoder: "{load}" is shaken and does not move')
        return PlantFault(f'cannot tell which way "{load}" swings when "{name}" moves. Let it swing freely')

    def _inward_drive(self) -> float:
        least, most = self._actuator.min, self._actuator.max
        upward = not least or (most and self._position() < sum(self._travel.stops) / 2)
        return self._travel.nudge_share * (most if upward else least)

    def _is_near_a_stop(self) -> bool:
        return min(abs(self._position() - stop) for stop in self._travel.stops) < self._far

    def _wander(self) -> float:
        return float(np.ptp(self._positions(self._still_ticks + 1)))

    def _position(self) -> float:
        return float(self._positions(1)[0])

    def _speed(self) -> float:
        times, values, _ = self._trace.last(2)
        return float(np.diff(values[:, self._spec.driven[self._index]])[0] / np.diff(times)[0])

    def _positions(self, ticks: int) -> Array:
        return self._trace.last(ticks)[1][:, self._spec.driven[self._index]]

    def _ticks(self, seconds: float) -> int:
        return max(0, math.ceil(seconds * self._spec.rate_hz - 1e-6))
