"""Makes each of a walker's actuators a position servo, with gains that hold its weight."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import mujoco

from servoloop.scaffold import completion
from servoloop.scaffold.inference.ranges import speed_within
from servoloop.scaffold.joints import (
    is_servo,
    joint_inertia,
    joint_of,
    load_on,
    stated_effort,
)
from servoloop.scaffold.reading.model_import import ImportedModel
from servoloop.scaffold.walking.gait import GRAVITY

BIPED_STIFFNESS, MANY_LEGGED_STIFFNESS = 1.5, 3.2
"""In the robot's weight times its leg's length, for each radian: of each of a biped's joints, which must keep it from
toppling, and of one joint in all of the other walkers' legs together."""
DAMPING_S, LEAST_DAMPING_RATIO = 0.03, 0.5
ROTOR_S = 0.01
"""A rotor's inertia over its joint's damping. Contacts take no account of damping that acts within one step."""
GUESSED_TORQUE_SHARE = 0.8
"""Of the robot's weight times its leg's length."""
GUESSED_ROTOR = "guessed a rotor's inertia (armature), since feet on lighter legs chatter on the floor, for: {}."
SMALL_ROBOT_KG, SMALL_SERVO_NM = 6.0, 10.0
SMALL_SERVO_RAD_S, LARGE_SERVO_RAD_S = 5.2, 10.0


def keep_one_actuator_to_a_joint(imported: ImportedModel) -> None:
    """Each takes its joint's name, as the walking task expects."""
    spec, model = imported.spec, imported.spec.compile()
    if not spec.actuators:
        for name in completion.add_actuators(imported, model):
            spec.actuator(name).ctrlrange = [0, 0]  # Enough to wave a leg about is not enough to stand on it.
        return
    kept = {}
    for index, actuator in enumerate(list(spec.actuators)):
        joint = joint_of(model, index)
        if joint is None or joint.name in kept:
            imported.notes.add("left out, since a walker has one servo to a joint, and no other: {}.", actuator.name)
            spec.delete(actuator)
        else:
            kept[joint.name] = actuator
    renamed = {name: actuator for name, actuator in kept.items() if actuator.name != name}
    for actuator in renamed.values():  # Another may still have the name.
        actuator.name = ""
    for name, actuator in renamed.items():
        actuator.name = name
        imported.notes.add("each actuator takes the name of its joint.")


def _weight_times_leg(model: mujoco.MjModel, leg_m: float) -> float:
    return float(model.body_mass.sum() * GRAVITY * leg_m)


def holding_stiffness(model: mujoco.MjModel, leg_count: int, leg_m: float) -> float:
    """The gain with which a leg's servos usually hold a robot of this weight."""
    return _weight_times_leg(model, leg_m) * (BIPED_STIFFNESS if leg_count == 2 else MANY_LEGGED_STIFFNESS / leg_count)


def make_servos(
    imported: ImportedModel, model: mujoco.MjModel, leg_joints: list[int], leg_count: int, leg_m: float
) -> list[str]:
    """The model's own servos keep their gains. Returns the names of the others.

    Their damping goes on the joint, where every integrator treats it implicitly, even at the torque limit.
    """
    leg_stiffness = holding_stiffness(model, leg_count, leg_m)
    guessed = []
    for index, actuator in enumerate(imported.spec.actuators):
        completion.remove_gear_and_filter(imported, actuator, model.actuator(index))
        if is_servo(actuator):
            continue
        joint = joint_of(model, index)
        effort = stated_effort(model, index)
        if math.isinf(effort):
            effort = GUESSED_TORQUE_SHARE * _weight_times_leg(model, leg_m)
            imported.notes.add(completion.GUESSED_TORQUE, actuator.name)
        free_inertia = joint_inertia(model, joint).others_free
        holding = leg_stiffness if joint.id in leg_joints else load_on(model, joint) / completion.SAG
        stiffness = max(holding, completion.SLOWEST_SERVO_RAD_S**2 * free_inertia)
        completion.set_to_servo(actuator, stiffness, damping=0.0, effort=effort)
        damping = max(DAMPING_S * stiffness, 2 * LEAST_DAMPING_RATIO * math.sqrt(stiffness * free_inertia))
        # At full torque, the damping must still let the joint keep up with its goal.
        damping = min(damping, effort / top_speed(imported, joint.name, is_small=True))
        spec_joint = imported.spec.joint(joint.name)
        spec_joint.damping[0] = max(spec_joint.damping[0], damping)
        guessed.append(actuator.name)
        if not spec_joint.armature:
            spec_joint.armature = ROTOR_S * spec_joint.damping[0]
            imported.notes.add(GUESSED_ROTOR, joint.name)
    if guessed:
        imported.notes.add("made servos, with a gain and a joint damping guessed from the weight, of: {}.", *guessed)
    return guessed


@contextmanager
def on_trial(model: mujoco.MjModel) -> Iterator[None]:
    """Afterwards, the compiled model has its gains and rotors back."""
    fields = (model.actuator_gainprm, model.actuator_biasprm, model.dof_damping, model.dof_armature)
    before = [each.copy() for each in fields]
    yield
    for field, values in zip(fields, before, strict=True):
        field[:] = values
    mujoco.mj_setConst(model, mujoco.MjData(model))


def stiffen(model: mujoco.MjModel, joints: list[int], least: float) -> list[str]:
    """Raise the gain of those joints' servos to `least`, with damping to match. Returns the names of any so changed."""
    soft = [joint for joint in map(model.joint, joints) if model.actuator(joint.name).gainprm[0] < 0.999 * least]
    for joint in soft:
        actuator = model.actuator(joint.name)
        actuator.gainprm[0], actuator.biasprm[1] = least, -least
        joint.damping = max(joint.damping[0], DAMPING_S / 2 * least + actuator.biasprm[2])
    return [joint.name for joint in soft]


def add_rotors(model: mujoco.MjModel, joints: list[int], step_s: float) -> list[str]:
    """Give those joints the inertia that their damping needs at this timestep. Returns the names of any so changed."""
    changed = []
    for joint in map(model.joint, joints):
        least = step_s * (joint.damping[0] - model.actuator(joint.name).biasprm[2])
        if joint.armature[0] < least:
            joint.armature = least
            changed.append(joint.name)
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return changed


def save(imported: ImportedModel, model: mujoco.MjModel, names: list[str]) -> None:
    """Copy those servos' gains, damping and rotors from the compiled model into the spec."""
    for name in names:
        actuator, joint = imported.spec.actuator(name), imported.spec.joint(name)
        actuator.gainprm[0], actuator.biasprm[:3] = model.actuator(name).gainprm[0], model.actuator(name).biasprm[:3]
        joint.damping[0], joint.armature = model.joint(name).damping[0], model.joint(name).armature[0]


def are_small(model: mujoco.MjModel) -> bool:
    """Whether the robot could be built of hobby servos."""
    efforts = [stated_effort(model, index) for index in range(model.nactuator)]
    return bool(model.body_mass.sum() < SMALL_ROBOT_KG and all(math.isinf(x) or x <= SMALL_SERVO_NM for x in efforts))


def top_speed(imported: ImportedModel, joint: str, is_small: bool) -> float:
    """Of a servo's goal."""
    usual = SMALL_SERVO_RAD_S if is_small else LARGE_SERVO_RAD_S
    return speed_within(usual, imported.top_speeds.get(joint, math.inf))
