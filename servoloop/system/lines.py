"""Reads whole lines from a pipe, without waiting for the rest of one."""

import os
import select
from collections.abc import Iterable


def readable(descriptors: Iterable[int], wait_s: float | None) -> list[int]:
    """Those that have data or have been closed. Unlike `select`, this also works in a program with many open files."""
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    wait_ms = None if wait_s is None else 1000 * max(wait_s, 0.0)
    return [descriptor for descriptor, _ in poll.poll(wait_ms)]


class Lines:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unended = bytearray()

    def read(self, wait_s: float | None) -> list[bytes] | None:
        """The whole lines that have arrived, or None once the other end has closed."""
        if not readable([self._descriptor], wait_s):
            return []
        if not (data := os.read(self._descriptor, 1 << 20)):
            return None
        self._unended += data
        if b"\n" not in data:  # So that a long line is not searched again for each part of it.
            return []
        *lines, self._unended = self._unended.split(b"\n")
        return [bytes(line) for line in lines]
