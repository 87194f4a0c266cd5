"""A chain of Feetech or Dynamixel position servos, as a Plant."""

import math
from collections.abc import Callable

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.core.guard.servo_effort import LeadLimiter
from servoloop.core.plant import PlantFault, Readings
from servoloop.core.spec import RobotSpec
from servoloop.hardware.calibration.file import Calibration
from servoloop.hardware.servos.bus import PROTOCOLS, SLOW_ADAPTER_S, RegisterValues, ServoBus
from servoloop.hardware.servos.dynamixel import WATCHDOG_UNIT_MS
from servoloop.hardware.servos.health import HealthWatch
from servoloop.hardware.servos.protocol import COUNTS
from servoloop.hardware.servos.settings import SettingRefused, apply_settings
from servoloop.hardware.servos.stop import goal_in_force, goal_within_lead, hold, release
from servoloop.hardware.servos.survey import (
    calibrated_range,
    goal_limits,
    model_number,
    outside_limits,
    plans,
    problems,
    servo_labels,
    survey,
    warnings,
)
from servoloop.hardware.servos.timing import require_speed
from servoloop.hardware.servos.turns import is_multi_turn, stray_counts
from servoloop.hardware.silence import Silence
from servoloop.hardware.wire import Wire
from servoloop.system.clock import Clock

HOLD_SHARE = 0.5
"""Of `max_lead`: what a stop leaves of a goal's lead. It is enough to bear a load, but ends a hard push."""
TRIES = 5
FRAME_REGISTERS = ("model", "mode", "offset", "drive_mode")
"""What every count depends on. A reboot loses any of them that was not stored."""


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
            bus.measure_turnaround(self._ids)
            require_speed(spec, bus, self._ids, clock)
        except PlantFault as error:
            raise InputError(str(error)) from error
        joints = (calibration or Calibration.neutral(spec)).servos(spec)
        self._zero_counts = np.array([each.zero_count for each in joints])
        self._signs = np.array([each.sign for each in joints])
        self._found = seen.found
        self._plans = plans(spec, seen)
        self._calibrated_ranges = np.array([calibrated_range(seen.found[each.id], each) for each in joints])
        self._goal_ranges = self._calibrated_ranges
        """[servo, 2]: the lowest and the highest count that `write` sends."""
        self._multi_turn = [is_multi_turn(bus.protocol, seen.found[servo]) for servo in self._ids]
        self._stray_counts = np.zeros(len(joints), dtype=int)
        """The whole turns that each servo adds to its calibrated counts."""
        self._positions = np.zeros((1, len(joints)))
        """As last read."""
        self._own_trips = LeadLimiter([self._plans[servo].own_limit for servo in self._ids], spec.period_s, 1)
        kinds = [self._plans[servo].servo.kind for servo in self._ids]
        self._per_load = bus.protocol.load_sign * np.sign(spec.per_output) / [each.full_load for each in kinds]
        self._per_speed = spec.per_output * [each.speed_unit for each in kinds]
        self._by_sensor = np.argsort(spec.driven)
        """Puts servos in the order of their sensors."""
        self._silence = Silence(clock, spec.period_s)
        self._health = HealthWatch(spec, bus.protocol)
        self._silent_ids: list[int] = []
        self._armed = False
        self._has_been_armed = False
        self._needs_stop = False
        """From the first goal of `arm`, until every servo has confirmed a stop."""
        self._began_s = clock.now()
        self._time_s = 0.0
        self._heard_at = dict.fromkeys(self._ids, clock.now())
        self.notes = warnings(spec, seen, calibration)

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
        if self._armed:
            self._require_same_turn(states, {servo: goal_in_force(state) for servo, state in states.items()})
        else:
            self._find_turns(states)
        counts = np.array([[each["position"] for each in ordered]]) - self._stray_counts
        goals = np.array([[goal_in_force(each) for each in ordered]]) - self._stray_counts
        self._positions = values = self._from_counts(counts)
        return Readings(
            np.array([self._time_s]),
            counts[:, self._by_sensor],
            values[:, self._by_sensor],
            self._from_counts(goals),
            health=self._health_of(ordered),
        )

    def write(self, commands: Array) -> None:
        # A servo that was not heard may be restarting, and on Feetech a goal would turn its torque on, unseen.
        if self._armed and not self._silence.has_begun:
            if self._own_trips.applies:
                commands = self._own_trips.limit(commands, self._positions, np.zeros_like(commands))
            goals = self._zero_counts + self._signs * self._spec.to_outputs(commands[0])
            lowest, highest = self._goal_ranges.T
            goals = np.clip(goals, lowest, highest) + self._stray_counts
            self._bus.write("goal", dict(zip(self._ids, goals.tolist(), strict=True)))

    def apply_settings(self) -> dict[int, RegisterValues]:
        """`arm` begins with this, since a servo may have rebooted. Returns every register, as it then reads."""
        self._require_within_limits(self._read_all())
        try:
            return apply_settings(self._bus, self._plans, self._read_everything)
        except SettingRefused as refusal:
            text = f"{self._names[refusal.servo]} {refusal}"
            if self._has_been_armed:
                raise PlantFault(text) from refusal
            raise InputError(f"{text}. Turn its power off and on, or change the robot file's settings.") from refusal

    def arm(self) -> None:
        """A servo that is holding keeps its goal, or the arm would sag anew. A limp one takes up where it is."""
        states = self.apply_settings()
        self._require_within_limits(states)
        self._find_turns(states)
        goals = {}
        for servo, stray in zip(self._ids, self._stray_counts.tolist(), strict=True):
            lowest, highest = goal_limits(self._found[servo])
            goal = goal_within_lead(states[servo], self._to_counts(servo, self._plans[servo].sustained_lead))
            goals[servo] = min(max(goal, lowest + stray), highest + stray)
        # A joint that starts outside its calibrated range comes in at the Guard's pace.
        start = np.array(list(goals.values())) - self._stray_counts
        low_ends, high_ends = self._calibrated_ranges.T
        self._goal_ranges = np.column_stack([np.minimum(low_ends, start), np.maximum(high_ends, start)])
        self._positions = self._from_counts(
            np.array([[states[each]["position"] for each in self._ids]]) - self._stray_counts
        )
        self._needs_stop = True
        has_watchdog = "watchdog" in self._bus.protocol.registers
        if has_watchdog:  # One that has fired refuses goals until it is cleared.
            self._write_confirmed("watchdog", {servo: 0 for servo in self._ids if states[servo]["watchdog"]}, goals)
        self._require_same_turn(self._write_confirmed("goal", goals), goals)
        self._require_same_turn(self._write_confirmed("torque", dict.fromkeys(self._ids, 1)), goals)
        if has_watchdog:
            timeout = math.ceil(self._spec.bus.watchdog_ms / WATCHDOG_UNIT_MS)
            self._write_confirmed("watchdog", dict.fromkeys(self._ids, timeout))
        self._armed = self._has_been_armed = True

    def disarm(self) -> None:
        self._armed = False
        if not self._needs_stop:
            return
        if self._spec.bus.stop == "release":
            unconfirmed = release(self._bus, self._ids)
        else:
            leads = {}
            for servo, actuator in zip(self._ids, self._spec.actuators, strict=True):
                share = 1.0 if actuator.blocked == "hold" else HOLD_SHARE  # A gripper keeps its grip.
                lead = min(share * (actuator.max_lead or 0.0), self._plans[servo].sustained_lead)
                leads[servo] = self._to_counts(servo, lead)
            unconfirmed = hold(self._bus, leads)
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

    def _to_counts(self, servo: int, lead: float) -> int:
        return round(lead / self._plans[servo].servo.count_worth)

    def _health_of(self, states: list[RegisterValues]) -> Array:
        """[1, servo, HEALTH]"""
        raw = np.array([(each["load"], each["speed"], each["decivolts"], each["celsius"]) for each in states], float)
        raw[:, 0] *= self._signs * self._per_load
        raw[:, 1] *= self._signs * self._per_speed
        raw[:, 2] /= 10
        return raw[None]

    def _find_turns(self, states: dict[int, RegisterValues]) -> None:
        for index, servo in enumerate(self._ids):
            if self._multi_turn[index]:
                self._stray_counts[index] = stray_counts(states[servo]["position"], *self._calibrated_ranges[index])

    def _require_within_limits(self, states: dict[int, RegisterValues]) -> None:
        middles = [(each.min + each.max) / 2 for each in self._spec.actuators]
        middle_counts = self._zero_counts + self._signs * middles / self._spec.per_output
        for servo, middle, is_multi in zip(self._ids, middle_counts, self._multi_turn, strict=True):
            if trouble := outside_limits(self._found[servo] | states[servo]):
                raise PlantFault(f"{self._names[servo]} {trouble}")
            # Its range is nearer the other way round, so its angle reads a turn off.
            if not is_multi and abs(states[servo]["position"] - middle) > COUNTS / 2:
                raise PlantFault(self._past_its_turn(servo))

    def _require_same_turn(self, states: dict[int, RegisterValues], goals: dict[int, int]) -> None:
        """Release at once any servo whose count has wrapped. It is on a full turn, or any goal would send it on one."""
        if wrapped := [servo for servo in states if abs(states[servo]["position"] - goals[servo]) > COUNTS / 2]:
            release(self._bus, wrapped)
            raise PlantFault(self._past_its_turn(wrapped[0]))

    def _past_its_turn(self, servo: int) -> str:
        return (
            f"{self._names[servo]} is past the end of its encoder's turn, so it would swing a full turn. "
            "Move it in by hand, or run `servoloop calibrate`"
        )

    def _write_confirmed(
        self, name: str, values: dict[int, int], goals: dict[int, int] | None = None
    ) -> dict[int, RegisterValues]:
        """Write a register until each servo shows it, and return the last states read. Any `goals` follow at once."""
        states: dict[int, RegisterValues] = {}
        for _ in range(TRIES):
            if not values:
                break
            self._bus.write(name, values)
            self._bus.write("goal", goals or {})
            states = self._read_all()
            values = {servo: value for servo, value in values.items() if states[servo][name] != value}
        if values:
            raise PlantFault(f'{self._names[next(iter(values))]} will not take a write to its "{name}" register')
        return states

    def _read_everything(self) -> dict[int, RegisterValues]:
        """All the registers of every servo, or else a fault."""
        found = self._require_all(self._bus.everything(self._ids))
        for servo, values in found.items():
            if changed := [name for name in FRAME_REGISTERS if values.get(name) != self._found[servo].get(name)]:
                raise PlantFault(f'{self._names[servo]} has another "{changed[0]}" than before. Did it reboot?')
        return found

    def _read_all(self) -> dict[int, RegisterValues]:
        """Every servo's state, with more patience than a tick has, or else a fault."""
        deadline = self._clock.now() + self._bus.wire_s(len(self._ids)) + 2 * SLOW_ADAPTER_S
        return self._require_all(self._bus.states(self._ids, deadline))

    def _require_all(self, states: dict[int, RegisterValues]) -> dict[int, RegisterValues]:
        self._require_healthy(states)
        if len(states) < len(self._ids):
            raise self._silence_fault()
        self._silence.heard()
        return states

    def _require_healthy(self, states: dict[int, RegisterValues]) -> None:
        now_s = self._clock.now()
        self._heard_at |= dict.fromkeys(states, now_s)
        for servo, state in states.items():
            values = self._found[servo] | state if state["faults"] else state
            trouble = self._health.lasting_trouble(servo, values, now_s, self._armed)
            if not trouble and self._armed and (lost := self._plans[servo].differences(state)):
                trouble = f'has lost its setting "{next(iter(lost))}". Did it reboot?'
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
