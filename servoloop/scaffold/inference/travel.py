"""Infers a drive's limits near its end stops, and the sway of any pendulum that it carries."""

import math
from typing import Any

import mujoco
import numpy as np

from servoloop.controller.preflight.wiring_check import MARGIN_SHARE
from servoloop.core.arrays import Array
from servoloop.core.spec.actuator import GENTLE_SHARE
from servoloop.scaffold.inference.ranges import joint_range
from servoloop.scaffold.inference.robot import Entry
from servoloop.scaffold.joints import HINGE, SLIDE, joint_inertia, joint_of, stop_loads

RESPONSE_S = 0.08
"""Braking takes about this long to halve a speed, which is slow enough to stay stable with late commands."""
CLEAR_SWING_RAD = 0.01
"""A pendulum that swings by less in the wiring check cannot be checked."""


def travel_limits(model: mujoco.MjModel, joint: Any, full_force: float) -> Entry:
    """The `travel` table of a joint with stops, whose drive gives `full_force` at its limit."""
    low, high = joint_range(joint)
    margin = (high - low) / 10
    load = max(0.0, *stop_loads(model, joint))
    braking_force = max(full_force - load, full_force / 4)  # What presses the joint toward a stop is lost to braking.
    friction = model.dof_frictionloss[joint.dofadr[0]]
    share_to_move = float(load + friction) / full_force
    travel: Entry = {
        "stops": [low, high],
        "margin": margin,
        "taper": 1.5 * margin,
        "deceleration": 0.5 * braking_force / joint_inertia(model, joint).others_locked,
        "delay_ms": 40 + 1000 * RESPONSE_S,
        "nudge_share": min(1.0, GENTLE_SHARE + share_to_move),
    }
    if sways := _swinging_loads(model, joint, wiring_check_move=MARGIN_SHARE * margin):
        travel["sway"] = sways
    return travel


def _swinging_loads(model: mujoco.MjModel, joint: Any, wiring_check_move: float) -> dict[str, float]:
    """The `sway` of each free pendulum that hangs from, or stands on, a cart or a level arm, by its name.

    It is left out unless the wiring check's move clearly swings it, since that check will insist on a swing.
    """
    carrier = joint.bodyid[0]
    parent_is_fixed = model.body_weldid[model.body_parentid[carrier]] == 0
    if not parent_is_fixed or model.body_dofnum[carrier] != 1 or model.neq:
        return {}
    sways = {}
    for load in map(model.joint, range(model.njnt)):
        if not _is_free_pendulum_on(model, load, joint):
            continue
        dof, load_dof = joint.dofadr[0], load.dofadr[0]
        at_zero = _posed(model, load, angle=0.0)
        mass = _mass_matrix(model, at_zero)
        mass_turned = _mass_matrix(model, _posed(model, load, angle=math.pi / 2))
        coupling = mass[dof, load_dof]
        load_inertia = mass[load_dof, load_dof]

        moves_level = joint.type[0] == SLIDE or abs(at_zero.xaxis[joint.id, 2]) > 0.99
        coupling_follows_cosine = abs(mass_turned[dof, load_dof]) < 0.05 * abs(coupling)
        swings_clearly = abs(coupling) / load_inertia * wiring_check_move > CLEAR_SWING_RAD
        is_lightly_damped = model.dof_damping[load_dof] < load_inertia / RESPONSE_S
        if moves_level and coupling_follows_cosine and swings_clearly and is_lightly_damped:
            sways[load.name] = float(coupling / mass[dof, dof])
    return sways


def _is_free_pendulum_on(model: mujoco.MjModel, load: Any, carrier: Any) -> bool:
    """Whether `load` is a lone hinge right after `carrier`, with nothing to drive it, hold it or hang from it."""
    dof = load.dofadr[0]
    driven = {each.id for index in range(model.nactuator) if (each := joint_of(model, index))}
    is_lone_hinge = load.type[0] == HINGE and model.body_dofnum[load.bodyid[0]] == 1
    is_free = not (load.limited[0] or load.id in driven or load.stiffness[0] or model.dof_frictionloss[dof])
    is_last = model.dof_parentid[dof] == carrier.dofadr[0] and dof not in model.dof_parentid
    return bool(is_lone_hinge and is_free and is_last)


def _posed(model: mujoco.MjModel, joint: Any, angle: float) -> mujoco.MjData:
    """The model at rest, with one joint at that angle."""
    data = mujoco.MjData(model)
    data.qpos[joint.qposadr[0]] = angle
    mujoco.mj_forward(model, data)
    return data


def _mass_matrix(model: mujoco.MjModel, data: mujoco.MjData) -> Array:
    """[dofs, dofs]"""
    matrix = np.zeros((model.nv, model.nv))
    for row, unit in zip(matrix, np.eye(model.nv), strict=True):
        mujoco.mj_mulM(model, data, row, unit)
    return matrix
