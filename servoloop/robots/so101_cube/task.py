"""Pick up a 3 cm cube and hold it in the air. The reset puts it down somewhere else."""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.history import History
from servoloop.toolkit import read_commands, read_speeds, read_values
from servoloop.toolkit.arms import scattered, strain

from .arm import (
    ARM,
    DOWN,
    FIXED_TIP,
    HELD,
    JAW,
    JAWS,
    JOINTS,
    MOUTH,
    OPEN,
    PAN,
    PLACING,
    WRIST,
    arm_pose,
    move_hand,
    pitch,
)

AREA = np.array([[0.17, -0.08], [0.27, 0.08]])  # Its two corners, as x and y.
MARGIN = 0.025  # A cube that has been pushed this far out of the area is still within reach.
RESTING, LIFTED = 0.015, 0.075  # Heights of the cube's centre.
ALOFT = np.array([0.22, 0.0, 0.105])  # Where it is best held.
HOME = np.array([0.0, -1.0, 0.7, 1.4, 0.0])  # From here the arm hides no part of the area.
DEEPEST_GOAL = 0.01  # Under the table. A joint's zero may be off, and a servo needs some lead to move at all.
MAX_STEP = 1.5 / 20  # A servo's max_speed, for one tick.
FRESH_S, LOST_S = 0.3, 0.5  # Ages of the camera's reading.

OBSERVATIONS = {
    **dict.fromkeys(JOINTS, "rad"),
    **{f"{joint}_step": "rad" for joint in JOINTS},  # The command's last change.
    **{f"{joint}_lead": "rad" for joint in JOINTS},  # How far the command is ahead of the joint.
    **{f"{joint}_pull": "m" for joint in JOINTS[PLACING]},  # How fast turning the joint would close the gap.
    **{"ahead": "1", "aside": "1", "above": "1", "distance": "m", "height": "1", "pitch": "rad", "held": "1"},
}


def last_seen(h: History) -> Array:
    """[batch, 2]: the cube's x and y. While it is hidden, they stay as they were."""
    return read_values(h, ("cube_x", "cube_y"))


def is_in_sight(h: History) -> Mask:
    return h.age("cube_x") < FRESH_S


def is_within_reach(h: History, margin: float = MARGIN) -> Mask:
    return np.asarray(((AREA[0] - margin < last_seen(h)) & (last_seen(h) < AREA[1] + margin)).all(axis=1))


def is_held(h: History, mouth: Array) -> Mask:
    """The hand often hides the cube, so the jaws have the say, unless the camera sees the cube somewhere else."""
    is_elsewhere = np.linalg.norm(last_seen(h) - mouth[:, :2], axis=1) > 0.07
    is_left_behind = (mouth[:, 2] > LIFTED) & (h.value("cube_z") < RESTING + 0.01)
    return np.asarray(JAWS.grips(h) & ~(is_in_sight(h) & (is_elsewhere | is_left_behind)))


def to_cube(h: History, mouth: Array, held: Mask) -> Array:
    """[batch, 3]: from the jaws to the cube, which is either in them or on the table."""
    on_table = np.column_stack([last_seen(h), np.full(len(mouth), RESTING)])
    return np.where(held[:, None], 0.0, on_table - mouth)


def to_aloft(mouth: Array) -> Array:
    """[batch, 3]: from the jaws to where the cube is best held. The height counts most."""
    return np.asarray((ALOFT - mouth) * (0.2, 0.2, 1.0))


def observe(h: History) -> Array:
    arm = arm_pose(h)
    mouth = arm.point(MOUTH)
    held = is_held(h, mouth)
    angles, commands = read_values(h, JOINTS), read_commands(h, JOINTS)
    steps = commands - read_commands(h, JOINTS, ago=1)
    # One skill, closing a gap, serves both to reach and to lift.
    gap = np.where(held[:, None], to_aloft(mouth), to_cube(h, mouth, held))
    distance = np.linalg.norm(gap, axis=1)
    direction = gap / (distance[:, None] + 0.02)  # Millimetres show in it near the cube.

    # The policy sees the direction as the arm faces it, so that one move serves at every bearing.
    cos, sin = np.cos(angles[:, PAN]), np.sin(angles[:, PAN])
    x, y, above = direction.T
    ahead, aside = x * cos - y * sin, x * sin + y * cos
    pulls = np.einsum("bi,bij->bj", direction, arm.jacobian())[:, PLACING]
    height = np.tanh(arm.point(FIXED_TIP)[:, 2] / 0.06)
    leads = commands - angles
    return np.column_stack([angles, steps, leads, pulls, ahead, aside, above, distance, height, pitch(h), held])


def reward(h: History) -> dict[str, Array]:
    """Each stage pays on top of the one before, and all pay more for moving gently and clear of the table."""
    arm = arm_pose(h)
    mouth = arm.point(MOUTH)
    held = is_held(h, mouth)
    gap = to_cube(h, mouth, held)
    # The way in is a funnel: a hand that came from the side would push the cube away.
    across = np.linalg.norm(gap[:, :2], axis=1)
    over_funnel = -gap[:, 2] - 0.04 * np.tanh((across / 0.025) ** 2)
    way = across + np.abs(over_funnel)
    near = 0.5 * np.exp(-way / 0.1) + 0.5 * np.exp(-way / 0.025)

    # The closing jaw pushes the cube from MOUTH to HELD, so anywhere on that line is between the jaws.
    inward = arm.direction((0, 0, -1))
    pushed = np.clip((gap * inward).sum(axis=1, keepdims=True), 0, MOUTH[2] - HELD[2])
    around = np.exp(-((gap - pushed * inward) ** 2).sum(axis=1) / 0.013**2)
    jaw = h.value("gripper")
    opened = np.clip(1 - np.abs(jaw / OPEN - 1), 0, 1)
    # Only jaws that meet something can go on closing, so nothing is earned by keeping them at the cube's width.
    closing = around * np.clip((jaw - h.command("gripper")) / 0.06, 0, 1) * (jaw > JAWS.widths[0])
    raised = np.clip((0.11 - np.linalg.norm(to_aloft(mouth), axis=1)) / 0.1, 0, 1)
    # A hand that points down gets the best grip. Lifting tilts it, so then it is free to.
    tilt = np.where(held, 0.0, pitch(h) - DOWN)
    tidy = 0.3 + 0.7 * np.exp(-5 * tilt**2 - 2 * h.value("wrist_roll") ** 2)
    stages = {
        "reach": np.maximum(near * (0.3 + 0.7 * opened), closing),
        "close": 0.7 * closing,
        "grip": 0.3 * held,
        "lift": 4.0 * held * raised,
    }

    newest, previous, oldest = (read_commands(h, ARM.names, ago) for ago in range(3))
    step = (newest - previous) / MAX_STEP
    step_change = step - (previous - oldest) / MAX_STEP
    gentle = np.exp(-0.1 * (step**2).mean(axis=1) - 0.1 * (step_change**2).mean(axis=1))
    off_table = 0.5 + 0.5 * np.clip(arm.point(FIXED_TIP)[:, 2] / 0.004, 0, 1)
    return {name: stage * gentle * tidy * off_table for name, stage in stages.items()}


def grips_something_else(h: History) -> Mask:
    """The jaws are blocked, and have been up for longer than the camera lags, and it sees the cube on the table."""
    was_up = ARM.forward(read_values(h, ARM.names, ago=3)).point(MOUTH)[:, 2] > LIFTED
    is_on_table = (h.age("cube_x") < 0.05) & (h.value("cube_z") < RESTING + 0.01)
    return np.asarray(JAWS.grips(h) & was_up & is_on_table)


def ended(h: History) -> Mask:
    """The arm presses on something, leaves the space over the area, has knocked the cube away, or lifts without it."""
    arm = arm_pose(h)
    # The servos' goals run ahead of the arm, so they tell of a push on the table before it builds up.
    dives = ARM.forward(read_commands(h, ARM.names)).point(FIXED_TIP)[:, 2] < -DEEPEST_GOAL
    pan, lift, elbow, wrist = strain(h, JOINTS[PLACING], ticks=3).T
    # The arm's weight strains the shoulder and the elbow the other way, and not the other two.
    presses = (np.maximum(lift, elbow) > 0.09) | (np.maximum(np.abs(pan), np.abs(wrist)) > 0.14)
    x, y, z = arm.tip.T
    strays = (x < 0.09) | (np.abs(y) > 0.2) | (z > 0.25) | (arm.joints[:, WRIST, 2] < 0.08)
    is_lost = ~(is_within_reach(h, 2 * MARGIN) | JAWS.grips(h))
    return np.asarray(dives | presses | strays | is_lost | grips_something_else(h))


def on_target(h: History) -> Mask:
    mouth = arm_pose(h).point(MOUTH)
    return np.asarray(is_held(h, mouth) & (mouth[:, 2] > LIFTED))


def reset(h: History) -> Array:
    """Carry a cube that is in the jaws to a new place and yaw, put it down, let go, rise, and go home."""
    arm = arm_pose(h)
    mouth, jaw = arm.point(MOUTH), h.value("gripper")
    touches = strain(h, ["shoulder_lift"])[:, 0] > 0.02  # A cube that hangs from the fingertips lands early.
    # Jaws that may have the cube close on it, and so find out. Only at the table do they let go.
    is_letting_go = (mouth[:, 2] < RESTING + 0.006) | ((mouth[:, 2] < 0.05) & (touches | (h.command("gripper") > jaw)))
    may_hold = JAWS.is_at_width(h) & ~is_letting_go

    place = scattered(h, 3, every_s=6)
    to_place = AREA[0] + 0.01 + place[:, :2] * (AREA[1] - AREA[0] - 0.02) - arm.point(HELD)[:, :2]
    clearance = np.clip(2 * (np.linalg.norm(to_place, axis=1) - 0.015), -0.005, 0.04)
    velocity = 3 * np.column_stack([to_place, RESTING + clearance - mouth[:, 2]])
    carrying = move_hand(h, velocity, roll=1.6 * (place[:, 2] - 0.5), jaw=0.0)

    is_clear = ~JAWS.is_at_width(h)
    upward = np.outer(is_clear, (0, 0, 0.12))
    jaw_goal = np.where(jaw < JAWS.widths[0], 0.0, OPEN)
    rising = move_hand(h, upward, roll=h.command("wrist_roll"), jaw=jaw_goal)
    rising[~is_clear, :JAW] = 0.0

    to_home = 5 * (HOME - read_commands(h, ARM.names))
    homing = np.column_stack([to_home / np.maximum(np.abs(to_home).max(axis=1, keepdims=True), 1), rising[:, JAW]])
    is_low = arm.tip[:, 2] < 0.055
    return np.where(may_hold[:, None], carrying, np.where(is_low[:, None], rising, homing))


def is_parked(h: History) -> Mask:
    """The commands are at home, the arm has caught up, sagging as it may, and the jaws are empty."""
    at_home = np.abs(read_commands(h, ARM.names) - HOME).max(axis=1) < 0.1
    moving = np.abs(read_speeds(h, JOINTS)).max(axis=1) > 0.4
    return np.asarray(at_home & ~moving & ~JAWS.is_at_width(h))


def is_cube_ready(h: History) -> Mask:
    return np.asarray((h.age("cube_x") < LOST_S) & is_within_reach(h) & (h.value("cube_z") < RESTING + 0.03))


def ready(h: History) -> Mask:
    return is_parked(h) & is_cube_ready(h)


def needs_hand(h: History) -> Mask:
    return is_parked(h) & ~is_cube_ready(h)


def waiting_for(h: History) -> str:
    if is_cube_ready(h)[0] or not is_parked(h)[0]:
        return ""
    (near, right), (far, left) = 100 * AREA
    x, y, z = 100 * read_values(h, ("cube_x", "cube_y", "cube_z"))[0]
    is_lost = h.age("cube_x")[0] >= LOST_S
    now = "The camera does not see it" if is_lost else f"It is at x = {x:.0f}, y = {y:.0f}, z = {z:.0f}"
    return f"the cube to be put on the table at x = {near:g} to {far:g} cm, y = {right:g} to {left:g} cm. {now}"
