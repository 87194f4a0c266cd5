"""Trace: the last seconds of readings and commands, for judgements that need more than a History holds."""

import math
from collections import deque
from itertools import islice
from typing import NamedTuple

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.history import History

LENGTH_S = 8.0


class RecentTicks(NamedTuple):
    """Newest last."""

    times: Array
    """[tick]"""
    values: Array
    """[tick, sensors]"""
    commands: Array
    """[tick, actuators]: `commands[k]` was applied just before reading k."""


class Trace:
    """Of one robot."""

    def __init__(self, rate_hz: float) -> None:
        self._ticks: deque[tuple[float, Array, Array]] = deque(maxlen=max(2, math.ceil(LENGTH_S * rate_hz)))

    def __len__(self) -> int:
        return len(self._ticks)

    def clear(self) -> None:
        self._ticks.clear()

    def add(self, history: History) -> None:
        """Keep the newest tick of the one robot in `history`."""
        self._ticks.append((history.times[0, -1], history.values[0, -1].copy(), history.commands[0, -1].copy()))

    def last(self, ticks: int) -> RecentTicks:
        """At most that many ticks."""
        newest_first = list(islice(reversed(self._ticks), ticks))
        times, values, commands = zip(*reversed(newest_first), strict=True)
        return RecentTicks(np.array(times), np.array(values), np.array(commands))


def midpoints(array: Array) -> Array:
    """[tick − 1, ...]: halfway between each of a [tick, ...] array's ticks and the next."""
    return np.asarray((array[1:] + array[:-1]) / 2)


def impulse(times: Array, commands: Array, at: Array) -> Array:
    """The integral of one actuator's commands, from the first reading until each time in `at`."""
    sent = np.concatenate([[0.0], np.cumsum(commands[1:] * np.diff(times))])
    return np.asarray(np.interp(at, times, sent))
