"""Fits Q from replay, toward r + γ·V(s′) under today's policy. `sac`, `replay-ac` and the control variate share it."""

import copy
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from servoloop.core.validation import AnyCase, Count, Positive, Share, Table
from servoloop.learn.buffers.replay import Batch, Replay
from servoloop.learn.losses import QFunction
from servoloop.learn.machine import bf16_pays
from servoloop.learn.networks.actor import Actor
from servoloop.learn.networks.critics import Critics
from servoloop.learn.networks.distributions import Distribution
from servoloop.learn.optimise import Adam
from servoloop.learn.saved import Saved
from servoloop.learn.settings import Settings


class ReplaySettings(Table):
    replay_size: Annotated[Count, Field(le=20_000_000)] = 1_000_000
    batch_size: Annotated[Count, Field(le=65_536)] = 256
    updates_per_step: Annotated[Positive, Field(le=100)] = 0.125
    tau: Share = 0.05
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = "auto"


class QFit(Saved):
    saved = ("critics", "targets", "optimiser", "replay", "rng", "updates")

    def __init__(
        self,
        actor: Actor,
        settings: Settings,
        own: ReplaySettings,
        lr: float,
        count: int = 1,
        next_value: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        """`next_value` gives V(s′) from normalised states and the actor's noise. By default it is the target's Q."""
        self._actor, self._gamma, self._own = actor, settings.gamma, own
        observations, actions = len(actor.obs_mean), actor.head.out_features
        self.critics = Critics(observations + actions, settings.critic_widths, count).to(actor.device)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.optimiser = Adam("Q critic", self.critics.parameters(), lr)
        self.replay = Replay(own.replay_size, settings.envs, observations, actions)
        self.rng = np.random.default_rng(settings.seed)
        self.updates = 0
        self._pairs = tuple(self.targets.parameters()), tuple(each.detach() for each in self.critics.parameters())
        pays = settings.device == "cpu" and bf16_pays(min(settings.critic_widths))
        self.bf16 = own.precision == "bf16" or (own.precision == "auto" and pays)
        self._next_value = next_value or self._sampled_value
        self._descend = self.optimiser.descent(self._loss, self.bf16)

    def sample(self, n_step: int, batches: int = 1) -> Batch:
        return self.replay.sample(batches * self._own.batch_size, n_step, self._gamma, self.rng)

    def update(self, batch: Batch, reward_scale: float) -> float:
        """Returns the loss."""
        (loss,) = self._descend(*batch._replace(reward=batch.reward * reward_scale), self._actor.noise(len(batch.obs)))
        torch._foreach_lerp_(*self._pairs, self._own.tau)
        self.updates += 1
        return loss

    def at(self, policy: Distribution, normalised: Tensor) -> QFunction:
        return lambda raw: self.critics(normalised, policy.encode(raw)).amin(0)

    def _loss(
        self, obs: Tensor, action: Tensor, reward: Tensor, next_obs: Tensor, discount: Tensor, noise: Tensor
    ) -> list[Tensor]:
        with torch.no_grad():
            target = reward + discount * self._next_value(self._actor.normalise(next_obs), noise)
        return [(self.critics(self._actor.normalise(obs), action) - target).square().mean()]

    def _sampled_value(self, normalised: Tensor, noise: Tensor) -> Tensor:
        policy = self._actor.policy(normalised)
        value: Tensor = self.targets(normalised, policy.encode(policy.given(noise))).amin(0)
        return value
