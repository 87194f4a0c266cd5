"""Examines the robot on one port: what answers, how fast and how reliably. It never arms, and writes no register."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from servoloop.core.errors import InputError
from servoloop.core.plant import PlantFault
from servoloop.core.spec import MAX_RATE_HZ, RobotSpec
from servoloop.hardware.buses import bus_type, open_plant
from servoloop.hardware.calibration.file import Calibration
from servoloop.hardware.link.plant import LinkPlant, SilentPort
from servoloop.hardware.servos.bus import PROTOCOLS, SLOW_ADAPTER_S, ServoBus
from servoloop.hardware.servos.survey import labels, notes, outside_limits, problems, survey
from servoloop.hardware.wire import LATENCY_FIX, TURNAROUND_S, Wire
from servoloop.system.clock import Clock

SAMPLES, SAMPLE_S = 200, 3.0
MAX_LOSS = 0.02
HELD_S = 0.008
"""A round trip this much longer than its bytes need was held up in the adapter."""
HEADROOM, THINKING_S = 1.5, 0.001
"""A safe tick is this many slow round trips, and the time to choose and send a command."""
LINK_BAUDS = (1_000_000, 500_000, 250_000, 115_200)
FACTORY_ID, MAX_ID = 1, 252

OpenWire = Callable[[int], AbstractContextManager[Wire]]
"""Gives the port at a baud rate."""


@dataclass
class Findings:
    baud: int | None = None
    """The rate at which something answered."""
    ids: list[int] | None = None
    servos: dict[str, dict[str, Any]] | None = None
    round_trip_ms: float | None = None
    round_trip_p95_ms: float | None = None
    loss: float | None = None
    max_rate_hz: int | None = None
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class Examination:
    def __init__(self, spec: RobotSpec, open_wire: OpenWire, clock: Clock, check: Callable[[], None]) -> None:
        self._spec, self._open, self._clock, self._check = spec, open_wire, clock, check
        self._found = Findings()

    def run(self, calibration: Calibration | None) -> Findings:
        try:
            if bus_type(self._spec.bus.kind).has_servos:
                self._servos(calibration)
            else:
                self._board(calibration)
        except (InputError, PlantFault) as error:
            self._found.problems.append(str(error))
        return self._found

    def _board(self, calibration: Calibration | None) -> None:
        spec, found = self._spec, self._found
        with self._open(spec.bus.baud) as wire:
            try:
                plant = open_plant(spec, wire, self._clock, self._check, calibration)
            except SilentPort as error:
                found.problems.append(str(error))
            else:
                found.baud, found.notes = spec.bus.baud, list(plant.notes)
                if isinstance(plant, LinkPlant):
                    self._measure(lambda: plant.answers(plant.wire_s + SLOW_ADAPTER_S), plant.wire_s)
                else:
                    self._measure(lambda: plant.read() is not None, 0.0)
                return
        for baud in (each for each in LINK_BAUDS if each != spec.bus.baud):
            other = spec.model_copy(update={"bus": spec.bus.model_copy(update={"baud": baud})})
            with suppress(InputError), self._open(baud) as wire:
                LinkPlant(other, wire, self._clock, self._check)
                found.baud = baud
                found.problems = [f'the board answers at {baud} baud, not {spec.bus.baud}. Set "bus.baud" to {baud}.']
                return

    def _servos(self, calibration: Calibration | None) -> None:
        spec, found, names = self._spec, self._found, labels(self._spec)
        protocol = PROTOCOLS[spec.bus.kind]
        with self._open(spec.bus.baud) as wire:
            bus = ServoBus(protocol, wire, self._clock, spec.bus.baud)
            seen = survey(spec, bus, self._check)
            found.problems = problems(spec, bus, seen, calibration)
            found.problems += [
                f"{names[i]} {text}." for i, each in seen.found.items() if (text := outside_limits(each))
            ]
            found.notes = notes(spec, seen, calibration) + ["the adapter echoes, which is harmless"] * seen.echoes
            models = {number: name for name, number in protocol.models.items()}
            found.servos = {
                names[servo]: {"model": models.get(each["model"], each["model"]), "volts": each["decivolts"] / 10}
                | {name: each[name] for name in ("celsius", "torque", "position", "p_gain")}
                for servo, each in seen.found.items()
            }
            if ids := list(seen.found):
                wire_s = bus.wire_s(len(ids))
                self._measure(lambda: bus.answers(ids, wire_s + SLOW_ADAPTER_S), wire_s)
            if not seen.is_silent:
                found.baud = spec.bus.baud
                held_s = (found.round_trip_p95_ms or 0) / 1000 - bus.wire_s(len(ids))
                others = [each for each in range(MAX_ID + 1) if each not in names]
                strays = self._answering(bus, others, max(held_s, 0.0) + TURNAROUND_S)
                found.ids = sorted([*seen.found, *seen.doubled, *strays])
                if strays and seen.missing:
                    found.problems.append(
                        f"id {_listed(strays)} answers, and is not in the robot file. "
                        f"If it is the missing {names[seen.missing[0]]}, change its id with the maker's tool."
                    )
        if seen.missing:
            self._try_other_bauds(sorted({*seen.missing, FACTORY_ID}))

    def _try_other_bauds(self, ids: list[int]) -> None:
        spec, found, protocol = self._spec, self._found, PROTOCOLS[self._spec.bus.kind]
        for baud in (each for each in protocol.bauds if each != spec.bus.baud):
            with suppress(InputError), self._open(baud) as wire:  # Not every adapter has every rate.
                bus = ServoBus(protocol, wire, self._clock, baud)
                # Some ports ignore their rate, so a servo's own register has the last word.
                replies = [
                    each for servo in self._answering(bus, ids, SLOW_ADAPTER_S) for each in bus.probe(servo).replies
                ]
                if there := [each["id"] for each in replies if each["baud"] == protocol.bauds.index(baud)]:
                    found.baud, found.ids = found.baud or baud, found.ids or there
                    found.problems.append(
                        f"id {_listed(there)} answers at {baud} baud, not {spec.bus.baud}. "
                        "Change the servo's rate with the maker's tool, or change \"bus.baud\"."
                    )

    def _answering(self, bus: ServoBus, ids: list[int], patience_s: float) -> list[int]:
        there = []
        for servo in ids:
            self._check()
            if bus.probe(servo, patience_s, whole=False).replies:
                there.append(servo)
        return there

    def _measure(self, answers: Callable[[], bool], wire_s: float) -> None:
        """`answers` asks once for what a tick reads. The bytes alone take `wire_s`."""
        spec, found, clock = self._spec, self._found, self._clock
        trips, asked, until = [], 0, clock.now() + SAMPLE_S
        while asked < SAMPLES and clock.now() < until:
            self._check()
            asked, asked_at = asked + 1, clock.now()
            if answers():
                trips.append(clock.now() - asked_at)
        found.loss = round(1 - len(trips) / asked, 3)
        if found.loss > MAX_LOSS:
            found.problems.append(
                f"{found.loss:.0%} of reads are lost or damaged. Check the connectors and the ground, "
                "keep the cable away from the motors, or lower the baud rate."
            )
        if not trips:
            return
        usual_s, slow_s = np.percentile(trips, [50, 95]).tolist()
        found.round_trip_ms, found.round_trip_p95_ms = round(1000 * usual_s, 2), round(1000 * slow_s, 2)
        found.max_rate_hz = min(MAX_RATE_HZ, math.floor(1 / (HEADROOM * slow_s + THINKING_S)))
        if held := usual_s - wire_s > HELD_S:
            found.problems.append(f"replies are held back for {1000 * (usual_s - wire_s):.0f} ms. {LATENCY_FIX}")
        if found.max_rate_hz < spec.rate_hz:
            fix = "" if held else " Raise the baud rate, or shorten the wait before replies."
            found.problems.append(f"the link is safe up to {found.max_rate_hz} Hz, short of {spec.rate_hz:g} Hz.{fix}")


def _listed(ids: list[int]) -> str:
    return ", ".join(map(str, ids))
