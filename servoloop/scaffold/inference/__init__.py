"""Infers a robot file's sensors, actuators and cautious limits from a model."""

import mujoco
import numpy as np

from servoloop.hardware.buses import bus_type
from servoloop.scaffold.completion import complete
from servoloop.scaffold.floating import FREE, PLANE, free_the_base, stand_on_floor
from servoloop.scaffold.inference.actuators import add_drive, add_servo, require_few_actuators
from servoloop.scaffold.inference.robot import InferredRobot, start_pose
from servoloop.scaffold.inference.sensors import add_sensors
from servoloop.scaffold.keyframes import pose_of, start_keyframe
from servoloop.scaffold.reading.model_import import ImportedModel, fuse_fixed_links
from servoloop.scaffold.tips import find_tips


def infer(imported: ImportedModel, bus: str | None, floating: bool) -> InferredRobot:
    """Complete the model for its bus, which changes `imported`, and describe the robot that results."""
    spec, notes = imported.spec, imported.notes
    free_joint = free_the_base(imported) if floating else None
    with_tool_frames = spec.copy()
    fuse_fixed_links(imported)
    inferred = InferredRobot(bus=complete(imported, bus))
    model = spec.compile()
    require_few_actuators(model.nactuator)
    inferred.keyframe = start_keyframe(model)
    if inferred.keyframe:
        notes.add('episodes start about the keyframe "{}", as far as the limits allow.', inferred.keyframe)

    servos = bus_type(inferred.bus).has_servos
    for index in range(model.nactuator):
        if servos:
            add_servo(inferred, imported, model, index)
        else:
            add_drive(inferred, model, index)
    add_sensors(inferred, imported, model, servos)
    inferred.tips = find_tips(with_tool_frames, encoders={sensor["name"] for sensor in inferred.sensors})

    if free_joint:
        homes = {each.sensor: np.array([each.home]) for each in inferred.joints}
        stand_on_floor(imported, free_joint, pose_of(model, start_pose(inferred, model)) | homes, inferred.keyframe)
    elif _has_nothing_to_stand_on(model):
        notes.add("the base is free, and there is no floor, so the robot will fall. --floating adds one.")
    return inferred


def _has_nothing_to_stand_on(model: mujoco.MjModel) -> bool:
    has_fixed_shape = PLANE in model.geom_type or 0 in model.body_weldid[model.geom_bodyid]
    return bool(FREE in model.jnt_type and model.opt.gravity.any() and not has_fixed_shape)
