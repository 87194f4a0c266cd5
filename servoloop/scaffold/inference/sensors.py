"""Infers which joints get an encoder, and which of the model's own sensors become channels."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import mujoco

from servoloop.core.spec import MAX_CHANNELS
from servoloop.scaffold.inference.ranges import SERVO_HALF_TURN_RAD, joint_range
from servoloop.scaffold.inference.robot import Entry, InferredRobot
from servoloop.scaffold.joints import HINGE, SLIDE
from servoloop.scaffold.reading.model_import import ImportedModel

COUNTS_PER_TURN = 4096


class SensorKind(NamedTuple):
    unit: str
    per_count: float
    noise: float


SENSOR_KINDS = {
    "GYRO": SensorKind("rad/s", per_count=1e-3, noise=0.01),
    "ACCELEROMETER": SensorKind("m/s^2", per_count=2e-3, noise=0.1),
    "VELOCIMETER": SensorKind("m/s", per_count=1e-3, noise=0.01),
    "JOINTVEL": SensorKind("rad/s", per_count=1e-3, noise=0.01),
    "FRAMEXAXIS": SensorKind("1", per_count=1e-4, noise=0.002),
    "FRAMEYAXIS": SensorKind("1", per_count=1e-4, noise=0.002),
    "FRAMEZAXIS": SensorKind("1", per_count=1e-4, noise=0.002),
    "TOUCH": SensorKind("n", per_count=1e-2, noise=0.05),
    "FORCE": SensorKind("n", per_count=1e-2, noise=0.05),
    "TORQUE": SensorKind("n*m", per_count=1e-3, noise=0.005),
    "RANGEFINDER": SensorKind("m", per_count=1e-3, noise=0.003),
}
"""Those of MuJoCo's sensors that a small robot can really have."""


def add_sensors(inferred: InferredRobot, imported: ImportedModel, model: mujoco.MjModel, servos: bool) -> None:
    """Driven joints get an encoder. On a Link board, so do the other hinges and slides of a driven mechanism, and the
    model's own sensors become channels, as long as there is room for all of a kind."""
    driven = {each["sensor"]: each for each in inferred.actuators if "sensor" in each}
    mechanisms = {model.body_rootid[model.joint(name).bodyid[0]] for name in driven}
    base_joints = _base_joints(model, driven)
    if base_joints:
        imported.notes.add("given no encoder, since they stand for a free base, which nothing reads: {}.", *base_joints)
    joints = [each for each in map(model.joint, range(model.njnt)) if each.name not in base_joints]
    passive = [
        each.name
        for each in joints
        if each.name not in driven
        and each.type[0] in (HINGE, SLIDE)
        and (not mechanisms or model.body_rootid[each.bodyid[0]] in mechanisms)
    ]
    channels = [] if servos else _model_sensors(model)
    if servos and passive:
        imported.notes.add("a servo bus reads only its servos. For an encoder on {}, use --bus link.", *passive)

    room = 0 if servos else MAX_CHANNELS - len(driven)
    if len(channels) > room:
        channels = []
    if len(passive) > room - len(channels):
        passive = []
    for joint in joints:
        if joint.name in driven or joint.name in passive:
            inferred.sensors.append(encoder(joint, driven[joint.name] if servos else None))
    inferred.sensors += channels

    measured = {each.get("source", each["name"]) for each in inferred.sensors}
    others = [model.sensor(index).name for index in range(model.nsensor) if sensor_kind(model, index) != "JOINTPOS"]
    if unmeasured := [name for name in (*(each.name for each in joints), *others) if name not in measured]:
        imported.notes.add("simulated, but given no sensor, so the task cannot see them: {}.", *unmeasured)


def encoder(joint: Any, servo: Entry | None) -> Entry:
    """The sensor on a joint, which may be that of a servo."""
    servos = servo is not None
    low, high = joint_range(joint)
    if servo and joint.type[0] == HINGE and (not joint.limited[0] or high - low > 2 * SERVO_HALF_TURN_RAD):
        low, high = servo["min"], servo["max"]
    farthest = max(abs(low), abs(high))
    if joint.type[0] == SLIDE:
        per_count = farthest / 2000 if servos else 1e-4  # A servo has 2,048 counts on each side of zero.
        return {"name": joint.name, "unit": "m", "per_count": per_count, "sign": 1}
    entry = {"name": joint.name, "unit": "rad", "counts_per_turn": COUNTS_PER_TURN, "sign": 1}
    middle_count = round((low + high) / 2 * COUNTS_PER_TURN / math.tau)
    if servos and farthest > SERVO_HALF_TURN_RAD and middle_count != 0:  # Centre the range in the servo's one turn.
        entry["zero_count"] = COUNTS_PER_TURN // 2 - middle_count
    return entry


def sensor_kind(model: mujoco.MjModel, sensor: int) -> str:
    """MuJoCo's name for a sensor's type, such as GYRO."""
    return str(mujoco.mjtSensor(model.sensor_type[sensor]).name.removeprefix("mjSENS_"))


def _base_joints(model: mujoco.MjModel, driven: Collection[str]) -> list[str]:
    """The passive joints between the world and a mechanism's first driven one, if they are several and one slides."""
    names = []
    for name in driven:
        before: list[Any] = []
        dof = model.dof_parentid[model.joint(name).dofadr[0]]
        while dof >= 0:
            joint = model.joint(model.dof_jntid[dof])
            before = [] if joint.name in driven else [joint, *before]
            dof = model.dof_parentid[dof]
        if len(before) > 1 and any(each.type[0] == SLIDE for each in before):
            names += [each.name for each in before]
    return list(dict.fromkeys(names))


def _model_sensors(model: mujoco.MjModel) -> list[Entry]:
    """A channel for each axis of those of the model's sensors that a robot can have."""
    channels = []
    for sensor in map(model.sensor, range(model.nsensor)):
        kind = sensor_kind(model, sensor.id)
        if kind not in SENSOR_KINDS:
            continue
        unit, per_count, noise = SENSOR_KINDS[kind]
        if kind == "JOINTVEL" and model.jnt_type[sensor.objid[0]] == SLIDE:
            unit = "m/s"
        for axis in range(sensor.dim[0]):
            suffix = "xyz"[axis] if sensor.dim[0] == 3 else kind.lower()
            entry = {"name": f"{sensor.name}_{suffix}", "unit": unit, "per_count": per_count, "sign": 1}
            simulation = {"source": sensor.name, "axis": axis, "noise": noise, "bias": noise, "delay_ms": 4}
            channels.append(entry | simulation)
    return channels
