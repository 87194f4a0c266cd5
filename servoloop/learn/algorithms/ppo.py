"""Proximal policy optimisation: several passes over each rollout, with the change in the policy clipped.

For each pass, in minibatches, with the default estimator and value target:

    advantage   Âₜ = Σₖ (γλ)ᵏ δₜ₊ₖ, where δₜ = rₜ + γV(sₜ₊₁) − V(sₜ), then standardised
    ratio       ρₜ = π(aₜ|sₜ) / π_old(aₜ|sₜ)
    actor loss  −min(ρₜ·Âₜ, clip(ρₜ, 1 − ε, 1 + ε)·Âₜ) − β·H(π(·|sₜ))
    value loss  (V(sₜ) − yₜ)², where the λ-return yₜ is held fixed
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from servoloop.core.arrays import Array
from servoloop.core.validation import Count, Positive
from servoloop.learn.buffers.rollout import Rollout, flatten_steps
from servoloop.learn.capture import Captured
from servoloop.learn.collector import Collector
from servoloop.learn.learner import Metrics
from servoloop.learn.losses import (
    advantages_and_targets,
    clipped_loss,
    saturation_loss,
    standardiser,
    step_weights,
)
from servoloop.learn.on_policy import OnPolicy, OnPolicySettings
from servoloop.learn.settings import RolloutSteps


class PpoSettings(OnPolicySettings):
    for_robots: ClassVar[dict[str, Any]] = OnPolicySettings.for_robots | {"batch_size": 256, "lr": 6e-4}
    """Their steps cost far less than Gymnasium's, so fewer updates are spent on each."""

    rollout_steps: RolloutSteps = 128
    epochs: Count = 10
    batch_size: Count = 64
    clip: Positive = 0.2
    lr: Positive = 3e-4


class _Samples(NamedTuple):
    """Each is [step, ...]."""

    obs: Array
    raw: Array
    old_log_probs: Array
    advantages: Array
    targets: Array

    def split(self, size: int) -> list["_Samples"]:
        firsts = range(0, len(self.obs), size)
        return [_Samples(*[column[first : first + size] for column in self]) for first in firsts]


class Ppo(OnPolicy):
    settings: PpoSettings

    def __init__(self, settings: PpoSettings, collector: Collector) -> None:
        super().__init__(settings, collector, settings.rollout_steps)
        self._predict = Captured(lambda obs: [self.value(self.view.normalise(obs))], self.actor.device)
        # Each takes the arguments of its loss, takes one Adam step down it, and returns what the loss returns.
        self._actor_step = self.optimisers["actor"].captured_step(self._actor_loss)
        has_separate_critic = settings.needs_values and not self.shared
        self._value_step = self.optimisers["critic"].captured_step(self._value_loss) if has_separate_critic else None

    def update(self, rollout: Rollout) -> Metrics:
        settings = self.settings
        obs, raw = flatten_steps(rollout.obs), flatten_steps(rollout.raw)
        weights = step_weights(settings, rollout)
        with torch.no_grad():
            old_policy = self.actor.policy(self.actor.normalise(obs))
            old_log_probs = old_policy.log_prob(torch.as_tensor(raw, device=old_policy.device)).cpu().numpy()

        for epoch in range(settings.epochs):
            # Afresh for each pass, since V has moved.
            values, next_values = self._values_of(rollout.obs), self._values_of(rollout.next_obs)
            estimates, returns = advantages_and_targets(settings, rollout, values, next_values)
            if epoch == 0:
                self.monitor.note(rollout, values, next_values, estimates)
            targets = returns.astype(np.float32).ravel()
            unscaled = torch.tensor(estimates).float()
            shift, scale = standardiser(unscaled) if settings.standardise else (0.0, 1.0)
            advantages = ((unscaled - shift) * scale * weights).numpy().ravel()

            order = torch.randperm(len(obs)).numpy()
            shuffled = _Samples(obs[order], raw[order], old_log_probs[order], advantages[order], targets[order])
            minibatches = shuffled.split(settings.batch_size)
            for minibatch in minibatches:
                _, entropy, value_loss = self._actor_step(*minibatch)
            if self._value_step:
                for minibatch in minibatches:
                    (value_loss,) = self._value_step(minibatch.obs, minibatch.targets)
        return {"value_loss": value_loss, "entropy": entropy}

    def _actor_loss(
        self, obs: Tensor, raw: Tensor, old_log_probs: Tensor, advantages: Tensor, targets: Tensor
    ) -> list[Tensor]:
        """The loss, and then the metrics. On a shared trunk the loss takes in V's."""
        settings = self.settings
        features = self.actor.body(self.actor.normalise(obs))
        policy = self.actor.distribution(features)
        policy_loss = clipped_loss(policy.log_prob(raw), old_log_probs, advantages, settings.clip)
        entropy = policy.entropy().mean()
        actor_loss = policy_loss - settings.entropy * entropy + saturation_loss(policy)
        if not self.shared:
            return [actor_loss, entropy, actor_loss.new_zeros(())]
        value_loss = (self.value.on_trunk(features, self.view.normalise(obs)) - targets).square().mean()
        return [actor_loss + settings.value_weight * value_loss, entropy, value_loss]

    def _value_loss(self, obs: Tensor, targets: Tensor) -> list[Tensor]:
        return [(self.value(self.view.normalise(obs)) - targets).square().mean()]

    def _values_of(self, obs: Array) -> Array:
        """V, from [time, env, inputs] to [time, env]."""
        (values,) = self._predict(flatten_steps(obs))
        return values.cpu().numpy().reshape(obs.shape[:-1]).copy()
