"""The arm's kinematics, what its jaws feel, and a scripted move of its hand."""

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.history import History
from servoloop.toolkit import ChainPose, Hinge, KinematicChain, read_values
from servoloop.toolkit.arms import Gripper, joint_speeds

# In the hand's frame, x runs along the fingers, and z from the fixed jaw to the moving one.
ARM = KinematicChain(
    [
        Hinge("shoulder_pan", offset=(0.0388, 0, 0.0624), axis=(0, 0, -1)),
        Hinge("shoulder_lift", offset=(0.0304, 0, 0.0542), axis=(0, 1, 0)),
        Hinge("elbow_flex", offset=(0.028, 0, 0.11257), axis=(0, 1, 0)),
        Hinge("wrist_flex", offset=(0.1349, 0, 0.0052), axis=(0, 1, 0)),
        Hinge("wrist_roll", offset=(0.0611, 0, 0), axis=(-1, 0, 0)),
    ],
    tip=(0.1044, 0, 0),  # Level with the fingertips, on the axis about which the hand rolls.
)
JOINTS = (*ARM.names, "gripper")
PAN, WRIST, JAW = (JOINTS.index(name) for name in ("shoulder_pan", "wrist_flex", "gripper"))
PLACING, PITCHING = slice(0, 4), slice(1, 4)  # The joints that place the hand, and those whose sum is its pitch.
FIXED_TIP = (0.1044, 0, -0.0113)
# Where the cube's centre should be as the jaws close. The fixed jaw then clears it at any yaw.
MOUTH = (0.095, 0, 0.024)
HELD = (0.095, 0, 0.007)  # Where it is once they have closed.
# The jaws meet the cube's faces at 0.18 rad, and its opposite edges at 0.35.
JAWS = Gripper("gripper", widths=(0.1, 0.45), squeeze=0.04)
OPEN = 0.8
DOWN = 1.45  # The hand's pitch for a grasp. At π/2, the wrist would be at its limit once the cube is up.


def arm_pose(h: History) -> ChainPose:
    return ARM.forward(read_values(h, ARM.names))


def pitch(h: History) -> Array:
    """How far the hand points below the horizon."""
    return np.asarray(read_values(h, JOINTS[PITCHING]).sum(axis=1))


def move_hand(h: History, velocity: Array, roll: Array | float, jaw: Array | float, most: float = 1.0) -> Array:
    """[batch, 6] actions that give the hand a [batch, 3] velocity, point it down, and bring the goals of its roll and
    its jaw to those angles. `most` bounds each joint's speed."""
    pose = arm_pose(h)
    axes = pose.angular_jacobian()
    pan_speed = joint_speeds(pose, velocity)[:, PAN]  # The hand cannot help turning with it.
    turn = axes[:, :, WRIST] * 3 * (DOWN - pitch(h))[:, None] + axes[:, :, PAN] * pan_speed[:, None]
    placing = joint_speeds(pose, velocity, turn, most)[:, PLACING]
    rolling = np.clip(5 * (roll - h.command("wrist_roll")), -most, most)
    opening = np.clip(10 * (jaw - h.command("gripper")), -most, most)
    return np.column_stack([placing, rolling, opening])
