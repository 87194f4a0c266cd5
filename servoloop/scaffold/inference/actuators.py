"""Infers each actuator's table, with cautious limits, and what the starter task knows of its joint."""

import math

import mujoco
import numpy as np

from servoloop.core.errors import InputError
from servoloop.core.spec import MAX_CHANNELS
from servoloop.scaffold.inference.ranges import joint_range, servo_range, speed_within
from servoloop.scaffold.inference.robot import DrivenJoint, Entry, InferredRobot, start_pose
from servoloop.scaffold.inference.travel import RESPONSE_S, travel_limits
from servoloop.scaffold.joints import HINGE, joint_inertia, joint_of
from servoloop.scaffold.reading.model_import import ImportedModel

DRIVE_SHARE = 0.5
"""Of the model's full drive."""
MOST_ACTUATORS = MAX_CHANNELS // 2
GOAL_S = 2.0
"""A slow servo's goals lie no further from home than it travels in this time."""


def require_few_actuators(count: int) -> None:
    if count > MOST_ACTUATORS:
        raise InputError(
            f"it has {count} actuators, and a robot may have {MOST_ACTUATORS}. Remove those that the task does not "
            "need, or make their joints fixed."
        )


def add_servo(inferred: InferredRobot, imported: ImportedModel, model: mujoco.MjModel, index: int) -> None:
    joint = joint_of(model, index)
    is_hinge = joint.type[0] == HINGE
    low, high = servo_range(model, index, about=float(start_pose(inferred, model)[joint.qposadr[0]]))
    if not (joint.limited[0] or model.actuator_ctrllimited[index]):
        imported.notes.add('guessed "min" and "max" in robot.toml for joints with no limits: {}.', joint.name)
    margin = (high - low) / 20
    usual_speed = 1.0 if is_hinge else max(min(0.2, (high - low) / 2), (high - low) / 40)
    entry = {
        "name": model.actuator(index).name,
        "sensor": joint.name,
        "mode": "position",
        "id": index + 1,
        "unit": "rad" if is_hinge else "m",
        "min": low + margin,
        "max": high - margin,
        "max_speed": speed_within(usual_speed, imported.top_speeds.get(joint.name, math.inf)),
        "max_lead": 0.4 * usual_speed,
    }
    inferred.actuators.append(entry)
    _add_driven_joint(inferred, model, entry, (low + margin, high - margin), stiffness=4.0, damping=0.0)


def add_drive(inferred: InferredRobot, model: mujoco.MjModel, index: int) -> None:
    actuator = model.actuator(index)
    least_command, most_command = actuator.ctrlrange if actuator.ctrllimited[0] else (-1.0, 1.0)
    entry: Entry = {
        "name": actuator.name,
        "mode": "drive",
        "unit": "1",
        "min": DRIVE_SHARE * min(least_command, 0),
        "max": DRIVE_SHARE * max(most_command, 0),
        "supply": max(-least_command, most_command),
    }
    inferred.actuators.append(entry)
    joint = joint_of(model, index)
    if joint is None:
        return
    force_per_command = abs(actuator.gear[0] * actuator.gainprm[0])
    brake_gain = joint_inertia(model, joint).others_free / (force_per_command * RESPONSE_S)
    entry["sensor"] = joint.name
    entry["brake_gain"] = brake_gain
    low, high = joint_range(joint)
    if joint.limited[0]:
        full_force = force_per_command * max(entry["max"], -entry["min"])
        entry["travel"] = travel_limits(model, joint, full_force)
        low += 2 * entry["travel"]["margin"]
        high -= 2 * entry["travel"]["margin"]
    _add_driven_joint(inferred, model, entry, (low, high), stiffness=3 * brake_gain, damping=brake_gain)


def _add_driven_joint(
    inferred: InferredRobot,
    model: mujoco.MjModel,
    actuator: Entry,
    allowed: tuple[float, float],
    stiffness: float,
    damping: float,
) -> None:
    """Its goals stay in the `allowed` range. Of two actuators on one joint, the reset uses the first."""
    joint = model.joint(actuator["sensor"])
    if any(each.sensor == joint.name for each in inferred.joints):
        return
    low, high = allowed
    start = float(start_pose(inferred, model)[joint.qposadr[0]])
    if not joint.limited[0] and actuator["mode"] == "drive":  # It turns freely, so any start will do.
        low, high = start + low, start + high
    reach = min((high - low) / 4, 0.5, GOAL_S * actuator.get("max_speed", math.inf))
    if inferred.keyframe:  # The goals give way, so that home can stay near the keyframe.
        reach = float(np.clip(min(start - low, high - start), reach / 4, reach))
    home = float(np.clip(start, low + reach, high - reach))
    inferred.joints.append(DrivenJoint(joint.name, actuator["name"], home, reach, stiffness, damping))
