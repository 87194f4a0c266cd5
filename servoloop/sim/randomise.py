"""Domain randomisation: samples each episode's physical parameters."""

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.sim.builds import Builds
from servoloop.sim.model import Model
from servoloop.sim.model_params import ModelParams
from servoloop.sim.parameters import SMALL_ACCELERATION, make_params, twin_parameters
from servoloop.sim.physics import longest_delay_s
from servoloop.sim.servos.randomise import ServoRandomiser

TWIN_RANGE_SHARE = 0.33
"""About a twin, the robot file's ranges shrink to this share. They then stand for what no parameter expresses."""
TWIN_STD_SHARE = 0.5
"""Samples use this share of the fit's uncertainty. That is linearised, and further out it strays from what fits."""


class DomainRandomiser:
    """Samples ModelParams about the model or, if the robot has one, about its twin.

    The ranges are the robot file's `simulation.randomise`. The robot's `stress` is applied on top of them.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._twin = model.robot.twin
        self._range_share = TWIN_RANGE_SHARE if self._twin else 1.0
        self._servos = ServoRandomiser(model, TWIN_RANGE_SHARE if self._twin else None)
        self._builds = Builds(model)
        self._parameters = twin_parameters(model, self._twin) if self._twin else self._builds.parameters
        if self._twin and not self._twin.fits:
            raise InputError(f"cannot train in a twin that does not explain its recording: {self._twin.cause}")

    def sample(self, rng: np.random.Generator, count: int) -> ModelParams:
        """Parameters for `count` robots. A seed's results depend on the order of these draws."""
        model, spec, stress = self._model, self._model.robot.spec, self._model.robot.stress
        ranges = spec.simulation.randomise
        values = self._sample_twin_values(rng, count) if self._twin else self._builds.sample(rng, count)
        params = make_params(model, self._parameters, values)

        mass_factors = stress.mass * self._factors(rng, ranges.mass, params.body_mass.shape)  # [robot, body]
        params.body_mass *= mass_factors
        params.body_inertia *= mass_factors[..., None]

        robots_by_actuators = params.actuator_gainprm.shape[:2]
        motor_factors = stress.motor * self._factors(rng, ranges.motor, robots_by_actuators)
        params.actuator_gainprm *= motor_factors[..., None]
        params.actuator_biasprm *= motor_factors[..., None]
        params.actuator_forcerange *= stress.motor
        self._servos.vary(params, rng)

        params.dof_damping *= self._factors(rng, ranges.damping, params.dof_damping.shape)

        shortest_ms, longest_ms = ranges.delay_ms
        delay_s = self._add_uniform(rng, params.delay_s, shortest_ms / 1000, longest_ms / 1000)
        params.delay_s = np.minimum(delay_s + stress.delay_ms / 1000, longest_delay_s(spec))

        friction = params.dof_frictionloss
        for joint, (low, high) in ranges.friction.items():
            dof = model.dof(joint)
            friction[:, dof] = self._add_uniform(rng, friction[:, dof], low, high)
        dofs = model.encoder_dofs()
        friction[:, dofs] += stress.friction * SMALL_ACCELERATION * model.mj.dof_M0[dofs]

        largest_errors = [ranges.zero_error.get(name, 0.0) for name in spec.sensor_names]
        params.zero_error += rng.uniform(-1, 1, params.zero_error.shape) * largest_errors

        for body, largest_m in ranges.centre.items():
            shifts = rng.uniform(-largest_m, largest_m, (count, 3))
            params.body_ipos[:, model.find("body", body)] += self._range_share * shifts
        return params

    def _factors(self, rng: np.random.Generator, half_width: float, shape: tuple[int, ...]) -> Array:
        """Uniform about 1."""
        half_width *= self._range_share
        return rng.uniform(1 - half_width, 1 + half_width, shape)

    def _add_uniform(self, rng: np.random.Generator, values: Array, low: float, high: float) -> Array:
        """[robot] values, each with an amount from `low` to `high` added, and never negative."""
        added = rng.uniform(low, high, len(values))
        if self._twin:  # It has the robot's own amount already, so only some variation is added.
            added = self._range_share * (added - (low + high) / 2)
        return np.asarray(np.maximum(0, values + added))

    def _sample_twin_values(self, rng: np.random.Generator, count: int) -> Array:
        """[robot, parameter], from a normal distribution about the fit. With no twin there are no parameters."""
        if not (self._twin and self._twin.values):
            return np.zeros((count, 0))
        mean = np.array(list(self._twin.values.values()))
        covariance = np.array(self._twin.covariance)
        std = np.sqrt(np.diag(covariance))
        correlation = covariance / np.outer(std, std)  # Far better conditioned, since the units differ widely.
        standardised = rng.multivariate_normal(np.zeros_like(std), correlation, count, method="eigh")
        return np.asarray(mean + TWIN_STD_SHARE * std * standardised)
