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
from servoloop.system.realtime import Ticker, no_collection

MOST_SHARE = 0.4
"""Of full drive."""
NUDGE_S, NUDGE_COUNTS = 0.25, 20
STILL_S, STILL_COUNTS = 0.5, 6
CROSSING_S = 6.0
"""The time that it takes from one stop to the other."""
RAMP_S = 0.5
"""The time that it takes a blocked joint's drive to reach its most."""
RUNAWAY = 5.0
SPAN_ERROR = 0.15
PATIENCE_S = 20.0


class Homing:
    def __init__(self, spec: RobotSpec, index: int, plant: Plant, clock: Clock, check: Callable[[], None]) -> None:
        """`index` is the actuator's, which must have a sensor. `check` runs each tick, and raises to stop."""
        self._spec, self._index, self._actuator = spec, index, spec.actuators[index]
        self._plant, self._clock, self._check = plant, clock, check
        self._ticker = Ticker(clock, spec.period_s)
        self._count = abs(float(spec.per_count[spec.driven[index]]))
        self._least, self._most = MOST_SHARE * self._actuator.min, MOST_SHARE * self._actuator.max
        self._recent: deque[float] = deque(maxlen=max(2, round(STILL_S * spec.rate_hz)))
        self._time_s = self._speed = self._push = 0.0

    def direction(self) -> Sign:
        """1 if a positive command makes the reading rise, and −1 if it makes it fall."""
        self._ticker.restart()
        for _ in self._ticks("come to rest"):
            if self._is_still():
                break
        with self._armed():
            # One way may be blocked by a stop. If the encoder is dead, the second nudge undoes the first.
            for drive in filter(None, (self._most, self._least)):
                start, until = self._recent[-1], self._clock.now() + NUDGE_S
                for position in self._ticks("move"):
                    if abs(position - start) >= NUDGE_COUNTS * self._count:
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
        pace = (high - low) / CROSSING_S
        with self._armed():
            lowest, highest = self._touch(-pace, pace), self._touch(pace, pace)
            if abs((highest - lowest) / (high - low) - 1) > SPAN_ERROR:
                raise Fault(
                    f'the stops of "{self._actuator.sensor}" are {highest - lowest:.3g} apart, not {high - low:.3g}. '
                    "Clear its way, and check its encoder and the robot file's counts"
                )
            zero, self._push = lowest + (highest - lowest) * min(max(-low / (high - low), 0.0), 1.0), 0.0
            for position in self._ticks("reach its centre"):
                if self._is_still() and abs(position - zero) < 0.01 * (high - low):
                    break
                self._steer(min(max(2 * (zero - position), -pace), pace), pace)
        return self._recent[-1]

    def _touch(self, speed: float, pace: float) -> float:
        self._push, began_s = 0.0, self._clock.now()
        for _ in self._ticks("find its stop"):
            if self._is_still() and self._push in (self._least, self._most):
                break
            if self._clock.now() - began_s > 1.5 * CROSSING_S + RAMP_S + STILL_S:
                raise Fault(f'"{self._actuator.sensor}" has gone past where its stop should be')
            self._steer(speed, pace)
        return self._recent[-1]

    def _steer(self, speed: float, pace: float) -> None:
        if abs(self._speed) > RUNAWAY * pace:
            raise Fault(f'"{self._actuator.sensor}" is running away')
        error, span = speed - self._speed, (self._most - self._least) / 2
        self._push += span * error / pace * self._spec.period_s / RAMP_S
        self._push = min(max(self._push, self._least), self._most)
        self._drive(self._push + self._actuator.brake_gain / 2 * error)

    def _drive(self, drive: float) -> None:
        commands = np.zeros((1, len(self._spec.actuators)))
        commands[0, self._index] = min(max(drive, self._least), self._most)
        self._plant.write(commands)

    def _is_still(self) -> bool:
        recent = self._recent
        return len(recent) == recent.maxlen and max(recent) - min(recent) <= STILL_COUNTS * self._count

    def _ticks(self, aim: str) -> Iterator[float]:
        """The joint's position, at each tick that brings a fresh one. A tick without one brings no command."""
        give_up_at = self._clock.now() + PATIENCE_S
        while self._clock.now() < give_up_at:
            self._check()
            self._ticker.wait()
            readings = self._plant.read()
            if readings is None or (self._recent and readings.time_s[0] <= self._time_s):
                self._ticker.miss()
                self._ticker.check()
                continue
            time_s, position = float(readings.time_s[0]), float(readings.values[0, self._spec.driven[self._index]])
            self._speed = (position - self._recent[-1]) / (time_s - self._time_s) if self._recent else 0.0
            self._time_s = time_s
            self._recent.append(position)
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
