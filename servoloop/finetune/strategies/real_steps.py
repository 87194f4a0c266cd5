"""Follows a log as it grows, and hands out each of its transitions once."""

from collections.abc import Sequence
from dataclasses import fields

from servoloop.core.robot import Robot
from servoloop.formats.log import Log
from servoloop.formats.log_row import Phase
from servoloop.formats.transitions import Transitions, find_transitions


class LogFollower:
    def __init__(self, log: Log, robot: Robot, phases: Sequence[Phase]) -> None:
        self._log, self._robot, self._phases = log, robot, phases
        self.next_row = 1

    def take(self) -> Transitions | None:
        """Those that have arrived since the last call."""
        first = max(1, self.next_row - self._robot.spec.episode.history)
        steps = self._log.steps(first)
        # Whether a row's successor is usable shows only three rows on, so the last three wait.
        settled = first + len(steps) - 3
        if settled <= self.next_row:
            return None
        found = find_transitions(steps, self._robot, self._phases)
        new, self.next_row = (found.row >= self.next_row) & (found.row < settled), settled
        return Transitions(*(getattr(found, each.name)[new] for each in fields(found))) if new.any() else None
