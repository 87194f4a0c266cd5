"""Homing: moves one drive slowly, with no policy, to learn which way it turns and where its stops are.

It has to touch the stops that the Guard keeps a joint from, so it has bounds of its own: on drive, speed and time.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from servoloop.core.errors import Fault, describe
from servoloop.core.plant import Plant, PlantFault
from servoloop.core.spec import RobotSpec
from servoloop.hardware.calibration.file import Sign, sign_of
from servoloop.system.clock import Clock
from servoloop.system.garbage import no_collection
from servoloop.system.realtime import Ticker

DRIVE_SHARE = 0.4
"""The most of full drive that it uses."""
PULSE_S, PULSE_COUNTS = 0.25, 20
"""A direction is found by a pulse of drive that lasts this long at most, or until the joint has moved this far."""
STILL_S, STILL_COUNTS = 0.5, 6
"""A joint is at rest once it has stayed within so many counts for so long."""
CROSSING_S = 6.0
"""The time that it takes from one stop to the other."""
RAMP_S = 0.5
"""The time that it takes a blocked joint's drive to reach its most."""
RUNAWAY_FACTOR = 5.0
"""A joint that goes this many times as fast as it should is running away."""
SPAN_TOLERANCE, CENTRE_TOLERANCE = 0.15, 0.01
"""Shares of the way from stop to stop."""
CENTRING_GAIN_PER_S = 2
PATIENCE_S = 20.0


class Homing:
    def __init__(self, spec: RobotSpec, index: int, plant: Plant, clock: Clock, check: Callable[[], None]) -> None:
        """`index` is the actuator's, which must have a sensor. `check` runs each tick, and raises to stop."""
        self._spec = spec
        self._index = index
        self._actuator = spec.actuators[index]
        self._plant = plant
        self._clock = clock
        self._check = check
        self._ticker = Ticker(clock, spec.period_s)
        self._resolution = abs(float(spec.per_count[spec.driven[index]]))
        self._min_drive = DRIVE_SHARE * self._actuator.min
        self._max_drive = DRIVE_SHARE * self._actuator.max
        self._positions: deque[float] = deque(maxlen=max(2, round(STILL_S * spec.rate_hz)))
        """The latest readings, oldest first."""
        self._time_s = 0.0
        self._speed = 0.0
        self._integral = 0.0
        """The integral term of the speed controller, as a drive."""

    def direction(self) -> Sign:
        """1 if a positive command makes the reading rise, and −1 if it makes it fall."""
        self._ticker.restart()
        for _ in self._ticks("come to rest"):
            if self._is_still():
                break
        with self._armed():
            # One way may be blocked by a stop. If the encoder is dead, the second pulse undoes the first.
            for drive in (self._max_drive, self._min_drive):
                if drive == 0:
                    continue
                start = self._positions[-1]
                until = self._clock.now() + PULSE_S
                for position in self._ticks("move"):
                    if abs(position - start) >= PULSE_COUNTS * self._resolution:
                        self._drive(0.0)
                        return sign_of((position - start) * drive)
                    if self._clock.now() >= until:
                        break
                    self._drive(drive)
        raise Fault(f'"{self._actuator.name}" does not move: it is jammed or unpowered, or its encoder is dead')

    def centre(self) -> float:
        """Touch both stops, and rest where the joint's zero lies between them. Returns what it reads there."""
        assert self._actuator.travel
        low, high = self._actuator.travel.stops
        expected_span = high - low
        homing_speed = expected_span / CROSSING_S
        with self._armed():
            low_reading = self._find_stop(-homing_speed)
            high_reading = self._find_stop(homing_speed)
            span = high_reading - low_reading
            if abs(span / expected_span - 1) > SPAN_TOLERANCE:
                raise Fault(
                    f'the stops of "{self._actuator.sensor}" are {span:.3g} apart, not {expected_span:.3g}. '
                    "Clear its way, and check its encoder and the robot file's counts"
                )
            share_below_zero = _clip(-low / expected_span, 0.0, 1.0)
            zero_reading = low_reading + span * share_below_zero
            self._integral = 0.0
            for position in self._ticks("reach its centre"):
                error = zero_reading - position
                if self._is_still() and abs(error) < CENTRE_TOLERANCE * expected_span:
                    break
                self._track_speed(_clip(CENTRING_GAIN_PER_S * error, -homing_speed, homing_speed), homing_speed)
        return self._positions[-1]

    def _find_stop(self, speed: float) -> float:
        """Move at `speed` until the most drive moves the joint no further. Returns what it reads there."""
        self._integral = 0.0
        began_s = self._clock.now()
        for _ in self._ticks("find its stop"):
            is_saturated = self._integral in (self._min_drive, self._max_drive)
            if self._is_still() and is_saturated:
                break
            if self._clock.now() - began_s > 1.5 * CROSSING_S + RAMP_S + STILL_S:
                raise Fault(f'"{self._actuator.sensor}" has gone past where its stop should be')
            self._track_speed(speed, abs(speed))
        return self._positions[-1]

    def _track_speed(self, wanted_speed: float, homing_speed: float) -> None:
        """One tick of a PI controller of the joint's speed."""
        if abs(self._speed) > RUNAWAY_FACTOR * homing_speed:
            raise Fault(f'"{self._actuator.sensor}" is running away')
        error = wanted_speed - self._speed
        half_range = (self._max_drive - self._min_drive) / 2
        growth = half_range * error / homing_speed * self._spec.period_s / RAMP_S
        self._integral = _clip(self._integral + growth, self._min_drive, self._max_drive)
        proportional = self._actuator.brake_gain / 2 * error
        self._drive(self._integral + proportional)

    def _drive(self, drive: float) -> None:
        commands = np.zeros((1, len(self._spec.actuators)))
        commands[0, self._index] = _clip(drive, self._min_drive, self._max_drive)
        self._plant.write(commands)

    def _is_still(self) -> bool:
        recent = self._positions
        return len(recent) == recent.maxlen and max(recent) - min(recent) <= STILL_COUNTS * self._resolution

    def _ticks(self, aim: str) -> Iterator[float]:
        """The joint's position, at each tick that brings a fresh one. A tick without one brings no command."""
        give_up_at = self._clock.now() + PATIENCE_S
        while self._clock.now() < give_up_at:
            self._check()
            self._ticker.wait()
            readings = self._plant.read()
            if readings is None or (self._positions and readings.time_s[0] <= self._time_s):
                self._ticker.miss()
                self._ticker.check()
                continue
            time_s = float(readings.time_s[0])
            position = float(readings.values[0, self._spec.driven[self._index]])
            self._speed = (position - self._positions[-1]) / (time_s - self._time_s) if self._positions else 0.0
            self._time_s = time_s
            self._positions.append(position)
            yield position
        raise Fault(f'"{self._actuator.sensor}" did not {aim} in {PATIENCE_S:g} s')

    @contextmanager
    def _armed(self) -> Iterator[None]:
        self._check()
        try:
            with no_collection():
                self._plant.arm()
                self._ticker.restart()
                yield
        except BaseException as error:
            try:
                self._plant.disarm()
            except PlantFault as unconfirmed:
                raise PlantFault(
                    f"{describe(error)}; the stop was not confirmed, so the watchdog must end the drive"
                ) from unconfirmed
            raise
        self._plant.disarm()


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
