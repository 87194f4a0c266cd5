"""What the algorithms that learn from replay share: collecting, scaling, and the pace of updates."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor

from servoloop.core.arrays import Array
from servoloop.core.validation import Count, Positive
from servoloop.learn.buffers.replay import Batch
from servoloop.learn.collector import Collector
from servoloop.learn.learner import Learner, Metrics
from servoloop.learn.networks.actor import Actor, Sampler
from servoloop.learn.networks.normalise import RunningMoments, loudness
from servoloop.learn.optimise import Adam
from servoloop.learn.q_fitting import QFit, ReplaySettings
from servoloop.learn.settings import Settings

FULL_LR, FEW_INPUTS = 2e-3, 24
MOST_AT_ONCE = 8
"""The most batches that are drawn together."""


class OffPolicySettings(Settings, ReplaySettings):
    overlaps: ClassVar[bool] = True
    for_robots: ClassVar[dict[str, Any]] = Settings.for_robots | {"quiet_flicker": False}
    """A joint at rest has a speed that flickers, and it matters."""

    lr: Positive | None = None
    """By default FULL_LR, but less with over FEW_INPUTS: each input adds to the noise that a step makes in a unit."""
    n_step: Annotated[Count, Field(le=100)] | None = None
    """By default 1, which has no bias from older policies, but 3 once an episode has terminated: a fall must be
    traced back to its cause."""
    warmup_steps: Count = 5_000
    """Steps of random actions before learning begins."""
    actor_every: Count = 2
    reward_size: Positive = 0.3
    """Rewards are scaled to this root mean square."""
    quiet_flicker: bool = True
    """Scale down the observations that, while warming up, are mostly zero and flicker."""


class OffPolicy(Learner):
    saved: tuple[str, ...] = ("actor", "actor_optimiser", "q", "obs_moments", "reward_moments", "loudness", "n_step")
    actor_optimiser: Adam

    def __init__(
        self,
        settings: OffPolicySettings,
        collector: Collector,
        critics: int,
        next_value: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        self.settings, self.collector = settings, collector
        self.actor = Actor(collector.signature, settings).to(settings.device)
        inputs = len(self.actor.obs_mean) + self.actor.head.out_features
        self.lr = settings.lr or FULL_LR * min(1.0, math.sqrt(FEW_INPUTS / inputs))
        self.q = QFit(self.actor, settings, settings, self.lr, critics, next_value)
        self._sampler = Sampler(self.actor)
        self.obs_moments, self.reward_moments = RunningMoments(len(collector.signature.observations)), RunningMoments()
        self.n_step = settings.n_step or 1
        self.loudness: Array = np.ones(len(collector.signature.observations))

    @abstractmethod
    def improve_actor(self, obs: Array) -> Metrics: ...

    def advance(self) -> Metrics:
        settings, steps = self.settings, self.collector.steps
        figures: Metrics = {}

        def learn() -> None:
            while (owed := math.ceil((steps - settings.warmup_steps) * settings.updates_per_step) - self.q.updates) > 0:
                figures.update(self.update(self.q.sample(self.n_step, min(owed, MOST_AT_ONCE))))

        self.obs_moments.update(self.collector.obs)
        if settings.quiet_flicker and 0 <= steps - settings.warmup_steps < settings.envs:
            rows = self.q.replay.sample(min(steps, 20_000), 1, 1.0, self.q.rng)
            self.loudness = loudness(rows.obs, rows.next_obs)
        self.actor.track(self.obs_moments, self.loudness)
        self.collect(at_random=steps < settings.warmup_steps, measure_rewards=True, meanwhile=learn)
        return figures

    def collect(
        self, at_random: bool = False, measure_rewards: bool = False, meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        """Put one step of each environment into replay. `meanwhile` may run while they take it."""
        obs = self.collector.obs
        _, action, encoded = self._sampler.act(obs)
        if at_random and not self.collector.signature.choices:
            action = encoded = self.q.rng.uniform(-1, 1, action.shape)
        step = self.collector.step(action, meanwhile)
        self.q.replay.add(obs, encoded, step.reward, step.next_obs, step.terminated, step.truncated)
        if self.settings.n_step is None and step.terminated.any():
            self.n_step = 3
        if measure_rewards:
            self.reward_moments.update(step.reward)

    def update(self, rows: Batch, actor_too: bool = True) -> Metrics:
        """One update for each batch's worth of rows."""
        settings, size = self.settings, math.sqrt(self.reward_moments.variance + self.reward_moments.mean**2)
        figures: Metrics = {}
        for first in range(0, len(rows.obs), settings.batch_size):
            batch = Batch(*(column[first : first + settings.batch_size] for column in rows))
            figures["critic_loss"] = self.q.update(batch, settings.reward_size / size if size else 1.0)
            if actor_too and self.q.updates % settings.actor_every == 0:
                figures |= self.improve_actor(batch.obs)
        return figures
