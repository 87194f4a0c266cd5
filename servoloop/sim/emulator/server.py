"""Serves a Line on a pseudo-terminal, in real time."""

import os
import select
import time
import tty
from collections.abc import Callable
from contextlib import suppress

from servoloop.sim.emulator.line import Line

IDLE_S = 0.002


class PtyServer:
    def __init__(self, line: Line) -> None:
        self.line = line
        # The far end stays open here too, so that hosts can come and go.
        self._near, self._far = os.openpty()
        tty.setraw(self._far)
        os.set_blocking(self._near, False)
        self.port = os.ttyname(self._far)

    def serve(self, until: Callable[[], bool]) -> None:
        """Run until `until()` is true, and then vanish like an unplugged adapter."""
        started = time.monotonic()
        try:
            while not until():
                readable = select.select([self._near], [], [], IDLE_S)[0]
                reply = self.line.exchange(os.read(self._near, 4096) if readable else b"", time.monotonic() - started)
                with suppress(BlockingIOError):  # A UART, too, drops what nobody reads.
                    os.write(self._near, reply)
        finally:
            os.close(self._near)
            os.close(self._far)
