"""The Q critics, with their target networks, optimiser and replay. Each algorithm brings its own loss for them."""

import copy
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from servoloop.core.validation import AnyCase, Count, Positive, Share, Table
from servoloop.learn.buffers.replay import Batch, Replay
from servoloop.learn.losses import QFunction
from servoloop.learn.machine import bf16_pays
from servoloop.learn.networks.actor import Actor
from servoloop.learn.networks.critic_view import CriticView
from servoloop.learn.networks.distributions import Distribution
from servoloop.learn.networks.q_networks import QNetworks
from servoloop.learn.optimise import Adam, flatten_parameters
from servoloop.learn.saved import Saved
from servoloop.learn.settings import Settings


class ReplaySettings(Table):
    replay_size: Annotated[Count, Field(le=20_000_000)] = 1_000_000
    batch_size: Annotated[Count, Field(le=65_536)] = 256
    updates_per_step: Annotated[Positive, Field(le=100)] = 0.125
    tau: Share = 0.05
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = "auto"


class QCritics(Saved):
    saved = ("critics", "targets", "optimiser", "replay", "rng", "updates")

    def __init__(
        self, actor: Actor, view: CriticView, settings: Settings, replay_settings: ReplaySettings, lr: float, count: int
    ) -> None:
        """`count` critics, for the inputs of `view` and the actions of `actor`."""
        self._batch_size = replay_settings.batch_size
        observations, actions = view.size, actor.head.out_features
        self.critics = QNetworks(observations + actions, settings.critic_widths, count).to(actor.device)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.optimiser = Adam("Q critic", self.critics.parameters(), lr)
        self.replay = Replay(replay_settings.replay_size, settings.envs, observations, actions)
        self.rng = np.random.default_rng(settings.seed)
        self.updates = 0
        self._target_weights = flatten_parameters(list(self.targets.parameters()))
        if replay_settings.precision == "auto":
            self.bf16 = settings.device == "cpu" and bf16_pays(min(settings.critic_widths))
        else:
            self.bf16 = replay_settings.precision == "bf16"

    def sample(self, n_step: int, gamma: float, batches: int = 1) -> Batch:
        """So many batches from replay, one after another in a single Batch."""
        return self.replay.sample(batches * self._batch_size, n_step, gamma, self.rng)

    def update_targets(self, tau: float) -> None:
        """θ̄ ← θ̄ + τ·(θ − θ̄). It ends an update of the critics, and counts it."""
        self._target_weights.lerp_(self.optimiser.weights, tau)
        self.updates += 1

    def at(self, policy: Distribution, normalised: Tensor) -> QFunction:
        """The lowest of the critics at these states, as a function of the raw action."""
        return lambda raw: self.critics(normalised, policy.encode(raw)).amin(0)
