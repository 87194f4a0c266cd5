"""ServoBus: reads and writes the registers of several servos at once."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from servoloop.hardware.servos.dynamixel import DYNAMIXEL
from servoloop.hardware.servos.feetech import FEETECH
from servoloop.hardware.servos.protocol import PacketDecoder, ServoProtocol
from servoloop.hardware.wire import TURNAROUND_S, Wire
from servoloop.system.clock import Clock

PROTOCOLS = {protocol.name: protocol for protocol in (FEETECH, DYNAMIXEL)}
TAGS = 6
SLOW_ADAPTER_S = 0.04
"""Enough for an adapter that holds bytes for 16 ms, on a busy computer."""

Values = dict[str, int]
"""One servo's registers, by name."""


def read_s(protocol: ServoProtocol, baud: int, servos: int, first: int | None = None) -> float:
    """How long a read of so many servos, from the address `first` on, keeps the wire busy."""
    length = protocol.registers_end - (protocol.registers["torque"].address - TAGS if first is None else first)
    framing = 2 * len(protocol.header) + 3
    return (framing + 4 + servos * (framing + length)) * 10 / baud + servos * protocol.reply_delay_s


class Probe(NamedTuple):
    replies: list[Values]
    garbled: bool
    """Something answered, but no packet was sound."""
    echoed: bool


class ServoBus:
    """It reads only by sync read, which is a broadcast, so an adapter's echo can never pass for a servo's reply."""

    def __init__(self, protocol: ServoProtocol, wire: Wire, clock: Clock, baud: int) -> None:
        self.protocol, self.name, self.clock = protocol, wire.name, clock
        self._wire, self._baud, self._end = wire, baud, protocol.registers_end
        self._tag = 0
        self._lapsed_at: dict[int, float] = {}

    def write(self, name: str, values: Mapping[int, int]) -> None:
        if values:
            self._wire.send(self.protocol.encode(self.protocol.sync_write(name, values)))

    def states(self, ids: Sequence[int], deadline: float, repeat: bool = True) -> dict[int, Values]:
        """The registers from "torque" on, of the servos that answer by `deadline`. The others are asked again."""
        # Replies carry no sequence number. Each read starts at another address, so their length serves as one.
        self._tag = (self._tag + 1) % TAGS
        first = self.protocol.registers["torque"].address - self._tag
        found: dict[int, Values] = {}
        waiting, decoder = list(ids), PacketDecoder(self.protocol)
        self._wire.receive(-1.0)
        while True:
            # Each servo waits for the one before it, so those that have failed to answer go last.
            waiting.sort(key=lambda servo: self._lapsed_at.get(servo, -math.inf))
            self._ask(waiting, first)
            repeat_at = self.clock.now() + self.wire_s(len(waiting), first) + TURNAROUND_S if repeat else math.inf
            until = min(deadline, repeat_at)
            while True:
                found.update(self._replies(decoder, self._wire.receive(until), waiting, first))
                if len(found) == len(ids) or self.clock.now() >= until:
                    break
            waiting = [servo for servo in waiting if servo not in found]
            if waiting and self.clock.now() >= repeat_at:
                self._lapsed_at[waiting[0]] = self.clock.now()
            if not waiting or self.clock.now() >= deadline:
                return found

    def answers(self, ids: Sequence[int], within_s: float) -> bool:
        """Whether all of them answer one read, never repeated."""
        return len(self.states(ids, self.clock.now() + within_s, repeat=False)) == len(ids)

    def probe(self, servo: int, patience_s: float = SLOW_ADAPTER_S, whole: bool = True) -> Probe:
        """Ask one id, once, for all its registers or only the last, and listen on for a second answer."""
        first = 0 if whole else self._end - 1
        self._wire.receive(-1.0)
        request, heard, decoder = self._ask([servo], first), b"", PacketDecoder(self.protocol)
        replies: list[Values] = []
        until = self.clock.now() + self.wire_s(1, first) + patience_s
        while self.clock.now() < until:
            heard += (data := self._wire.receive(until))
            replies += [values for _, values in self._replies(decoder, data, [servo], first)]
            if replies:
                until = min(until, self.clock.now() + self.wire_s(1, first) + TURNAROUND_S)
        return Probe(replies, not replies and len(heard.replace(request, b"")) > self._end - first, request in heard)

    def wire_s(self, servos: int, first: int | None = None) -> float:
        return read_s(self.protocol, self._baud, servos, first)

    def _ask(self, ids: Sequence[int], first: int) -> bytes:
        request = self.protocol.encode(self.protocol.sync_read(ids, first, self._end - first))
        self._wire.send(request)
        return request

    def _replies(self, decoder: PacketDecoder, data: bytes, ids: Sequence[int], first: int) -> list[tuple[int, Values]]:
        registers = self.protocol.registers.items()
        return [
            (packet.id, {name: each.unpack(packet.params, first) for name, each in registers if each.address >= first})
            for packet in decoder.feed(data)
            if packet.id in ids and len(packet.params) == self._end - first
        ]
