"""Fills replay and paces the updates for `sac` and `replay-ac`. The updates themselves are in their own files."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor

from servoloop.core.arrays import Array, Mask
from servoloop.core.validation import Count, Positive, Share
from servoloop.learn.buffers.replay import Batch
from servoloop.learn.collector import Collector
from servoloop.learn.critics.q import QCritics, ReplaySettings
from servoloop.learn.diagnostics import Diagnostics
from servoloop.learn.diagnostics.replayed import diagnose_replay
from servoloop.learn.horizon import Horizon
from servoloop.learn.learner import Learner, Metrics
from servoloop.learn.losses import QFunction
from servoloop.learn.networks.actor import Actor, Sampler
from servoloop.learn.networks.critic_view import CriticView
from servoloop.learn.networks.distributions import Distribution
from servoloop.learn.networks.normalise import RunningMoments, flicker_scale
from servoloop.learn.networks.symmetry import tie_if_symmetric
from servoloop.learn.optimise import Adam
from servoloop.learn.settings import Settings

BASE_LR, BASE_INPUTS = 2e-3, 24
"""The highest default rate, and the critics' inputs from which it falls. No higher rate has been tried widely."""
N_STEP_WITH_TERMINATIONS = 3
FLICKER_SAMPLES = 20_000
FIRST_EPISODE_STEPS, EPISODE_GROWTH = 25, 1 / 8
"""The limit on a short episode, and the share of each environment's steps so far by which it has grown."""
WHOLE_SHARE = 1 / 8
"""The share of the environments whose episodes are never cut short."""
MOST_AT_ONCE = 8
"""The most batches that are drawn together."""


class OffPolicySettings(Settings, ReplaySettings):
    overlaps: ClassVar[bool] = True
    for_robots: ClassVar[dict[str, Any]] = Settings.for_robots | {"quiet_flicker": False}
    """A joint at rest has a speed that flickers, and it matters."""

    lr: Positive | None = None
    """By default BASE_LR, falling as 1 / √inputs above BASE_INPUTS. Adam moves each weight by about `lr`, and a unit
    sums all of those moves, so the noise that a step makes in a unit then does not grow with its inputs."""
    max_gamma: Share | None = None
    """`gamma` rises to this as the policy learns to last through its episodes. See `learn/horizon.py`."""
    n_step: Annotated[Count, Field(le=100)] | None = None
    """By default 1, which has no bias from older policies, but 3 once an episode has terminated: a fall must be
    traced back to its cause."""
    warmup_steps: Count = 5_000
    """Steps of random actions before learning begins."""
    actor_every: Count = 2
    reward_size: Positive = 0.3
    """Rewards are scaled to this root mean square."""
    symmetric_actor: bool = False
    """Half of each batch is mirrored instead, which leaves the actor all of its weights."""
    quiet_flicker: bool = True
    """Scale down the observations that, while warming up, are mostly zero and flicker."""
    short_episodes: bool = False
    """Cut most episodes short while the policy is young. See `overdue_episodes`."""

    def unused(self) -> dict[str, str]:
        is_below = self.max_gamma is not None and self.max_gamma < self.gamma
        return {"max_gamma": f"it is below gamma, which is {self.gamma}"} if is_below else {}


def overdue_episodes(ages: Array, steps: int) -> Mask:
    """Which environments to restart, given each one's steps into its episode, and the steps of all so far.

    Many environments make each episode outlast thousands of updates. A young policy's first blunder, such as a fall
    on its back, then fills replay with states that no good policy visits, and it learns to get along in those. So
    episodes are brief at first, and their limit grows until it no longer matters. A few environments keep their whole
    episodes, in case a reward comes only late.
    """
    envs = len(ages)
    limit = FIRST_EPISODE_STEPS + EPISODE_GROWTH * steps / envs
    may_be_cut = np.arange(envs) >= WHOLE_SHARE * envs
    return may_be_cut & (ages >= limit)


class OffPolicy(Learner):
    saved: tuple[str, ...] = (
        "actor",
        "view",
        "actor_optimiser",
        "q",
        "obs_moments",
        "reward_moments",
        "input_scale",
        "n_step",
        "horizon",
    )
    optional = ("horizon",)
    stored_as: ClassVar[dict[str, str]] = {"input_scale": "loudness"}
    actor_optimiser: Adam
    actor_lr: float

    def __init__(self, settings: OffPolicySettings, collector: Collector, critics: int) -> None:
        self.settings = settings
        self.collector = collector
        observations = collector.obs.shape[1]
        self.actor = Actor(collector.signature, settings).to(settings.device)
        self.ties = tie_if_symmetric(self.actor, collector.mirror, settings.symmetric_actor)
        self._obs_mirror = collector.obs_mirror
        self.view = CriticView(self.actor, observations, self._obs_mirror)
        critic_inputs = observations + self.actor.head.out_features
        self.lr = settings.lr or BASE_LR * min(1.0, math.sqrt(BASE_INPUTS / critic_inputs))
        self.q = QCritics(self.actor, self.view, settings, settings, self.lr, critics)
        self.n_step = settings.n_step or 1
        self.horizon = Horizon(settings.gamma, settings.max_gamma)
        self.obs_moments = RunningMoments(observations)
        self.reward_moments = RunningMoments()
        self.input_scale: Array = np.ones(observations)
        """A further factor on each normalised observation."""
        self.warms_up_at_random = True
        self.least_reward_size = 0.0
        """Rewards are taken to have at least this root mean square, however rare they have been so far."""
        self._sampler = Sampler(self.actor)

    @abstractmethod
    def update(self, batches: Batch, actor_too: bool = True) -> Metrics:
        """One update for each `batch_size` rows."""

    @abstractmethod
    def measured_loss(self, policy: Distribution, q: QFunction) -> Tensor:
        """The actor's loss with no bonus and no rescaling. `gradient_variance` is of its gradient."""

    def diagnose(self) -> Diagnostics:
        gamma = self.horizon.gamma
        return diagnose_replay(self.actor, self.view, self.q, self.measured_loss, gamma, self.reward_scale)

    @property
    def reward_scale(self) -> float:
        """The factor that brings the rewards so far to a root mean square of `reward_size`."""
        root_mean_square = max(self.reward_moments.root_mean_square, self.least_reward_size)
        return self.settings.reward_size / root_mean_square if root_mean_square else 1.0

    def sample(self, batches: int = 1) -> Batch:
        """So many batches from replay. With a mirror symmetry, half of their rows are mirror images."""
        return self._half_mirrored(self.q.sample(self.n_step, self.horizon.gamma, batches))

    def learn_from_replay(self, batches: int) -> Metrics:
        return self.update(self.sample(batches))

    def track_inputs(self) -> None:
        self.view.track(self.obs_moments, self.input_scale)

    def _half_mirrored(self, drawn: Batch) -> Batch:
        if self._obs_mirror and self.collector.mirror:
            drawn.mirror_half(self._obs_mirror, self.collector.mirror.actions)
        return drawn

    def advance(self) -> Metrics:
        settings = self.settings
        self.q.optimiser.lr = self.lr_share * self.lr
        self.actor_optimiser.lr = self.lr_share * self.actor_lr
        steps_since_warmup = self.collector.steps - settings.warmup_steps
        updates_due = math.ceil(steps_since_warmup * settings.updates_per_step)
        metrics: Metrics = {}

        def catch_up() -> None:
            while self.q.updates < updates_due:
                count = min(updates_due - self.q.updates, MOST_AT_ONCE)
                metrics.update(self.learn_from_replay(count))

        self.obs_moments.update(self.collector.obs)
        warmup_just_ended = 0 <= steps_since_warmup < settings.envs
        if settings.quiet_flicker and warmup_just_ended:
            sample = self.q.replay.sample(min(self.collector.steps, FLICKER_SAMPLES), 1, 1.0, self.q.rng)
            self.input_scale = flicker_scale(sample.obs, sample.next_obs)
        self.track_inputs()
        at_random = self.warms_up_at_random and steps_since_warmup < 0
        self.collect(at_random, measure_rewards=True, meanwhile=catch_up)
        if settings.short_episodes:
            self.collector.restart(overdue_episodes(self.collector.ages, self.collector.steps))
        return metrics

    def collect(
        self, at_random: bool = False, measure_rewards: bool = False, meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        """Put one step of each environment into replay. `meanwhile` may run while they take it."""
        obs = self.collector.obs
        _, action, encoded = self._sampler.act(obs)
        if at_random and not self.collector.signature.choices:
            action = encoded = self.q.rng.uniform(-1, 1, action.shape)
        episode_lengths, earned_before = self.collector.ages + 1, self.collector.earned.copy()
        step = self.collector.step(action, meanwhile)
        self.horizon.note(step, episode_lengths, earned_before + step.reward)
        self.q.replay.add(obs, encoded, step.reward, step.next_obs, step.terminated, step.truncated)
        if self.settings.n_step is None and self.horizon.can_end_early:
            self.n_step = N_STEP_WITH_TERMINATIONS
        if measure_rewards:
            self.reward_moments.update(step.reward)
