"""Where simulated episodes start, and how fast."""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.sim.model import Model


def sample_start_poses(model: Model, rng: np.random.Generator, practice: Mask) -> Array:
    """[robot, nq] poses from `simulation.start`. Where `practice` is set, `simulation.practice` overrides it."""
    simulation = model.robot.spec.simulation
    poses = np.tile(model.rest_pose(), (len(practice), 1))
    every_robot = np.ones_like(practice)
    for robots, ranges in ((every_robot, simulation.start), (practice, simulation.practice)):
        for joint, (one_end, other_end) in ranges.items():
            positions = one_end + (other_end - one_end) * rng.random(robots.sum())
            poses[robots] = model.with_joint_at(poses[robots], joint, positions)
    return poses


def sample_start_speeds(model: Model, rng: np.random.Generator, practice: Mask) -> Array:
    """[robot, nv] speeds from `simulation.start_speed`. Where `practice` is set, `practice_speed` overrides it."""
    simulation = model.robot.spec.simulation
    speeds = np.zeros((len(practice), model.mj.nv))
    every_robot = np.ones_like(practice)
    for robots, ranges in ((every_robot, simulation.start_speed), (practice, simulation.practice_speed)):
        for joint, (one_end, other_end) in ranges.items():
            speeds[robots, model.speed_index(joint)] = one_end + (other_end - one_end) * rng.random(robots.sum())
    return speeds
