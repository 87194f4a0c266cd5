"""Infers a robot file's sensors, actuators and cautious limits from a model, and completes the model to match."""

import math
from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np

from servoloop.core.errors import InputError
from servoloop.scaffold.model_import import Imported

HINGE, SLIDE = int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)
DRIVE_SHARE = 0.5
"""Of the model's full drive."""
RESPONSE_S = 0.08
"""Braking takes about this long to halve a speed, which is slow enough to stay stable with late commands."""
SAG = 0.05
"""An added servo is stiff enough to sag by no more than this under gravity, in radians or metres."""
CHANNELS = {
    "GYRO": ("rad/s", 1e-3, 0.01),
    "ACCELEROMETER": ("m/s^2", 2e-3, 0.1),
    "VELOCIMETER": ("m/s", 1e-3, 0.01),
    "JOINTVEL": ("rad/s", 1e-3, 0.01),
    "FRAMEXAXIS": ("1", 1e-4, 0.002),
    "FRAMEYAXIS": ("1", 1e-4, 0.002),
    "FRAMEZAXIS": ("1", 1e-4, 0.002),
    "TOUCH": ("n", 1e-2, 0.05),
    "FORCE": ("n", 1e-2, 0.05),
    "TORQUE": ("n*m", 1e-3, 0.005),
    "RANGEFINDER": ("m", 1e-3, 0.003),
}
"""MuJoCo's sensors that a small robot can really have: each one's unit, the worth of a count, and its noise."""

Entry = dict[str, Any]


@dataclass
class Inferred:
    bus: str
    sensors: list[Entry] = field(default_factory=list)
    actuators: list[Entry] = field(default_factory=list)
    joints: list[Entry] = field(default_factory=list)
    """For the starter task: each driven joint's home, its reach about that, and the gains that bring it back."""


def infer(imported: Imported, bus: str | None, servo_buses: tuple[str, ...]) -> Inferred:
    spec = imported.spec
    for kind, elements in (("joint", spec.joints), ("actuator", spec.actuators), ("sensor", spec.sensors)):
        for index, element in enumerate(elements):
            taken = {each.name for each in elements}
            by_joint = kind == "actuator" and element.target not in taken
            element.name = element.name or (element.target if by_joint else f"{kind}_{index}")
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.timestep = min(spec.option.timestep, 0.005)
    if imported.is_urdf:
        _settle_base(imported, spec.compile())
    if not spec.actuators:
        _add_actuators(imported, spec.compile())
    model = spec.compile()
    if bus is None:
        limited = imported.is_urdf and all(model.joint(each.target).limited for each in spec.actuators)
        bus = servo_buses[0] if limited or all(map(_is_servo, spec.actuators)) else "link"
    servos = bus in servo_buses
    for actuator in spec.actuators:
        _conform(imported, actuator, model, servos)
    model, inferred = spec.compile(), Inferred(bus)
    for index in range(model.nactuator):
        (_describe_servo if servos else _describe_drive)(inferred, model, index)
    _describe_sensors(inferred, imported, model, servos)
    return inferred


def _settle_base(imported: Imported, model: mujoco.MjModel) -> None:
    """A URDF's base becomes part of the world, where MuJoCo would let it collide with the links that it carries."""
    if int(mujoco.mjtJoint.mjJNT_FREE) in model.jnt_type:
        return
    for body in (model.body(index) for index in range(1, model.nbody)):
        if body.jntnum[0] and not model.body_weldid[body.parentid[0]]:
            imported.spec.add_exclude(bodyname1=model.body(body.parentid[0]).name, bodyname2=body.name)
    imported.notes.append("the base is fixed to the world. A robot that drives about needs a <freejoint/> and a floor.")


def _is_servo(actuator: mujoco.MjsActuator) -> bool:
    return bool(actuator.biastype == mujoco.mjtBias.mjBIAS_AFFINE and actuator.biasprm[1] < 0)


def _joint_of(model: mujoco.MjModel, actuator: int) -> Any:
    """The hinge or slide that an actuator moves, or None."""
    if model.actuator_trntype[actuator] != int(mujoco.mjtTrn.mjTRN_JOINT):
        return None
    joint = model.joint(model.actuator_trnid[actuator, 0])
    return joint if joint.type[0] in (HINGE, SLIDE) else None


def _inertias(model: mujoco.MjModel, dof: int) -> tuple[float, float]:
    """What a joint feels with the others free, and with them locked."""
    return 1 / float(model.dof_invweight0[dof]), float(model.dof_M0[dof])


def _gravity_load(model: mujoco.MjModel, joint: Any) -> float:
    """An upper bound: all that the joint carries, held out level."""
    data, body = mujoco.MjData(model), joint.bodyid[0]
    mujoco.mj_forward(model, data)
    lever = 1.0 if joint.type[0] == SLIDE else float(np.linalg.norm(data.subtree_com[body] - data.xanchor[joint.id]))
    return float(model.body_subtreemass[body] * np.linalg.norm(model.opt.gravity) * lever)


def _add_actuators(imported: Imported, model: mujoco.MjModel) -> None:
    """A joint is passive if a URDF's transmissions leave it out, or if it gives the others an effort and it none."""
    followers = {each.name1 for each in imported.spec.equalities if each.type == mujoco.mjtEq.mjEQ_JOINT}
    joints = [each for each in imported.spec.joints if int(each.type) in (HINGE, SLIDE)]
    movable = [each for each in joints if each.name not in followers]
    rated = [each for each in movable if each.actfrcrange[1] > 0]
    for joint in [each for each in movable if each.name in imported.transmitted] or rated or movable:
        compiled = model.joint(joint.name)
        effort = joint.actfrcrange[1] or 2 * _gravity_load(model, compiled) + 20 * model.dof_M0[compiled.dofadr[0]]
        # A gearbox's rotor, without which a light link would follow any torque at once.
        joint.armature = joint.armature or effort / 500
        imported.spec.add_actuator(
            name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT, ctrlrange=[-effort, effort]
        )
    if not imported.spec.actuators:
        raise InputError("the model has no hinge or slide joint, so there is nothing to drive.")
    names = ", ".join(each.name for each in imported.spec.actuators)
    imported.notes.append(f"the model has no actuators, so one was added for each of: {names}.")
    if passive := [each.name for each in joints if not imported.spec.actuator(each.name)]:
        imported.notes.append(
            f"left passive: {', '.join(passive)}. To drive a joint that mimics no other, give it an effort and, if "
            "the others have one, a transmission."
        )


def _conform(imported: Imported, actuator: mujoco.MjsActuator, model: mujoco.MjModel, servos: bool) -> None:
    """Make an actuator what its bus can drive, with a positive command making its joint's reading rise."""
    compiled, joint = model.actuator(actuator.name), _joint_of(model, model.actuator(actuator.name).id)
    if servos and joint is None:
        raise InputError(f'"{actuator.name}" moves no single joint, so it cannot be a servo. Use --bus link.')
    if _is_servo(actuator) and (compiled.gear[0] != 1 or compiled.dyntype[0]):
        # A servo's command is its joint's own position, so a gear is folded into the gains.
        gear = float(compiled.gear[0])
        actuator.gainprm[0], actuator.biasprm[:3] = -compiled.biasprm[1] * gear**2, compiled.biasprm[:3] * gear**2
        actuator.forcerange, actuator.gear[0] = compiled.forcerange * abs(gear), 1.0
        actuator.dyntype, actuator.actlimited, actuator.actrange, actuator.actdim = (
            mujoco.mjtDyn.mjDYN_NONE,
            False,
            [0, 0],
            -1,
        )
        actuator.inheritrange, actuator.ctrllimited, actuator.ctrlrange = 0, False, [0, 0]
        imported.notes.append(f'"{actuator.name}" now takes its joint\'s own position, with no gear or filter between.')
    if servos and not _is_servo(actuator):
        effort = abs(compiled.gear[0] * compiled.gainprm[0]) * (np.abs(compiled.ctrlrange).max() or 1.0)
        inertia = _inertias(model, joint.dofadr[0])[1]
        stiffness = max(_gravity_load(model, joint) / SAG, 400 * inertia)
        actuator.set_to_position(kp=stiffness, kv=2 * math.sqrt(stiffness * inertia))
        actuator.gear[0], actuator.ctrllimited, actuator.ctrlrange = 1.0, False, [0, 0]
        actuator.forcelimited, actuator.forcerange = True, [-effort, effort]
    elif not servos and _is_servo(actuator):
        effort = np.abs(compiled.forcerange).max() or compiled.gainprm[0]
        actuator.set_to_motor()
        actuator.inheritrange, actuator.ctrllimited, actuator.ctrlrange = 0, True, [-effort, effort]
        imported.notes.append(f'"{actuator.name}" was a position servo, and is now a motor, as a Link board needs.')
    elif not servos and joint is not None and compiled.gear[0] * compiled.gainprm[0] < 0:
        actuator.gear[0], actuator.ctrlrange = -actuator.gear[0], -actuator.ctrlrange[::-1]
        imported.notes.append(f'"{actuator.name}" was turned round, so that a positive command raises its reading.')


def _span(joint: Any) -> tuple[float, float]:
    """Where a joint has no limits, as far as one servo turn, or a metre, goes."""
    if joint.limited[0]:
        return float(joint.range[0]), float(joint.range[1])
    return (-3.0, 3.0) if joint.type[0] == HINGE else (-0.5, 0.5)


def _note_joint(
    inferred: Inferred, joint: Any, actuator: str, low: float, high: float, gains: tuple[float, float]
) -> None:
    reach = min((high - low) / 4, 0.5)
    home = float(np.clip(joint.qpos0[0], low + reach, high - reach))
    if all(each["sensor"] != joint.name for each in inferred.joints):
        inferred.joints.append(
            {"sensor": joint.name, "actuator": actuator, "home": home, "reach": reach, "gains": gains}
        )


def _describe_servo(inferred: Inferred, model: mujoco.MjModel, index: int) -> None:
    joint, name = _joint_of(model, index), model.actuator(index).name
    low, high = _span(joint)
    if joint.type[0] == HINGE:  # One turn of a servo, about the middle of the range.
        low, high = max(low, (low + high) / 2 - 3.0), min(high, (low + high) / 2 + 3.0)
    if model.actuator_ctrllimited[index]:
        low, high = max(low, model.actuator_ctrlrange[index, 0]), min(high, model.actuator_ctrlrange[index, 1])
    margin, pace = (high - low) / 20, 1.0 if joint.type[0] == HINGE else min(0.2, (high - low) / 2)
    limits = {"min": low + margin, "max": high - margin, "max_speed": pace, "max_lead": 0.4 * pace}
    unit = "rad" if joint.type[0] == HINGE else "m"
    inferred.actuators.append(
        {"name": name, "sensor": joint.name, "mode": "position", "id": index + 1, "unit": unit} | limits
    )
    _note_joint(inferred, joint, name, low + margin, high - margin, (4.0, 0.0))


def _describe_drive(inferred: Inferred, model: mujoco.MjModel, index: int) -> None:
    joint, actuator = _joint_of(model, index), model.actuator(index)
    low, high = actuator.ctrlrange if actuator.ctrllimited[0] else (-1.0, 1.0)
    limits = {"min": DRIVE_SHARE * min(low, 0), "max": DRIVE_SHARE * max(high, 0), "supply": max(-low, high)}
    entry: Entry = {"name": actuator.name, "mode": "drive", "unit": "1"} | limits
    inferred.actuators.append(entry)
    if joint is None:
        return
    strength, (light, heavy) = abs(actuator.gear[0] * actuator.gainprm[0]), _inertias(model, joint.dofadr[0])
    brake_gain = light / (strength * RESPONSE_S)
    entry |= {"sensor": joint.name, "brake_gain": brake_gain}
    first, last = _span(joint)
    if joint.limited[0]:
        margin = (last - first) / 10
        deceleration = 0.5 * strength * max(limits["max"], -limits["min"]) / heavy
        shape = {"margin": margin, "taper": 1.5 * margin, "deceleration": deceleration}
        entry["travel"] = {"stops": [first, last], **shape, "delay_ms": 40 + 1000 * RESPONSE_S}
        first, last = first + 2 * margin, last - 2 * margin
    _note_joint(inferred, joint, actuator.name, first, last, (3 * brake_gain, brake_gain))


def _describe_sensors(inferred: Inferred, imported: Imported, model: mujoco.MjModel, servos: bool) -> None:
    """A joint gets an encoder if it is part of a driven mechanism. Loose objects get none."""
    driven = {each.get("sensor") for each in inferred.actuators}
    roots = {model.body_rootid[model.joint(name).bodyid[0]] for name in driven if name}
    unseen = []
    for joint in map(model.joint, range(model.njnt)):
        attached = not roots or model.body_rootid[joint.bodyid[0]] in roots
        if joint.name in driven or (attached and not servos and joint.type[0] in (HINGE, SLIDE)):
            worth = max(np.abs(_span(joint))) / 2000 if servos else 1e-4
            scale = (
                {"unit": "rad", "counts_per_turn": 4096}
                if joint.type[0] == HINGE
                else {"unit": "m", "per_count": worth}
            )
            middle = sum(_span(joint)) / 2 * 4096 / math.tau
            off_centre = servos and joint.type[0] == HINGE and max(np.abs(_span(joint))) > 3.0 and round(middle)
            zero = {"zero_count": 2048 - round(middle)} if off_centre else {}
            inferred.sensors.append({"name": joint.name, **scale, "sign": 1, **zero})
        else:
            unseen.append(joint.name)
    for sensor in map(model.sensor, range(model.nsensor)):
        kind = mujoco.mjtSensor(sensor.type[0]).name.removeprefix("mjSENS_")
        if kind not in CHANNELS or servos:
            unseen += [sensor.name] * (kind != "JOINTPOS")
            continue
        unit, worth, noise = CHANNELS[kind]
        unit = "m/s" if kind == "JOINTVEL" and model.jnt_type[sensor.objid[0]] == SLIDE else unit
        for axis in range(sensor.dim[0]):
            name = f"{sensor.name}_{'xyz'[axis]}" if sensor.dim[0] == 3 else f"{sensor.name}_{kind.lower()}"
            source = {"source": sensor.name, "axis": axis, "noise": noise, "bias": noise, "delay_ms": 4}
            inferred.sensors.append({"name": name, "unit": unit, "per_count": worth, "sign": 1, **source})
    if unseen:
        imported.notes.append(f"simulated, but given no sensor, so the task cannot see them: {', '.join(unseen)}.")
