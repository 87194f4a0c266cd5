"""Mailbox: passes the newest of a series of values to another process, so that neither waits for the other."""

import json
import mmap
import os
import struct
import zlib
from typing import Any

SIZE = 1 << 16
HEADER = struct.Struct("<II")
"""The length and the checksum of the JSON that follows."""


class Mailbox:
    """There is no lock, since a suspended writer would keep it. A checksum shows a value that is half written."""

    def __init__(self, descriptor: int) -> None:
        """`descriptor` is from `memory_file`, and may be closed afterwards."""
        os.ftruncate(descriptor, SIZE)
        self._memory = mmap.mmap(descriptor, SIZE)
        self._last: Any = None

    def put(self, value: Any) -> None:
        text = json.dumps(value).encode()
        self._memory[: HEADER.size + len(text)] = HEADER.pack(len(text), zlib.crc32(text)) + text

    def newest(self) -> Any:
        """None until there is one. While one is being written, the last that was read."""
        length, checksum = HEADER.unpack(self._memory[: HEADER.size])
        text = self._memory[HEADER.size : HEADER.size + length]
        if text and zlib.crc32(text) == checksum:
            self._last = json.loads(text)
        return self._last
