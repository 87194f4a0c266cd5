"""Draws rigs and their start poses: healthy ones about the model, or likely ones about a twin."""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.errors import InputError
from servoloop.sim.model import Model
from servoloop.sim.parameters import LONGEST_DELAY_S, SMALL_ACCELERATION, find_parameters, make_rigs

TWIN_RANGE = 0.33
"""About a twin, the robot file's ranges shrink to this share. They then stand for what no parameter expresses."""
TWIN_DOUBT = 0.5
"""Draws use this share of the fit's uncertainty. It is linear, and further out it strays from rigs that fit."""


class RigDrawer:
    def __init__(self, model: Model) -> None:
        self._model, self._twin = model, model.robot.twin
        self._parameters = find_parameters(model) if self._twin else []
        if self._twin and list(self._twin.values) != [each.name for each in self._parameters]:
            raise InputError(f"the twin was fitted to another model than that of {model.robot.folder}.")

    def draw(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        model, spec, stress = self._model, self._model.robot.spec, self._model.robot.stress
        ranges, share = spec.simulation.randomise, TWIN_RANGE if self._twin else 1.0
        rigs = make_rigs(model, self._parameters, self._likely_values(rng, count))

        def scale(by: float, stressed: float, *names: str) -> None:
            factors = stressed * rng.uniform(1 - by * share, 1 + by * share, rigs[names[0]].shape[:2])
            for name in names:
                rigs[name] = (rigs[name].T * factors.T).T

        def add(values: Array, low: float, high: float) -> None:
            drawn = rng.uniform(low, high, count)
            values[:] = np.maximum(0, values + (share * (drawn - (low + high) / 2) if self._twin else drawn))

        scale(ranges.mass, stress.mass, "body_mass", "body_inertia")
        scale(ranges.motor, stress.motor, "actuator_gainprm", "actuator_biasprm")
        rigs["actuator_forcerange"] *= stress.motor
        scale(ranges.damping, 1.0, "dof_damping")
        add(rigs["delay_s"], ranges.delay_ms[0] / 1000, ranges.delay_ms[1] / 1000)
        for joint, (low, high) in ranges.friction.items():
            add(rigs["dof_frictionloss"][:, model.dof(joint)], low, high)
        errors = [ranges.zero_error.get(name, 0.0) for name in spec.sensor_names]
        rigs["zero_error"] += rng.uniform(-1, 1, (count, len(errors))) * errors
        rigs["delay_s"] = np.minimum(
            rigs["delay_s"] + stress.delay_ms / 1000, LONGEST_DELAY_S + ranges.delay_ms[1] / 1000
        )
        dofs = [model.dof(name) for name in model.encoder_names()]
        rigs["dof_frictionloss"][:, dofs] += stress.friction * SMALL_ACCELERATION * model.mj.dof_M0[dofs]
        return rigs

    def _likely_values(self, rng: np.random.Generator, count: int) -> Array:
        if not self._twin:
            return np.zeros((count, 0))
        covariance = np.array(self._twin.covariance)
        spread = np.sqrt(np.diag(covariance))
        draws = rng.multivariate_normal(0 * spread, covariance / np.outer(spread, spread), count, method="eigh")
        return np.asarray(list(self._twin.values.values()) + TWIN_DOUBT * spread * draws)


def draw_pose(model: Model, rng: np.random.Generator, practice: Mask) -> Array:
    """[count, nq] joint positions, from the practice ranges where `practice` is set."""
    simulation = model.robot.spec.simulation
    pose = np.tile(model.mj.qpos0, (len(practice), 1))
    for rows, ranges in ((np.ones_like(practice), simulation.start), (practice, simulation.practice)):
        for joint, (one, other) in ranges.items():
            pose[rows] = model.placed(pose[rows], joint, one + (other - one) * rng.random(rows.sum()))
    return pose
