"""Bring the gripper's tip to a commanded point, smoothly, and keep it off the table."""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.history import History

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
HOME = np.array([0.0, -0.6, 0.6, 0.6, 0.0, 0.3])
MAX_STEP = 1.5 / 50
PAN_AXIS_X = 0.0388
# Goals lie in this part of a ring about the base, in metres and radians.
REACH, BEARING, HEIGHT = (0.17, 0.32), (-1.1, 1.1), (0.06, 0.28)
CLEARANCE = 0.02

GOALS = {"x": "m", "y": "m", "z": "m"}
OBSERVATIONS = {
    **dict.fromkeys(JOINTS, "rad"),
    **{f"{joint}_step": "rad" for joint in JOINTS},
    **{f"{joint}_lead": "rad" for joint in JOINTS[:4]},
    **{f"{joint}_pull": "m" for joint in JOINTS[:4]},
    **{"ahead": "1", "aside": "1", "above": "1", "distance": "m", "height": "m"},
}


def angles(h: History) -> Array:
    return np.stack([h.value(joint) for joint in JOINTS], axis=1)


def commands(h: History, ago: int = 0) -> Array:
    return np.stack([h.command(joint, ago) for joint in JOINTS], axis=1)


def chain(h: History) -> tuple[Array, Array]:
    """The shoulder, elbow, wrist and tip in the arm's own plane, as reach + i·height; and the tip's offset from it."""
    q = angles(h)
    roll_cos, roll_sin = np.cos(q[:, 4]), np.sin(q[:, 4])
    hand = 0.1592 + 1j * (-0.0079 * roll_cos - 0.0002 * roll_sin)
    links = np.stack(np.broadcast_arrays(0.0304 + 0.1166j, 0.028 + 0.11257j, 0.1349 + 0.0052j, hand), axis=1)
    links[:, 1:] *= np.exp(-1j * np.cumsum(q[:, 1:4], axis=1))
    return np.cumsum(links, axis=1), 0.0002 * roll_cos - 0.0079 * roll_sin


def miss(h: History) -> tuple[Array, Array, Array]:
    """The chain, and the way from the tip to the goal: within the arm's plane, and out of it."""
    points, offset = chain(h)
    flat = (h.goal[:, 0] - PAN_AXIS_X + 1j * h.goal[:, 1]) * np.exp(1j * h.value("shoulder_pan"))
    return points, flat.real + 1j * h.goal[:, 2] - points[:, 3], flat.imag - offset


def distance(h: History) -> Array:
    _, within, aside = miss(h)
    return np.asarray(np.hypot(np.abs(within), aside))


def observe(h: History) -> Array:
    """A joint's pull is how fast turning it would close the gap."""
    points, within, aside = miss(h)
    gap = np.hypot(np.abs(within), aside)
    within, aside = within / (gap + 0.03), aside / (gap + 0.03)
    pulls = np.column_stack(
        [-points[:, 3].real * aside, ((points[:, 3:] - points[:, :3]) * within.conj()[:, None]).imag]
    )
    own = [angles(h), commands(h) - commands(h, 1), (commands(h) - angles(h))[:, :4]]
    return np.column_stack([*own, pulls, within.real, aside, within.imag, gap, points[:, 3].imag])


def reward(h: History) -> Array:
    """Be near, with the hand as it is at home, and move gently."""
    gap = distance(h)
    near = 0.5 * np.exp(-gap / 0.2) + 0.5 * np.exp(-gap / 0.025)
    tidy = 0.7 + 0.3 * np.exp(-np.abs(angles(h) - HOME)[:, 4:].sum(axis=1))
    step = (commands(h) - commands(h, 1)) / MAX_STEP
    jerk = step - (commands(h, 1) - commands(h, 2)) / MAX_STEP
    return np.asarray(near * tidy * np.exp(-0.05 * (step**2).mean(axis=1) - 0.1 * (jerk**2).mean(axis=1)))


def ended(h: History) -> Mask:
    """The tip, or the thicker wrist, is about to touch the table."""
    heights = chain(h)[0].imag
    return np.asarray((heights[:, 3] < CLEARANCE) | (heights[:, 2] < 2 * CLEARANCE))


def on_target(h: History) -> Mask:
    return distance(h) < 0.02


def draw_goals(rng: np.random.Generator, count: int) -> Array:
    reach, bearing, height = (rng.uniform(*limits, count) for limits in (REACH, BEARING, HEIGHT))
    return np.column_stack([PAN_AXIS_X + reach * np.cos(bearing), reach * np.sin(bearing), height])


def allows_goal(h: History) -> Mask:
    flat = h.goal[:, 0] - PAN_AXIS_X + 1j * h.goal[:, 1]
    pairs = ((np.abs(flat), REACH), (np.angle(flat), BEARING), (h.goal[:, 2], HEIGHT))
    return np.asarray(np.all([(low <= value) & (value <= high) for value, (low, high) in pairs], axis=0))


def reset(h: History) -> Array:
    """Go home at up to 1 rad/s. Near the table, only the joints that lift the tip may move."""
    speeds = np.clip(5 * (HOME - commands(h)), -1, 1)
    points, _ = chain(h)
    lowers = (points[:, 3:] - points[:, :3]).real * speeds[:, 1:4] > 0
    low = points[:, 3:].imag < 3 * CLEARANCE
    speeds[:, 1:4] *= np.where(low & lowers, np.where(lowers.all(axis=1, keepdims=True), 0.3, 0.0), 1.0)
    return np.asarray(speeds)


def ready(h: History) -> Mask:
    """The goals are at home and the arm has caught up, sagging as it may."""
    moving = np.abs(np.stack([h.speed(joint) for joint in JOINTS])).max(axis=0) > 0.4
    return np.asarray((np.abs(commands(h) - HOME).max(axis=1) < 0.1) & ~moving)
