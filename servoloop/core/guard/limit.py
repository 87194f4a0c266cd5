"""The two kinds of limit in the Guard: those that change a command, and those that trip."""

from enum import IntEnum
from typing import Protocol

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.history import History
from servoloop.core.plant import Readings


class Trip(IntEnum):
    """Why the Guard has stopped a robot. Checkpoints store these numbers."""

    NONE = 0
    NON_FINITE = 1
    STALE = 2
    STALL = 3
    DEAD_ENCODER = 4
    RUNAWAY = 5


class CommandLimit(Protocol):
    """A limit that changes a command."""

    applies: bool
    """Whether this robot has anything for it to limit."""

    def apply(self, commands: Array, history: History) -> Array:
        """The [batch, actuators] commands, within this limit, as a new array."""


class TripCheck(Protocol):
    """A limit that stops the robot."""

    trip: Trip

    def explain(self, channel: int) -> str:
        """The trip in words. `channel` is the column in which the check found it."""


class ReadingCheck(TripCheck, Protocol):
    """A TripCheck that sees every new reading."""

    applies: bool
    """Whether this robot has anything for it to watch."""

    def find(self, readings: Readings, applied: Array, history: History) -> Mask:
        """[batch, channel]: where it trips. `applied` led to the readings, which are not yet in `history`."""

    def memory(self) -> dict[str, Array]:
        """The [batch, ...] arrays that it keeps from tick to tick, by name. They are zero for a new robot."""


def clip(values: Array, least: Array, most: Array) -> Array:
    """As `np.clip`, which is several times slower on arrays this small."""
    return np.asarray(np.minimum(np.maximum(values, least), most))
