"""Completes an imported model, so that a bus can drive it: names, a settled base, and actuators of the right kind."""

import math
from typing import Any

import mujoco
import numpy as np

from servoloop.core.errors import InputError
from servoloop.hardware.buses import bus_type
from servoloop.scaffold.model_import import Imported

HINGE, SLIDE = int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)
SAG = 0.05
"""An added servo is stiff enough to sag by no more than this under gravity, in radians or metres."""


def complete(imported: Imported, bus: str | None) -> str:
    """Returns the bus: the one given, or the one that suits the model."""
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
        bus = "feetech" if limited or all(map(_is_servo, spec.actuators)) else "link"
    for actuator in spec.actuators:
        _conform(imported, actuator, model, bus_type(bus).has_servos)
        if not bus_type(bus).has_servos and actuator.target in imported.top_speeds:
            _add_back_emf(imported, actuator, model)
    return bus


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


def joint_of(model: mujoco.MjModel, actuator: int) -> Any:
    """The hinge or slide that an actuator moves, or None."""
    if model.actuator_trntype[actuator] != int(mujoco.mjtTrn.mjTRN_JOINT):
        return None
    joint = model.joint(model.actuator_trnid[actuator, 0])
    return joint if joint.type[0] in (HINGE, SLIDE) else None


def inertias(model: mujoco.MjModel, dof: int) -> tuple[float, float]:
    """What a joint feels with the others free, and with them locked."""
    return 1 / float(model.dof_invweight0[dof]), float(model.dof_M0[dof])


def _gravity_load(model: mujoco.MjModel, joint: Any) -> float:
    """An upper bound: all that the joint carries, held out level."""
    data, body = mujoco.MjData(model), joint.bodyid[0]
    mujoco.mj_forward(model, data)
    lever = 1.0 if joint.type[0] == SLIDE else float(np.linalg.norm(data.subtree_com[body] - data.xanchor[joint.id]))
    return float(model.body_subtreemass[body] * np.linalg.norm(model.opt.gravity) * lever)


def stop_loads(model: mujoco.MjModel, joint: Any) -> list[float]:
    """How hard gravity and a spring press a limited joint against each of its stops. Negative if they pull it off."""
    data, dof, loads = mujoco.MjData(model), joint.dofadr[0], []
    for stop, inward in zip(joint.range, (1, -1), strict=True):
        data.qpos[joint.qposadr[0]] = stop
        mujoco.mj_forward(model, data)
        loads.append(float(inward * (data.qfrc_bias[dof] - data.qfrc_passive[dof])))
    return loads


def _add_back_emf(imported: Imported, actuator: mujoco.MjsActuator, model: mujoco.MjModel) -> None:
    """A stopped board shorts its motors. How well that brakes decides whether a joint may be left to fall."""
    joint, effort = model.joint(actuator.target), float(actuator.ctrlrange[1])
    if joint.limited[0] and max(stop_loads(model, joint)) > 1e-3 * effort:
        top_speed = imported.top_speeds[joint.name]
        actuator.biastype, actuator.biasprm[2] = mujoco.mjtBias.mjBIAS_AFFINE, -effort / top_speed
        imported.notes.append(
            f'"{joint.name}" can fall onto a stop, and only its motor brakes it. That was given the back-EMF of a DC '
            f"motor whose free speed is the URDF's velocity limit, {top_speed:g}. Correct its biasprm if it is not so."
        )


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
    compiled, joint = model.actuator(actuator.name), joint_of(model, model.actuator(actuator.name).id)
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
        inertia = inertias(model, joint.dofadr[0])[1]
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
