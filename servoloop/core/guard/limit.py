"""What the Guard's limits have in common."""

from enum import IntEnum


class Trip(IntEnum):
    NONE = 0
    NON_FINITE = 1
    STALE = 2
    STALL = 3
    DEAD_ENCODER = 4
    RUNAWAY = 5
