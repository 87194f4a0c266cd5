"""Keeps a loop on time: absolute deadlines, real-time priority, and a count of what went wrong."""

import math
import os
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from servoloop.core.errors import Fault
from servoloop.system.clock import Clock

PRIORITY = 20
MISS_WINDOW_S = 1.0
MISS_SHARE = 0.25
BUCKET = 1.02
"""Lateness is counted in buckets 2% wide, so memory stays flat however long the run."""


@contextmanager
def real_time_priority(priority: int = PRIORITY) -> Iterator[bool]:
    """Give this thread SCHED_FIFO where that is allowed, and yield whether it was."""
    try:
        before = os.sched_getscheduler(0), os.sched_getparam(0)
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))
    except (OSError, AttributeError):
        before = None
    try:
        yield before is not None
    finally:
        if before:
            os.sched_setscheduler(0, *before)


def drop_real_time_priority(pid: int) -> None:
    """From another process, if it has any."""
    with suppress(OSError, AttributeError):
        os.sched_setscheduler(pid, os.SCHED_OTHER, os.sched_param(0))


class Ticker:
    """Tick k is due at start + k · period. One that is over half a period late is skipped, never run in a burst."""

    def __init__(self, clock: Clock, period_s: float) -> None:
        self._clock, self._period_s = clock, period_s
        self._half_period_us = period_s * 5e5
        self.missed = 0
        self._lateness: Counter[int] = Counter()
        self._allowed = max(2, round(MISS_SHARE * MISS_WINDOW_S / period_s))
        self.restart()

    def restart(self) -> None:
        self._start = self._clock.now()
        self.tick = -1
        self.late_us = 0.0
        self._misses: deque[int] = deque(maxlen=self._allowed + 1)

    def wait(self) -> None:
        while True:
            self.tick += 1
            deadline = self._start + self.tick * self._period_s
            self._clock.sleep_until(deadline)
            self.late_us = (self._clock.now() - deadline) * 1e6
            bucket = math.ceil(math.log(max(self.late_us, 1.0), BUCKET))
            self._lateness[bucket] += 1
            if self.late_us <= self._half_period_us:
                return
            self.miss()

    def miss(self) -> None:
        """Count the present tick as missed."""
        self.missed += 1
        self._misses.append(self.tick)

    def check(self) -> None:
        """Raise if too many ticks have been missed within MISS_WINDOW_S."""
        misses = self._misses
        if len(misses) > self._allowed and (misses[-1] - misses[0]) * self._period_s < MISS_WINDOW_S:
            raise Fault(
                f"the loop cannot keep {1 / self._period_s:g} Hz: it missed over {self._allowed} ticks in one second"
            )

    def late_p99_us(self) -> float:
        """Skipped ticks count, at how late they would have been."""
        above = 0
        for bucket in sorted(self._lateness, reverse=True):
            above += self._lateness[bucket]
            if above > self._lateness.total() / 100:
                return round(BUCKET**bucket, 1)
        return 0.0
