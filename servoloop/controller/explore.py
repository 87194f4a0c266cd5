"""Exploration that a motor can bear: noise that drifts instead of jumping from tick to tick."""

import math

import numpy as np

from servoloop.core.arrays import Array
from servoloop.formats.policy.file import Policy

CORRELATION_S = 0.08


class Explorer:
    """Draws from the policy's own distribution, times `scale`, with Ornstein-Uhlenbeck noise."""

    def __init__(self, policy: Policy, scale: float | None, period_s: float, rng: np.random.Generator) -> None:
        """With no `scale`, the draws are the policy's own and independent, as an on-policy learner needs them."""
        self._policy, self._rng = policy, rng
        self._scale = 1.0 if scale is None else scale
        self._correlation = 0.0 if scale is None else math.exp(-period_s / CORRELATION_S)
        self._noise = rng.standard_normal((1, len(policy.manifest.signature.actions)))

    def __call__(self, obs: Array) -> Array:
        fresh = self._rng.standard_normal(self._noise.shape)
        self._noise = self._correlation * self._noise + math.sqrt(1 - self._correlation**2) * fresh
        return self._policy.explore(obs, self._scale * self._noise)
