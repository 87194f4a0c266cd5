"""Visits: a small sample of the histories that a policy has acted on, from which its probes are made."""

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.history import History
from servoloop.core.robot import Robot

SAMPLE_NUMBERS = 12_000
"""The random sample holds about this many numbers, within the bounds on its rows."""
FEWEST_ROWS, MOST_ROWS = 128, 512
WAITING_NUMBERS = 500_000
"""Histories are gathered until they hold this many numbers, and then thinned."""


class Visits:
    """It keeps a random sample of the histories off target and another of those on target, since either may be rare.
    Of each kind it also keeps those with the highest and the lowest reward, reading, command, goal and observation."""

    def __init__(self, robot: Robot) -> None:
        self._robot, self._rng = robot, np.random.default_rng(0)
        spec = robot.spec
        width = spec.episode.history * (1 + len(spec.sensors) + len(spec.actuators)) + len(robot.task.observations)
        self._off_target_rows = int(np.clip(SAMPLE_NUMBERS // width, FEWEST_ROWS, MOST_ROWS))
        self._most_waiting = WAITING_NUMBERS // width
        self._waiting = 0
        self._parts = [History.empty(spec, 0, len(robot.task.goals))]
        # Each history draws a ticket, and the lowest stay. The sample is then even, however often it is thinned.
        self._tickets = [np.zeros(0)]

    def add(self, histories: History) -> None:
        rows = len(histories.times)
        self._parts.append(histories[np.arange(rows)])  # A copy, since the Stepper's own changes with each tick.
        self._tickets.append(self._rng.random(rows))
        self._waiting += rows
        if self._waiting > self._most_waiting:
            self._thin()

    def sample(self) -> History:
        if self._waiting:
            self._thin()
        return self._parts[0]

    def _thin(self) -> None:
        task = self._robot.task
        histories = History.joined(self._parts)
        tickets = np.concatenate(self._tickets)
        newest = (histories.values[:, -1], histories.commands[:, -1], histories.goal)
        computed = (task.where_defined(name, histories) for name in ("observe", "reward"))
        features = np.nan_to_num(np.column_stack([*newest, *computed]))
        on_target = task.where_defined("on_target", histories) > 0
        chosen: list[Array] = []
        for kind, count in ((~on_target, self._off_target_rows), (on_target, self._off_target_rows // 2)):
            if len(rows := np.flatnonzero(kind)):
                chosen.append(rows[np.argsort(tickets[rows])[:count]])
                chosen += [rows[features[rows].argmin(axis=0)], rows[features[rows].argmax(axis=0)]]
        kept = np.unique(np.concatenate(chosen))
        self._parts = [histories[kept]]
        self._tickets = [tickets[kept]]
        self._waiting = 0
