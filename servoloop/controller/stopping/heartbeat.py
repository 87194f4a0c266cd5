"""Heartbeat: what the loop and its StopWatchdog share, in memory, so that neither ever waits for the other."""

import math
import mmap
import os
from enum import IntEnum

import numpy as np

from servoloop.core.spec import RobotSpec

RECENT_S = 1.0
"""The watchdog brakes by so much of the robot's latest motion."""


class Stage(IntEnum):
    WATCHING = 0
    STOPPING = 1
    """The watchdog has the port."""
    STOPPED = 2
    ENDING = 3
    """The loop never noticed, so the watchdog reports for it and ends its process."""


def open_heartbeat(descriptor: int, spec: RobotSpec) -> np.void:
    """`descriptor` is from `memory_file`. Times are on the monotonic clock, which all processes share."""
    sensors, actuators = len(spec.sensors), len(spec.actuators)
    tick = [("time_s", "f8"), ("values", "f8", (sensors,)), ("commands", "f8", (actuators,))]
    ring_length = 2 + math.ceil(RECENT_S * spec.rate_hz)
    fields = [
        ("beat_at", "f8"),
        ("deadline", "f8"),  # While armed, the time by which the next beat is due.
        ("read_at", "f8"),
        ("wrote_at", "f8"),
        ("commands", "f8", (actuators,)),  # The last that were written.
        ("recent", tick, (ring_length,)),  # A ring: each reading, and the commands before it.
        ("readings", "i8"),  # Since arming.
        ("steps", "i8"),
        ("armed", "?"),
        ("can_brake", "?"),  # The wiring has been checked, and the readings can be trusted.
        ("noticed", "?"),  # The loop knows that the watchdog has taken over, or has no more need of it.
        ("stage", "u1"),  # The only field that the watchdog writes.
    ]
    layout = np.dtype(fields, align=True)
    os.ftruncate(descriptor, layout.itemsize)
    heartbeat: np.void = np.frombuffer(mmap.mmap(descriptor, layout.itemsize), layout)[0]
    return heartbeat
