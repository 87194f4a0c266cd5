"""How far and how fast a joint or a servo is let go, where the model says and where it does not."""

from typing import Any

import mujoco
import numpy as np

from servoloop.core.errors import InputError
from servoloop.scaffold.joints import HINGE, joint_of

SERVO_HALF_TURN_RAD = 3.0
"""How far a servo is let turn each way from its middle: a little short of where its counts wrap."""


def joint_range(joint: Any) -> tuple[float, float]:
    """A joint with no limits gets one turn of a servo, or a metre."""
    if joint.limited[0]:
        return float(joint.range[0]), float(joint.range[1])
    return (-SERVO_HALF_TURN_RAD, SERVO_HALF_TURN_RAD) if joint.type[0] == HINGE else (-0.5, 0.5)


def servo_range(model: mujoco.MjModel, index: int, about: float = 0.0) -> tuple[float, float]:
    """What the joint, the actuator and a servo's one turn all allow. With no limits, that lies `about` a position."""
    actuator, joint = model.actuator(index), joint_of(model, index)
    low, high = joint_range(joint)
    if not joint.limited[0]:
        low, high = low + about, high + about
    if actuator.ctrllimited[0]:
        least_command, most_command = actuator.ctrlrange
        low, high = max(low, float(least_command)), min(high, float(most_command))
    if low >= high:
        raise InputError(f'the ctrlrange of "{actuator.name}" lies outside the range of its joint. Correct one.')
    if joint.type[0] == HINGE and high - low > 2 * SERVO_HALF_TURN_RAD:
        middle = float(np.clip(about, low + SERVO_HALF_TURN_RAD, high - SERVO_HALF_TURN_RAD))
        low, high = middle - SERVO_HALF_TURN_RAD, middle + SERVO_HALF_TURN_RAD
    return low, high


def speed_within(speed: float, limit: float) -> float:
    """The lower of the two. The robot file has four digits, whose rounding must not pass the limit."""
    rounded = float(f"{min(speed, limit):.4g}")
    return rounded if rounded <= limit else 0.999 * limit
