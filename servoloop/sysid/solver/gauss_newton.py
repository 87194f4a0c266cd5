"""Robust least squares, by Gauss-Newton with finite differences.

The unknowns are the physical parameters x, which all stretches share, and a correction s to each stretch's start state:
speeds from differenced encoders are too rough to be taken as known, and would bias the delay and the inertias. Both
are scaled, so that each has a standard normal prior. With r the residuals of one channel in one stretch, in units of
their noise, the cost is

    sum over stretches and channels of cauchy(|r(x, s)|²)  +  |x|²  +  sum over stretches of |s|²
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.sysid.solver.problem import FitProblem
from servoloop.system.progress import counted

CONVERGED = 0.01
"""A fit ends when an iteration lowers the cost by less than this share."""
SAMPLES_PER_STRETCH = 2
"""Errors within a stretch are correlated, so each channel's ticks count as only so many independent samples."""
NOISE_QUANTILE = 0.75
"""A channel's noise is the error of the stretch at this quantile. The median's joint may be standing still."""
CAUCHY_WIDTH = 4
"""A stretch's weight is halved where its sum of squares is this many times that of the noise."""
TRIAL_STEPS = ((1.0, 0.0), (0.5, 0.0), (1.0, 3.0), (1.0, 30.0), (0.2, 0.0), (0.3, 300.0))
"""What the line search tries: a share of the step, and Levenberg's damping."""
STEPS_PER_JACOBIAN = 2
"""A step costs far less than a Jacobian."""
LEAST_INFORMATION = 0.05
"""With less than this share of the prior's, a parameter does not show, and is not differenced again."""


class Quadratics(NamedTuple):
    """The data's cost near a point, by stretch or by block, with each start at its best for any step d in x:

    cost + 2 · gradient · d + d · hessian · d
    """

    cost: Array
    """[stretch]"""
    gradient: Array
    """[stretch, parameter]"""
    hessian: Array
    """[stretch, parameter, parameter]"""


class GaussNewton:
    """The state of one fit."""

    def __init__(self, problem: FitProblem, values: Array | None = None) -> None:
        """It starts from these [parameter] values, or else from the model as it stands."""
        self.problem = problem
        self.prior = np.array([each.prior for each in problem.parameters])
        self.low = np.array([each.low for each in problem.parameters]) / self.prior
        self.high = np.array([each.high for each in problem.parameters]) / self.prior
        self.x = np.zeros(len(self.prior)) if values is None else values / self.prior
        """[parameter], in priors. Zero is the model as it stands."""
        self.free = np.ones(len(self.x), dtype=bool)
        """The parameters that may change."""
        self._s = np.zeros((len(problem.blocks), problem.start_states))
        self._residuals = self._simulate(self.x[None], self._s[None])[0]
        """[stretch, tick, channel], at the present x and s."""
        self._noise = self._estimate_noise()
        self._shows = np.ones(len(self.x), dtype=bool)
        self._jacobian = np.zeros((*self._residuals.shape, len(self.x) + problem.start_states))
        """[stretch, tick, channel, parameter + state]. Each stretch depends only on its own start."""

    @property
    def values(self) -> Array:
        """[parameter], in their own units."""
        return np.asarray(self.x * self.prior)

    @property
    def cost(self) -> float:
        return float(self._costs(self.x[None], self._s[None], self._residuals[None])[0])

    def run(self, iterations: int, working: Callable[[], None]) -> None:
        """Iterate until the cost stops falling. `working` is called before each iteration."""
        difference_steps = self.problem.difference_steps
        self._shows[:] = True
        for iteration in counted(range(iterations), "iteration"):
            working()
            self._noise = self._estimate_noise()
            self._differentiate(difference_steps[min(iteration, len(difference_steps) - 1)])
            fall = self.descend()
            if iteration + 1 >= len(difference_steps) and fall < CONVERGED:
                break

    def descend(self) -> float:
        """Take steps with the latest Jacobian, and return the share by which the cost fell."""
        cost_before = self.cost
        for _ in range(STEPS_PER_JACOBIAN):
            if not self._line_search():
                break
        return 1 - self.cost / cost_before if cost_before else 0.0

    def try_guesses(self) -> bool:
        """Try each parameter's own guesses, which no gradient leads to. Returns whether one was better, and is kept."""
        guesses = [(index, guess) for index, each in enumerate(self.problem.parameters) for guess in each.guesses]
        x = np.tile(self.x, (len(guesses), 1))
        for point, (index, guess) in zip(x, guesses, strict=True):
            point[index] = guess / self.prior[index]
        return bool(guesses) and self._keep_best(x, np.tile(self._s, (len(x), 1, 1)))

    def move_to(self, x: Array) -> None:
        """Whatever it costs. The starts follow, as far as the Jacobian tells."""
        s_at_zero, s_per_step = self._eliminate_starts()[1:]
        self.x, self._s = x, self._s + s_at_zero + s_per_step @ (x - self.x)
        self._residuals = self._simulate(self.x[None], self._s[None])[0]

    def quadratics(self) -> Quadratics:
        """About the present x."""
        return self._eliminate_starts()[0]

    def _simulate(self, x: Array, s: Array) -> Array:
        return np.where(self.problem.counted, self.problem.residuals(x * self.prior, s), 0.0)

    def _estimate_noise(self) -> Array:
        """[channel]: what residuals are divided by. It is at least the error of rounding."""
        counts = self.problem.counted.sum(axis=1)  # [stretch, channel]
        errors = np.sqrt(np.sum(self._residuals**2, axis=1) / np.maximum(counts, 1))
        noise, ticks = self.problem.resolution / 3, np.ones(counts.shape[1])
        for channel in np.flatnonzero(counts.any(axis=0)):
            seen = counts[:, channel] > 0
            noise[channel] = max(noise[channel], np.quantile(errors[seen, channel], NOISE_QUANTILE))
            ticks[channel] = counts[seen, channel].mean()
        return np.asarray(noise * np.sqrt(np.maximum(ticks / SAMPLES_PER_STRETCH, 1)))

    def _squares(self, residuals: Array) -> Array:
        """[..., stretch, channel], in units of the Cauchy scale."""
        return np.asarray(np.sum((residuals / self._noise) ** 2, axis=-2) / (CAUCHY_WIDTH * SAMPLES_PER_STRETCH))

    def _costs(self, x: Array, s: Array, residuals: Array) -> Array:
        """[point]"""
        of_data = CAUCHY_WIDTH * SAMPLES_PER_STRETCH * np.log1p(self._squares(residuals)).sum(axis=(1, 2))
        return np.asarray(of_data + np.sum(x**2, axis=1) + np.sum(s**2, axis=(1, 2)))

    def _differentiate(self, step: float) -> None:
        """One-sided differences. One point moves the same state of every stretch at once."""
        parameters, states = len(self.x), self._s.shape[1]
        columns = np.flatnonzero(np.concatenate([self._shows, np.ones(states, dtype=bool)]))
        sizes = np.maximum(step, [each.least_step / each.prior for each in self.problem.parameters])
        steps = np.concatenate([np.where(self.x + sizes > self.high, -sizes, sizes), np.full(states, step)])
        moves = np.diag(steps)[columns]
        moved = self._simulate(self.x + moves[:, :parameters], self._s + moves[:, None, parameters:])
        self._jacobian[..., columns] = np.nan_to_num(np.moveaxis(moved - self._residuals, 0, -1) / steps[columns])

        information = np.sum((self._jacobian[..., :parameters] / self._noise[:, None]) ** 2, axis=(0, 1, 2))
        has_guesses = np.array([bool(each.guesses) for each in self.problem.parameters])
        self._shows = (information > LEAST_INFORMATION) | has_guesses

    def _eliminate_starts(self) -> tuple[Quadratics, Array, Array]:
        """By the Schur complement. For a step d in x, the best step in s is the second result, plus the third @ d."""
        stretches, parameters = len(self._s), len(self.x)
        # Iteratively reweighted least squares: a stretch that fits badly, as in a collision, counts for less.
        scale = 1 / (self._noise * np.sqrt(1 + self._squares(self._residuals)))[:, None]
        r = (self._residuals * scale).reshape(stretches, -1, 1)
        jacobian = (self._jacobian * scale[..., None]).reshape(stretches, r.shape[1], -1)
        j_x, j_s = jacobian[..., :parameters], jacobian[..., parameters:]

        h_ss = j_s.mT @ j_s + np.eye(j_s.shape[2])
        h_sx = j_s.mT @ j_x
        g_s = j_s.mT @ r + self._s[..., None]
        s_at_zero, s_per_step = -np.linalg.solve(h_ss, g_s), -np.linalg.solve(h_ss, h_sx)
        quadratics = Quadratics(
            cost=(r.mT @ r + g_s.mT @ s_at_zero)[:, 0, 0] + np.sum(self._s**2, axis=1),
            gradient=(j_x.mT @ r + h_sx.mT @ s_at_zero)[..., 0],
            hessian=j_x.mT @ j_x + h_sx.mT @ s_per_step,
        )
        return quadratics, s_at_zero[..., 0], s_per_step

    def _line_search(self) -> bool:
        quadratics, s_at_zero, s_per_step = self._eliminate_starts()
        gradient = quadratics.gradient.sum(axis=0) + self.x
        identity = np.eye(len(self.x))
        hessian = quadratics.hessian.sum(axis=0) + identity
        x, s = [], []
        for share, damping in TRIAL_STEPS:
            step = bounded_step(
                hessian + damping * identity, gradient, self.low - self.x, self.high - self.x, self.free
            )
            x.append(self.x + share * step)
            s.append(self._s + share * (s_at_zero + s_per_step @ step))
        return self._keep_best(np.array(x), np.array(s))

    def _keep_best(self, x: Array, s: Array) -> bool:
        """Move to the best of these points, if it is better than the present one."""
        residuals = self._simulate(x, s)
        costs = np.nan_to_num(self._costs(x, s, residuals), nan=np.inf)
        best = int(np.argmin(costs))
        if costs[best] >= self.cost:
            return False
        self.x, self._s, self._residuals = x[best], s[best], residuals[best]
        return True


def bounded_step(hessian: Array, gradient: Array, low: Array, high: Array, free: Mask) -> Array:
    """A Newton step in the `free` parameters. One that would pass its bound stops there, and the rest adjust."""
    step, free = np.zeros_like(gradient), free.copy()
    while True:
        step[free] = 0.0
        step[free] = -np.linalg.solve(hessian[np.ix_(free, free)], (gradient + hessian @ step)[free])
        beyond = np.where(free, np.maximum(low - step, step - high), 0.0)
        if beyond.max(initial=0.0) <= 0:
            return step
        worst = np.argmax(beyond)
        step[worst], free[worst] = np.clip(step[worst], low[worst], high[worst]), False
