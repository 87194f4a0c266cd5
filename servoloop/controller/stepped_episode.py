"""SteppedEpisode: one episode whose actions come from a learner outside the loop, which gets only valid transitions."""

from collections import deque
from typing import Any, Protocol

import numpy as np

from servoloop.controller.loop import Loop
from servoloop.core.arrays import Array
from servoloop.core.robot import Robot
from servoloop.formats.log_row import Ending, LogRow, Phase
from servoloop.system.clock import Clock

ANSWER_SHARE = 0.5
"""An action must come within this share of a tick."""
STILL_S = 0.3
"""The first observation is given once the robot has been still for this long."""
SETTLE_S = 3.0
"""The longest wait for the robot to be still, or to be back at its start pose."""
HOLD_S = 1.0
"""How long the robot is held at its start pose for the first action. After that it waits disarmed."""
SAME_COUNTS = 3.5
"""Two poses are the same if each encoder agrees to within this."""


class ActionSource(Protocol):
    orders: deque[dict[str, Any]]
    """Each has an `episode`, and either an `action` or the `seed` of a new episode."""

    def listen(self, wait_s: float = 0.0) -> None:
        """Add to `orders`."""

    def tell(self, **message: Any) -> None: ...


class SteppedEpisode:
    """Tells the learner the first `obs`, and then each step. One that is not valid is told as `void`, and is the last.

    A step is valid if its action answered its observation in time and reached the robot, and the next reading came one
    tick later. The first action alone may take any time, since libraries reset first and learn afterwards: the robot
    waits at its start pose, where the first observation stays valid. If it does not come back to just that pose, as
    when a hand places it, the first step is told as `displaced`. To end there would only begin the same wait again.
    """

    def __init__(self, loop: Loop, robot: Robot, clock: Clock, learner: ActionSource, number: int) -> None:
        self._loop, self._clock, self._learner, self._number = loop, clock, learner, number
        self._spec, self._task = robot.spec, robot.task
        self._ticks = loop.ticks
        self._history = loop.ticks.stepper.history
        self._start: Array | None = None
        """The pose of the first observation."""
        self._has_begun = False
        self._is_over = False
        self._is_answered = False
        """Whether this tick's action came in time."""
        self._reports_commands = False
        self._acted_at_tick = 0
        self._is_displaced = False

    def play(self, seed: int) -> None:
        while not self._is_over and not self._is_abandoned():
            self._loop.rng = np.random.default_rng(seed)  # So that each arming draws the same goal.
            self._loop.episode(self._act, Phase.POLICY, 0, watch=self._watch)
            self._ticks.wait_disarmed(until=lambda: self._is_over or self._has_action() or self._is_abandoned())

    def _act(self, obs: Array) -> Array:
        self._is_answered = self._await_action() if self._has_begun else self._await_first_action()
        self._acted_at_tick = self._ticks.ticker.tick
        if not self._is_answered:
            return np.zeros((1, len(self._spec.actuators)))
        self._has_begun = True
        return np.array([self._learner.orders.popleft()["action"]], dtype=np.float64)

    def _watch(self, row: LogRow, obs: Array) -> None:
        if self._is_answered and self._is_valid(row):
            outcome = {"reward": row.reward, "ended": row.ended, "success": bool(row.success), "applied": row.applied}
            self._tell(obs=obs[0].tolist(), displaced=self._is_displaced, **outcome)
            self._is_displaced = False
            self._is_over = row.ended is not None
            return
        row.ended = row.ended or Ending.STOPPED
        if self._has_begun:
            self._is_over = True
            self._tell(void=True)

    def _await_action(self) -> bool:
        until = self._clock.now() + ANSWER_SHARE * self._spec.period_s
        while not (self._has_action() or self._is_abandoned()) and self._clock.now() < until:
            self._learner.listen(until - self._clock.now())
        # The loop itself may have been held up.
        return self._has_action() and self._clock.now() < until + ANSWER_SHARE * self._spec.period_s / 2

    def _await_first_action(self) -> bool:
        by_hand = self._spec.episode.reset_by_hand  # Then nothing can hold the robot, once it is armed.
        if self._start is None:
            if not by_hand:
                self._settle()
            self._start = self._pose()
            self._tell(obs=self._ticks.stepper.observe()[0].tolist())
            if self._await_action():
                return True
        has_action = self._has_action()
        until = self._clock.now()
        if not by_hand:
            until += SETTLE_S if has_action else HOLD_S
        while not (has_action and self._is_same(self._pose() - self._start)):
            if self._is_abandoned() or self._clock.now() >= until:
                self._is_displaced = has_action and not self._is_abandoned()
                return self._is_displaced
            self._hold()
            if not has_action and self._has_action():
                has_action = True
                until = self._clock.now() + SETTLE_S
        return True

    def _settle(self) -> None:
        poses = deque([self._pose()], maxlen=max(2, round(STILL_S * self._spec.rate_hz)))
        until = self._clock.now() + SETTLE_S
        while self._clock.now() < until and not self._is_abandoned():
            if len(poses) == poses.maxlen and self._is_same(np.ptp(poses, axis=0)):
                return
            self._hold()
            poses.append(self._pose())

    def _hold(self) -> None:
        self._ticks.send(Phase.RESET, self._task.reset(self._history))
        self._ticks.sense()

    def _pose(self) -> Array:
        """[tick, encoder] counts. The history holds several ticks, so the same pose has the same speeds."""
        encoders = self._spec.encoders
        return np.asarray(self._history.values[0][:, encoders] / self._spec.per_count[encoders])

    @staticmethod
    def _is_same(difference: Array) -> bool:
        return bool((np.abs(difference) <= SAME_COUNTS).all())

    def _is_valid(self, row: LogRow) -> bool:
        spec, readings = self._spec, self._ticks.readings
        took_ticks = (readings.time_s[0] - row.time_s) / spec.period_s
        is_next_tick = self._ticks.ticker.tick == self._acted_at_tick + 1 and abs(took_ticks - 1) < 0.5
        sent = spec.to_outputs(np.array(row.applied))
        before = np.rint(np.array(row.in_force) / spec.per_output)
        after = np.rint(readings.in_force[0] / spec.per_output)
        # Some robots report their commands late, or clamp them. Only one that has just shown a command can lose one.
        was_lost = self._reports_commands and (after == before).all() and (after != sent).any()
        if (sent != before).any():
            self._reports_commands = bool((after == sent).all())
        return bool(is_next_tick and not was_lost)

    def _has_action(self) -> bool:
        orders = self._learner.orders
        return bool(orders) and orders[0]["episode"] == self._number

    def _is_abandoned(self) -> bool:
        return self._loop.leaving or any(order["episode"] > self._number for order in self._learner.orders)

    def _tell(self, **message: Any) -> None:
        self._learner.tell(episode=self._number, **message)
