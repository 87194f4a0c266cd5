"""The real-time loop: arms a robot for one episode at a time, to check it, reset it, act, and bring it to rest."""

import math
from collections.abc import Callable

import numpy as np

from servoloop.controller.preflight.start_pose import ResetProgress, describe_readings, explain_unready, unready_sensors
from servoloop.controller.preflight.wiring_check import Held, WiringCheck
from servoloop.controller.stopping.braking import longest_brake_s
from servoloop.controller.ticks import THE_ROBOT, TickRunner
from servoloop.core.arrays import Array
from servoloop.core.errors import Fault
from servoloop.core.history import History
from servoloop.core.plant import Plant
from servoloop.core.robot import Robot
from servoloop.formats.episodes import Episode
from servoloop.formats.log_row import Ending, LogRow, Phase
from servoloop.hardware.buses import bus_type
from servoloop.system.clock import Clock
from servoloop.system.realtime import no_collection

CALM_S = 0.2
HELD_S = 1.0
NUDGES_BY_HAND = 3
PATIENCE_S = 300.0
"""A robot that nobody has attended to for this long must not arm when someone happens to pick it up."""
REMINDER_S = 5.0
RETURN_SHARE = 0.3
"""Of a servo's top speed, for its way back to where a hand had put it."""

Act = Callable[[Array], Array]
Watch = Callable[[LogRow, Array], None]
"""Sees each step's LogRow and the observation that it led to. It may end the episode, by setting the row's `ended`."""


class Loop:
    def __init__(
        self, robot: Robot, plant: Plant, clock: Clock, record: Callable[[LogRow], None], check: Callable[[], None]
    ) -> None:
        """`record` and `check` are as `TickRunner` takes them."""
        self.ticks = TickRunner(robot, plant, clock, record, check)
        self._spec, self._task, self._clock, self._stepper = robot.spec, robot.task, clock, self.ticks.stepper
        self._robot = robot
        self._servos_hold = bus_type(robot.spec.bus.kind).can_hold and robot.spec.bus.stop == "hold"
        self.waited_s = 0.0
        """For how long it has waited for a hand, in all."""
        self._wait_until = math.inf
        self.rng = np.random.default_rng(0)
        self.finished: list[Episode] = []
        """It holds an episode even if the reset after it is interrupted."""
        self.goal: Array | None = None
        """Stands in for the goals that the task would draw. Another thread may set it, and `leaving`."""
        self.leaving = False
        """Ends the episode in an orderly way."""
        self.endless = False
        """Episodes have no time limit."""
        self.on_target = False
        self.say: Callable[[str], None] = lambda _: None
        """Tells the operator something, without waiting."""

    def episode(
        self,
        act: Act,
        phase: Phase,
        version: int,
        act_within_s: float = math.inf,
        armed_within_s: float = math.inf,
        watch: Watch | None = None,
        ends_within_s: float = math.inf,
    ) -> Episode | None:
        """Arm, reset, act, bring the robot to rest, and disarm. None if a time limit cut the episode short.

        Acting stops at `act_within_s`, and the robot is disarmed by `armed_within_s`. Both leave out any wait for a
        hand. Waiting and acting alike stop at `ends_within_s`.
        """
        by_hand, before_s = self._spec.episode.reset_by_hand, self.ticks.armed_s
        if self.leaving:
            return None
        room_s = armed_within_s - longest_brake_s(self._spec) - 4 * self._spec.period_s
        self.ticks.number_next(version)
        self._wait_until = self._clock.now() + ends_within_s
        if by_hand and not (self._check_directions_by_hand(room_s) and self._await_hand()):
            return None
        began = self._clock.now() - (self.ticks.armed_s - before_s)
        until, reset_until = min(began + min(act_within_s, room_s), self._wait_until), began + room_s
        with no_collection(), self.ticks.arming():
            if not self._check_directions(reset_until):
                return None  # Neither the reset nor the brake may use a motor that could be reversed.
            if by_hand:
                self._fill_history()
            ready, placed = by_hand or self._reset(until), self._stepper.applied.copy()
            if result := self._act(act, phase, until, watch) if ready else None:
                self.finished.append(result)
            if by_hand and self._servos_hold and not self.leaving:
                self._return_servos(placed, reset_until)
            elif by_hand or not self._reset(until=reset_until):
                self.ticks.brake()
        return result

    def shadow(self, act: Act, seconds: float) -> None:
        """Read and infer, and never arm."""
        self.ticks.begin()
        try:
            self._stepper.begin_episode(THE_ROBOT, self.rng)
            with no_collection():
                while self.ticks.ticker.tick * self._spec.period_s < seconds:
                    self.ticks.note(Phase.SHADOW, act(self._stepper.observe()))
                    self.ticks.sense()
        finally:
            self.ticks.flush()

    def _await_hand(self) -> bool:
        """Wait, disarmed, until the robot has been ready for a while. False if told to leave, or out of time."""
        self.say(f"waiting for you to put {self._spec.name} at its start pose. It moves after {HELD_S:g} s there")
        self.ticks.begin()
        began, calm, last_reasons = self._clock.now(), 0, None
        remind_at = began + REMINDER_S
        try:
            while calm < HELD_S * self._spec.rate_hz:
                if self.leaving or self._clock.now() >= self._wait_until:
                    return False
                self.ticks.sense()
                calm = calm + 1 if self._task.ready(self._stepper.history)[0] else 0
                if not calm and self._clock.now() >= remind_at:
                    self._require_hope(self._clock.now() - began)
                    if (reasons := self._unready_sensors()) != last_reasons:
                        self.say(f"still waiting for the start pose: {self._why_unready()}")
                    remind_at, last_reasons = remind_at + REMINDER_S, reasons
            return not self.leaving
        finally:
            self.waited_s += self._clock.now() - began

    def _require_hope(self, waited_s: float) -> None:
        readings = self.ticks.readings
        # A limp servo reports its own position as the goal in force.
        if bus_type(self._spec.bus.kind).can_hold and not np.allclose(
            readings.in_force, readings.values[:, self._spec.driven]
        ):
            raise Fault(
                f"the servos are holding {self._spec.name} away from its start pose, so no hand can move it there: "
                f"{self._why_unready()}. Support it, switch their power off and on, and start again"
            )
        if waited_s >= PATIENCE_S:
            raise Fault(f"nobody put {self._spec.name} at its start pose in {PATIENCE_S:g} s: {self._why_unready()}")

    def _return_servos(self, placed: Array, until: float) -> None:
        """No hand can move servos that hold, and to let go would drop the robot, so they go back by themselves.

        The task's reset knows the safe way. If it has none, they go slowly to the goals at which they were `placed`.
        """
        self.say("the servos hold when stopped, so they return to the start pose by themselves")
        fastest = RETURN_SHARE * self._spec.high

        def straight_back(history: History) -> Array:
            return np.asarray(np.clip((placed - history.commands[:, -1]) * self._spec.rate_hz, -fastest, fastest))

        self._reset(until, None if self._task.reset(self._stepper.history).any() else straight_back)

    def _unready_sensors(self) -> list[int]:
        return unready_sensors(self._robot, self.ticks.trace, self._stepper.history.goal[0])

    def _why_unready(self) -> str:
        return explain_unready(self._robot, self.ticks.trace, self._stepper.history.goal[0])

    def _fill_history(self) -> None:
        """With real readings, so that the log holds all that the first observation needs."""
        for _ in range(self._spec.episode.history):
            self.ticks.send(Phase.RESET, np.zeros_like(self._stepper.applied))
            self.ticks.sense()

    def _check_directions(self, until: float, may_be_held: bool = False) -> bool:
        """Nudge each drive that has travel limits, once a run. False if `until` comes first."""
        while self.ticks.unchecked:
            for command in WiringCheck(self._spec, self.ticks.unchecked[-1], self.ticks.trace, may_be_held).actions():
                if self._clock.now() >= until:
                    return False
                self.ticks.send(Phase.RESET, command)
                self.ticks.sense()
            self.ticks.mark_checked(self.ticks.unchecked[-1])
        return True

    def _check_directions_by_hand(self, within_s: float) -> bool:
        """In an arming of its own, since a nudge takes the robot from its start pose. False if it is cut short."""
        if not self.ticks.unchecked:
            return True
        self.say("a short nudge will check the wiring: hold the robot at its start pose, with its driven joints free")
        spent_by = self.ticks.armed_s + within_s
        for tries_left in reversed(range(NUDGES_BY_HAND)):
            if self.ticks.armed_s >= spent_by or not self._await_hand():
                return False
            try:
                with no_collection(), self.ticks.arming():
                    if not self._check_directions(self._clock.now() + spent_by - self.ticks.armed_s, tries_left > 0):
                        return False
                    self.ticks.brake()
                break
            except Held as held:
                self.say(f'"{held}" did not move. Leave it free, and it is nudged again')
        return self.ticks.armed_s < spent_by

    def _reset(self, until: float, script: Callable[[History], Array] | None = None) -> bool:
        """Run the task's reset, or `script`, until the robot is calm and ready. False if `until` comes first."""
        spec, history, progress = self._spec, self._stepper.history, ResetProgress(self._spec)
        give_up_at = self._clock.now() + spec.episode.reset_s
        calm, enough = 0, max(CALM_S * spec.rate_hz, spec.episode.history)
        while calm < enough:
            if self._clock.now() >= until:
                return False
            if self._clock.now() >= give_up_at:
                raise Fault(
                    f"the reset did not reach the start pose in {spec.episode.reset_s:g} s: {self._why_unready()}"
                )
            self.ticks.send(Phase.RESET, (script or self._task.reset)(history))
            self.ticks.sense()
            calm = calm + 1 if self._task.ready(history)[0] else 0
            runaways = progress.runaways(history.values[0, -1])
            if runaways and (worse := sorted(set(runaways) & set(self._unready_sensors()))):
                readings = describe_readings(spec, self.ticks.trace, worse)
                raise Fault(
                    f"the reset makes things worse: {readings}. Check the signs of "
                    "the encoders with `calibrate`, and the task's `reset`"
                )
        return True

    def _act(self, act: Act, phase: Phase, until: float, watch: Watch | None) -> Episode | None:
        stepper, total = self._stepper, 0.0
        stepper.begin_episode(THE_ROBOT, self.rng)
        while True:
            if (goal := self.goal) is not None:
                stepper.history.goal[0] = goal
            row = self.ticks.send(phase, act(stepper.observe()))
            self.ticks.sense()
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
                return None if row.success is None else Episode(row.policy_version, phase, total, row.success)
