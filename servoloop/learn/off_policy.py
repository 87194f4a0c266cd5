"""What the algorithms that learn from replay share: collecting, scaling, and the pace of updates."""

import math
from abc import abstractmethod
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from servoloop.core.validation import Count, Positive
from servoloop.learn.collector import Collector
from servoloop.learn.distributions import Gaussian
from servoloop.learn.learner import Figures, Learner
from servoloop.learn.networks import Actor
from servoloop.learn.normalise import RunningMoments
from servoloop.learn.optimise import Adam
from servoloop.learn.q_fitting import QFit, ReplaySettings
from servoloop.learn.replay import Batch
from servoloop.learn.settings import Settings


class OffPolicySettings(Settings, ReplaySettings):
    lr: Positive = 2e-3
    n_step: Annotated[Count, Field(le=100)] = 3
    warmup_steps: Count = 5_000
    """Steps of random actions before learning begins."""
    actor_every: Count = 2
    reward_size: Positive = 0.3
    """Rewards are scaled to this root mean square."""


class OffPolicy(Learner):
    saved: tuple[str, ...] = ("actor", "actor_optimiser", "q", "obs_moments", "reward_moments")
    actor_optimiser: Adam

    def __init__(self, settings: OffPolicySettings, collector: Collector, critics: int) -> None:
        self.settings, self.collector = settings, collector
        self.actor = Actor(collector.meaning, settings)
        self.q = QFit(collector.meaning, settings, settings, settings.lr, critics)
        self.obs_moments, self.reward_moments = RunningMoments(len(collector.meaning.observations)), RunningMoments()

    @abstractmethod
    def next_value(self, next_obs: Tensor) -> Tensor:
        """V(s′), for Q's target."""

    @abstractmethod
    def improve_actor(self, obs: Tensor) -> Figures: ...

    def advance(self) -> Figures:
        settings = self.settings
        figures: Figures = {}
        self.obs_moments.update(self.collector.obs)
        self.actor.track(self.obs_moments)
        self.collect(at_random=self.collector.steps < settings.warmup_steps, measure_rewards=True)
        while self.q.updates < (self.collector.steps - settings.warmup_steps) * settings.updates_per_step:
            figures |= self.update(self.q.sample(settings.n_step))
        return figures

    @torch.no_grad()
    def collect(self, at_random: bool = False, measure_rewards: bool = False) -> None:
        """Put one step of each environment into replay."""
        obs = self.collector.obs
        policy = self.actor.policy(self.actor.normalise(torch.from_numpy(obs)))
        raw = policy.sample()
        if at_random and isinstance(policy, Gaussian):
            raw = raw.uniform_(-1, 1).atanh()
        step = self.collector.step(policy.action(raw).numpy())
        self.q.replay.add(obs, policy.encode(raw).numpy(), step.reward, step.next_obs, step.terminated, step.truncated)
        if measure_rewards:
            self.reward_moments.update(step.reward)

    def update(self, batch: Batch, actor_too: bool = True) -> Figures:
        size = math.sqrt(self.reward_moments.variance + self.reward_moments.mean**2)
        batch = batch.scaled(self.actor.normalise, self.settings.reward_size / size if size else 1.0)
        figures = {"critic_loss": self.q.update(batch, self.next_value)}
        if actor_too and self.q.updates % self.settings.actor_every == 0:
            figures |= self.improve_actor(batch.obs)
        return figures
