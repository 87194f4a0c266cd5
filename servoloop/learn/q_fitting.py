"""Fits Q from replay, toward r + γ·V(s′) under today's policy. `sac`, `replay-ac` and the control variate share it."""

import copy
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from servoloop.core.meaning import Meaning
from servoloop.core.validation import AnyCase, Count, Positive, Share, Table
from servoloop.learn.checkpoint import Saved
from servoloop.learn.distributions import Distribution
from servoloop.learn.losses import QFunction
from servoloop.learn.networks import Critics
from servoloop.learn.optimise import Adam, bf16_pays
from servoloop.learn.replay import Batch, Replay
from servoloop.learn.settings import Settings


class ReplaySettings(Table):
    replay_size: Annotated[Count, Field(le=20_000_000)] = 1_000_000
    batch_size: Annotated[Count, Field(le=65_536)] = 256
    updates_per_step: Annotated[Positive, Field(le=100)] = 0.125
    tau: Share = 0.05
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = "auto"


class QFit(Saved):
    saved = ("critics", "targets", "optimiser", "replay", "rng", "updates")

    def __init__(self, meaning: Meaning, settings: Settings, own: ReplaySettings, lr: float, count: int = 1) -> None:
        self._gamma, self._own = settings.gamma, own
        observations, actions = len(meaning.observations), meaning.choices or len(meaning.actions)
        self.critics = Critics(observations + actions, settings.critic_widths, count)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.optimiser = Adam("Q critic", self.critics.parameters(), lr)
        self.replay = Replay(own.replay_size, settings.envs, observations, actions)
        self.rng = np.random.default_rng(settings.seed)
        self.updates = 0
        self._pairs = tuple(self.targets.parameters()), tuple(self.critics.parameters())
        self._bf16 = own.precision == "bf16" or (own.precision == "auto" and bf16_pays(min(settings.critic_widths)))

    def sample(self, n_step: int) -> Batch:
        return self.replay.sample(self._own.batch_size, n_step, self._gamma, self.rng)

    def update(self, batch: Batch, next_value: Callable[[Tensor], Tensor]) -> float:
        """`batch` is normalised and scaled. Returns the loss."""
        with self.precision():
            with torch.no_grad():
                target = batch.reward + batch.discount * next_value(batch.next_obs)
            loss = (self.critics(batch.obs, batch.action) - target).square().mean()
        value = self.optimiser.minimise(loss)
        with torch.no_grad():
            torch._foreach_lerp_(*self._pairs, self._own.tau)
        self.updates += 1
        return value

    def sampled_value(self, policy: Distribution, normalised: Tensor) -> Tensor:
        """The target critics' Q of an action from `policy`."""
        value: Tensor = self.targets(normalised, policy.encode(policy.sample())).amin(0)
        return value

    def at(self, policy: Distribution, normalised: Tensor) -> QFunction:
        return lambda raw: self.critics(normalised, policy.encode(raw)).amin(0)

    def precision(self) -> torch.autocast:
        return torch.autocast("cpu", torch.bfloat16, enabled=self._bf16)
