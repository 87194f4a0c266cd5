"""Reads whole lines from a pipe, without waiting for the rest of one."""

import os
import queue
import select
import threading
from collections.abc import Collection
from contextlib import suppress

SELECT_LIMIT = 1024
"""`select` takes only descriptors below it."""
MOST_BYTES = 1 << 20


def readable(descriptors: Collection[int], wait_s: float | None) -> list[int]:
    """Those that have data or have been closed. On macOS only `select` works on a terminal, so that is preferred."""
    wait_s = None if wait_s is None else max(wait_s, 0.0)
    if max(descriptors) < SELECT_LIMIT:
        return select.select(descriptors, [], [], wait_s)[0]
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(None if wait_s is None else 1000 * wait_s)]


class Lines:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unended = bytearray()

    def read(self, wait_s: float | None) -> list[bytes] | None:
        """The whole lines that have arrived, or None once the other end has closed."""
        if (data := self._receive(wait_s)) is None:
            return None
        self._unended += data
        if b"\n" not in data:  # So that a long line is not searched again for each part of it.
            return []
        *lines, self._unended = self._unended.split(b"\n")
        return [bytes(line) for line in lines]

    def _receive(self, wait_s: float | None) -> bytes | None:
        if not readable([self._descriptor], wait_s):
            return b""
        return os.read(self._descriptor, MOST_BYTES) or None


class ThreadedLines(Lines):
    """For Windows, where the only way to wait for a pipe is to read it. A thread does so, on a copy of `descriptor`."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(os.dup(descriptor))
        self.has_closed = False
        """Whether the other end has. Its last lines may be still to `read`."""
        self._arrived: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._read_all, daemon=True).start()

    def _receive(self, wait_s: float | None) -> bytes | None:
        had_closed = self.has_closed  # Asked first, so that all that came before is still read.
        data = b""
        with suppress(queue.Empty):
            data = self._arrived.get(not had_closed, None if wait_s is None else max(wait_s, 0.0))
            while True:
                data += self._arrived.get_nowait()
        return None if had_closed and not data else data

    def _read_all(self) -> None:
        with suppress(OSError):
            while data := os.read(self._descriptor, MOST_BYTES):
                self._arrived.put(data)
        os.close(self._descriptor)
        self.has_closed = True
        self._arrived.put(b"")  # Wakes whoever waits.
