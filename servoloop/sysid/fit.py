"""Fits a Twin to recorded steps, by robust least squares over short windows.

Each window's start state is fitted too, and eliminated from the normal equations: speeds from differenced encoders
are too rough to be taken as known, and would otherwise bias the delay and the inertias.
"""

from collections.abc import Callable

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.twin import Twin
from servoloop.formats.recording import Recording
from servoloop.sim.model import Model
from servoloop.sim.parameters import find_parameters, make_rigs
from servoloop.sim.physics import Physics
from servoloop.sysid.windows import Windows, cut_windows, replay_windows

FEWEST_WINDOWS = 20
FITTED_WINDOWS = 48
HELD_OUT_WINDOWS = 64
ITERATIONS = 12
SETTLED = 0.02
"""The fit ends when an iteration lowers the cost by less than this share."""
NUDGE = 0.01
"""Finite differences step by this share of a prior."""
START_COUNTS = (1.0, 4.0)
"""The expected error of a window's start, in counts and in counts a tick."""
STEP_SHARES = (1.0, 0.5, 0.2, 0.05)


def unidentifiable(robot: Robot) -> str | None:
    """Why no twin can be fitted for this robot, if that is so."""
    model = Model.load(robot)
    if model.mj.nq != len(model.sensed()):
        return f"{robot.spec.name} has joints with no encoder, so a recording does not say where it was"
    return None


def identify(robot: Robot, steps: Recording, working: Callable[[], None] = lambda: None) -> Twin:
    """`working` is called now and then, and may raise to give up."""
    if reason := unidentifiable(robot):
        raise InputError(f"cannot fit a twin: {reason}.")
    model = Model.load(robot)
    fitted, held_out = cut_windows(model, steps)
    if len(fitted) < FEWEST_WINDOWS or not len(held_out):
        raise InputError("cannot fit a twin: the log holds under two seconds of unbroken, armed motion.")
    fit, held_out = _Fit(model, fitted.at_most(FITTED_WINDOWS)), held_out.at_most(HELD_OUT_WINDOWS)
    for _ in range(ITERATIONS):
        working()
        if fit.improve() < SETTLED:
            break

    return Twin(
        robot=robot.spec.name,
        values={each.name: float(value) for each, value in zip(fit.parameters, fit.scaled * fit.prior, strict=True)},
        priors=fit.prior.tolist(),
        covariance=(fit.covariance * np.outer(fit.prior, fit.prior)).tolist(),
        error_before=fit.prediction_error(held_out, 0 * fit.scaled),
        error_after=fit.prediction_error(held_out, fit.scaled),
        motion=float(np.sqrt(np.mean((held_out.values - held_out.start[:, None, : len(robot.spec.encoders)]) ** 2))),
    )


class _Fit:
    """Gauss-Newton. Parameters and the shifts of the start states are in units of their priors."""

    def __init__(self, model: Model, windows: Windows) -> None:
        self._model, self._windows = model, windows
        self.parameters = find_parameters(model)
        self.prior, low, high = np.array([(each.prior, each.low, each.high) for each in self.parameters]).T
        self._low, self._high = low / self.prior, high / self.prior - NUDGE
        spec = model.robot.spec
        self._count = np.abs(spec.per_count[spec.encoders])
        self._start_prior = np.outer(START_COUNTS * np.array([1, spec.rate_hz]), self._count).ravel()
        self.scaled = np.zeros(len(self.parameters))
        self.covariance = np.eye(len(self.parameters))
        self._shifts = np.zeros_like(windows.start)

    def residuals(self, windows: Windows, scaled: Array, shifts: Array) -> Array:
        """[trial, window, tick, sensor] errors, for [trial, parameter] values and [trial, window, state] shifts."""
        trials = len(scaled)
        rigs = make_rigs(self._model, self.parameters, np.repeat(scaled * self.prior, len(windows), axis=0))
        start = (windows.start + shifts * self._start_prior).reshape(trials * len(windows), -1)
        physics = Physics(self._model, len(start))
        predicted = replay_windows(physics, rigs, start, np.tile(windows.commands, (trials, 1, 1)))
        return np.asarray(predicted.reshape(trials, *windows.values.shape) - windows.values)

    def prediction_error(self, windows: Windows, scaled: Array) -> float:
        """The first ticks of each window settle its start state, and the rest are predicted and scored."""
        states, seen = windows.start.shape[1], max(1, windows.values.shape[1] // 5)
        nudges = np.repeat(np.eye(1 + states)[:, None, 1:], len(windows), axis=1)
        trials = self.residuals(windows, np.tile(scaled, (1 + states, 1)), nudges)[:, :, :seen] / self._count
        trials = trials.reshape(1 + states, len(windows), -1)
        slopes = (trials[1:] - trials[0]).transpose(1, 2, 0)
        shifts = -np.linalg.solve(slopes.mT @ slopes + np.eye(states), slopes.mT @ trials[0, ..., None])[..., 0]
        return float(np.sqrt(np.mean(self.residuals(windows, scaled[None], shifts[None])[:, :, seen:] ** 2)))

    def improve(self) -> float:
        """Take one step, and return the share by which the cost fell."""
        count, states = len(self.scaled), self._shifts.shape[1]
        nudges = NUDGE * np.eye(1 + count + states)[:, 1:]
        trials = self.residuals(self._windows, self.scaled + nudges[:, :count], self._shifts + nudges[:, None, count:])
        # Errors within a window hang together, so each window counts for far fewer samples than it has.
        noise = np.maximum(np.median(np.sqrt(np.mean(trials[0] ** 2, axis=1)), axis=0), self._count / 3)
        noise *= np.sqrt(trials.shape[2] / 3)
        trials = (trials / noise).reshape(*trials.shape[:2], -1)
        typical = 3.0 * len(noise)
        weights = 1 / np.sqrt(1 + np.sum(trials[0] ** 2, axis=1, keepdims=True) / (4 * typical))  # Cauchy's.
        errors = trials[0] * weights
        slopes = ((trials[1:] - trials[0]) * weights / NUDGE).transpose(1, 2, 0)
        step, shifts = self._solve(errors, slopes[..., :count], slopes[..., count:])

        shares = np.array([0.0, *STEP_SHARES])[:, None]
        scaled, shifted = (
            np.clip(self.scaled + shares * step, self._low, self._high),
            self._shifts + shares[..., None] * shifts,
        )
        squares = np.sum((self.residuals(self._windows, scaled, shifted) / noise) ** 2, axis=(2, 3))
        costs = 4 * typical * np.log1p(squares / (4 * typical)).sum(axis=1)
        costs += np.sum(scaled**2, axis=1) + np.sum(shifted**2, axis=(1, 2))
        best = int(np.nanargmin(costs))
        self.scaled, self._shifts = scaled[best], shifted[best]
        return float(1 - costs[best] / costs[0])

    def _solve(self, errors: Array, by_parameter: Array, by_start: Array) -> tuple[Array, Array]:
        """The Schur complement: [window, error], [window, error, parameter] and [window, error, state] come in."""
        own = np.linalg.inv(by_start.mT @ by_start + np.eye(by_start.shape[2]))
        shared = by_parameter.mT @ by_start
        pull = by_start.mT @ errors[..., None] + self._shifts[..., None]
        normal = (by_parameter.mT @ by_parameter - shared @ own @ shared.mT).sum(axis=0) + np.eye(len(self.scaled))
        gradient = (by_parameter.mT @ errors[..., None] - shared @ own @ pull).sum(axis=0)[:, 0] + self.scaled
        self.covariance = np.linalg.inv(normal)
        free = np.ones(len(gradient), dtype=bool)
        for _ in range(3):  # A parameter that the step would push through its bound is held there.
            step = np.zeros_like(gradient)
            step[free] = -np.linalg.solve(normal[np.ix_(free, free)], gradient[free])
            free &= ~(((self.scaled <= self._low) & (step < 0)) | ((self.scaled >= self._high) & (step > 0)))
        return step, -(own @ (pull + shared.mT @ step[:, None]))[..., 0]
