"""Time, as a seam: the same loop runs against the wall or in lockstep with an emulator."""

import time
from typing import Protocol

SPIN_S = 150e-6


class Clock(Protocol):
    def now(self) -> float:
        """Monotonic seconds."""

    def sleep_until(self, deadline: float) -> None: ...


class WallClock:
    def now(self) -> float:
        return time.monotonic()

    def sleep_until(self, deadline: float) -> None:
        """Sleep, then spin through the last moment, which the kernel's wake-up would overshoot."""
        time.sleep(max(0.0, deadline - SPIN_S - time.monotonic()))
        while time.monotonic() < deadline:
            pass
