"""Measures the algorithms that learn from rollouts, on each rollout before they learn from it."""

from collections.abc import Callable
from dataclasses import fields

import numpy as np
from torch import Tensor, nn

from servoloop.core.arrays import Array
from servoloop.learn.buffers.rollout import Rollout
from servoloop.learn.diagnostics import MOST_STREAMS, Diagnostics
from servoloop.learn.diagnostics.explained_variance import Predictions
from servoloop.learn.diagnostics.gradient_variance import (
    MEASURE_EVERY,
    SLICE_STEPS,
    RecentVariances,
    stream_gradients,
    variance_per_step,
)
from servoloop.learn.estimator_settings import EstimatorSettings
from servoloop.learn.losses import QFunction, policy_gradient_loss
from servoloop.learn.networks.actor import Actor
from servoloop.learn.networks.critic_view import CriticView
from servoloop.learn.networks.distributions import Distribution
from servoloop.learn.networks.normalise import ReturnScale
from servoloop.learn.saved import Saved

QAt = Callable[[Distribution, Tensor], QFunction]
"""As `QCritics.at`."""


class RolloutMonitor(Saved):
    saved = ("predictions", "variances", "steps_until_due")

    def __init__(
        self,
        settings: EstimatorSettings,
        actor: Actor,
        view: CriticView,
        return_scale: ReturnScale,
        whole_episodes: bool,
    ) -> None:
        self._settings = settings
        self._actor = actor
        self._view = view
        self._return_scale = return_scale
        self._whole_episodes = whole_episodes
        self._streams = min(len(return_scale.running), MOST_STREAMS)
        self.predictions = Predictions(self._streams, settings.gamma)
        self.variances = RecentVariances()
        self.steps_until_due = 0

    def note(
        self, rollout: Rollout, values: Array, next_values: Array, advantages: Array, q_at: QAt | None = None
    ) -> None:
        """The arrays are [time, env], in units of the scaled rewards. `q_at` gives the control variate, if any."""
        if self._settings.needs_values:
            self._note_values(rollout, values, next_values)
        steps = int(rollout.alive.sum())
        self.steps_until_due -= steps
        if self.steps_until_due <= 0:
            self.steps_until_due = max(MEASURE_EVERY, steps + 1)  # So never two rollouts in a row.
            self._measure_gradient(rollout, advantages, q_at)

    def diagnose(self) -> Diagnostics:
        return Diagnostics(self.predictions.explained_variance(), self.variances.mean())

    def _note_values(self, rollout: Rollout, values: Array, next_values: Array) -> None:
        scale, envs = self._return_scale.scale, np.s_[:, : self._streams]
        timed_out = rollout.truncated & ~rollout.terminated
        rewards = rollout.rewards + self._settings.gamma * np.where(timed_out, next_values, 0.0)
        ended = rollout.terminated | rollout.truncated
        self.predictions.add(values[envs] / scale, rewards[envs] / scale, ended[envs], rollout.alive[envs])

    def _measure_gradient(self, rollout: Rollout, advantages: Array, q_at: QAt | None) -> None:
        if self._settings.standardise:
            # Its shift is a baseline, and counts. Its scale would give every estimator about the same variance.
            advantages = advantages - advantages[rollout.alive].mean()
        advantages = self._as_streams(advantages)
        if advantages.shape[1] < 2:
            return
        streams = Rollout(*(self._as_streams(getattr(rollout, each.name)) for each in fields(Rollout)))
        states = self._view.normalise(streams.obs)
        variance = estimator_variance(
            self._settings,
            self._actor,
            lambda: self._actor.policy(self._view.observed(states)),
            streams,
            advantages,
            lambda policy: q_at(policy, states) if q_at else None,
        )
        self.variances.add(variance / self._return_scale.scale**2)

    def _as_streams(self, array: Array) -> Array:
        """From [time, env, ...] to [time, stream, ...]. The parts of a whole episode are too unlike to be streams."""
        if self._streams > 1 or self._whole_episodes:
            return array[:, : self._streams]
        slices = int(np.clip(len(array) // SLICE_STEPS, 1, MOST_STREAMS))
        length = len(array) // slices
        return array[: slices * length, 0].reshape(slices, length, *array.shape[2:]).swapaxes(0, 1)


def estimator_variance(
    settings: EstimatorSettings,
    actor: nn.Module,
    policy_at_states: Callable[[], Distribution],
    rollout: Rollout,
    advantages: Array,
    control_variate: Callable[[Distribution], QFunction | None],
) -> float:
    """Of the gradient of the loss that training uses, with the advantages at their own scale."""
    unscaled = settings.model_copy(update={"standardise": False})

    def summed_loss(policy: Distribution) -> Tensor:
        return advantages.size * policy_gradient_loss(unscaled, policy, rollout, advantages, control_variate(policy))

    return variance_per_step(stream_gradients(actor, policy_at_states, summed_loss), int(rollout.alive.sum()))
