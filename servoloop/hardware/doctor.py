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
from servoloop.hardware.servos.bus import PROTOCOLS, SLOW_ADAPTER_S, RegisterValues, ServoBus
from servoloop.hardware.servos.protocol import ServoProtocol
from servoloop.hardware.servos.survey import Survey, notes, outside_limits, problems, servo_labels, survey
from servoloop.hardware.wire import LATENCY_FIX, TURNAROUND_S, Wire
from servoloop.system.clock import Clock

SAMPLES, SAMPLE_S = 200, 3.0
"""The link is measured with so many reads, or as many as fit in so long."""
MAX_LOSS = 0.02
HELD_S = 0.008
"""A round trip this much longer than its bytes need was held up in the adapter."""
HEADROOM, COMPUTE_S = 1.5, 0.001
"""A safe tick is this many slow round trips, and the time to choose and send a command."""
LINK_BAUDS = (1_000_000, 500_000, 250_000, 115_200)
FACTORY_ID, MAX_ID = 1, 252

OpenWire = Callable[[int], AbstractContextManager[Wire]]
"""Gives the port at a baud rate."""


@dataclass
class Findings:
    """The result of `doctor`. What could not be measured is None."""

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
        self._spec = spec
        self._open = open_wire
        self._clock = clock
        self._check = check
        self._findings = Findings()

    def run(self, calibration: Calibration | None) -> Findings:
        try:
            if bus_type(self._spec.bus.kind).has_servos:
                self._examine_servos(calibration)
            else:
                self._examine_board(calibration)
        except (InputError, PlantFault) as error:
            self._findings.problems.append(str(error))
        return self._findings

    def _examine_board(self, calibration: Calibration | None) -> None:
        spec, found = self._spec, self._findings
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
        self._find_board_baud()

    def _find_board_baud(self) -> None:
        """The port was silent, so try the other usual rates."""
        spec, found = self._spec, self._findings
        for baud in (each for each in LINK_BAUDS if each != spec.bus.baud):
            other = spec.model_copy(update={"bus": spec.bus.model_copy(update={"baud": baud})})
            with suppress(InputError), self._open(baud) as wire:
                LinkPlant(other, wire, self._clock, self._check)
                found.baud = baud
                found.problems = [f'the board answers at {baud} baud, not {spec.bus.baud}. Set "bus.baud" to {baud}.']
                return

    def _examine_servos(self, calibration: Calibration | None) -> None:
        spec, found, names = self._spec, self._findings, servo_labels(self._spec)
        protocol = PROTOCOLS[spec.bus.kind]
        with self._open(spec.bus.baud) as wire:
            bus = ServoBus(protocol, wire, self._clock, spec.bus.baud)
            seen = survey(spec, bus, self._check)
            found.problems = problems(spec, bus, seen, calibration)
            found.problems += [
                f"{names[i]} {text}." for i, each in seen.found.items() if (text := outside_limits(each))
            ]
            found.notes = notes(spec, seen, calibration)
            if seen.echoes:
                found.notes.append("the adapter echoes, which is harmless")
            found.servos = {names[servo]: _servo_summary(protocol, values) for servo, values in seen.found.items()}
            if ids := list(seen.found):
                wire_s = bus.wire_s(len(ids))
                self._measure(lambda: bus.answers(ids, wire_s + SLOW_ADAPTER_S), wire_s)
            if not seen.is_silent:
                found.baud = spec.bus.baud
                self._scan_for_strays(bus, seen)
        if seen.missing:
            self._try_other_bauds(sorted({*seen.missing, FACTORY_ID}))

    def _scan_for_strays(self, bus: ServoBus, seen: Survey) -> None:
        """Ask every id that the robot file does not list, waiting no longer than this adapter needs."""
        found, names = self._findings, servo_labels(self._spec)
        adapter_delay_s = (found.round_trip_p95_ms or 0) / 1000 - bus.wire_s(len(seen.found))
        unlisted = [each for each in range(MAX_ID + 1) if each not in names]
        strays = self._answering(bus, unlisted, max(adapter_delay_s, 0.0) + TURNAROUND_S)
        found.ids = sorted([*seen.found, *seen.doubled, *strays])
        if strays and seen.missing:
            found.problems.append(
                f"id {_listed(strays)} answers, and is not in the robot file. "
                f"If it is the missing {names[seen.missing[0]]}, change its id with the maker's tool."
            )

    def _try_other_bauds(self, ids: list[int]) -> None:
        spec, found, protocol = self._spec, self._findings, PROTOCOLS[self._spec.bus.kind]
        for baud in (each for each in protocol.bauds if each != spec.bus.baud):
            with suppress(InputError), self._open(baud) as wire:  # Not every adapter has every rate.
                bus = ServoBus(protocol, wire, self._clock, baud)
                # Some ports ignore their rate, so a servo's own register has the last word.
                replies = [
                    each for servo in self._answering(bus, ids, SLOW_ADAPTER_S) for each in bus.probe(servo).replies
                ]
                if there := [each["id"] for each in replies if each["baud"] == protocol.bauds.index(baud)]:
                    found.baud = found.baud or baud
                    found.ids = found.ids or there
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
        spec, found, clock = self._spec, self._findings, self._clock
        trips = []
        asked = 0
        until = clock.now() + SAMPLE_S
        while asked < SAMPLES and clock.now() < until:
            self._check()
            asked += 1
            asked_at = clock.now()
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
        median_s, p95_s = np.percentile(trips, [50, 95]).tolist()
        found.round_trip_ms, found.round_trip_p95_ms = round(1000 * median_s, 2), round(1000 * p95_s, 2)
        found.max_rate_hz = min(MAX_RATE_HZ, math.floor(1 / (HEADROOM * p95_s + COMPUTE_S)))
        is_held_back = median_s - wire_s > HELD_S
        if is_held_back:
            found.problems.append(f"replies are held back for {1000 * (median_s - wire_s):.0f} ms. {LATENCY_FIX}")
        if found.max_rate_hz < spec.rate_hz:
            fix = "" if is_held_back else " Raise the baud rate, or shorten the wait before replies."
            found.problems.append(f"the link is safe up to {found.max_rate_hz} Hz, short of {spec.rate_hz:g} Hz.{fix}")


def _servo_summary(protocol: ServoProtocol, values: RegisterValues) -> dict[str, Any]:
    model_names = {number: name for name, number in protocol.models.items()}
    return {
        "model": model_names.get(values["model"], values["model"]),
        "volts": values["decivolts"] / 10,
        **{name: values[name] for name in ("celsius", "torque", "position", "p_gain")},
    }


def _listed(ids: list[int]) -> str:
    return ", ".join(map(str, ids))
