"""Walk at the velocity that is asked for, and stand still when that is zero."""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.history import History
from servoloop.toolkit import walking
from servoloop.toolkit.walking import Foot, Simulated, Walker

LEGS = {
    "left_hip_yaw": 0.002,
    "left_hip_roll": 0.053,
    "left_hip_pitch": -0.63,
    "left_knee": 1.368,
    "left_ankle": -0.784,
    "right_hip_yaw": -0.003,
    "right_hip_roll": -0.065,
    "right_hip_pitch": 0.635,
    "right_knee": 1.379,
    "right_ankle": -0.796,
}
HEAD = {"neck_pitch": 0.0, "head_pitch": 0.0, "head_yaw": 0.0, "head_roll": 0.0}
WALKER = Walker(
    stance=LEGS,
    feet=(Foot("left_foot", phase=0.0, x=-0.026, y=0.082), Foot("right_foot", phase=0.5, x=-0.026, y=-0.082)),
    clock_hz=1.85,
    step_height=0.015,
    top_speeds=(0.15, 0.1, 0.8),
    other_poses=HEAD,
    sag={"left_knee": 0.031, "right_knee": 0.034},
)
WITHIN_M_S, WITHIN_RAD_S = 0.04, 0.15
"""An episode is a success if the duck stays up, with its mean velocity this near to the goal."""
AIM = (1.12, 1.2, 1.0)
"""The reward asks for this many times the goal, since its other terms all favour a slower walk."""
FALLEN_TILT = 0.7
FALLEN_HEIGHT = 0.1
MAX_OFFSET = 0.45

GOALS = walking.GOALS
GOAL_LIMITS = WALKER.goal_limits
draw_goals = WALKER.draw_goals
allows_goal = WALKER.allows_goal

OBSERVATIONS = WALKER.observations
observe = WALKER.observe

PRIVILEGED = WALKER.privileged
observe_privileged = WALKER.observe_privileged

MIRROR = WALKER.mirror(
    joints={
        "left_hip_yaw": "-right_hip_yaw",
        "left_hip_roll": "-right_hip_roll",
        "left_hip_pitch": "-right_hip_pitch",
        "left_knee": "right_knee",
        "left_ankle": "right_ankle",
        "head_yaw": "-head_yaw",
        "head_roll": "-head_roll",
    },
    feet={"left_foot": "right_foot"},
)


def reward(h: History) -> dict[str, Array]:
    """The terms that the robot can measure."""
    offsets = WALKER.goal_offsets(h) / MAX_OFFSET
    changes = offsets - WALKER.goal_offsets(h, ago=1) / MAX_OFFSET
    return {
        "upright": 2.0 * np.exp(-10 * WALKER.tilt(h) ** 2),
        "smooth": -4.0 * np.mean(changes**2, axis=1),
        "near stance": -0.3 * np.mean(offsets**2, axis=1),
    }


def training_reward(h: History, sim: Simulated) -> dict[str, Array]:
    tolerances = (WITHIN_M_S, WITHIN_M_S, WITHIN_RAD_S, WITHIN_RAD_S)
    wanted = (h.goal * AIM)[:, [0, 1, 2, 2]]
    velocities = np.column_stack([WALKER.velocity(sim), WALKER.mean_turn(h)])
    misses = np.minimum(np.abs(velocities - wanted) / tolerances, 5.0)
    forward, left, turn, mean_turn = (np.abs(wanted) / tolerances - misses).T
    placement = np.sum(WALKER.placement_misses(h, sim) ** 2, axis=2) / WALKER.step_height**2
    stillness = 1 - 2 * np.abs(WALKER.goal_offsets(h)).mean(axis=1) / MAX_OFFSET
    return reward(h) | {
        "alive": np.full(len(misses), 2.0),
        "forward": 0.7 * forward,
        "left": 0.75 * left,
        "turn": 0.2 * turn,
        "mean turn": 0.4 * mean_turn,
        "stepping": 1.8 * np.where(WALKER.should_step(h), WALKER.stepping(h, sim), 1.2 * stillness),
        "placement": 1.0 * np.mean(1 / (1 + placement), axis=1),
    }


def ended(h: History) -> Mask:
    return WALKER.tilt(h) > FALLEN_TILT


def training_ended(h: History, sim: Simulated) -> Mask:
    return ended(h) | (WALKER.height(sim) < FALLEN_HEIGHT)


def on_target(h: History) -> Mask:
    """No sensor measures the duck's velocity, so on the robot it is enough to stay up."""
    return ~ended(h)


def training_on_target(h: History, sim: Simulated) -> Mask:
    return WALKER.follows_goal(h, sim, WITHIN_M_S, WITHIN_RAD_S)


reset = WALKER.reset
ready = WALKER.ready
waiting_for = WALKER.waiting_for
