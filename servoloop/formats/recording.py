"""Recording: consecutive rows of a log, read by column, and where they have gaps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.spec import RobotSpec

ON_TIME_TICKS = 0.5
"""A reading is on time if it comes within this much of one tick after the reading before."""


class Recording:
    """Consecutive rows of a log. `names` are those of its columns."""

    def __init__(self, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        self._names = list(names)
        self._cells = np.array(rows, dtype=object).reshape(len(rows), len(names))

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, rows: Mask) -> "Recording":
        """Some of its rows. Those that are left out make gaps, as missed ticks do."""
        return Recording(self._names, self._cells[rows].tolist())

    @classmethod
    def joined(cls, parts: Sequence["Recording"]) -> "Recording":
        """All the parts' rows. Ticks do not follow on from one log to the next, so nothing is computed across them."""
        names = list(dict.fromkeys(name for part in parts for name in part._names))
        return cls(names, [row for part in parts for row in part._cells_or_none(names)])

    def column(self, name: str) -> Array:
        """[row] Python objects, as they were stored."""
        return self._cells[:, self._names.index(name)]

    def group(self, field: str, names: Sequence[str]) -> Array:
        """[row, name] numbers, from the columns FIELD.NAME. NaN is stored as NULL, and comes back as NaN."""
        indices = [self._names.index(f"{field}.{name}") for name in names]
        return self._cells[:, indices].astype(np.float64)

    def optional_group(self, field: str, names: Sequence[str]) -> Array:
        """The same, with NaN for the columns that a log of an earlier format lacks."""
        return self._cells_or_none([f"{field}.{name}" for name in names]).astype(np.float64)

    def ages(self, spec: RobotSpec) -> Array:
        """[row, sensors]. Rows of format 1 have none, and each of their readings was of its own tick."""
        return np.nan_to_num(self.optional_group("age", spec.sensor_names))

    def unbroken(self, spec: RobotSpec, before: int, after: int, sound: Mask | None = None) -> Mask:
        """[row]: whether every tick is there and on time, from `before` rows back to `after` rows on.

        With the [row] mask `sound`, each of those rows but the last must also be in it.
        """
        leads_on = self._is_followed_by_next_tick(spec)
        if sound is not None:
            leads_on = leads_on & sound[:-1]
        breaks_so_far = np.cumsum([0, *~leads_on])
        row = np.arange(len(self))
        first, last = row - before, row + after
        is_inside = (first >= 0) & (last < len(self))
        has_no_break = breaks_so_far.take(first, mode="clip") == breaks_so_far.take(last, mode="clip")
        return np.asarray(is_inside & has_no_break)

    def lost_writes(self, spec: RobotSpec) -> Mask:
        """[row]: whether its command never arrived, so that the next reading shows an earlier one still in force."""
        sent = spec.to_outputs(self.group("applied", spec.actuator_names))
        in_force = np.rint(self.group("in_force", spec.actuator_names) / spec.per_output)
        lost = np.zeros(len(self), dtype=bool)
        for name in spec.buses:
            if own := spec.actuators_on(name):
                lost |= self._lost_on_one_bus(spec.part(name), sent[:, own], in_force[:, own])
        return lost

    def _lost_on_one_bus(self, spec: RobotSpec, sent: Array, in_force: Array) -> Mask:
        """[row], from that bus's part of the robot, and its [row, actuators] outputs."""
        is_shown_next = (in_force[1:] == sent[:-1]).all(axis=1)
        is_unchanged_next = (in_force[1:] == in_force[:-1]).all(axis=1)

        # A drive's watchdog ends any longer stretch, so that one is a bus that does not report its outputs.
        watchdog_ticks = spec.bus.watchdog_ms / 1000 * spec.rate_hz
        longest_stretch = np.inf if spec.positional.any() else watchdog_ticks + 1

        lost = np.zeros(len(self), dtype=bool)
        for start, end in _stretches(is_unchanged_next & ~is_shown_next):
            # The commands before and after a stretch of lost ones show on time. On a board that merely reports its
            # outputs late, or limits them, they would not. Beyond the ends of these rows, the worst is assumed.
            is_shown_before = start == 0 or is_shown_next[start - 1]
            is_shown_after = end == len(is_shown_next) or is_shown_next[end]
            lost[start:end] = is_shown_before and is_shown_after and end - start <= longest_stretch
        return lost

    def _cells_or_none(self, names: Sequence[str]) -> Array:
        """[row, name]"""
        cells = np.full((len(self), len(names)), None, dtype=object)
        for index, name in enumerate(names):
            if name in self._names:
                cells[:, index] = self.column(name)
        return cells

    def _is_followed_by_next_tick(self, spec: RobotSpec) -> Mask:
        """[row − 1]: whether the next row is the next tick of the same episode, and came on time."""
        is_next_tick = np.diff(self.column("tick")) == 1
        is_same_episode = np.diff(self.column("episode")) == 0
        elapsed_ticks = np.diff(self.column("time_s")) / spec.period_s
        is_on_time = np.abs(elapsed_ticks - 1) < ON_TIME_TICKS
        return np.asarray(is_next_tick & is_same_episode & is_on_time)


def _stretches(mask: Mask) -> Array:
    """[stretch, 2]: where each run of True starts, and the index after its last."""
    padded = np.concatenate([[False], mask, [False]])
    return np.flatnonzero(np.diff(padded)).reshape(-1, 2)
