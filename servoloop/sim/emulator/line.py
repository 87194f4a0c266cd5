"""Line: the cable to a Board, with its faults, and a way to run a host over it in lockstep."""

import random
from collections import deque

from servoloop.hardware.link_frames import Decoder
from servoloop.sim.emulator.board import Board
from servoloop.sim.emulator.preset import LinkFaults


class Line:
    def __init__(self, board: Board, faults: LinkFaults, seed: int = 0) -> None:
        self.board, self.faults = board, faults
        self.cut = False
        self._random = random.Random(seed)
        self._decoder = Decoder(board.layout)
        self._booted_s: float | None = None
        self._unended = b""
        self._replies: deque[tuple[float, bytes]] = deque()

    def exchange(self, data: bytes, time_s: float) -> bytes:
        """Take the host's bytes at `time_s` after power-on, and return the board's that are due."""
        self.board.advance(time_s)
        if self.cut or self.board.is_due(self.faults.silent_after_s):
            return b""
        if data and self._booted_s is None:
            self._booted_s = time_s + self.faults.boot_s
        if data and self._booted_s is not None and time_s < self._booted_s:
            return self._random.randbytes(40)
        *chunks, unended = (self._unended + data).split(b"\0")
        self._unended = unended[:1024]
        for chunk in chunks:
            for frame in self._decoder.feed(self._damaged(chunk + b"\0")):
                if reply := self.board.answer(frame):
                    self._replies.append((time_s + self.faults.latency_ms / 1000, self._damaged(reply.encode())))
        due = b""
        while self._replies and self._replies[0][0] <= time_s:
            due += self._replies.popleft()[1]
        return due

    def _damaged(self, frame: bytes) -> bytes:
        if self._random.random() >= self.faults.damage:
            return frame
        flipped = bytearray(frame)
        flipped[self._random.randrange(len(frame))] ^= 1 << self._random.randrange(8)
        return bytes(flipped)


class Lockstep:
    """A Clock and a Wire in one. Time passes only while the host waits, so a run is repeatable and fast."""

    name = "lockstep"

    def __init__(self, line: Line) -> None:
        self.line = line
        self._now = 0.0
        self._arrived = b""

    def now(self) -> float:
        return self._now

    def sleep_until(self, deadline: float) -> None:
        self._now = max(self._now, deadline)
        self.send(b"")

    def send(self, data: bytes) -> None:
        self._arrived += self.line.exchange(data, self._now)

    def receive(self, deadline: float) -> bytes:
        while not self._arrived and self._now < deadline:
            self.sleep_until(min(deadline, self._now + self.line.board.rig.step_s))
        arrived, self._arrived = self._arrived, b""
        return arrived
