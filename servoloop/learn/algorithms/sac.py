"""Soft actor-critic: twin Q critics fitted from replay, and an actor that climbs them with an entropy bonus."""

import math
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from servoloop.core.arrays import Array
from servoloop.core.validation import Positive, Share
from servoloop.learn.collector import Collector
from servoloop.learn.learner import Metrics
from servoloop.learn.networks.distributions import Gaussian
from servoloop.learn.off_policy import OffPolicy, OffPolicySettings
from servoloop.learn.optimise import Adam
from servoloop.learn.settings import Layers, Widths


class SacSettings(OffPolicySettings):
    for_robots: ClassVar[dict[str, Any]] = OffPolicySettings.for_robots | {"n_step": 3}
    """A robot's command comes late, and shows only after some steps."""

    actor_widths: Widths = Field(default_factory=lambda: [128, 128])
    critic_widths: Widths = Field(default_factory=lambda: [128, 128])
    layers: Layers = "relu"
    spread: Positive | None = None
    alpha: Positive = 0.02
    """The entropy weight at the start. It is then tuned toward `target_entropy`."""
    target_entropy: float = -0.5
    """For each action."""
    pessimism: Share = 0.5
    """Q's target lies this far from the mean of the twin critics toward the lower one."""


class Sac(OffPolicy):
    settings: SacSettings
    saved = (*OffPolicy.saved, "log_alpha")

    def __init__(self, settings: SacSettings, collector: Collector) -> None:
        super().__init__(settings, collector, critics=2, next_value=self._soft_value)
        self.log_alpha = torch.tensor(math.log(settings.alpha), device=settings.device, requires_grad=True)
        self.actor_optimiser = Adam("actor", [*self.actor.parameters(), self.log_alpha], self.lr)
        self._target_entropy = settings.target_entropy * len(collector.signature.actions)
        self._descend = self.actor_optimiser.descent(self._actor_loss, self.q.bf16)

    def improve_actor(self, obs: Array) -> Metrics:
        _, value, entropy, alpha = self._descend(obs, self.actor.noise(len(obs)))
        return {"value": value, "entropy": entropy, "alpha": alpha}

    def _soft_value(self, normalised: Tensor, noise: Tensor) -> Tensor:
        action, log_density = self._sample(normalised, noise)
        values: Tensor = self.q.targets(normalised, action)
        value = values.mean(0) + self.settings.pessimism * (values.amin(0) - values.mean(0))
        # Entropy counts from its target. From zero it would be a tax on every step, and a reason to end the episode.
        return value - self._alpha * (log_density + self._target_entropy)

    def _actor_loss(self, obs: Tensor, noise: Tensor) -> list[Tensor]:
        normalised = self.actor.normalise(obs)
        action, log_density = self._sample(normalised, noise)
        value, entropy = self.q.critics(normalised, action).amin(0).mean(), -log_density.mean()
        alpha_loss = self.log_alpha * (entropy.detach() - self._target_entropy)
        return [alpha_loss - self._alpha * entropy - value, value, entropy, self._alpha]

    @property
    def _alpha(self) -> Tensor:
        return self.log_alpha.detach().clamp(-math.inf, 20.0).exp()

    def _sample(self, normalised: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        policy = self.actor.policy(normalised)
        assert isinstance(policy, Gaussian), "sac is refused discrete actions"
        return policy.squashed(noise)
