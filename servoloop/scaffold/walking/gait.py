"""Chooses a gait and speeds that suit a walker's size, and finds its mirror symmetry."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np

from servoloop.core.arrays import Array
from servoloop.scaffold.joints import HINGE
from servoloop.scaffold.walking.stance import FIRM, FREE, Limb

GRAVITY = 9.81
SIDEWAYS_SHARE = 2 / 3
"""Of the top speed forward."""
TOP_TURN_RAD_S = 0.8
WITHIN_SPEED_SHARE, WITHIN_TURN_SHARE = 0.04 / 0.15, 0.15 / 0.8
"""Of the top speeds: how near to its goal a success is. They are the duck's."""
LEAST_OFFSET_RAD, MOST_OFFSET_RAD = 0.25, 0.6
SERVO_SPEED_SHARE = 0.8
MIRROR_TOLERANCE = 0.06
"""Of a leg's length, or in radians."""


@dataclass(frozen=True)
class Build:
    """How a kind of walker walks, at one length of leg."""

    leg_m: float
    clock_hz: float
    step_share: float
    """Of the leg's length: how high a foot lifts."""
    froude: float
    """The top speed over √(g · leg), which is alike in walkers of all sizes."""
    offset_factor: float
    """How much further than a step needs its servos' goals may go. A biped must shift its weight as well."""


BIPED = Build(leg_m=0.19, clock_hz=1.85, step_share=0.065, froude=0.11, offset_factor=1.8)
"""The duck."""
MANY_LEGGED = Build(leg_m=0.3, clock_hz=2.0, step_share=0.1, froude=0.23, offset_factor=1.3)


@dataclass(frozen=True)
class Gait:
    leg_m: float
    """From hip to foot, in the stance."""
    clock_hz: float
    step_height: float
    top_speeds: tuple[float, float, float]
    within: tuple[float, float]
    """In m/s and rad/s."""
    max_offset: float
    steps_sideways: bool


def choose_gait(limbs: list[Limb], sag_rad: float, servo_speed: float) -> Gait:
    """`limbs` are in the stance. A robot whose servos are too slow for its size takes the same steps, more slowly."""
    build = BIPED if len(limbs) == 2 else MANY_LEGGED
    leg_m = float(np.mean([np.linalg.norm(limb.point - limb.hip) for limb in limbs]))
    clock_hz = build.clock_hz * (build.leg_m / leg_m) ** 0.25
    step_height = build.step_share * leg_m
    speed = build.froude * math.sqrt(GRAVITY * leg_m)
    places = np.array([limb.point[:2] for limb in limbs])
    turn = min(TOP_TURN_RAD_S, speed / float(np.linalg.norm(places - places.mean(axis=0), axis=1).max()))

    lifting = max(_excursion(limb, axis=2, distance=step_height) for limb in limbs)
    striding = max(_excursion(limb, axis=0, distance=speed / (4 * clock_hz)) for limb in limbs)
    wanted_offset = build.offset_factor * math.hypot(lifting, striding) + sag_rad
    max_offset = float(np.clip(wanted_offset, LEAST_OFFSET_RAD, MOST_OFFSET_RAD))
    if wanted_offset > MOST_OFFSET_RAD:  # Smaller steps, which its joints can make.
        shrink = max(0.5, MOST_OFFSET_RAD / wanted_offset)
        step_height, speed, lifting, striding = (shrink * each for each in (step_height, speed, lifting, striding))
    pace = min(1.0, SERVO_SPEED_SHARE * servo_speed / (math.tau * clock_hz * max(lifting, striding, 0.1)))
    speed, turn = pace * speed, pace * turn

    within = WITHIN_SPEED_SHARE * speed, WITHIN_TURN_SHARE * turn
    steps_sideways = any(_sideways_lever(limb) > 0.2 * leg_m for limb in limbs)
    sideways = SIDEWAYS_SHARE * speed if steps_sideways else within[0] / 4
    return Gait(leg_m, pace * clock_hz, step_height, (speed, sideways, turn), within, max_offset, steps_sideways)


def _excursion(limb: Limb, axis: int, distance: float) -> float:
    """The furthest that a joint turns to move the foot along an axis."""
    weights = np.full(3, FIRM if len(limb.angles) > 2 else FREE)
    weights[axis] = FIRM
    angles, _ = limb.reach(limb.point + distance * np.eye(3)[axis], weights, limb.angles)
    return float(np.abs(angles - limb.angles).max())


def _sideways_lever(limb: Limb) -> float:
    limb.foot_at(limb.angles)
    return float(np.abs(limb.jacobian()[1]).max())


def name_and_time_feet(places: Array) -> list[tuple[str, float]]:
    """Each foot's name and phase, from its [feet, 2] place. Neighbours step in turn, as in a trot."""
    left = places[:, 1] > places[:, 1].mean()
    feet: list[tuple[str, float]] = []
    for (x, _), is_left in zip(places, left, strict=True):
        on_its_side = places[left == is_left, 0]
        row = int((on_its_side > x).sum())
        rows = {1: [""], 2: ["front_", "rear_"], 3: ["front_", "middle_", "rear_"]}
        prefix = rows[len(on_its_side)][row] if len(on_its_side) in rows else f"row_{row + 1}_"
        name = f"{prefix}{'left' if is_left else 'right'}_foot"
        while name in dict(feet):  # Two feet are side by side.
            name += "_"
        feet.append((name, (row + (not is_left)) % 2 / 2))
    return feet


def mirror_joints(
    model: mujoco.MjModel, data: mujoco.MjData, joints: list[int], middle: float, leg_m: float
) -> dict[str, str]:
    """The image, in the plane y = `middle`, of each of these joints that has one: after a "-" if its sign changes."""
    anchors, axes = data.xanchor[joints], data.xaxis[joints]
    anchor_images = anchors * (1, -1, 1) + (0, 2 * middle, 0)
    is_hinge = model.jnt_type[joints] == HINGE
    axis_images = axes * np.where(is_hinge[:, None], (-1, 1, -1), (1, -1, 1))  # A mirror reverses a turn.
    apart = anchor_images[:, None] - anchors[None]  # [joint, partner, 3]
    off_axis = np.linalg.norm(np.cross(apart, axes[None]), axis=-1) / leg_m  # An anchor may lie anywhere on its axis.
    askew = np.linalg.norm(np.cross(axis_images[:, None], axes[None]), axis=-1)
    partners = np.argmin(off_axis + askew + 0.1 * np.linalg.norm(apart, axis=-1) / leg_m, axis=1)
    images = {}
    for index, partner in enumerate(partners):
        if partners[partner] == index and max(off_axis[index, partner], askew[index, partner]) < MIRROR_TOLERANCE:
            sign = "" if axis_images[index] @ axes[partner] > 0 else "-"
            images[model.joint(joints[index]).name] = sign + model.joint(joints[partner]).name
    return images
