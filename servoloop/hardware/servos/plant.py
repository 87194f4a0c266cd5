"""A chain of Feetech or Dynamixel position servos, as a Plant."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.core.plant import PlantFault, Readings
from servoloop.core.spec import RobotSpec
from servoloop.hardware.calibration.file import Calibration
from servoloop.hardware.servos.bus import PROTOCOLS, SLOW_ADAPTER_S, RegisterValues, ServoBus, read_wire_s
from servoloop.hardware.servos.dynamixel import WATCHDOG_UNIT_MS
from servoloop.hardware.servos.stop import goal_within_lead, hold, is_driven, release
from servoloop.hardware.servos.survey import (
    calibrated_range,
    goal_limits,
    heat_or_voltage_trouble,
    model_number,
    notes,
    outside_limits,
    problems,
    reported_fault,
    servo_labels,
    survey,
)
from servoloop.hardware.silence import READ_SHARE, Silence
from servoloop.hardware.wire import BITS_PER_BYTE, LATENCY_FIX, Wire
from servoloop.system.clock import Clock

TROUBLED_READINGS = 3
"""A servo's volts and temperature are single samples, and one may be a spike."""
HOLD_SHARE = 0.5
"""Of `max_lead`: what a stop leaves of a goal's lead. It is enough to bear a load, but ends a hard push."""
TRIES = 5


class ServoPlant:
    """It writes nothing until `arm`. Lists of servos are in the order of the actuators."""

    def __init__(
        self,
        spec: RobotSpec,
        wire: Wire,
        clock: Clock,
        check: Callable[[], None] = lambda: None,
        calibration: Calibration | None = None,
    ) -> None:
        """Look the servos over, and refuse any that is unfit. `check` may raise to give up waiting."""
        self._spec = spec
        self._clock = clock
        self._names = servo_labels(spec)
        self._ids = list(self._names)
        self._bus = bus = ServoBus(PROTOCOLS[spec.bus.kind], wire, clock, spec.bus.baud)
        model_number(spec, bus.protocol)  # Refuses an unknown `bus.servo` before any waiting.
        try:
            seen = survey(spec, bus, check)
            if found := problems(spec, bus, seen, calibration):
                first, *others = found
                raise InputError(f"{first} `doctor` lists {len(others)} more." if others else first)
            self._require_speed()
        except PlantFault as error:
            raise InputError(str(error)) from error
        joints = (calibration or Calibration.neutral(spec)).servos(spec)
        self._zero_counts = np.array([each.zero_count for each in joints])
        self._signs = np.array([each.sign for each in joints])
        self._settings = seen.found
        self._calibrated_ranges = np.array([calibrated_range(seen.found[each.id], each) for each in joints])
        self._goal_ranges = self._calibrated_ranges
        """[servo, 2]: the lowest and the highest count that `write` sends."""
        self._lead_counts = np.abs(np.array([each.max_lead for each in spec.actuators]) / spec.per_output)
        self._by_sensor = np.argsort(spec.driven)
        """Puts servos in the order of their sensors."""
        self._silence = Silence(clock, spec.period_s)
        self._troubled_readings: Counter[int] = Counter()
        self._silent_ids: list[int] = []
        self._armed = False
        self._needs_stop = False
        """From the first write of `arm`, until every servo has confirmed a stop."""
        self._began_s = clock.now()
        self._time_s = 0.0
        self._heard_at = dict.fromkeys(self._ids, clock.now())
        self.notes = notes(spec, seen, calibration)

    def read(self) -> Readings | None:
        asked_s = self._clock.now() - self._began_s
        states = self._bus.states(self._ids, self._silence.deadline())
        self._require_healthy(states)
        if len(states) < len(self._ids):
            if self._silence.is_too_long():
                raise self._silence_fault()
            return None
        self._silence.heard()
        self._time_s = max(asked_s, self._time_s + 1e-6)
        ordered = [states[servo] for servo in self._ids]
        counts = np.array([[each["position"] for each in ordered]])
        goals = np.array([[each["goal" if is_driven(each) else "position"] for each in ordered]])
        values = self._from_counts(counts)
        in_force = self._from_counts(goals)
        return Readings(np.array([self._time_s]), counts[:, self._by_sensor], values[:, self._by_sensor], in_force)

    def write(self, commands: Array) -> None:
        # A servo that was not heard may be restarting, and on Feetech a goal would turn its torque on, unseen.
        if self._armed and not self._silence.has_begun:
            goals = self._zero_counts + self._signs * self._spec.to_outputs(commands[0])
            lowest, highest = self._goal_ranges.T
            goals = np.clip(goals, lowest, highest)
            self._bus.write("goal", dict(zip(self._ids, goals.tolist(), strict=True)))

    def arm(self) -> None:
        """A servo that is holding keeps its goal, or the arm would sag anew. A limp one takes up where it is."""
        states = self._read_all()
        goals = {}
        for servo, lead in zip(self._ids, self._lead_counts, strict=True):
            if trouble := outside_limits(self._settings[servo] | states[servo]):
                raise PlantFault(f"{self._names[servo]} {trouble}")
            lowest, highest = goal_limits(self._settings[servo])
            goals[servo] = min(max(goal_within_lead(states[servo], round(lead)), lowest), highest)
        # A joint that starts outside its calibrated range comes in at the Guard's pace.
        start = np.array(list(goals.values()))
        low_ends, high_ends = self._calibrated_ranges.T
        self._goal_ranges = np.column_stack([np.minimum(low_ends, start), np.maximum(high_ends, start)])
        self._needs_stop = True
        has_watchdog = "watchdog" in self._bus.protocol.registers
        if has_watchdog:  # One that has fired refuses goals until it is cleared.
            self._write_confirmed("watchdog", {servo: 0 for servo in self._ids if states[servo]["watchdog"]}, goals)
        self._write_confirmed("goal", goals)
        self._write_confirmed("torque", dict.fromkeys(self._ids, 1))
        if has_watchdog:
            timeout = math.ceil(self._spec.bus.watchdog_ms / WATCHDOG_UNIT_MS)
            self._write_confirmed("watchdog", dict.fromkeys(self._ids, timeout))
        self._armed = True

    def disarm(self) -> None:
        self._armed = False
        if not self._needs_stop:
            return
        if self._spec.bus.stop == "release":
            unconfirmed = release(self._bus, self._ids)
        else:
            leads = (round(HOLD_SHARE * lead) for lead in self._lead_counts)
            unconfirmed = hold(self._bus, dict(zip(self._ids, leads, strict=True)))
        self._needs_stop = bool(unconfirmed)
        # The fault that named a silent servo has already said that it cannot be stopped.
        if unreported := [self._names[servo] for servo in unconfirmed if servo not in self._silent_ids]:
            raise PlantFault(f"{unreported[0]} did not confirm the stop. Support the arm, and cut its power")

    def shift_zero(self, values: Array) -> None:
        self._zero_counts += self._signs * np.rint(values[self._spec.driven] / self._spec.per_output).astype(int)

    def _from_counts(self, counts: Array) -> Array:
        """[1, servo] counts, in SI units."""
        values: Array = self._signs * (counts - self._zero_counts) * self._spec.per_output
        return values

    def _write_confirmed(self, name: str, values: dict[int, int], goals: dict[int, int] | None = None) -> None:
        """Write a register until each servo shows it. Any `goals` follow at once, with no wait for a reply."""
        for _ in range(TRIES):
            if not values:
                return
            self._bus.write(name, values)
            self._bus.write("goal", goals or {})
            states = self._read_all()
            values = {servo: value for servo, value in values.items() if states[servo][name] != value}
        if values:
            raise PlantFault(f'{self._names[next(iter(values))]} will not take a write to its "{name}" register')

    def _read_all(self) -> dict[int, RegisterValues]:
        """Every servo's state, with more patience than a tick has, or else a fault."""
        deadline = self._clock.now() + self._bus.wire_s(len(self._ids)) + 2 * SLOW_ADAPTER_S
        states = self._bus.states(self._ids, deadline)
        self._require_healthy(states)
        if len(states) < len(self._ids):
            raise self._silence_fault()
        self._silence.heard()
        return states

    def _require_speed(self) -> None:
        """Refuse a bus on which not even the fastest of several reads fits in a tick."""
        bus, spec, clock = self._bus, self._spec, self._clock
        wire_s = bus.wire_s(len(self._ids))
        allowed_s = READ_SHARE * spec.period_s
        fastest_s = math.inf
        for _ in range(2 * TRIES):
            asked_at = clock.now()
            bus.states(self._ids, asked_at + wire_s + 2 * SLOW_ADAPTER_S)
            fastest_s = min(fastest_s, clock.now() - asked_at)
            if fastest_s < allowed_s:
                return
        raise InputError(
            f"reading the servos takes {fastest_s * 1000:.1f} ms, too long for {spec.rate_hz:g} Hz. "
            + ("Raise the baud rate." if wire_s > fastest_s / 2 else LATENCY_FIX)
        )

    def _require_healthy(self, states: dict[int, RegisterValues]) -> None:
        self._heard_at |= dict.fromkeys(states, self._clock.now())
        for servo, state in states.items():
            trouble = reported_fault(self._bus.protocol, state)
            out_of_range = heat_or_voltage_trouble(self._spec, state)
            self._troubled_readings[servo] = self._troubled_readings[servo] + 1 if out_of_range else 0
            if not trouble and self._troubled_readings[servo] >= TROUBLED_READINGS:
                trouble = out_of_range
            if not trouble and self._armed and not is_driven(state):
                trouble = "was stopped by its bus watchdog" if state["torque"] else "went limp unasked. Did it reboot?"
            if trouble:
                raise PlantFault(f"{self._names[servo]} {trouble}")

    def _silence_fault(self) -> PlantFault:
        lately = self._clock.now() - 1.25 * self._spec.period_s
        self._silent_ids = [servo for servo in self._ids if self._heard_at[servo] < lately]
        only_some = 0 < len(self._silent_ids) < len(self._ids)
        who = (
            ", ".join(self._names[servo] for servo in self._silent_ids) if only_some else f"the bus on {self._bus.name}"
        )
        return PlantFault(f"{who} went silent: a loose cable, lost power or a reboot. Torque may still be on")


def stop_servos(spec: RobotSpec, wire: Wire, clock: Clock) -> bool:
    """Stop servos that another process was driving, as the robot file says. Returns whether all confirmed it."""
    bus = ServoBus(PROTOCOLS[spec.bus.kind], wire, clock, spec.bus.baud)
    ids = [each.id or 0 for each in spec.actuators]
    unconfirmed = release(bus, ids) if spec.bus.stop == "release" else hold(bus, dict.fromkeys(ids, 0))
    return not unconfirmed


def servo_tick_wire_s(spec: RobotSpec) -> float:
    """How long one sync read, its replies and one sync write of goals keep the wire busy."""
    protocol, baud, servos = PROTOCOLS[spec.bus.kind], spec.bus.baud, len(spec.actuators)
    write = protocol.encode(protocol.sync_write("goal", dict.fromkeys(range(servos), 0)))
    return read_wire_s(protocol, baud, servos) + BITS_PER_BYTE * len(write) / baud
