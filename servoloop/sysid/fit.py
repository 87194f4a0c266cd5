"""Fits a Twin to recorded steps, by robust least squares over short windows.

The unknowns are the physical parameters x, which all windows share, and a correction s_w to each window's start state:
speeds from differenced encoders are too rough to be taken as known, and would bias the delay and the inertias. Both
are scaled, so that each has a standard normal prior. With r_w a window's residuals in units of their noise, the cost is

    sum over w of cauchy(|r_w(x, s_w)|²)  +  |x|²  +  sum over w of |s_w|²

`_GaussNewton.iterate` lowers it: Jacobians by finite differences, robust weights, a step from the Schur complement
of the normal equations, and a line search.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.twin import Twin
from servoloop.formats.recording import Recording
from servoloop.sim.model import Model
from servoloop.sim.parameters import find_parameters, make_params
from servoloop.sysid.windows import Windows, cut_windows, simulate_windows

FEWEST_WINDOWS = 20
FITTED_WINDOWS = 48
HELD_OUT_WINDOWS = 64
ITERATIONS = 12
CONVERGED = 0.02
"""The fit ends when an iteration lowers the cost by less than this share."""
DIFFERENCE_STEP = 0.01
"""Finite differences step by this share of a prior."""
START_POSITION_STD, START_SPEED_STD = 1.0, 4.0
"""The expected error of a window's start, in counts and in counts a tick."""
SAMPLES_PER_WINDOW = 3
"""Errors within a window are correlated, so each encoder's ticks count as only so many independent samples."""
CAUCHY_WIDTH = 4
"""A window's weight is halved where its sum of squares is this many times the typical one."""
STEP_LENGTHS = (0.0, 1.0, 0.5, 0.2, 0.05)
"""The shares of a Gauss-Newton step that the line search tries. With the first, the cost can never rise."""
ACTIVE_SET_PASSES = 3


def unidentifiable(robot: Robot) -> str | None:
    """Why no twin can be fitted for this robot, if that is so."""
    model = Model.load(robot)
    if model.mj.nq != len(model.encoder_qpos_indices()):
        return f"{robot.spec.name} has joints with no encoder, so a recording does not say where it was"
    return None


def identify(robot: Robot, recording: Recording, working: Callable[[], None] = lambda: None) -> Twin:
    """Fit a twin to these steps. `working` is called now and then, and may raise to give up."""
    if reason := unidentifiable(robot):
        raise InputError(f"cannot fit a twin: {reason}.")
    model = Model.load(robot)
    fitted, held_out = cut_windows(model, recording)
    if len(fitted) < FEWEST_WINDOWS or not len(held_out):
        raise InputError("cannot fit a twin: the log holds under two seconds of unbroken, armed motion.")
    held_out = held_out.at_most(HELD_OUT_WINDOWS)
    fit = _GaussNewton(model, fitted.at_most(FITTED_WINDOWS))
    for _ in range(ITERATIONS):
        working()
        if fit.iterate() < CONVERGED:
            break

    values = fit.x * fit.prior
    start_positions = held_out.start[:, None, : len(robot.spec.encoders)]
    return Twin(
        robot=robot.spec.name,
        values={each.name: float(value) for each, value in zip(fit.parameters, values, strict=True)},
        priors=fit.prior.tolist(),
        covariance=(fit.covariance * np.outer(fit.prior, fit.prior)).tolist(),
        error_before=fit.prediction_error(held_out, np.zeros_like(fit.x)),
        error_after=fit.prediction_error(held_out, fit.x),
        motion=_rms(held_out.values - start_positions),
    )


class _Linearisation(NamedTuple):
    """Weighted residuals and their Jacobians. A window's ticks and encoders are flattened into one axis."""

    residuals: Array
    """[window, residual]"""
    jacobian_x: Array
    """[window, residual, parameter]"""
    jacobian_s: Array
    """[window, residual, state]: each window depends only on its own start."""
    noise: Array
    """[encoder]: what the residuals were divided by."""


class _GaussNewton:
    """The state of one fit. A "point" is one value of (x, s): many are simulated in one batch."""

    def __init__(self, model: Model, windows: Windows) -> None:
        self._model = model
        self._windows = windows
        self.parameters = find_parameters(model)
        self.prior = np.array([each.prior for each in self.parameters])
        self._x_low = np.array([each.low for each in self.parameters]) / self.prior
        # A finite difference must still fit below the upper bound.
        self._x_high = np.array([each.high for each in self.parameters]) / self.prior - DIFFERENCE_STEP

        spec = model.robot.spec
        self._resolution = np.abs(spec.per_count[spec.encoders])
        position_std = START_POSITION_STD * self._resolution
        speed_std = START_SPEED_STD * spec.rate_hz * self._resolution
        self._start_prior = np.concatenate([position_std, speed_std])
        typical_squares = SAMPLES_PER_WINDOW * len(spec.encoders)
        self._cauchy_scale = CAUCHY_WIDTH * typical_squares

        self.x = np.zeros(len(self.parameters))
        """[parameter], in priors. Zero is the model as it stands."""
        self.covariance = np.eye(len(self.parameters))
        """Of `x`, at the latest linearisation."""
        self._s = np.zeros_like(windows.start)
        """[window, state], in priors. Zero is the start as measured."""

    def iterate(self) -> float:
        """Take one step, and return the share by which the cost fell."""
        linear = self._linearise()
        step_x, step_s = self._solve_normal_equations(linear)
        return self._line_search(step_x, step_s, linear.noise)

    def prediction_error(self, windows: Windows, x: Array) -> float:
        """The RMS error of predictions. The first ticks of each window settle its start, and the rest are scored."""
        states = windows.start.shape[1]
        settling_ticks = max(1, windows.values.shape[1] // 5)

        # One Gauss-Newton step in s alone. Point 0 is the start as measured, and each other moves one state by a prior.
        s_points = np.repeat(_perturbations(states)[:, None], len(windows), axis=1)
        raw = self._residuals(windows, np.tile(x, (1 + states, 1)), s_points)
        in_counts = (raw[:, :, :settling_ticks] / self._resolution).reshape(1 + states, len(windows), -1)
        residuals = in_counts[0]
        jacobian = (in_counts[1:] - residuals).transpose(1, 2, 0)  # [window, residual, state]
        hessian = jacobian.mT @ jacobian + np.eye(states)
        gradient = jacobian.mT @ residuals[..., None]
        s = -np.linalg.solve(hessian, gradient)[..., 0]

        return _rms(self._residuals(windows, x[None], s[None])[:, :, settling_ticks:])

    def _residuals(self, windows: Windows, x: Array, s: Array) -> Array:
        """Simulated less measured, as [point, window, tick, encoder].

        `x` is [point, parameter], and `s` [point, window, state].
        """
        points = len(x)
        # There is one simulated robot for each pair of a point and a window.
        params = make_params(self._model, self.parameters, np.repeat(x * self.prior, len(windows), axis=0))
        start = (windows.start + s * self._start_prior).reshape(points * len(windows), -1)
        commands = np.tile(windows.commands, (points, 1, 1))
        simulated = simulate_windows(self._model, params, start, commands)
        return np.asarray(simulated.reshape(points, *windows.values.shape) - windows.values)

    def _linearise(self) -> _Linearisation:
        """Forward differences about the present (x, s). One point moves the same state of every window at once."""
        parameters, states = len(self.x), self._s.shape[1]
        moves = DIFFERENCE_STEP * _perturbations(parameters + states)
        raw = self._residuals(self._windows, self.x + moves[:, :parameters], self._s + moves[:, None, parameters:])
        noise = self._estimate_noise(raw[0])
        whitened = (raw / noise).reshape(len(moves), len(self._windows), -1)
        at_present, perturbed = whitened[0], whitened[1:]

        # Iteratively reweighted least squares: a window that fits badly, such as one with a collision, counts for less.
        squares = np.sum(at_present**2, axis=1, keepdims=True)
        sqrt_weights = 1 / np.sqrt(1 + squares / self._cauchy_scale)  # [window, 1]

        jacobian = ((perturbed - at_present) * sqrt_weights / DIFFERENCE_STEP).transpose(1, 2, 0)
        return _Linearisation(at_present * sqrt_weights, jacobian[..., :parameters], jacobian[..., parameters:], noise)

    def _estimate_noise(self, residuals: Array) -> Array:
        """[encoder], from [window, tick, encoder]: the median window's error, but at least that of rounding."""
        ticks = residuals.shape[1]
        rms_by_window = np.sqrt(np.mean(residuals**2, axis=1))
        noise = np.maximum(np.median(rms_by_window, axis=0), self._resolution / 3)
        return np.asarray(noise * np.sqrt(ticks / SAMPLES_PER_WINDOW))

    def _solve_normal_equations(self, linear: _Linearisation) -> tuple[Array, Array]:
        """The steps in x and in s. It also sets `covariance`.

            [ H_xx   H_xs ] [ step_x ]     [ g_x ]
            [ H_xsᵀ  H_ss ] [ step_s ] = − [ g_s ]

        H_ss has one small block for each window, so s is eliminated by the Schur complement. Until they are summed,
        all blocks below are [window, ...]. The priors add the identity to H, and x and s themselves to g.
        """
        j_x, j_s, residuals = linear.jacobian_x, linear.jacobian_s, linear.residuals[..., None]
        h_xx = j_x.mT @ j_x
        h_xs = j_x.mT @ j_s
        h_ss_inverse = np.linalg.inv(j_s.mT @ j_s + np.eye(j_s.shape[2]))
        g_x = j_x.mT @ residuals
        g_s = j_s.mT @ residuals + self._s[..., None]

        schur = (h_xx - h_xs @ h_ss_inverse @ h_xs.mT).sum(axis=0) + np.eye(len(self.x))
        reduced_gradient = (g_x - h_xs @ h_ss_inverse @ g_s).sum(axis=0)[:, 0] + self.x
        self.covariance = np.linalg.inv(schur)

        step_x = self._bounded_step(schur, reduced_gradient)
        step_s = -(h_ss_inverse @ (g_s + h_xs.mT @ step_x[:, None]))[..., 0]
        return step_x, step_s

    def _bounded_step(self, hessian: Array, gradient: Array) -> Array:
        """A Newton step in x. A parameter that it would push through its bound is held, and the rest solved again."""
        free = np.ones(len(gradient), dtype=bool)
        for _ in range(ACTIVE_SET_PASSES):
            step = np.zeros_like(gradient)
            step[free] = -np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
            through_low = (self.x <= self._x_low) & (step < 0)
            through_high = (self.x >= self._x_high) & (step > 0)
            free &= ~(through_low | through_high)
        return step

    def _line_search(self, step_x: Array, step_s: Array, noise: Array) -> float:
        """Move to the best of the STEP_LENGTHS, and return the share by which the cost fell."""
        lengths = np.array(STEP_LENGTHS)
        x = np.clip(self.x + lengths[:, None] * step_x, self._x_low, self._x_high)  # [point, parameter]
        s = self._s + lengths[:, None, None] * step_s  # [point, window, state]

        squares = np.sum((self._residuals(self._windows, x, s) / noise) ** 2, axis=(2, 3))  # [point, window]
        data_costs = self._cauchy_scale * np.log1p(squares / self._cauchy_scale).sum(axis=1)
        prior_costs = np.sum(x**2, axis=1) + np.sum(s**2, axis=(1, 2))
        costs = data_costs + prior_costs

        best = int(np.nanargmin(costs))
        self.x, self._s = x[best], s[best]
        cost_before = costs[0]
        return float(1 - costs[best] / cost_before)


def _perturbations(unknowns: int) -> Array:
    """[1 + unknowns, unknowns]: a row of zeros, and then a unit step in each unknown."""
    return np.eye(1 + unknowns)[:, 1:]


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
