"""Advantage actor-critic: step parallel environments in sync, estimate Â with V, and take one step on both.

For a short rollout, with the default estimator and value target:

    advantage   Âₜ = Σₖ (γλ)ᵏ δₜ₊ₖ, where δₜ = rₜ + γV(sₜ₊₁) − V(sₜ)
    actor loss  −log π(aₜ|sₜ)·Âₜ − β·H(π(·|sₜ))
    value loss  (V(sₜ) − yₜ)², where yₜ = V(sₜ) + Âₜ is held fixed
"""

from typing import Annotated

import torch
from pydantic import Field

from servoloop.core.validation import NonNegative, Positive, Whole
from servoloop.learn.buffers.rollout import Rollout
from servoloop.learn.collector import Collector
from servoloop.learn.learner import Metrics
from servoloop.learn.losses import advantages_and_targets, policy_gradient_loss, saturation_loss
from servoloop.learn.on_policy import OnPolicy, OnPolicySettings
from servoloop.learn.settings import RolloutSteps


class A2cSettings(OnPolicySettings):
    rollout_steps: RolloutSteps = 16
    standardise: bool = False
    """Over so few steps it magnifies noise, and the policy narrows before it has found the way."""
    entropy: NonNegative = 0.005
    critic_lr: Positive = 3e-3
    value_steps: Annotated[Whole, Field(ge=0)] = 4
    """Further steps on V for each rollout. Advantages over so few steps are only as good as V."""


class A2c(OnPolicy):
    settings: A2cSettings

    def __init__(self, settings: A2cSettings, collector: Collector) -> None:
        super().__init__(settings, collector, settings.rollout_steps)

    def update(self, rollout: Rollout) -> Metrics:
        settings = self.settings
        self.value.fit_level(rollout, self.obs_moments.count)

        states = self.view.normalise(rollout.obs)  # [time, env, inputs]
        policy, values = self.value.with_policy(states)
        next_values = self.value.predict(rollout.next_obs)
        advantages, returns = advantages_and_targets(settings, rollout, values.numpy(force=True), next_values)
        targets = torch.as_tensor(returns).to(values)
        self.monitor.note(rollout, values.numpy(force=True), next_values, advantages)

        policy_loss = policy_gradient_loss(settings, policy, rollout, advantages)
        entropy = policy.entropy().mean()
        actor_loss = policy_loss - settings.entropy * entropy + saturation_loss(policy)
        value_loss = (values - targets).square().mean()
        self.minimise(actor_loss, value_loss)

        self.value.fit(states.flatten(0, 1), targets.flatten(), settings.value_steps)
        return {"value_loss": value_loss.item(), "entropy": entropy.item()}
