"""Calibration: what differs between two builds of one robot. It is read from our own files, and from LeRobot's."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, Strict, model_validator

from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.spec import RobotSpec
from servoloop.core.validation import Table, Whole, validate
from servoloop.hardware.servos.bus import PROTOCOLS
from servoloop.hardware.servos.protocol import COUNTS

FORMAT = 1
MAX_BYTES = 1_000_000
Position = Annotated[Whole, Field(ge=0, lt=COUNTS)]
Sign = Literal[1, -1]


def sign_of(value: float) -> Sign:
    return 1 if value > 0 else -1


class Direction(Table):
    sign: Sign = 1
    """−1 where this build is the other way round from what the robot file says."""


class ServoCalibration(Direction):
    id: Whole
    offset: Whole | None = None
    """The homing offset that was in the servo when it was calibrated. Every count depends on it."""
    zero_count: Annotated[Whole, Field(ge=-COUNTS, le=2 * COUNTS)]
    range: Annotated[tuple[Position, Position], Strict(False)] | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("the range must run from a lower count to a higher one. Calibrate again.")
        return self


class LeRobotJoint(Table):
    id: Whole
    drive_mode: Literal[0, 1]
    homing_offset: Whole
    range_min: Position
    range_max: Position


class LeRobotFile(Table):
    joints: dict[str, LeRobotJoint]


class Calibration(Table):
    """A servo arm has `joints`, by actuator. A Link robot has `sensors` and `actuators`."""

    format: Literal[1] = 1
    robot: str
    joints: dict[str, ServoCalibration] = Field(default_factory=dict)
    sensors: dict[str, Direction] = Field(default_factory=dict)
    actuators: dict[str, Direction] = Field(default_factory=dict)

    @classmethod
    def neutral(cls, spec: RobotSpec) -> "Calibration":
        """A build that is just as the robot file says."""
        if spec.bus.kind not in PROTOCOLS:
            sensors, actuators = (dict.fromkeys(each, Direction()) for each in (spec.sensor_names, spec.actuator_names))
            return cls(robot=spec.name, sensors=sensors, actuators=actuators)
        zeros = [spec.sensors[index].zero_count for index in spec.driven]
        joints = {
            each.name: ServoCalibration(id=each.id or 0, zero_count=COUNTS // 2 if zero is None else zero)
            for each, zero in zip(spec.actuators, zeros, strict=True)
        }
        return cls(robot=spec.name, joints=joints)

    def servos(self, spec: RobotSpec) -> list[ServoCalibration]:
        return [self.joints[name] for name in spec.actuator_names]

    def mismatches(self, spec: RobotSpec, found: Mapping[int, Mapping[str, int]]) -> list[str]:
        """Where the servos that were `found` are not the ones that were calibrated."""
        return [
            f'the calibration is for another arm, or out of date: it gives "{name}" a homing offset of {joint.offset}, '
            f"but servo {joint.id} holds {found[joint.id]['offset']}. Use this arm's file, or run `calibrate`."
            for name, joint in zip(spec.actuator_names, self.servos(spec), strict=True)
            if joint.id in found and joint.offset not in (None, found[joint.id]["offset"])
        ]

    def to_json(self) -> bytes:
        return (self.model_dump_json(indent=2) + "\n").encode()


def find_calibration(robot: Robot, given: str | Path | None) -> Calibration | None:
    """The file that was `given`, or else the one that the robot file names, if any."""
    if given is not None:
        return load_calibration(robot.spec, Path(given).expanduser())
    named = robot.spec.bus.calibration
    return load_calibration(robot.spec, robot.folder / Path(named).expanduser()) if named else None


def load_calibration(spec: RobotSpec, path: Path) -> Calibration:
    """Read a file of ours or of LeRobot's, and refuse one that is for another robot."""
    data = _read(path)
    neutral = Calibration.neutral(spec)
    if "format" not in data:
        _require_names(path, "joints", data, neutral.joints)
        data = _from_lerobot(spec, validate(LeRobotFile, {"joints": data}, str(path)))
    elif data["format"] != FORMAT:
        raise InputError(f"{path} has format {data['format']!r:.20}, and this servoloop reads {FORMAT}. Upgrade it.")
    calibration = validate(Calibration, data, str(path))
    if calibration.robot != spec.name:
        raise InputError(f'{path} is for another robot: "{calibration.robot}", not "{spec.name}".')
    for group in ("joints", "sensors", "actuators"):
        _require_names(path, group, getattr(calibration, group), getattr(neutral, group))
    for name, joint in calibration.joints.items():
        if joint.id != (wanted := neutral.joints[name].id):
            raise InputError(
                f'{path} is for another arm: it gives "{name}" id {joint.id}, and the robot file {wanted}.'
            )
    return calibration


def _from_lerobot(spec: RobotSpec, file: LeRobotFile) -> dict[str, Any]:
    joints = {}
    for actuator, per_count in zip(spec.actuators, spec.per_output, strict=True):
        joint = file.joints[actuator.name]
        sign = -1 if joint.drive_mode and not PROTOCOLS[spec.bus.kind].applies_drive_mode else 1
        # LeRobot's angles are zero in the middle of the range. Its gripper has no angle, only a share of the range.
        middle = (actuator.min + actuator.max) / 2 if actuator.name == "gripper" else 0.0
        joints[actuator.name] = {
            "id": joint.id,
            "sign": sign,
            "offset": joint.homing_offset,
            "zero_count": round((joint.range_min + joint.range_max) / 2 - sign * middle / per_count),
            "range": (joint.range_min, joint.range_max),
        }
    return {"robot": spec.name, "joints": joints}


def _require_names(path: Path, group: str, given: Iterable[str], wanted: Iterable[str]) -> None:
    if set(given) != set(wanted):
        has, needs = (", ".join(names)[:200] or "none" for names in (given, wanted))
        raise InputError(f"{path} is for another robot: its {group} are {has}, and this robot's are {needs}.")


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
        data = json.loads(raw)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(data, dict):
        raise InputError(f"{path} is not a calibration file: it holds no JSON object.")
    return data
