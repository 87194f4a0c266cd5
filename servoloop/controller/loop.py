"""The real-time loop: arms a robot for one episode at a time, to check it, reset it, act, and bring it to rest."""

import math
from collections.abc import Callable

import numpy as np

from servoloop.controller.hand_reset import HandReset
from servoloop.controller.leading.person import Person
from servoloop.controller.preflight.wiring_check import check_wiring
from servoloop.controller.scripted_reset import run_reset
from servoloop.controller.stance import Stance
from servoloop.controller.stopping.braking import longest_brake_s
from servoloop.controller.ticks import ONLY_ROBOT, TickRunner
from servoloop.core.arrays import Array
from servoloop.core.plant import Plant
from servoloop.core.robot import Robot
from servoloop.core.stepper import StepScore
from servoloop.formats.episodes import Episode
from servoloop.formats.log_row import Ending, LogRow, Phase
from servoloop.system.clock import Clock
from servoloop.system.garbage import no_collection

SPARE_TICKS = 4
"""Kept back from a limit on the time armed, beside the longest braking, for arming and disarming."""

Act = Callable[[Array], Array]
"""The [1, actuators] action for a [1, observations] observation."""
Watch = Callable[[LogRow, Array], None]
"""Sees each step's LogRow and the observation that it led to. It may end the episode, by setting the row's `ended`."""


class Loop:
    """Runs episodes on one robot. `record` and `check` are as `TickRunner` takes them."""

    def __init__(
        self, robot: Robot, plant: Plant, clock: Clock, record: Callable[[LogRow], None], check: Callable[[], None]
    ) -> None:
        self.ticks = TickRunner(robot, plant, clock, record, check)
        self.rng = np.random.default_rng(0)
        """Draws the goals."""
        self.finished: list[Episode] = []
        """The episodes that ran to their end, even if the reset after one was interrupted."""
        self.goal: Array | None = None
        """Stands in for the goals that the task would draw. Another thread may set it, and `leaving`."""
        self.leaving = False
        """Ends the episode in an orderly way."""
        self.endless = False
        """Episodes have no time limit."""
        self.on_target = False
        self.person: Person | None = None
        """At a leader arm. `check` must call their `poll`."""
        self.say: Callable[[str], None] = lambda _: None
        """Tells the operator something, without waiting."""
        self._robot = robot
        self._spec = robot.spec
        self._clock = clock
        self._stepper = self.ticks.stepper
        parts = (robot, self.ticks, clock, lambda text: self.say(text), lambda: self.leaving)
        self._hand = HandReset(*parts)
        self._needs_hand = False
        self._stance = Stance(*parts, self._hand.servos_hold) if robot.spec.has_stance else None

    @property
    def episode_steps(self) -> int:
        return self._spec.episode_steps

    @property
    def waited_s(self) -> float:
        """For how long it has waited disarmed for a hand, in all."""
        return (self._stance or self._hand).waited_s

    def episode(
        self,
        act: Act | None,
        phase: Phase,
        version: int,
        act_within_s: float = math.inf,
        armed_within_s: float = math.inf,
        watch: Watch | None = None,
        ends_within_s: float = math.inf,
        settle: Act | None = None,
    ) -> Episode | None:
        """Arm, reset, act, bring the robot to rest, and disarm. None if a time limit cut the episode short.

        Acting stops at `act_within_s`, and the robot is disarmed by `armed_within_s`. Both leave out any disarmed
        wait for a hand. Waiting and acting alike stop at `ends_within_s`. `settle` is the policy that ends a walk.
        With no `act`, the person takes every step.
        """
        if self.leaving:
            return None
        self.ticks.start_episode_rows(version)
        moving_s = armed_within_s - longest_brake_s(self._spec) - SPARE_TICKS * self._spec.period_s
        ends_at = self._clock.now() + ends_within_s

        armed_before_s = self.ticks.armed_s
        may_arm = self._await_hand(armed_within_s=moving_s, wait_until=ends_at)
        while may_arm:
            began = self._clock.now() - (self.ticks.armed_s - armed_before_s)  # Earlier armings count too.
            move_until = began + moving_s
            act_until = min(began + act_within_s, move_until, ends_at)
            self._needs_hand = False
            episode = self._run_armed(act, phase, act_until, move_until, watch, settle)
            if not self._needs_hand:
                return episode
            may_arm = self._hand.ask_for_help(ends_at)
        return None

    def _run_armed(
        self,
        act: Act | None,
        phase: Phase,
        act_until: float,
        move_until: float,
        watch: Watch | None,
        settle: Act | None,
    ) -> Episode | None:
        """One arming. It ends early, with `_needs_hand` set, if the reset cannot get the robot ready alone."""
        episode = None
        try:
            with no_collection(), self.ticks.arming():
                if not check_wiring(self._spec, self.ticks, self._clock, move_until):
                    return None  # Neither the reset nor the brake may use a motor that could be reversed.
                is_ready = self._go_to_start(act_until)
                if self._needs_hand:
                    return None
                start_commands = self._stepper.applied.copy()
                episode = self._act(act, phase, act_until, watch) if is_ready and not self.leaving else None
                if episode:
                    self.finished.append(episode)
                if self._stance:
                    self._stance.come_to_rest(settle if is_ready else None, move_until)
                else:
                    self._bring_to_rest(start_commands, move_until)
            if episode and self.person:
                self.person.review(self.ticks)
        finally:
            if episode and self.person:  # They may have marked it while the robot came to rest.
                self.finished[-1] = episode = self.person.newest or episode
        return episode

    def shadow(self, act: Act, seconds: float) -> None:
        """Read and infer, and never arm."""
        self.ticks.begin()
        try:
            self._stepper.begin_episode(ONLY_ROBOT, self.rng)
            with no_collection():
                while self.ticks.ticker.tick * self._spec.period_s < seconds and not self.leaving:
                    self._take_goal()
                    self.ticks.make_row(Phase.SHADOW, act(self._stepper.observe()))
                    self.ticks.sense()
        finally:
            self.ticks.flush()

    def _await_hand(self, armed_within_s: float, wait_until: float) -> bool:
        """Wait until the robot may be armed. False if that is cut short."""
        if self._stance:
            return self._stance.await_upright(armed_within_s, wait_until)
        return not self._spec.episode.reset_by_hand or self._hand.prepare(armed_within_s, wait_until)

    def _go_to_start(self, until: float) -> bool:
        """False if `until` comes before the robot is at its start pose."""
        if self._stance:
            return self._stance.await_standing(until)
        if not self._spec.episode.reset_by_hand:
            is_done = run_reset(self._robot, self.ticks, self._clock, until)
            self._needs_hand = is_done and not self._robot.task.ready(self._stepper.history)[0]
            return is_done and not self._needs_hand
        # It is there already. Fill the history, so that the log holds all that the first observation needs.
        for _ in range(self._spec.episode.history):
            self.ticks.send(Phase.RESET, np.zeros_like(self._stepper.applied))
            self.ticks.sense()
        return True

    def _act(self, act: Act | None, phase: Phase, until: float, watch: Watch | None) -> Episode | None:
        """Let the policy or the person act until the episode ends. None if it was cut short."""
        stepper, person = self._stepper, self.person
        stepper.begin_episode(ONLY_ROBOT, self.rng)
        self._take_goal()
        if person:
            person.begin_episode(self.ticks.episodes_begun, phase, stepper.history)
        total_reward = 0.0
        phases = set()
        while True:
            self._take_goal()
            row = self._send_action(act, phase)
            phases.add(row.phase)
            self.ticks.sense()
            score = stepper.score()
            row.reward = float(score.reward[0])
            total_reward += row.reward
            self.on_target = bool(score.on_target[0])
            row.ended = self._ending(score, until)
            if row.ended in (Ending.TERMINATED, Ending.TRUNCATED):
                row.success = row.ended == Ending.TRUNCATED and bool(stepper.has_held_target[0])
            if watch:
                watch(row, stepper.observe())
            if row.ended:
                break
        if person:
            person.end_episode()
        self.on_target = False
        if row.success is None:
            return None
        acted = phase if phase in phases else Phase.PERSON
        episode = Episode(row.policy_version, acted, total_reward, row.success, had_help=Phase.PERSON in phases)
        if person:
            person.note_result(episode)
        return episode

    def _send_action(self, act: Act | None, phase: Phase) -> LogRow:
        """The person's action if they give one, and otherwise the policy's."""
        by_policy = act(self._stepper.observe()) if act else None
        by_person = self.person.action(phase, self._stepper.history) if self.person else None
        if by_person is None:
            assert by_policy is not None
            row = self.ticks.send(phase, by_policy)
        else:
            row = self.ticks.send(Phase.PERSON, by_person)
            if by_policy is not None:
                row.overridden = by_policy[0].tolist()
        if self.person:
            self.person.note_step(row)
        return row

    def _take_goal(self) -> None:
        if (goal := self.goal) is not None:
            self._stepper.history.goal[0] = goal

    def _ending(self, score: StepScore, until: float) -> Ending | None:
        if score.terminated[0]:
            return Ending.TERMINATED
        if (score.truncated[0] and not self.endless) or (self.person and self.person.ends_episode):
            return Ending.TRUNCATED
        if self.leaving or self._clock.now() >= until:
            return Ending.STOPPED
        return None

    def _bring_to_rest(self, start_commands: Array, until: float) -> None:
        """Back at the start pose, where the robot can get there by itself in time. Otherwise it brakes."""
        if not self._spec.episode.reset_by_hand:
            is_at_rest = run_reset(self._robot, self.ticks, self._clock, until)
            if not is_at_rest:
                self.ticks.brake()
        elif self._hand.servos_hold and not self.leaving:
            self._hand.return_servos(start_commands, until)
        else:
            self.ticks.brake()
