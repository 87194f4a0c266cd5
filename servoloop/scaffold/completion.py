"""Completes an imported model, so that a bus can drive it: it gets actuators of the right kind."""

import math
from typing import Any

import mujoco
import numpy as np

from servoloop.core.errors import InputError
from servoloop.hardware.buses import bus_type
from servoloop.scaffold.joints import (
    HINGE,
    SLIDE,
    is_servo,
    joint_inertia,
    joint_of,
    load_on,
    stated_effort,
)
from servoloop.scaffold.reading.model_import import ImportedModel
from servoloop.sim.model import DIVERGED

SAG = 0.05
"""An added servo is stiff enough to sag by no more than this under gravity, in radians or metres."""
SLOWEST_SERVO_RAD_S = 20
"""And its natural frequency is at least this."""
LONGEST_SERVO_SLIDE_M = 2.0
"""Over a longer one, a servo's 4,096 counts are too coarse."""
GUESSED_FREE_SPEED = 10.0
"""Of a motor that needs one, where the model gives none, in rad/s or m/s."""
TRIAL_S, TRIAL_COMMAND_S = 6.0, 0.2
RUNAWAY_RAD = 0.5
"""A joint that turns further in one physics step cannot be simulated."""
SOLVER_ITERATIONS = 10
GUESSED_TORQUE = "guessed a torque or force, since the model gives no effort, for: {}. Put the real ones in model.xml."


def complete(imported: ImportedModel, bus: str | None) -> str:
    """Change a model to suit its bus. Returns the bus: `bus`, or else the likeliest."""
    spec = imported.spec
    if imported.is_urdf:
        _exclude_base_contacts(imported, spec.compile())
    needs_actuators = not spec.actuators
    if needs_actuators:
        add_actuators(imported, spec.compile())
    model = spec.compile()
    if bus is None:
        bus = _likeliest_bus(imported, model)
        if needs_actuators:
            kind = "servos" if bus_type(bus).has_servos else "motors"
            imported.notes.add(f"the actuators are taken to be {kind}, on the bus {bus}. --bus chooses another.")
    for actuator in spec.actuators:
        if bus_type(bus).has_servos:
            _make_servo(imported, actuator, model)
        else:
            _make_motor(imported, actuator, model)
    if needs_actuators and not bus_type(bus).has_servos:
        _limit_motor_speeds(imported, model)
    _integrate_added_damping(imported, before=model)
    return bus


def _likeliest_bus(imported: ImportedModel, model: mujoco.MjModel) -> str:
    """Servos suit a URDF arm. They do not suit wheels, a long rail, or a cart or an arm that is there to swing a
    passive joint, which only a Link board can read."""
    actuators = imported.spec.actuators
    if all(map(is_servo, actuators)):
        return "feetech"
    if not imported.is_urdf:
        return "link"
    driven = [model.joint(each.target) for each in actuators]
    all_suit_a_servo = all(
        each.limited[0] and (each.type[0] == HINGE or np.ptp(each.range) <= LONGEST_SERVO_SLIDE_M) for each in driven
    )
    passive_count = len(_independent_joints(imported.spec)) - len(driven)
    return "feetech" if all_suit_a_servo and passive_count < len(driven) else "link"


def _exclude_base_contacts(imported: ImportedModel, model: mujoco.MjModel) -> None:
    """MuJoCo keeps a link from colliding with the one before, unless that one is fixed to the world."""
    has_fixed_base = False
    for body in (model.body(index) for index in range(1, model.nbody)):
        parent = model.body(body.parentid[0])
        is_free = body.dofnum[0] == 6
        if body.jntnum[0] and model.body_weldid[parent.id] == 0 and not is_free:
            has_fixed_base = True
            if parent.geomnum[0]:
                imported.spec.add_exclude(bodyname1=parent.name, bodyname2=body.name)
    if has_fixed_base:
        imported.notes.add("the base is fixed to the world. For a robot that moves about, use --floating.")


def _integrate_added_damping(imported: ImportedModel, before: mujoco.MjModel) -> None:
    """The model's own integrator stays, unless the damping that was added to its actuators would make it unstable."""
    option, model = imported.spec.option, imported.spec.compile()
    if option.integrator not in (mujoco.mjtIntegrator.mjINT_EULER, mujoco.mjtIntegrator.mjINT_RK4):
        return
    added = before.actuator_biasprm[:, 2] - model.actuator_biasprm[:, 2]
    joints = {index: joint for index in np.flatnonzero(added > 0) if (joint := joint_of(model, int(index)))}
    if any(added[index] * option.timestep > joint_inertia(model, each).others_free for index, each in joints.items()):
        integrate_implicitly(imported, "the actuators' added damping needs")


def integrate_implicitly(imported: ImportedModel, reason: str) -> None:
    option = imported.spec.option
    option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    imported.notes.add(f"changed the integrator to implicitfast, which {reason}.")
    if option.iterations < SOLVER_ITERATIONS:  # With too few, it diverges where Euler does not.
        option.iterations = SOLVER_ITERATIONS
        imported.notes.add(f"raised the solver's iterations to {SOLVER_ITERATIONS}, which implicitfast needs.")


def _limit_motor_speeds(imported: ImportedModel, model: mujoco.MjModel) -> None:
    """Give added motors a back-EMF: it keeps them to their speed limit, and brakes them once a stopped board shorts
    them. A joint that turns freely on a fixed base goes without, and swings as the model says, unless it runs away."""
    has_free_base = int(mujoco.mjtJoint.mjJNT_FREE) in model.jnt_type
    without = []
    for actuator in imported.spec.actuators:
        if actuator.target in imported.top_speeds and (has_free_base or model.joint(actuator.target).limited[0]):
            _add_back_emf(imported, actuator)
        else:
            without.append(actuator)
    runs_away = bool(without) and _runs_away(imported.spec.compile())
    for actuator in without:
        if runs_away:
            _add_back_emf(imported, actuator)
        elif actuator.target in imported.top_speeds:
            imported.notes.add(
                'only "min" and "max" in robot.toml keep these motors below the URDF\'s velocity limit: {}.',
                actuator.name,
            )


def _add_back_emf(imported: ImportedModel, actuator: mujoco.MjsActuator) -> None:
    free_speed = imported.top_speeds.get(actuator.target)
    actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
    actuator.biasprm[2] = -actuator.ctrlrange[1] / (free_speed or GUESSED_FREE_SPEED)
    source = "the URDF's velocity limit" if free_speed else f"guessed to be {GUESSED_FREE_SPEED:g} rad/s or m/s"
    imported.notes.add(
        f"gave the back-EMF of a DC motor, whose free speed is {source}, to: {{}}. Correct each biasprm in model.xml "
        "if it is not so.",
        actuator.name,
    )


def _runs_away(model: mujoco.MjModel) -> bool:
    """Whether random commands bring joints that swing one another to speeds that cannot be simulated."""
    if model.nv == 1:
        return False
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    for _ in range(round(TRIAL_S / TRIAL_COMMAND_S)):
        data.ctrl[:] = rng.uniform(*model.actuator_ctrlrange.T)
        mujoco.mj_step(model, data, round(TRIAL_COMMAND_S / model.opt.timestep))
        if data.warning.number[DIVERGED].any() or np.abs(data.qvel).max() * model.opt.timestep > RUNAWAY_RAD:
            return True
    return False


def _independent_joints(spec: mujoco.MjSpec) -> list[mujoco.MjsJoint]:
    """The hinges and slides that mimic no other."""
    followers = {each.name1 for each in spec.equalities if each.type == mujoco.mjtEq.mjEQ_JOINT}
    return [each for each in spec.joints if int(each.type) in (HINGE, SLIDE) and each.name not in followers]


def add_actuators(imported: ImportedModel, model: mujoco.MjModel) -> list[str]:
    """Add motors, and return the names of those whose strength is a guess.

    A joint is passive if a URDF's transmissions leave it out, or if it gives the others an effort and it none.
    """
    spec, notes = imported.spec, imported.notes
    movable = _independent_joints(spec)
    if not movable:
        raise InputError("the model has no hinge or slide joint, so there is nothing to drive.")
    with_transmission = [each for each in movable if each.name in imported.transmitted]
    with_effort = [each for each in movable if each.actfrcrange[1] > 0]
    guessed = []
    for joint in with_transmission or with_effort or movable:
        effort = joint.actfrcrange[1] or _ample_effort(model, model.joint(joint.name))
        spec.add_actuator(
            name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT, ctrlrange=[-effort, effort]
        )
        notes.add("the model has no actuators, so one was added for each of: {}.", joint.name)
        if not joint.actfrcrange[1]:
            guessed.append(joint.name)
    if guessed:
        notes.add(GUESSED_TORQUE, *guessed)
    for joint in spec.joints:
        if int(joint.type) in (HINGE, SLIDE) and not spec.actuator(joint.name):
            notes.add(
                "left passive: {}. To drive a joint that mimics no other, give it an effort and, if the others have "
                "one, a transmission.",
                joint.name,
            )
    return guessed


def _ample_effort(model: mujoco.MjModel, joint: Any) -> float:
    """Enough to hold twice the joint's load, and to accelerate it at 20 rad/s² or m/s² as well."""
    return 2 * load_on(model, joint) + 20 * float(model.dof_M0[joint.dofadr[0]])


def set_to_servo(actuator: mujoco.MjsActuator, stiffness: float, damping: float, effort: float) -> None:
    actuator.set_to_position(kp=stiffness, kv=damping)
    actuator.gear[0] = 1.0
    actuator.ctrllimited = False
    actuator.ctrlrange = [0, 0]
    actuator.forcelimited = True
    actuator.forcerange = [-effort, effort]


def _make_servo(imported: ImportedModel, actuator: mujoco.MjsActuator, model: mujoco.MjModel) -> None:
    """Make an actuator a position servo whose command is its joint's own position."""
    compiled = model.actuator(actuator.name)
    joint = joint_of(model, compiled.id)
    if joint is None:
        raise InputError(f'"{actuator.name}" moves no single joint, so it cannot be a servo. Use --bus link.')
    remove_gear_and_filter(imported, actuator, compiled)
    if is_servo(actuator):
        return
    effort = stated_effort(model, compiled.id)
    if math.isinf(effort):
        effort = _ample_effort(model, joint)
        imported.notes.add(GUESSED_TORQUE, actuator.name)
    inertia = joint_inertia(model, joint).others_locked
    stiffness = max(load_on(model, joint) / SAG, SLOWEST_SERVO_RAD_S**2 * inertia)
    set_to_servo(actuator, stiffness, damping=2 * math.sqrt(stiffness * inertia), effort=effort)
    imported.notes.add("guessed a servo's gains, from what its joint carries, for: {}.", actuator.name)


def _make_motor(imported: ImportedModel, actuator: mujoco.MjsActuator, model: mujoco.MjModel) -> None:
    """Make an actuator a motor whose positive command raises its joint's reading."""
    compiled = model.actuator(actuator.name)
    remove_gear_and_filter(imported, actuator, compiled)
    if is_servo(actuator):
        effort = stated_effort(model, compiled.id)
        if math.isinf(effort):
            effort = compiled.gainprm[0]
            imported.notes.add(GUESSED_TORQUE, actuator.name)
        actuator.set_to_motor()
        actuator.inheritrange = 0
        actuator.ctrllimited = True
        actuator.ctrlrange = [-effort, effort]
        imported.notes.add("made a motor of each position servo, as a Link board needs: {}.", actuator.name)
    if joint_of(model, compiled.id) is not None and actuator.gear[0] * actuator.gainprm[0] < 0:
        actuator.gear[0] = -actuator.gear[0]
        actuator.ctrlrange = -actuator.ctrlrange[::-1]
        imported.notes.add("turned round, so that a positive command raises its reading: {}.", actuator.name)
    if not (compiled.ctrllimited[0] or is_servo(compiled)):
        imported.notes.add("guessed that a command runs from -1 to 1, with no ctrlrange, for: {}.", actuator.name)


def remove_gear_and_filter(imported: ImportedModel, actuator: mujoco.MjsActuator, compiled: Any) -> None:
    """If it is a servo that has either. Its gear is folded into its gains."""
    gear = float(compiled.gear[0])
    takes_a_position = np.isclose(compiled.gainprm[0], -compiled.biasprm[1])
    if not is_servo(actuator) or (gear == 1 and takes_a_position and not compiled.dyntype[0]):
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
    for key in imported.spec.keys:
        key.act = []
    imported.notes.add("removed the gear or the filter between a servo and its joint's position: {}.", actuator.name)
