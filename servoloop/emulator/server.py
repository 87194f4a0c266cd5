"""Serves a Line on a pseudo-terminal, in real time."""

import os
import select
import termios
import time
import tty
from collections.abc import Callable
from contextlib import suppress

from servoloop.emulator.line import Line

IDLE_S = 0.002
BAUDS = {getattr(termios, name): int(name[1:]) for name in dir(termios) if name[0] == "B" and name[1:].isdigit()}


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
                wait_s = min(IDLE_S, max(0.0, started + self.line.next_due_s - time.monotonic()))
                readable = select.select([self._near], [], [], wait_s)[0]
                if readable and self.line.faults.baud:
                    self.line.host_baud = BAUDS.get(termios.tcgetattr(self._far)[tty.OSPEED])
                request = b""
                if readable:
                    request = os.read(self._near, 4096)
                reply = self.line.exchange(request, time.monotonic() - started)
                with suppress(BlockingIOError):  # A UART, too, drops what nobody reads.
                    os.write(self._near, reply)
        finally:
            os.close(self._near)
            os.close(self._far)
