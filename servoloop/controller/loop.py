"""The real-time loop: arms a robot for one episode at a time, and disarms it on every way out."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from servoloop.controller.log import Episode
from servoloop.controller.nudge import nudge
from servoloop.controller.realtime import Ticker, no_collection
from servoloop.core.arrays import Array
from servoloop.core.clock import Clock
from servoloop.core.errors import Fault, describe
from servoloop.core.guard import Trip
from servoloop.core.plant import Plant, PlantFault, Readings
from servoloop.core.robot import Robot
from servoloop.core.stepper import Stepper
from servoloop.core.steps import Ending, Phase, Row

BRAKE_S = 0.14
"""How long a sudden stop brakes before it disarms. With no braking, a fast joint coasts into its stop."""
LONGEST_BRAKE_S = 0.5
"""A weak or laden joint that would still strike its stop is braked for up to this long."""
CALM_S = 0.2
HELD_S = 1.0
THE_ROBOT = np.ones(1, dtype=bool)

Act = Callable[[Array], Array]
Watch = Callable[[Row, Array], None]
"""Sees each step's Row and the observation that it led to. It may end the episode, by setting the Row's `ended`."""


class Loop:
    """`record` gets each tick's Row and must neither wait nor raise. `check` runs each tick, and raises to stop."""

    def __init__(
        self, robot: Robot, plant: Plant, clock: Clock, record: Callable[[Row], None], check: Callable[[], None]
    ) -> None:
        self._spec, self._task = robot.spec, robot.task
        self._plant, self._clock, self._record, self._check = plant, clock, record, check
        self._stepper = Stepper(robot, 1)
        self.ticker = Ticker(clock, robot.spec.period_s)
        self.rng = np.random.default_rng(0)
        self.steps = 0
        self.episodes_begun = 0
        self.finished: list[Episode] = []
        """It holds an episode even if the reset after it is interrupted."""
        self.armed_s = 0.0
        self.goal: Array | None = None
        """Stands in for the goals that the task would draw. Another thread may set it, and `leaving`."""
        self.leaving = False
        """Ends the episode in an orderly way."""
        self.endless = False
        """Episodes have no time limit."""
        self.on_target = False
        self._version = 0
        self._armed = False
        self._unchecked = [
            index
            for index, each in enumerate(robot.spec.actuators)
            if each.travel and not robot.spec.episode.reset_by_hand
        ]
        self.readings: Readings
        self._row: Row | None = None  # The last tick's, which waits for its outcome.

    def episode(
        self,
        act: Act,
        phase: Phase,
        version: int,
        act_within_s: float = math.inf,
        armed_within_s: float = math.inf,
        watch: Watch | None = None,
    ) -> Episode | None:
        """Arm, reset, act, bring the robot to rest, and disarm. None if a time limit cut the episode short.

        Both limits count from now. Acting stops at the first, and the robot is disarmed by the second.
        """
        by_hand = self._spec.episode.reset_by_hand
        if by_hand:
            self._await_hand()
        if self.leaving:
            return None
        now = self._clock.now()
        reset_until = now + armed_within_s - LONGEST_BRAKE_S - 4 * self._spec.period_s
        self._version = version
        self.episodes_begun += 1
        with no_collection(), self._arming():
            until = min(now + act_within_s, reset_until)
            if not self._check_directions(reset_until):
                return None  # Neither the reset nor the brake may use a motor that could be reversed.
            ready = self._settle_by_hand() if by_hand else self._reset(until)
            if result := self._act(act, phase, until, watch) if ready else None:
                self.finished.append(result)
            if by_hand or not self._reset(until=reset_until):
                self._brake()
        return result

    def shadow(self, act: Act, seconds: float) -> None:
        """Read and infer, and never arm."""
        self._begin()
        try:
            self._stepper.begin_episode(THE_ROBOT, self.rng)
            with no_collection():
                while self.ticker.tick * self._spec.period_s < seconds:
                    self._note(Phase.SHADOW, act(self._stepper.observe()))
                    self._sense()
        finally:
            self._flush()

    def rest(self, until: Callable[[], bool]) -> None:
        """Wait disarmed, still watching the link, the stop switch and all that `check` watches."""
        pace = Ticker(self._clock, self._spec.period_s)
        while not until():
            self._check()
            pace.wait()
            self._plant.read()

    @contextmanager
    def _arming(self) -> Iterator[None]:
        self._check()
        armed_at = self._clock.now()
        try:
            self._plant.arm()
            self._armed = True
            self._begin()
            yield
            self._send(Phase.RESET, np.zeros_like(self._stepper.applied))
        except BaseException as error:
            self._stop_suddenly(error)
            raise
        else:
            self._plant.disarm()
        finally:
            self._armed = False
            self.armed_s += self._clock.now() - armed_at
            self._flush()

    def _stop_suddenly(self, error: BaseException) -> None:
        try:
            if self._row and self._row.phase in (Phase.POLICY, Phase.EXPLORE):
                self._row.ended = self._row.ended or Ending.STOPPED
            # Braking needs readings and directions that can be trusted.
            blind = (
                isinstance(error, PlantFault)
                or bool(self._unchecked)
                or self._stepper.guard.trips[0] in (Trip.STALE, Trip.STALL)
            )
            with suppress(Fault):
                if self._row and not blind:
                    self._brake()
                elif self._row and not isinstance(error, PlantFault):
                    self._plant.write(self._stepper.command(np.zeros_like(self._stepper.applied)))
        finally:
            try:
                self._plant.disarm()
            except PlantFault as unconfirmed:
                left = (
                    "Feetech servos keep their last goal"
                    if self._spec.bus.kind == "feetech"
                    else "the watchdog is left to stop it"
                )
                cause = describe(error) if str(error) == str(unconfirmed) else f"{describe(error)}; then {unconfirmed}"
                raise PlantFault(f"{cause}. The stop was not confirmed, so {left}") from unconfirmed

    def _begin(self) -> None:
        self.ticker.restart()
        while (readings := self._read()) is None:
            self.ticker.miss()
        self.readings = readings
        self._stepper.restart(readings, THE_ROBOT)

    def _await_hand(self) -> None:
        self._begin()
        calm = 0
        while calm < HELD_S * self._spec.rate_hz and not self.leaving:
            self._sense()
            calm = calm + 1 if self._task.ready(self._stepper.history)[0] else 0

    def _settle_by_hand(self) -> bool:
        """Fill the history with real readings, so that the log holds all that the first observation needs."""
        for _ in range(self._spec.episode.history):
            self._send(Phase.RESET, np.zeros_like(self._stepper.applied))
            self._sense()
        return True

    def _check_directions(self, until: float) -> bool:
        """Nudge each drive that has travel limits, once a run. False if `until` comes first."""
        while self._unchecked:
            for command in nudge(self._spec, self._unchecked[-1], self._stepper):
                if self._clock.now() >= until:
                    return False
                self._send(Phase.RESET, command)
                self._sense()
            self._unchecked.pop()
        return True

    def _reset(self, until: float) -> bool:
        """Run the task's reset until the robot is calm at its start pose. False if `until` comes first."""
        give_up_at = self._clock.now() + self._spec.episode.reset_s
        calm, enough = 0, max(CALM_S * self._spec.rate_hz, self._spec.episode.history)
        while calm < enough:
            if self._clock.now() >= until:
                return False
            if self._clock.now() >= give_up_at:
                raise Fault(f"the reset did not reach the start pose in {self._spec.episode.reset_s:g} s")
            self._send(Phase.RESET, self._task.reset(self._stepper.history))
            self._sense()
            calm = calm + 1 if self._task.ready(self._stepper.history)[0] else 0
        return True

    def _act(self, act: Act, phase: Phase, until: float, watch: Watch | None) -> Episode | None:
        stepper, total = self._stepper, 0.0
        stepper.begin_episode(THE_ROBOT, self.rng)
        while True:
            if (goal := self.goal) is not None:
                stepper.history.goal[0] = goal
            row = self._send(phase, act(stepper.observe()))
            self._sense()
            outcome = stepper.score()
            row.reward, self.on_target = float(outcome.reward[0]), bool(outcome.on_target[0])
            total += row.reward
            if outcome.terminated[0] or (outcome.truncated[0] and not self.endless):
                row.ended = Ending.TERMINATED if outcome.terminated[0] else Ending.TRUNCATED
                row.success = bool(outcome.success[0])
            elif self.leaving or self._clock.now() >= until:
                row.ended = Ending.STOPPED
            if watch:
                watch(row, stepper.observe())
            if row.ended:
                self.on_target = False
                return None if row.success is None else Episode(self._version, phase, total, row.success)

    def _brake(self) -> None:
        """Oppose the motion until little is left. It runs none of the user's code."""
        stepper, began = self._stepper, self._clock.now() - self._spec.period_s / 2
        while (spent_s := self._clock.now() - began) < LONGEST_BRAKE_S:
            if spent_s > BRAKE_S and not stepper.guard.would_strike(stepper.history):
                return
            if (commands := stepper.guard.brake(stepper.history)) is None:
                return
            stepper.applied = commands
            self._plant.write(commands)
            self._note(Phase.BRAKE, commands)
            if not self._take(self._read()):
                return

    def _send(self, phase: Phase, proposed: Array) -> Row:
        applied = self._stepper.command(proposed)
        self._plant.write(applied)
        row = self._note(phase, proposed)
        self._raise_trip()
        return row

    def _sense(self) -> None:
        """Wait for the next tick that brings a fresh reading."""
        while True:
            fresh = self._take(self._read())
            self._raise_trip()
            self._check()
            if not fresh:
                self.ticker.miss()
            self.ticker.check()
            if fresh:
                return
            if self._armed:
                self._stepper.applied = self._stepper.guard.coast(self._stepper.history, self._stepper.applied)
                self._plant.write(self._stepper.applied)

    def _read(self) -> Readings | None:
        self.ticker.wait()
        return self._plant.read()

    def _take(self, readings: Readings | None) -> bool:
        if readings is None or not self._stepper.sense(readings):
            return False
        self.readings = readings
        return True

    def _raise_trip(self) -> None:
        if self._stepper.guard.trips[0]:
            raise Fault(self._stepper.guard.cause())

    def _note(self, phase: Phase, proposed: Array) -> Row:
        self._flush()
        readings, stepper = self.readings, self._stepper
        self._row = Row(
            episode=self.episodes_begun,
            tick=self.ticker.tick,
            phase=phase,
            policy_version=self._version,
            time_s=float(readings.time_s[0]),
            late_us=round(self.ticker.late_us, 1),
            count=readings.counts[0].tolist(),
            value=readings.values[0].tolist(),
            goal=stepper.history.goal[0].tolist(),
            proposed=proposed[0].tolist(),
            applied=stepper.applied[0].tolist(),
            in_force=readings.in_force[0].tolist(),
        )
        return self._row

    def _flush(self) -> None:
        if self._row:
            self._record(self._row)
            self.steps += 1
        self._row = None
