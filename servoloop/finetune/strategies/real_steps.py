"""RealSteps: follows the run's log as it grows, and hands out each of the robot's transitions once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from servoloop.core.arrays import Array
from servoloop.finetune.selection_file import SelectionFile
from servoloop.finetune.strategies.state import FinetuneState
from servoloop.formats.data.checks import has_values
from servoloop.formats.data.copies import data_logs
from servoloop.formats.data.steps import data_steps
from servoloop.formats.log_row import Phase
from servoloop.formats.recording import Recording
from servoloop.formats.transitions import Transitions, find_transitions

UNSETTLED_ROWS = 3
"""Whether a row's successor is usable shows only so many rows on, so the newest rows wait."""
OF_AN_EARLIER_RUN = 0
"""The episode that the steps of `--data` are handed out with. The run's own count from 1."""


class RealSteps:
    """Only steps of the robot as it is now: those from before a drift stay in the log, but are not handed out.

    Training is shown each one too, since an exported policy is checked on states that the robot has been in.
    """

    def __init__(self, state: FinetuneState, phases: Sequence[Phase]) -> None:
        self._state, self._phases = state, phases
        self._log, self._robot = state.log, state.robot
        self._earlier_logs = data_logs(state.run, state.settings.data)
        self.first_episode = 1
        self._first_row = 1
        self._next_row = 1
        if SelectionFile.load(state.run).first_episode > 1:
            self.start_over()

    def start_over(self) -> None:
        """Go back to the first episode since the robot changed, and drop the logs of `--data`."""
        self.first_episode = SelectionFile.load(self._state.run).first_episode
        self._first_row = self._log.first_step_of(self.first_episode)
        self._next_row = self._first_row
        self._earlier_logs = []

    def skip_to_end(self) -> None:
        self._next_row = self._log.count() + 1

    def of_earlier_runs(self) -> Iterator[Transitions]:
        """Those that `--data` names."""
        training = self._state.training
        for steps in data_steps(self._earlier_logs, self._robot, imitates_policies=not training.collector.simulates):
            training.policies.note_real(steps.history)
            yield replace(steps, episode=np.full_like(steps.episode, OF_AN_EARLIER_RUN))

    def take_new(self) -> Transitions | None:
        """Those that have arrived since the last call."""
        first_needed = max(1, self._next_row - self._robot.spec.episode.history)
        steps = self._log.steps(first_needed)
        first_unsettled = first_needed + len(steps) - UNSETTLED_ROWS
        if first_unsettled <= self._next_row:
            return None
        found = find_transitions(steps, self._robot, self._phases)
        is_new = (found.row >= self._next_row) & (found.row < first_unsettled)
        self._next_row = first_unsettled
        if not is_new.any():
            return None
        new = found[is_new]
        self._state.training.policies.note_real(new.history)
        return new

    def recent(self, seconds: float) -> Recording:
        """The raw rows of the last `seconds` of each log, resets included, but of no log that lacks a sensor."""
        rows = round(seconds * self._robot.spec.rate_hz)
        columns = [f"value.{name}" for name in self._robot.spec.sensor_names]
        whole = [log for log in self._earlier_logs if all(has_values(log, column) for column in columns)]
        earlier = [log.steps(log.count() - rows) for log in whole]
        own = self._log.steps(max(self._first_row, self._log.count() - rows))
        return Recording.joined([*earlier, own])


def unit_actions(state: FinetuneState, transitions: Transitions) -> Array:
    """[step, action] The actions, on the actor's scale from -1 to 1."""
    return np.clip(state.training.collector.signature.to_unit(transitions.proposed), -1, 1)
