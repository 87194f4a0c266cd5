"""Infers a robot file's sensors, actuators and cautious limits from a model."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np

from servoloop.controller.preflight.wiring_check import MARGIN_SHARE
from servoloop.core.arrays import Array
from servoloop.core.spec.channels import GENTLE_SHARE
from servoloop.hardware.buses import bus_type
from servoloop.scaffold.completion import HINGE, SLIDE, complete, inertias, joint_of, stop_loads
from servoloop.scaffold.model_import import Imported

DRIVE_SHARE = 0.5
"""Of the model's full drive."""
RESPONSE_S = 0.08
"""Braking takes about this long to halve a speed, which is slow enough to stay stable with late commands."""
CLEAR_SWING_RAD = 0.01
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


def infer(imported: Imported, bus: str | None) -> Inferred:
    bus = complete(imported, bus)
    servos = bus_type(bus).has_servos
    model, inferred = imported.spec.compile(), Inferred(bus)
    for index in range(model.nactuator):
        (_describe_servo if servos else _describe_drive)(inferred, model, index)
    _describe_sensors(inferred, imported, model, servos)
    return inferred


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
    joint, name = joint_of(model, index), model.actuator(index).name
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
    joint, actuator = joint_of(model, index), model.actuator(index)
    low, high = actuator.ctrlrange if actuator.ctrllimited[0] else (-1.0, 1.0)
    limits = {"min": DRIVE_SHARE * min(low, 0), "max": DRIVE_SHARE * max(high, 0), "supply": max(-low, high)}
    entry: Entry = {"name": actuator.name, "mode": "drive", "unit": "1"} | limits
    inferred.actuators.append(entry)
    if joint is None:
        return
    strength, (light, heavy) = abs(actuator.gear[0] * actuator.gainprm[0]), inertias(model, joint.dofadr[0])
    brake_gain = light / (strength * RESPONSE_S)
    entry |= {"sensor": joint.name, "brake_gain": brake_gain}
    first, last = _span(joint)
    if joint.limited[0]:
        margin = (last - first) / 10
        force, load = strength * max(limits["max"], -limits["min"]), max(0.0, *stop_loads(model, joint))
        # What presses the joint toward a stop is lost to braking.
        deceleration = 0.5 * max(force - load, force / 4) / heavy
        shape: Entry = {"margin": margin, "taper": 1.5 * margin, "deceleration": deceleration}
        load_share = float(load + model.dof_frictionloss[joint.dofadr[0]]) / force
        shape |= {"delay_ms": 40 + 1000 * RESPONSE_S, "nudge_share": min(1.0, GENTLE_SHARE + load_share)}
        if sways := _swinging_loads(model, joint, MARGIN_SHARE * margin):
            shape["sway"] = sways
        entry["travel"] = {"stops": [first, last], **shape}
        first, last = first + 2 * margin, last - 2 * margin
    _note_joint(inferred, joint, actuator.name, first, last, (3 * brake_gain, brake_gain))


def _swinging_loads(model: mujoco.MjModel, joint: Any, nudged: float) -> dict[str, float]:
    """The `sway` of each free pendulum that hangs from, or stands on, a cart or a level arm, by its quoted name.

    It is left out unless a move of `nudged` clearly swings it, since the wiring check will insist on that.
    """
    carrier, dof = joint.bodyid[0], joint.dofadr[0]
    driven = {each.id for index in range(model.nactuator) if (each := joint_of(model, index))}
    if model.body_weldid[model.body_parentid[carrier]] or model.body_dofnum[carrier] != 1:
        return {}
    sways = {}
    for load in map(model.joint, range(model.njnt)):
        body, own = load.bodyid[0], load.dofadr[0]
        is_free = not (load.limited[0] or load.id in driven or load.stiffness[0] or model.dof_frictionloss[own])
        is_last = model.dof_parentid[own] == dof and own not in model.dof_parentid
        if not (load.type[0] == HINGE and is_free and is_last and model.body_dofnum[body] == 1 and not model.neq):
            continue
        (at_zero, axis), (turned, _) = (_inertia_at(model, joint, load, angle) for angle in (0.0, math.pi / 2))
        is_level = joint.type[0] == SLIDE or abs(axis[2]) > 0.99
        follows_cosine = abs(turned[dof, own]) < 0.05 * abs(at_zero[dof, own])
        swings = abs(at_zero[dof, own]) / at_zero[own, own] * nudged > CLEAR_SWING_RAD
        if is_level and follows_cosine and swings and model.dof_damping[own] < at_zero[own, own] / RESPONSE_S:
            sways[json.dumps(load.name, ensure_ascii=False)] = float(at_zero[dof, own] / at_zero[dof, dof])
    return sways


def _inertia_at(model: mujoco.MjModel, joint: Any, load: Any, angle: float) -> tuple[Array, Array]:
    """The mass matrix with the load at that angle, and the joint's axis in the world."""
    data, matrix = mujoco.MjData(model), np.zeros((model.nv, model.nv))
    data.qpos[load.qposadr[0]] = angle
    mujoco.mj_forward(model, data)
    for row, unit in zip(matrix, np.eye(model.nv), strict=True):
        mujoco.mj_mulM(model, data, row, unit)
    return matrix, data.xaxis[joint.id].copy()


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
