"""Trace: the last seconds of readings and commands, for judgements that need more than a History holds."""

import math
from collections import deque
from itertools import islice

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.history import History

LENGTH_S = 8.0


class Trace:
    """Arrays are [tick, ...], newest last. `commands[k]` was applied just before reading k."""

    def __init__(self, rate_hz: float) -> None:
        self._ticks: deque[tuple[float, Array, Array]] = deque(maxlen=max(2, math.ceil(LENGTH_S * rate_hz)))

    def __len__(self) -> int:
        return len(self._ticks)

    def clear(self) -> None:
        self._ticks.clear()

    def add(self, history: History) -> None:
        """Keep the newest tick of the one robot in `history`."""
        self._ticks.append((history.times[0, -1], history.values[0, -1].copy(), history.commands[0, -1].copy()))

    def last(self, ticks: int) -> tuple[Array, Array, Array]:
        """The times, values and commands of at most that many ticks."""
        times, values, commands = zip(*islice(reversed(self._ticks), ticks), strict=True)
        return np.array(times[::-1]), np.array(values[::-1]), np.array(commands[::-1])


def impulse(times: Array, commands: Array, at: Array) -> Array:
    """The integral of one actuator's commands, from the first reading until each time in `at`."""
    sent = np.concatenate([[0.0], np.cumsum(commands[1:] * np.diff(times))])
    return np.asarray(np.interp(at, times, sent))
