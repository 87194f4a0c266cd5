"""Completes an imported model, so that a bus can drive it: names, a fixed base, and actuators of the right kind."""

import math
from typing import Any, NamedTuple

import mujoco
import numpy as np

from servoloop.core.errors import InputError
from servoloop.hardware.buses import bus_type
from servoloop.scaffold.model_import import ImportedModel

HINGE, SLIDE = int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)
SAG = 0.05
"""An added servo is stiff enough to sag by no more than this under gravity, in radians or metres."""
SLOWEST_SERVO_RAD_S = 20
"""And its natural frequency is at least this."""
LONGEST_TIMESTEP_S = 0.005


class Inertia(NamedTuple):
    """The inertia, or the mass, that one joint's drive has to move."""

    others_free: float
    others_locked: float


def name_elements(spec: mujoco.MjSpec) -> None:
    """Name each joint, actuator and sensor that has no name. An actuator takes its joint's, if that is not taken."""
    for kind, elements in (("joint", spec.joints), ("actuator", spec.actuators), ("sensor", spec.sensors)):
        for index, element in enumerate(elements):
            if element.name:
                continue
            taken = {each.name for each in elements}
            if kind == "actuator" and element.target not in taken:
                element.name = element.target
            else:
                element.name = f"{kind}_{index}"


def complete(imported: ImportedModel, bus: str | None) -> str:
    """Change a model, whose elements have names, to suit its bus. Returns the bus: `bus`, or else the likeliest."""
    spec = imported.spec
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.timestep = min(spec.option.timestep, LONGEST_TIMESTEP_S)
    if imported.is_urdf:
        _exclude_base_contacts(imported, spec.compile())
    if not spec.actuators:
        _add_actuators(imported, spec.compile())
    model = spec.compile()
    if bus is None:
        bus = _likeliest_bus(imported, model)
    for actuator in spec.actuators:
        if bus_type(bus).has_servos:
            _make_servo(imported, actuator, model)
        else:
            _make_motor(imported, actuator, model)
    return bus


def _likeliest_bus(imported: ImportedModel, model: mujoco.MjModel) -> str:
    actuators = imported.spec.actuators
    is_urdf_arm = imported.is_urdf and all(model.joint(each.target).limited for each in actuators)
    return "feetech" if is_urdf_arm or all(map(_is_servo, actuators)) else "link"


def _exclude_base_contacts(imported: ImportedModel, model: mujoco.MjModel) -> None:
    """A URDF's base becomes part of the world, where MuJoCo would let it collide with the links that it carries."""
    if int(mujoco.mjtJoint.mjJNT_FREE) in model.jnt_type:
        return
    for body in (model.body(index) for index in range(1, model.nbody)):
        parent = model.body(body.parentid[0])
        parent_is_fixed = model.body_weldid[parent.id] == 0
        if body.jntnum[0] and parent_is_fixed:
            imported.spec.add_exclude(bodyname1=parent.name, bodyname2=body.name)
    imported.notes.append("the base is fixed to the world. A robot that drives about needs a <freejoint/> and a floor.")


def _is_servo(actuator: mujoco.MjsActuator) -> bool:
    return bool(actuator.biastype == mujoco.mjtBias.mjBIAS_AFFINE and actuator.biasprm[1] < 0)


def joint_of(model: mujoco.MjModel, actuator: int) -> Any:
    """The hinge or slide that an actuator moves, or None."""
    if model.actuator_trntype[actuator] != int(mujoco.mjtTrn.mjTRN_JOINT):
        return None
    joint = model.joint(model.actuator_trnid[actuator, 0])
    return joint if joint.type[0] in (HINGE, SLIDE) else None


def joint_inertia(model: mujoco.MjModel, joint: Any) -> Inertia:
    dof = joint.dofadr[0]
    return Inertia(others_free=1 / float(model.dof_invweight0[dof]), others_locked=float(model.dof_M0[dof]))


def _gravity_load(model: mujoco.MjModel, joint: Any) -> float:
    """An upper bound on gravity's force or torque at a joint: all that it carries, held out level."""
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    body = joint.bodyid[0]
    weight = float(model.body_subtreemass[body] * np.linalg.norm(model.opt.gravity))
    if joint.type[0] == SLIDE:
        return weight
    lever = float(np.linalg.norm(data.subtree_com[body] - data.xanchor[joint.id]))
    return weight * lever


def stop_loads(model: mujoco.MjModel, joint: Any) -> list[float]:
    """How hard gravity and a spring press a limited joint against each of its stops. Negative if they pull it off."""
    data = mujoco.MjData(model)
    dof = joint.dofadr[0]
    loads = []
    for stop, inward in zip(joint.range, (1, -1), strict=True):
        data.qpos[joint.qposadr[0]] = stop
        mujoco.mj_forward(model, data)
        loads.append(float(inward * (data.qfrc_bias[dof] - data.qfrc_passive[dof])))
    return loads


def _add_back_emf(imported: ImportedModel, actuator: mujoco.MjsActuator, model: mujoco.MjModel) -> None:
    """A stopped board shorts its motors. How well that brakes decides whether a joint may be left to fall."""
    joint = model.joint(actuator.target)
    effort = float(actuator.ctrlrange[1])
    can_fall_onto_a_stop = joint.limited[0] and max(stop_loads(model, joint)) > 1e-3 * effort
    if can_fall_onto_a_stop:
        top_speed = imported.top_speeds[joint.name]
        actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
        actuator.biasprm[2] = -effort / top_speed
        imported.notes.append(
            f'"{joint.name}" can fall onto a stop, and only its motor brakes it. That was given the back-EMF of a DC '
            f"motor whose free speed is the URDF's velocity limit, {top_speed:g}. Correct its biasprm if it is not so."
        )


def _add_actuators(imported: ImportedModel, model: mujoco.MjModel) -> None:
    """A joint is passive if a URDF's transmissions leave it out, or if it gives the others an effort and it none."""
    followers = {each.name1 for each in imported.spec.equalities if each.type == mujoco.mjtEq.mjEQ_JOINT}
    joints = [each for each in imported.spec.joints if int(each.type) in (HINGE, SLIDE)]
    movable = [each for each in joints if each.name not in followers]
    with_transmission = [each for each in movable if each.name in imported.transmitted]
    with_effort = [each for each in movable if each.actfrcrange[1] > 0]
    for joint in with_transmission or with_effort or movable:
        effort = joint.actfrcrange[1] or _ample_effort(model, model.joint(joint.name))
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


def _ample_effort(model: mujoco.MjModel, joint: Any) -> float:
    """Enough to hold twice the joint's load, and to accelerate it at 20 rad/s² or m/s² as well."""
    return 2 * _gravity_load(model, joint) + 20 * float(model.dof_M0[joint.dofadr[0]])


def _make_servo(imported: ImportedModel, actuator: mujoco.MjsActuator, model: mujoco.MjModel) -> None:
    """Make an actuator a position servo whose command is its joint's own position."""
    compiled = model.actuator(actuator.name)
    joint = joint_of(model, compiled.id)
    if joint is None:
        raise InputError(f'"{actuator.name}" moves no single joint, so it cannot be a servo. Use --bus link.')
    _remove_gear_and_filter(imported, actuator, compiled)
    if _is_servo(actuator):
        return
    largest_command = np.abs(compiled.ctrlrange).max() or 1.0
    effort = abs(compiled.gear[0] * compiled.gainprm[0]) * largest_command
    inertia = joint_inertia(model, joint).others_locked
    stiffness = max(_gravity_load(model, joint) / SAG, SLOWEST_SERVO_RAD_S**2 * inertia)
    critical_damping = 2 * math.sqrt(stiffness * inertia)
    actuator.set_to_position(kp=stiffness, kv=critical_damping)
    actuator.gear[0] = 1.0
    actuator.ctrllimited = False
    actuator.ctrlrange = [0, 0]
    actuator.forcelimited = True
    actuator.forcerange = [-effort, effort]


def _make_motor(imported: ImportedModel, actuator: mujoco.MjsActuator, model: mujoco.MjModel) -> None:
    """Make an actuator a motor whose positive command raises its joint's reading."""
    compiled = model.actuator(actuator.name)
    _remove_gear_and_filter(imported, actuator, compiled)
    if _is_servo(actuator):
        effort = np.abs(compiled.forcerange).max() or compiled.gainprm[0]
        actuator.set_to_motor()
        actuator.inheritrange = 0
        actuator.ctrllimited = True
        actuator.ctrlrange = [-effort, effort]
        imported.notes.append(f'"{actuator.name}" was a position servo, and is now a motor, as a Link board needs.')
    elif joint_of(model, compiled.id) is not None and compiled.gear[0] * compiled.gainprm[0] < 0:
        actuator.gear[0] = -actuator.gear[0]
        actuator.ctrlrange = -actuator.ctrlrange[::-1]
        imported.notes.append(f'"{actuator.name}" was turned round, so that a positive command raises its reading.')
    if actuator.target in imported.top_speeds:
        _add_back_emf(imported, actuator, model)


def _remove_gear_and_filter(imported: ImportedModel, actuator: mujoco.MjsActuator, compiled: Any) -> None:
    """If it is a servo that has either. Its gear is folded into its gains."""
    gear = float(compiled.gear[0])
    if not _is_servo(actuator) or (gear == 1 and not compiled.dyntype[0]):
        return
    actuator.gainprm[0] = -compiled.biasprm[1] * gear**2
    actuator.biasprm[:3] = compiled.biasprm[:3] * gear**2
    actuator.forcerange = compiled.forcerange * abs(gear)
    actuator.gear[0] = 1.0
    actuator.dyntype = mujoco.mjtDyn.mjDYN_NONE
    actuator.actlimited = False
    actuator.actrange = [0, 0]
    actuator.actdim = -1
    actuator.inheritrange = 0
    actuator.ctrllimited = False
    actuator.ctrlrange = [0, 0]
    imported.notes.append(f'"{actuator.name}" now takes its joint\'s own position, with no gear or filter between.')
