"""What a model says of its joints: what drives each, and the inertia and the loads that it has to move."""

import math
from typing import Any, NamedTuple

import mujoco
import numpy as np

HINGE, SLIDE = int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)


class Inertia(NamedTuple):
    """The inertia, or the mass, that one joint's drive has to move."""

    others_free: float
    others_locked: float


def is_servo(actuator: Any) -> bool:
    """Of an actuator in a spec or in a compiled model."""
    return bool(actuator.biastype == int(mujoco.mjtBias.mjBIAS_AFFINE) and actuator.biasprm[1] < 0)


def joint_of(model: mujoco.MjModel, actuator: int) -> Any:
    """The hinge or slide that an actuator moves, or None."""
    if model.actuator_trntype[actuator] != int(mujoco.mjtTrn.mjTRN_JOINT):
        return None
    joint = model.joint(model.actuator_trnid[actuator, 0])
    return joint if joint.type[0] in (HINGE, SLIDE) else None


def joint_inertia(model: mujoco.MjModel, joint: Any) -> Inertia:
    dof = joint.dofadr[0]
    return Inertia(others_free=1 / float(model.dof_invweight0[dof]), others_locked=float(model.dof_M0[dof]))


def load_on(model: mujoco.MjModel, joint: Any) -> float:
    """What holds a joint back at unit speed: gravity, friction and damping."""
    dof = joint.dofadr[0]
    return _gravity_load(model, joint) + float(model.dof_frictionloss[dof] + model.dof_damping[dof])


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


def stated_effort(model: mujoco.MjModel, actuator: int) -> float:
    """The most torque or force that the model lets an actuator put on its joint. Infinite if it sets no limit."""
    compiled, joint = model.actuator(actuator), joint_of(model, actuator)
    limits = [math.inf]
    if compiled.forcelimited[0]:
        limits.append(abs(compiled.gear[0]) * np.abs(compiled.forcerange).max())
    if compiled.ctrllimited[0] and not is_servo(compiled):
        limits.append(abs(compiled.gear[0] * compiled.gainprm[0]) * np.abs(compiled.ctrlrange).max())
    if joint is not None and model.jnt_actfrclimited[joint.id]:
        limits.append(np.abs(model.jnt_actfrcrange[joint.id]).max())
    return float(min(limits))
