"""The real-time loop: arms a robot for one episode at a time, to check it, reset it, act, and bring it to rest."""

import math
from collections.abc import Callable

import numpy as np

from servoloop.controller.log import Episode
from servoloop.controller.nudge import Held, nudge
from servoloop.controller.realtime import no_collection
from servoloop.controller.ticks import LONGEST_BRAKE_S, THE_ROBOT, Ticks
from servoloop.core.arrays import Array
from servoloop.core.clock import Clock
from servoloop.core.errors import Fault
from servoloop.core.plant import Plant
from servoloop.core.robot import Robot
from servoloop.core.steps import Ending, Phase, Row

CALM_S = 0.2
HELD_S = 1.0
NUDGES_BY_HAND = 3

Act = Callable[[Array], Array]
Watch = Callable[[Row, Array], None]
"""Sees each step's Row and the observation that it led to. It may end the episode, by setting the Row's `ended`."""


class Loop:
    def __init__(
        self, robot: Robot, plant: Plant, clock: Clock, record: Callable[[Row], None], check: Callable[[], None]
    ) -> None:
        """`record` and `check` are as `Ticks` takes them."""
        self.ticks = Ticks(robot, plant, clock, record, check)
        self._spec, self._task, self._clock, self._stepper = robot.spec, robot.task, clock, self.ticks.stepper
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
    ) -> Episode | None:
        """Arm, reset, act, bring the robot to rest, and disarm. None if a time limit cut the episode short.

        Both limits leave out any wait for a hand. Acting stops at the first, and the robot is disarmed by the second.
        """
        by_hand, before_s = self._spec.episode.reset_by_hand, self.ticks.armed_s
        if self.leaving:
            return None
        room_s = armed_within_s - LONGEST_BRAKE_S - 4 * self._spec.period_s
        self.ticks.number_next(version)
        if by_hand and not (self._check_directions_by_hand(room_s) and self._await_hand()):
            return None
        began = self._clock.now() - (self.ticks.armed_s - before_s)
        until, reset_until = began + min(act_within_s, room_s), began + room_s
        with no_collection(), self.ticks.arming():
            if not self._check_directions(reset_until):
                return None  # Neither the reset nor the brake may use a motor that could be reversed.
            if by_hand:
                self._fill_history()
            ready = by_hand or self._reset(until)
            if result := self._act(act, phase, until, watch) if ready else None:
                self.finished.append(result)
            if by_hand or not self._reset(until=reset_until):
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
        """False if told to leave first."""
        self.ticks.begin()
        calm = 0
        while calm < HELD_S * self._spec.rate_hz and not self.leaving:
            self.ticks.sense()
            calm = calm + 1 if self._task.ready(self._stepper.history)[0] else 0
        return not self.leaving

    def _fill_history(self) -> None:
        """With real readings, so that the log holds all that the first observation needs."""
        for _ in range(self._spec.episode.history):
            self.ticks.send(Phase.RESET, np.zeros_like(self._stepper.applied))
            self.ticks.sense()

    def _check_directions(self, until: float, may_be_held: bool = False) -> bool:
        """Nudge each drive that has travel limits, once a run. False if `until` comes first."""
        while self.ticks.unchecked:
            for command in nudge(self._spec, self.ticks.unchecked[-1], self._stepper, may_be_held):
                if self._clock.now() >= until:
                    return False
                self.ticks.send(Phase.RESET, command)
                self.ticks.sense()
            self.ticks.unchecked.pop()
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
        self.say("now put the robot back at its start pose")
        return self.ticks.armed_s < spent_by

    def _reset(self, until: float) -> bool:
        """Run the task's reset until the robot is calm at its start pose. False if `until` comes first."""
        give_up_at = self._clock.now() + self._spec.episode.reset_s
        calm, enough = 0, max(CALM_S * self._spec.rate_hz, self._spec.episode.history)
        while calm < enough:
            if self._clock.now() >= until:
                return False
            if self._clock.now() >= give_up_at:
                raise Fault(f"the reset did not reach the start pose in {self._spec.episode.reset_s:g} s")
            self.ticks.send(Phase.RESET, self._task.reset(self._stepper.history))
            self.ticks.sense()
            calm = calm + 1 if self._task.ready(self._stepper.history)[0] else 0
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
