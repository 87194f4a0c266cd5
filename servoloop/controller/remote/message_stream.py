"""JSON messages over a command's standard streams, with a heartbeat, since a cut network gives no EOF."""

import json
import os
import select
import time
from contextlib import suppress
from typing import Any

from servoloop.core.errors import Fault
from servoloop.system.ipc.lines import Lines

BEAT_S = 0.1
SILENCE_S = 1.0


class LinkLost(Fault):
    pass


class MessageStream:
    """Neither `send` nor `receive(0)` ever waits, so both are safe inside a tick."""

    def __init__(self, reading: int, writing: int, other: str) -> None:
        self._reading, self._writing, self._other = reading, writing, other
        os.set_blocking(writing, False)
        self._unsent = bytearray()
        self._lines = Lines(reading)
        self._heard_at = self._sent_at = time.monotonic()

    def send(self, **message: Any) -> None:
        self._unsent += f"{json.dumps(message)}\n".encode()
        self._sent_at = time.monotonic()
        self._push()

    def receive(self, wait_s: float, silence_s: float = SILENCE_S) -> list[dict[str, Any]]:
        """Raises once the other end has gone, or has said nothing for `silence_s`."""
        if time.monotonic() - self._sent_at > BEAT_S:
            self.send()
        to_write = [self._writing] if self._unsent else []
        readable, _, _ = select.select([self._reading], to_write, [], wait_s)
        self._push()
        if not readable:
            if time.monotonic() - self._heard_at > silence_s:
                raise LinkLost(f"the link to {self._other} went silent")
            return []
        if (lines := self._lines.read(0)) is None:
            raise LinkLost(f"the link to {self._other} closed")
        self._heard_at = time.monotonic()
        # A login shell may print a greeting of its own.
        # A heartbeat is an empty message, and is dropped with it.
        return [json.loads(line) for line in lines if line.startswith(b'{"')]

    def flush(self, within_s: float) -> None:
        until = time.monotonic() + within_s
        while self._unsent:
            _, writable, _ = select.select([], [self._writing], [], max(0.0, until - time.monotonic()))
            if not writable:
                return
            self._push()

    def _push(self) -> None:
        """Write as much as the pipe takes at once."""
        if not self._unsent:
            return
        try:
            with suppress(BlockingIOError):
                written = os.write(self._writing, self._unsent)
                del self._unsent[:written]
        except OSError:  # `receive` tells of it.
            self._unsent.clear()
