"""Servo: the registers of one emulated servo, and what each maker's firmware does when they are written."""

from dataclasses import dataclass

from servoloop.hardware.servos.dynamixel import WATCHDOG_FIRED, WATCHDOG_UNIT_MS
from servoloop.hardware.servos.protocol import COUNTS, ServoProtocol

BOOT_S = 0.3
RECALIBRATE = 128
"""Written to a Feetech servo's torque register, it makes the present position the middle of the turn."""
RANGE_ERROR = 4
LENGTH_ERROR = 5
LIMIT_ERROR = 6
ACCESS_ERROR = 7
ALERT = 0x80
READ_ONLY = ("model", "position", "speed", "load", "decivolts", "celsius", "faults")


@dataclass(frozen=True)
class Maker:
    settings: dict[str, int]
    """What a new servo's registers hold."""
    offset_sign: int
    speed_unit: float
    """In counts a second."""


MAKERS = {
    "feetech": Maker({"p_gain": 16, "lock": 1, "decivolts": 74}, offset_sign=-1, speed_unit=1.0),
    "dynamixel": Maker(
        {"p_gain": 800, "reply_delay": 250, "decivolts": 120}, offset_sign=1, speed_unit=0.229 * COUNTS / 60
    ),
}


class Servo:
    def __init__(self, protocol: ServoProtocol, settings: dict[str, int], shaft: int) -> None:
        """`shaft` is the count that it reports with these `settings`."""
        self._protocol, self._maker = protocol, MAKERS[protocol.name]
        self._is_feetech = protocol.name == "feetech"
        self.memory = bytearray(256 if self._is_feetech else 662)
        common = {"mode": protocol.position_mode, "highest": COUNTS - 1, "celsius": 30}
        for name, value in (common | self._maker.settings | settings).items():
            self[name] = value
        self._first_offset = self["offset"]
        self.sense(shaft, 0.0, 0.0)
        self["goal"] = self.target = self["position"]
        self.heard_s = self.booted_s = 0.0

    def __getitem__(self, name: str) -> int:
        register = self._protocol.registers.get(name)
        return register.unpack(self.memory) if register else 0

    def __setitem__(self, name: str, value: int) -> None:
        register = self._protocol.registers[name]
        self.memory[register.address : register.address + register.size] = register.pack(value)

    @property
    def shift(self) -> int:
        """What a change of the offset register has added to every count."""
        return self._maker.offset_sign * (self["offset"] - self._first_offset)

    @property
    def reply_delay_s(self) -> float:
        return max(2e-6 * self["reply_delay"], 20e-6)

    def error(self, code: int = 0) -> int:
        """A reply's error byte."""
        if self._is_feetech:
            return self["faults"]
        return code | ALERT if self["faults"] else code

    def sense(self, shaft: int, counts_per_s: float, load_share: float) -> None:
        self["position"] = (shaft + self.shift) % COUNTS
        self["speed"] = round(min(max(counts_per_s / self._maker.speed_unit, -32767), 32767))
        self["load"] = round(1000 * min(max(load_share, -1), 1))

    def write(self, address: int, data: bytes) -> int:
        """Returns Dynamixel's error number."""
        registers, end = self._protocol.registers, address + len(data)
        touched = {
            name for name, each in registers.items() if each.address < end and address < each.address + each.size
        }
        if end > len(self.memory) or touched & set(READ_ONLY):
            return ACCESS_ERROR
        after = self.memory[:address] + data + self.memory[end:]
        if not self._is_feetech and (refusal := self._refusal(address, end, touched, after)):
            return refusal
        old_torque = self["torque"]
        had_fired = self["watchdog"] == WATCHDOG_FIRED
        self.memory = after
        if self._is_feetech and self["torque"] == RECALIBRATE:
            self["offset"] = max((self["offset"] + self["position"]) % COUNTS, 1) - COUNTS // 2
            self["torque"] = old_torque
            self["position"] = COUNTS // 2
            self["goal"] = self.target = COUNTS // 2
        if "goal" in touched and self._is_feetech:
            self["torque"] = 1
        torque_came_on = self["torque"] and not old_torque
        if "goal" in touched or (torque_came_on and not had_fired):
            limited = self["highest"] > self["lowest"]
            self.target = min(max(self["goal"], self["lowest"]), self["highest"]) if limited else self["goal"]
        if self["faults"]:
            self["torque"] = 0
        return 0

    def is_overdue(self, time_s: float) -> bool:
        """Whether its bus watchdog is running, and has run out."""
        units = (time_s - self.heard_s) * 1000 / WATCHDOG_UNIT_MS
        return units >= 1 and 0 < self["watchdog"] <= units and bool(self["torque"])

    def fire_watchdog(self) -> None:
        self["watchdog"] = WATCHDOG_FIRED
        self.target = self["position"]

    def reboot(self, time_s: float, boot_s: float = BOOT_S) -> None:
        self["torque"] = self["faults"] = 0
        if not self._is_feetech:
            self["watchdog"] = 0
        self["goal"] = self.target = self["position"]
        self.booted_s = time_s + boot_s

    def _refusal(self, address: int, end: int, touched: set[str], after: bytearray) -> int:
        """The error with which a Dynamixel refuses a write that would leave its memory as `after`, or 0."""
        registers = self._protocol.registers
        if any(not address <= registers[name].address <= end - registers[name].size for name in touched):
            return LENGTH_ERROR
        if address < registers["torque"].address and self["torque"]:
            return ACCESS_ERROR
        if registers["torque"].unpack(after) > 1 or ("goal" in touched and self["watchdog"] == WATCHDOG_FIRED):
            return RANGE_ERROR
        if "goal" in touched and not self["lowest"] <= registers["goal"].unpack(after) <= self["highest"]:
            return LIMIT_ERROR
        return 0
