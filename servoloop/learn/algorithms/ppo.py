"""Proximal policy optimisation: several passes over each rollout, with the change in the policy clipped."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from servoloop.core.arrays import Array
from servoloop.core.validation import Count, Positive
from servoloop.learn.buffers.rollout import Rollout
from servoloop.learn.capture import Captured
from servoloop.learn.collector import Collector
from servoloop.learn.learner import Metrics
from servoloop.learn.losses import clipped_loss, standardiser, step_weights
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


class Ppo(OnPolicy):
    settings: PpoSettings

    def __init__(self, settings: PpoSettings, collector: Collector) -> None:
        super().__init__(settings, collector, settings.rollout_steps)
        self._values = Captured(lambda obs: [self.value(self.actor.normalise(obs))], self.actor.device)
        self._descend = self.optimisers["actor"].descent(self._actor_loss)
        fits_apart = settings.needs_values and not self._shared
        self._fit = self.optimisers["critic"].descent(self._value_loss) if fits_apart else None

    def update(self, rollout: Rollout) -> Metrics:
        settings, weights = self.settings, step_weights(self.settings, rollout)
        obs, raw = (each.reshape(-1, *each.shape[2:]) for each in (rollout.obs, rollout.raw))
        with torch.no_grad():
            policy = self.actor.policy(self.actor.normalise(obs))
            old_log_density = policy.log_density(torch.as_tensor(raw, device=policy.device)).cpu().numpy()
        for _ in range(settings.epochs):
            # Afresh for each pass, since V has moved.
            estimated, targets = self.estimate(rollout, self._value_of(rollout.obs), self._value_of(rollout.next_obs))
            advantages = torch.tensor(estimated).float()
            shift, scale = standardiser(advantages) if settings.standardise else (0.0, 1.0)
            weighted = ((advantages - shift) * scale * weights).numpy()
            order = torch.randperm(len(obs)).numpy()
            columns = [
                each[order] for each in (obs, targets.astype("f").ravel(), raw, old_log_density, weighted.ravel())
            ]
            for first in range(0, len(obs), settings.batch_size):
                batch = [each[first : first + settings.batch_size] for each in columns]
                _, entropy, value_loss = self._descend(*batch)
                if self._fit:
                    (value_loss,) = self._fit(*batch[:2])
        return {"value_loss": value_loss, "entropy": entropy}

    def _actor_loss(self, obs: Tensor, target: Tensor, raw: Tensor, old: Tensor, advantage: Tensor) -> list[Tensor]:
        """On a shared trunk it takes in V's loss."""
        features = self.actor.body(self.actor.normalise(obs))
        policy = self.actor.distribution(features)
        loss, entropy = self.regularised(
            policy, clipped_loss(policy.log_density(raw), old, advantage, self.settings.clip)
        )
        value_loss = (self.critic(features) - target).square().mean() if self._shared else loss.new_zeros(())
        return [loss + self.settings.value_weight * value_loss, entropy, value_loss]

    def _value_loss(self, obs: Tensor, target: Tensor) -> list[Tensor]:
        return [(self.value(self.actor.normalise(obs)) - target).square().mean()]

    def _value_of(self, obs: Array) -> Array:
        return np.array(self._values(obs.reshape(-1, obs.shape[-1]))[0].cpu().numpy()).reshape(obs.shape[:-1])
