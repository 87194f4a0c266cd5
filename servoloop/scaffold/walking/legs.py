"""Finds a model's legs, and which ways are up and forward."""

import re
from dataclasses import dataclass

import mujoco
import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.scaffold.floating import balls_of
from servoloop.scaffold.joints import HINGE, joint_of

LEVEL_SHARE = 0.2
"""Of a leg's length: how much higher than the lowest foot another may be."""
SHORTEST_LEG_SHARE = 0.6
PLAY_RAD = 0.1
"""A passive joint with a smaller range stands for backlash."""
AXES = {"z": (0, 0, 1), "y": (0, 1, 0), "x": (1, 0, 0), "-y": (0, -1, 0), "-x": (-1, 0, 0), "-z": (0, 0, -1)}
"""Likeliest first, as the way up."""
SIDE_WORDS = {1: {"left", "l", "fl", "lf", "rl", "lh", "hl", "bl", "lb"}, -1: {"right", "fr", "rf", "rh", "hr", "br"}}
END_WORDS = {1: {"front", "fl", "lf", "fr", "rf"}, -1: {"rear", "hind", "back", "lh", "hl", "rh", "hr", "bl", "br"}}


@dataclass(frozen=True)
class Leg:
    foot: int
    """Its last moving body."""
    joints: list[int]
    """The hinges from the trunk to the foot that no other leg shares."""
    servos: list[int]
    """The driven joints that move it. In a leg with a linkage, some are not among `joints`."""

    @property
    def is_serial(self) -> bool:
        return self.joints == self.servos


@dataclass(frozen=True)
class Layout:
    legs: list[Leg]
    qpos: Array
    """[nq]: the pose in which they were found, with the base at the origin, upright and facing along x."""
    forward: str
    up: str
    """Which of the base's own axes point those ways."""


def posed(model: mujoco.MjModel, qpos: Array) -> mujoco.MjData:
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    return data


def foot_shapes(model: mujoco.MjModel, foot: int) -> Array:
    """The geoms that move with that body: those that collide, or else those that show."""
    own = model.body_weldid[model.geom_bodyid] == foot
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    return np.flatnonzero(own & solid if (own & solid).any() else own)


def foot_balls(model: mujoco.MjModel, data: mujoco.MjData, foot: int) -> Array:
    """[balls, 4], as `balls_of` gives them. With no shapes, frames or the centre of mass tell its extent."""
    if len(shapes := foot_shapes(model, foot)):
        return np.vstack([balls_of(model, data, int(shape)) for shape in shapes])
    bodies = np.flatnonzero(model.body_weldid == foot)
    points = np.vstack([data.xpos[bodies], data.site_xpos[np.isin(model.site_bodyid, bodies)]])
    if np.allclose(points, data.xpos[foot]):
        points = 2 * data.xipos[[foot]] - data.xpos[foot]
    return np.column_stack([points, np.zeros(len(points))])


def find_layout(model: mujoco.MjModel, base_joint: str, qpos: Array) -> Layout:
    """`qpos` is a pose in which the legs point more or less down from the trunk."""
    first = model.joint(base_joint).qposadr[0]
    qpos = qpos.copy()
    qpos[first : first + 3] = 0.0
    base = int(model.joint(base_joint).bodyid[0])
    for axis in AXES.values():
        turn = np.zeros(4)
        mujoco.mju_quatZ2Vec(turn, np.array(axis, dtype=float))
        upright = _turned(qpos, first, turn * (1, -1, -1, -1))
        data = posed(model, upright)
        if legs := _legs_below(model, data, base):
            break
    else:
        raise InputError(
            "found no legs to walk on: two or more limbs, each with at least two hinges, whose ends lie level under "
            "the trunk. If it has them, give the model a keyframe in which it stands."
        )
    heading = _heading(model, data, legs)
    facing = _turned(upright, first, np.array([np.cos(heading / 2), 0, 0, -np.sin(heading / 2)]))
    rotation = posed(model, facing).xmat[base].reshape(3, 3)
    forward, up = (max(AXES, key=lambda name: rotation[row] @ AXES[name]) for row in (0, 2))
    return Layout(legs, facing, forward, up)


def _turned(qpos: Array, first: int, turn: Array) -> Array:
    """The pose with its base turned by a quaternion in the world's frame."""
    turned = qpos.copy()
    mujoco.mju_mulQuat(turned[first + 3 : first + 7], turn, qpos[first + 3 : first + 7])
    return turned


def _hinges_to(model: mujoco.MjModel, body: int) -> list[int]:
    """From the base outward, less those that stand for backlash."""
    hinges = []
    dof = model.body_dofadr[body] + model.body_dofnum[body] - 1
    while dof >= 0:
        joint = model.joint(model.dof_jntid[dof])
        if joint.type[0] == HINGE and not (joint.limited[0] and np.ptp(joint.range) < PLAY_RAD):
            hinges.append(joint.id)
        dof = model.dof_parentid[dof]
    return hinges[::-1]


def _legs_below(model: mujoco.MjModel, data: mujoco.MjData, base: int) -> list[Leg]:
    """The limbs whose ends are lowest, if the robot could stand on them."""
    moving = [body for body in range(model.nbody) if model.body_rootid[body] == base and model.body_dofnum[body]]
    carriers = {model.body_weldid[model.body_parentid[body]] for body in moving}
    chains = {body: chain for body in moving if body not in carriers and len(chain := _hinges_to(model, body)) > 1}
    tips, lengths = {}, {}
    for body, chain in chains.items():
        balls = foot_balls(model, data, body)
        lowest = balls[np.argmin(balls[:, 2] - balls[:, 3])]
        tips[body] = lowest[:3] - (0, 0, lowest[3])
        reach = np.linalg.norm(balls[:, :3] - data.xanchor[chain[-1]], axis=1).max()
        lengths[body] = np.linalg.norm(np.diff(data.xanchor[chain], axis=0), axis=1).sum() + reach

    feet: list[int] = []
    for body in sorted(chains, key=lambda body: tips[body][2]):
        deepest = feet[0] if feet else body
        is_level = tips[body][2] < tips[deepest][2] + LEVEL_SHARE * lengths[deepest]
        is_long = lengths[body] > SHORTEST_LEG_SHARE * lengths[deepest]
        is_a_toe = any(2 * len(set(chains[body]) & set(chains[foot])) > len(chains[foot]) for foot in feet)
        if is_level and is_long and not is_a_toe:
            feet.append(body)
    if len(feet) < 2:
        return []
    to_centre = data.subtree_com[base] - np.mean([tips[foot] for foot in feet], axis=0)
    if np.hypot(*to_centre[:2]) > 0.5 * lengths[feet[0]] or to_centre[2] < -LEVEL_SHARE * lengths[feet[0]]:
        return []

    legs = []
    for foot in sorted(feet):
        shared = {joint for other in feet if other != foot for joint in chains[other]}
        joints = [joint for joint in chains[foot] if joint not in shared]
        legs.append(Leg(foot, joints, _servos_of(model, joints)))
    return legs if all(leg.servos for leg in legs) else []


def _servos_of(model: mujoco.MjModel, joints: list[int]) -> list[int]:
    """The driven hinges that hang from the first of these, or are geared to one that does."""
    within = {each for each in range(model.njnt) if set(joints) & set(_hinges_to(model, model.jnt_bodyid[each]))}
    for index in np.flatnonzero(model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)):
        geared = {int(model.eq_obj1id[index]), int(model.eq_obj2id[index])}
        if geared & within:
            within |= geared
    driven = {joint.id for index in range(model.nactuator) if (joint := joint_of(model, index))}
    return [each for each in sorted(within & driven) if model.jnt_type[each] == HINGE]


def _heading(model: mujoco.MjModel, data: mujoco.MjData, legs: list[Leg]) -> float:
    """The angle from the world's x axis to forward: a multiple of a right angle."""
    places = np.array([foot_balls(model, data, leg.foot)[:, :2].mean(axis=0) for leg in legs])
    hips = np.array([data.xanchor[leg.joints[0], :2] for leg in legs])
    hips = (hips + places) / 2 if len(legs) == 2 else hips
    hips -= hips.mean(axis=0)
    along_x, along_y = np.ptp(hips, axis=0)
    if len(legs) == 2:
        faces_y = along_x > along_y
    else:  # Most walkers are longer than they are wide, but the legs' names know better.
        by_ends, by_sides = _by_name(model, legs, END_WORDS) @ hips, _by_name(model, legs, SIDE_WORDS) @ hips
        for_x, for_y = np.abs(by_ends) + np.abs(by_sides[::-1])
        faces_y = for_y > for_x if max(for_x, for_y) > along_x / 2 else along_y > 1.2 * along_x
    forward, left = (np.array([0, 1]), np.array([-1, 0])) if faces_y else (np.array([1, 0]), np.array([0, 1]))
    if np.ptp(hips @ left) < 1e-3:
        raise InputError("its legs lie in one plane, so it can neither stand nor turn in three dimensions.")
    agreement = _by_name(model, legs, END_WORDS) @ hips @ forward or _by_name(model, legs, SIDE_WORDS) @ hips @ left
    if not agreement and faces_y and len(legs) == 2:  # Toes reach further than heels.
        agreement = (places - [data.xanchor[leg.joints[-1], :2] for leg in legs]).sum(axis=0) @ forward
    return float(np.arctan2(forward[1], forward[0]) + (np.pi if agreement < 0 else 0.0))


def _by_name(model: mujoco.MjModel, legs: list[Leg], words: dict[int, set[str]]) -> Array:
    """[legs]: the key of `words` that each leg's first joint is named with, or else zero."""
    signs = np.zeros(len(legs))
    for index, leg in enumerate(legs):
        parts = {each.lower() for each in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", model.joint(leg.joints[0]).name)}
        signs[index] = sum(sign for sign, names in words.items() if parts & names)
    return signs
