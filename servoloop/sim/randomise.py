"""Draws healthy rigs, and their start poses, from the ranges in the robot file."""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.sim.model import Model

FIELDS = ("body_mass", "body_inertia", "dof_damping", "dof_frictionloss", "actuator_gainprm", "actuator_biasprm")


def draw_fields(model: Model, rng: np.random.Generator, count: int) -> dict[str, Array]:
    """[count, ...] values for each MuJoCo field in FIELDS."""
    mj, ranges = model.mj, model.robot.spec.simulation.randomise

    def scales(share: float, size: int) -> Array:
        return rng.uniform(1 - share, 1 + share, (count, size))

    mass, motor = scales(ranges.mass, mj.nbody), scales(ranges.motor, mj.nactuator)[..., None]
    friction = np.tile(mj.dof_frictionloss, (count, 1))
    for joint, (low, high) in ranges.friction.items():
        friction[:, model.dof(joint)] += rng.uniform(low, high, count)
    return {
        "body_mass": mj.body_mass * mass,
        "body_inertia": mj.body_inertia * mass[..., None],
        "dof_damping": mj.dof_damping * scales(ranges.damping, mj.nv),
        "dof_frictionloss": friction,
        "actuator_gainprm": mj.actuator_gainprm * motor,
        "actuator_biasprm": mj.actuator_biasprm * motor,
    }


def draw_pose(model: Model, rng: np.random.Generator, practice: Mask) -> Array:
    """[count, nq] joint positions, from the practice ranges where `practice` is set."""
    simulation = model.robot.spec.simulation
    pose = np.tile(model.mj.qpos0, (len(practice), 1))
    for rows, ranges in ((np.ones_like(practice), simulation.start), (practice, simulation.practice)):
        for joint, (one, other) in ranges.items():
            pose[rows, model.position(joint)] = one + (other - one) * rng.random(rows.sum())
    return pose
