"""The live status line. A thread writes it, so that a stalled terminal cannot stall the loop."""

import os
import threading
from collections import deque
from contextlib import suppress

from servoloop.system.progress import CLEAR

FLUSH_S = 0.5


class StatusLine:
    def __init__(self) -> None:
        self.live = os.isatty(2)
        self._clear = CLEAR if self.live else ""
        self._waiting: deque[str] = deque(maxlen=200)
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._write_all, daemon=True)
        self._thread.start()

    def show(self, text: str) -> None:
        """Replace the line, on a terminal only. Wrapping is off while it is written, or it could not be replaced."""
        if self.live and not self._waiting:
            self._post(f"{CLEAR}\x1b[?7l{text}\x1b[?7h")

    def say(self, text: str) -> None:
        """A line that stays."""
        self._post(f"{self._clear}{text}\n")

    def close(self) -> None:
        self._waiting.append(self._clear)
        self._closing = True
        self._wake.set()
        self._thread.join(FLUSH_S)

    def _post(self, text: str) -> None:
        self._waiting.append(text)
        self._wake.set()

    def _write_all(self) -> None:
        while self._waiting or not self._closing:
            if not self._waiting:
                self._wake.wait()
                self._wake.clear()
                continue
            with suppress(OSError):
                os.write(2, self._waiting.popleft().encode())
