"""Soft actor-critic: twin Q critics fitted from replay, and an actor that climbs them with an entropy bonus."""

import math

import torch
from pydantic import Field
from torch import Tensor

from servoloop.core.validation import Positive
from servoloop.learn.collector import Collector
from servoloop.learn.distributions import Gaussian
from servoloop.learn.learner import Figures
from servoloop.learn.off_policy import OffPolicy, OffPolicySettings
from servoloop.learn.optimise import Adam
from servoloop.learn.settings import Layers, Widths


class SacSettings(OffPolicySettings):
    actor_widths: Widths = Field(default_factory=lambda: [128, 128])
    critic_widths: Widths = Field(default_factory=lambda: [128, 128])
    layers: Layers = "relu"
    spread: Positive | None = None
    alpha: Positive = 0.02
    """The entropy weight at the start. It is then tuned toward `target_entropy`."""
    target_entropy: float = -0.5
    """For each action."""


class Sac(OffPolicy):
    saved = (*OffPolicy.saved, "log_alpha")

    def __init__(self, settings: SacSettings, collector: Collector) -> None:
        super().__init__(settings, collector, critics=2)
        self.log_alpha = torch.tensor(math.log(settings.alpha), requires_grad=True)
        self.actor_optimiser = Adam("actor", [*self.actor.parameters(), self.log_alpha], settings.lr)
        self._target_entropy = settings.target_entropy * len(collector.meaning.actions)

    def next_value(self, next_obs: Tensor) -> Tensor:
        action, log_density = self._sample(next_obs)
        value: Tensor = self.q.targets(next_obs, action).amin(0)
        return value - self._alpha * log_density

    def improve_actor(self, obs: Tensor) -> Figures:
        with self.q.precision():
            action, log_density = self._sample(obs)
            value = self.q.critics(obs, action).amin(0).mean()
        entropy = -log_density.mean()
        alpha_loss = self.log_alpha * (entropy.item() - self._target_entropy)
        self.actor_optimiser.minimise(alpha_loss - self._alpha * entropy - value)
        return {"value": value.item(), "entropy": entropy.item(), "alpha": self._alpha}

    @property
    def _alpha(self) -> float:
        return math.exp(min(self.log_alpha.item(), 20.0))

    def _sample(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        policy = self.actor.policy(obs)
        assert isinstance(policy, Gaussian), "sac is refused discrete actions"
        return policy.squashed_sample()
