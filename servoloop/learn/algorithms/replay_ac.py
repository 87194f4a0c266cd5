"""Actor-critic from replay: Q is fitted to stored steps, and the actor follows ∇log π · Q over fresh actions.

For a batch of (s, a, r, s′) from replay, with a′ ~ π(·|s′), several aₖ ~ π(·|s), and the target critic Q̄:

    target         y = r + γⁿ·Q̄(s′, a′)
    critic loss    (Q(s, a) − y)²
    target update  θ̄ ← θ̄ + τ·(θ − θ̄)
    actor loss     −log π(aₖ|s)·(Q(s, aₖ) − the mean Q of the other samples) − β·H(π(·|s))
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from servoloop.core.arrays import Array
from servoloop.core.validation import Count, NonNegative, Positive, Share, Whole
from servoloop.learn.buffers.replay import Batch
from servoloop.learn.collector import Collector
from servoloop.learn.learner import Metrics
from servoloop.learn.losses import QFunction, fresh_action_loss, saturation_loss
from servoloop.learn.networks.distributions import Distribution
from servoloop.learn.off_policy import OffPolicy, OffPolicySettings
from servoloop.learn.optimise import Adam
from servoloop.learn.settings import Widths


class ReplayAcSettings(OffPolicySettings):
    critic_widths: Widths = Field(default_factory=lambda: [128, 128])
    n_step: Annotated[Count, Field(le=100)] = 1
    tau: Share = 0.1
    batch_size: Annotated[Count, Field(le=65_536)] = 128
    updates_per_step: Annotated[Positive, Field(le=100)] = 0.25
    actor_lr: Positive = 5e-4
    action_samples: Annotated[Whole, Field(ge=2, le=256)] = 8
    entropy: NonNegative = 0.1


class ReplayAc(OffPolicy):
    settings: ReplayAcSettings

    def __init__(self, settings: ReplayAcSettings, collector: Collector) -> None:
        super().__init__(settings, collector, critics=1)
        self.actor_lr = settings.actor_lr
        self.actor_optimiser = Adam("actor", self.actor.parameters(), self.actor_lr)
        self.actor_optimiser.ties = self.ties
        self._critic_step = self.q.optimiser.captured_step(self._critic_loss, self.q.bf16)

    def update(self, batches: Batch, actor_too: bool = True) -> Metrics:
        settings = self.settings
        metrics: Metrics = {}
        for obs, action, reward, next_obs, discount in batches.split(settings.batch_size):
            noise = self.actor.noise(len(obs))
            (critic_loss,) = self._critic_step(obs, action, reward * self.reward_scale, next_obs, discount, noise)
            metrics["critic_loss"] = critic_loss

            self.q.update_targets(settings.tau)

            if actor_too and self.q.updates % settings.actor_every == 0:
                actor_loss, entropy = self._actor_loss(obs)
                self.actor_optimiser.minimise(actor_loss)
                metrics["entropy"] = entropy.item()
                del actor_loss, entropy  # Q's step cannot be captured on a GPU while another graph holds its weights.
        return metrics

    def measured_loss(self, policy: Distribution, q: QFunction) -> Tensor:
        return fresh_action_loss(policy, q, self.settings.action_samples)

    def _critic_loss(
        self, obs: Tensor, action: Tensor, reward: Tensor, next_obs: Tensor, discount: Tensor, noise: Tensor
    ) -> list[Tensor]:
        with torch.no_grad():
            policy = self.actor.policy(self.actor.normalise(next_obs))
            next_action = policy.encode(policy.sample_with(noise))
            target = reward + discount * self.q.targets(self.view.normalise(next_obs), next_action).squeeze(0)
        return [(self.q.critics(self.view.normalise(obs), action) - target).square().mean()]

    def _actor_loss(self, obs: Array) -> tuple[Tensor, Tensor]:
        """The loss, and the entropy. The stored action is from an older policy, so its score would be biased."""
        policy = self.actor.policy(self.actor.normalise(obs))
        q = self.q.at(policy, self.view.normalise(obs))
        policy_loss = fresh_action_loss(policy, q, self.settings.action_samples, standardise=True)
        entropy = policy.entropy().mean()
        return policy_loss - self.settings.entropy * entropy + saturation_loss(policy), entropy
