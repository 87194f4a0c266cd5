"""Waits, disarmed, for a person: before each episode with `reset_by_hand`, or else when the task `needs_hand`."""

from collections.abc import Callable

import numpy as np

from servoloop.controller.preflight.start_pose import StartPoseFault, explain_unready, unready_sensors
from servoloop.controller.preflight.wiring_check import JointHeld, check_wiring
from servoloop.controller.scripted_reset import run_reset
from servoloop.controller.ticks import TickRunner
from servoloop.core.arrays import Array
from servoloop.core.history import History
from servoloop.core.robot import Robot
from servoloop.hardware.buses import bus_type
from servoloop.system.clock import Clock
from servoloop.system.garbage import no_collection

HELD_S = 1.0
"""The robot arms once the task's `ready` has held for this long."""
WIRING_CHECK_TRIES = 3
PATIENCE_S = 300.0
"""A robot that nobody has attended to for this long must not arm when someone happens to pick it up."""
REMINDER_S = 5.0
RETURN_SHARE = 0.3
"""Of a servo's top speed, for its way back to where a hand had put it."""


class HandReset:
    """`say` tells the operator something. Any wait ends as soon as `is_leaving` is true."""

    def __init__(
        self, robot: Robot, ticks: TickRunner, clock: Clock, say: Callable[[str], None], is_leaving: Callable[[], bool]
    ) -> None:
        self._robot = robot
        self._spec = robot.spec
        self._ticks = ticks
        self._history = ticks.stepper.history
        self._clock = clock
        self._say = say
        self._is_leaving = is_leaving
        buses = [robot.spec.buses[each.device] for each in robot.spec.actuators]
        self._can_hold = robot.spec.positional & [bus_type(bus.kind).can_hold for bus in buses]
        """[actuators]"""
        self.servos_hold = bool((self._can_hold & [bus.stop == "hold" for bus in buses]).all())
        """Whether the robot stays stiff when it is disarmed."""
        self.waited_s = 0.0
        """For how long it has waited, in all."""

    def prepare(self, armed_within_s: float, wait_until: float) -> bool:
        """Check the wiring if that is still to do, and wait for the start pose. False if it is cut short."""
        if self._ticks.unchecked and not self._check_wiring(armed_within_s, wait_until):
            return False
        return self._await_start_pose(wait_until)

    def ask_for_help(self, wait_until: float) -> bool:
        """Wait for a person to finish what the task's reset could not. False if it is cut short."""
        opening = f"{self._spec.name} needs a hand: {self._why_unready()}. It moves {HELD_S:g} s after that is mended"
        return self._await_ready(opening, wait_until)

    def return_servos(self, start_goals: Array, until: float) -> None:
        """No hand can move servos that hold, and to let go would drop the robot, so they go back by themselves.

        The task's reset knows the safe way. If it has none, they go slowly to the [1, actuators] `start_goals`.
        """
        self._say("the servos hold when stopped, so they return to the start pose by themselves")
        fastest = RETURN_SHARE * np.array([each.max_speed or 0.0 for each in self._spec.actuators])

        def straight_back(history: History) -> Array:
            speeds = (start_goals - history.commands[:, -1]) * self._spec.rate_hz
            return np.asarray(np.clip(speeds, -fastest, fastest))

        task = self._robot.task
        script = task.reset if task.reset(self._history).any() else straight_back
        run_reset(self._robot, self._ticks, self._clock, until, script)

    def _check_wiring(self, armed_within_s: float, wait_until: float) -> bool:
        """In an arming of its own, since a test push takes the robot from its start pose. False if it is cut short."""
        self._say(
            "a short test push will check the wiring: hold the robot at its start pose, with its driven joints free"
        )
        ticks = self._ticks
        most_armed_s = ticks.armed_s + armed_within_s
        for tries_left in reversed(range(WIRING_CHECK_TRIES)):
            if ticks.armed_s >= most_armed_s or not self._await_start_pose(wait_until):
                return False
            try:
                with no_collection(), ticks.arming():
                    until = self._clock.now() + most_armed_s - ticks.armed_s
                    if not check_wiring(self._spec, ticks, self._clock, until, may_be_held=tries_left > 0):
                        return False
                    ticks.brake()
                break
            except JointHeld as joint:
                self._say(f'"{joint}" did not move. Leave it free, and it is pushed again')
        return ticks.armed_s < most_armed_s

    def _await_start_pose(self, until: float) -> bool:
        opening = f"waiting for you to put {self._spec.name} at its start pose. It moves after {HELD_S:g} s there"
        return self._await_ready(opening, until)

    def _await_ready(self, opening: str, until: float) -> bool:
        """Wait, disarmed, until the robot has been ready for a while. False if told to leave, or out of time."""
        self._say(opening)
        self._ticks.begin()
        began = self._clock.now()
        remind_at = began + REMINDER_S
        last_unready = None
        ready_ticks = 0
        try:
            while ready_ticks < HELD_S * self._spec.rate_hz:
                if self._is_leaving() or self._clock.now() >= until:
                    return False
                self._ticks.sense()
                missing = self._ticks.missing_reading()
                ready_ticks = ready_ticks + 1 if not missing and self._robot.task.ready(self._history)[0] else 0
                if ready_ticks == 0 and self._clock.now() >= remind_at:
                    self._fault_if_waiting_is_futile(self._clock.now() - began)
                    words = missing or self._robot.task.waiting_for(self._history)
                    unready = words or unready_sensors(self._robot, self._ticks.trace, self._history.goal[0])
                    if unready != last_unready:
                        self._say(f"still waiting for the start pose: {self._why_unready()}")
                    last_unready = unready
                    remind_at += REMINDER_S
            return not self._is_leaving()
        finally:
            self.waited_s += self._clock.now() - began

    def _fault_if_waiting_is_futile(self, waited_s: float) -> None:
        readings, name = self._ticks.readings, self._spec.name
        # A limp servo reports its own position as the goal in force.
        if_limp = self._spec.servo_positions(readings.values, unsensed=self._spec.rest)
        is_holding = not np.allclose(readings.in_force[:, self._can_hold], if_limp[:, self._can_hold])
        if is_holding and self._servos_are_to_blame():
            raise StartPoseFault(
                f"the servos are holding {name} away from its start pose, so no hand can move it there: "
                f"{self._why_unready()}. Support it, switch their power off and on, and start again"
            )
        if waited_s >= PATIENCE_S:
            raise StartPoseFault(f"nobody put {name} at its start pose in {PATIENCE_S:g} s: {self._why_unready()}")

    def _servos_are_to_blame(self) -> bool:
        """Servos may well hold at the start pose, while a hand puts something else in its place."""
        held = np.array(self._spec.driven)[self._can_hold & self._spec.has_sensor]
        unready = unready_sensors(self._robot, self._ticks.trace, self._history.goal[0])
        # Where a servo has no sensor, no reading can take the blame for it.
        is_unsensed = not unready and (self._can_hold & ~self._spec.has_sensor).any()
        return bool(np.isin(held, unready).any() or is_unsensed)

    def _why_unready(self) -> str:
        # The task is asked of the live history, which has the readings' ages.
        if missing := self._ticks.missing_reading() or self._robot.task.waiting_for(self._history):
            return f"it waits for {missing}"
        return explain_unready(self._robot, self._ticks.trace, self._history.goal[0])
