"""Soft actor-critic: two Q critics fitted from replay, and an actor that climbs them with an entropy bonus.

For a batch of (s, a, r, s′) from replay, with a′ ~ π(·|s′), ã ~ π(·|s), target critics Q̄ and a target entropy H̄:

    target         y = r + γⁿ·(Q̄(s′, a′) − α·(log π(a′|s′) + H̄))
    critic loss    (Qᵢ(s, a) − y)², for both critics
    target update  θ̄ ← θ̄ + τ·(θ − θ̄)
    actor loss     α·log π(ã|s) − minᵢ Qᵢ(s, ã)
    alpha loss     log α·(−log π(ã|s) − H̄)

Q̄ lies `pessimism` of the way from the mean of the two target critics to the lower one. r sums n discounted rewards,
times `reward_scale`, which brings their root mean square to `reward_size`. γⁿ is 0 after a termination.
The critics see all of s, and π only the part that the robot can observe.
Given steps to imitate, the actor's loss is mixed with that of `learn/imitation.py`, 1 to w, and w fades.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from servoloop.core.arrays import Array
from servoloop.core.validation import Count, NonNegative, Positive, Share
from servoloop.learn.buffers.recorded import RecordedReplay
from servoloop.learn.buffers.replay import Batch
from servoloop.learn.collector import Collector
from servoloop.learn.imitation import Examples, default_noise, imitation_loss
from servoloop.learn.learner import Metrics
from servoloop.learn.losses import QFunction
from servoloop.learn.networks.distributions import Distribution
from servoloop.learn.off_policy import OffPolicy, OffPolicySettings
from servoloop.learn.optimise import Adam
from servoloop.learn.parallel.cores import side_by_side
from servoloop.learn.settings import Layers, Widths
from servoloop.system.progress import counted, stage

MAX_LOG_ALPHA = 20.0
IMITATION_LR = 2e-3
CRITICS_FIRST = 250
"""An actor that has imitated waits for so many updates of the critics, whose first gradients are only noise."""
LEAST_IMITATION_WEIGHT = 1e-3
"""Below it, the imitation term is left out."""


class SacSettings(OffPolicySettings):
    for_robots: ClassVar[dict[str, Any]] = OffPolicySettings.for_robots | {"n_step": 3}
    """A robot's command comes late, and shows only after some steps."""
    for_gymnasium: ClassVar[dict[str, Any]] = {"short_episodes": True}
    """A robot's folder says itself when an episode is lost, and where the next one starts."""

    actor_widths: Widths = Field(default_factory=lambda: [128, 128])
    critic_widths: Widths = Field(default_factory=lambda: [128, 128])
    layers: Layers = "relu"
    spread: Positive | None = None
    alpha: Positive = 0.02
    """The entropy weight at the start. It is then tuned toward `target_entropy`."""
    target_entropy: float = -0.5
    """For each action."""
    pessimism: Share = 0.5
    """Q's target lies this far from the mean of the two critics toward the lower one."""
    data: list[str] = Field(default_factory=list)
    """Runs whose recorded steps are learned from too."""
    teacher: str = ""
    """FILE.py:FUNCTION in the robot folder: a script that demonstrates in simulation, where there is no `data`."""
    teacher_episodes: Annotated[Count, Field(le=4096)] = 128
    data_share: Annotated[Share, Field(lt=1)] = 0.25
    """Of each batch."""
    imitation_only: bool = False
    """End once the actor has imitated."""
    use_model: bool = True
    """If not, it only imitates, and `finetune` goes on with the robot alone."""
    imitation_updates: Count = 3_000
    """Of the actor alone, before anything else."""
    imitation_noise: NonNegative | None = None
    """On each normalised observation to imitate. By default it depends on the robot's actuators."""
    imitation_weight: Positive = 3.0
    imitation_half_life: Count = 1_000
    """The imitation term's weight at the start, and the updates in which it halves."""

    def unused(self) -> dict[str, str]:
        of_later_learning = ("data_share", "imitation_weight", "imitation_half_life")
        reasons = {"teacher_episodes": "--data takes the teacher's place"}
        if not self.data:
            reasons = {"use_model": "there is no --data"}
        if not (self.data or self.teacher):
            keys = ("teacher_episodes", "imitation_only", "imitation_updates", "imitation_noise", *of_later_learning)
            reasons |= dict.fromkeys(keys, "there is no --data, and no teacher")
        elif self.imitation_only or not self.use_model:
            reasons |= dict.fromkeys(of_later_learning, "it only imitates")
        return super().unused() | reasons


class Sac(OffPolicy):
    settings: SacSettings
    saved = (*OffPolicy.saved, "log_alpha")

    def __init__(self, settings: SacSettings, collector: Collector) -> None:
        super().__init__(settings, collector, critics=2)
        self.log_alpha = torch.tensor(math.log(settings.alpha), device=settings.device, requires_grad=True)
        self.actor_lr = self.lr
        self.actor_optimiser = Adam("actor", [*self.actor.parameters(), self.log_alpha], self.actor_lr)
        self.actor_optimiser.ties = self.ties
        self._target_entropy = settings.target_entropy * len(collector.signature.actions)
        # Each takes the arguments of its loss, takes one Adam step down it, and returns what the loss returns.
        self._critic_step = self.q.optimiser.captured_step(self._critic_loss, self.q.bf16)
        self._actor_step = self.actor_optimiser.captured_step(self._actor_and_alpha_loss, self.q.bf16)
        self._imitating_actor_step = self.actor_optimiser.captured_step(self._imitating_actor_loss, self.q.bf16)

    def new_recorded_replay(self, half_life: int) -> RecordedReplay:
        robot, noise = self.collector.target.robot, self.settings.imitation_noise
        assert robot, "only robots have recorded steps"
        return RecordedReplay(
            self.collector.signature, half_life, default_noise(robot.spec) if noise is None else noise
        )

    @stage("imitating")
    def imitate(self, recorded: RecordedReplay) -> None:
        """Fit the actor alone to the steps to imitate, if there are any, at a rate that falls to zero."""
        updates = self.settings.imitation_updates if recorded.imitated else 0
        step = self.actor_optimiser.captured_step(lambda *examples: [imitation_loss(self.actor, *examples)])
        for done in counted(range(updates)):
            self.actor_optimiser.lr = IMITATION_LR * (1 - done / updates)
            step(*self._examples(recorded))
        self.actor_optimiser.lr = self.actor_lr

    def update_with(self, recorded: RecordedReplay, share: float, batches: int, updates_so_far: int) -> Metrics:
        """So many updates, with `share` of each batch from recorded steps if the critics can learn from those."""
        settings, gamma, rng = self.settings, self.horizon.gamma, self.q.rng
        recorded_size = round(settings.batch_size * share) if recorded.every and self.collector.is_like_the_robot else 0
        parts = recorded.sample(batches, recorded_size, self.n_step, gamma, rng)
        if simulated_size := settings.batch_size - recorded_size:
            parts.append(self.q.replay.sample(batches * simulated_size, self.n_step, gamma, rng))
        mixed = self._half_mirrored(Batch.mixed(parts, batches))
        weight = recorded.weight(updates_so_far)
        if weight < LEAST_IMITATION_WEIGHT:
            return self.update(mixed) | ({"imitation_weight": 0.0} if recorded.imitated else {})
        actor_too = self.q.updates >= CRITICS_FIRST
        metrics = self.update(mixed, actor_too, lambda: (*self._examples(recorded), np.full(1, weight, np.float32)))
        return metrics | {"imitation_weight": weight}

    def update(
        self, batches: Batch, actor_too: bool = True, imitated: Callable[[], Sequence[Array]] | None = None
    ) -> Metrics:
        """`batches` is sampled from replay, by `self.sample`. Each `batch_size` rows of it make one update.

        `imitated` draws Examples for the actor to imitate, followed by their weight.
        """
        settings = self.settings
        metrics: Metrics = {}
        rows = len(batches.obs)
        noises = self.actor.noise(2 * rows).reshape(rows // settings.batch_size, 2, settings.batch_size, -1)
        for batch, (target_noise, actor_noise) in zip(batches.split(settings.batch_size), noises, strict=True):
            scaled = batch._replace(reward=batch.reward * self.reward_scale)
            differentiate_critics = partial(self._critic_step.differentiate, *scaled, target_noise)
            if actor_too and (self.q.updates + 1) % settings.actor_every == 0:
                # Both gradients are taken before either step, so that two cores can share the work.
                actor_step, examples = (self._imitating_actor_step, imitated()) if imitated else (self._actor_step, ())
                differentiate_actor = partial(actor_step.differentiate, batch.obs, actor_noise, *examples)
                for_critics, for_actor = side_by_side(differentiate_critics, differentiate_actor, self.side_thread)
                _, value, entropy, alpha = actor_step.descend(for_actor)
                metrics |= {"value": value, "entropy": entropy, "alpha": alpha}
            else:
                for_critics = differentiate_critics()
            (metrics["critic_loss"],) = self._critic_step.descend(for_critics)
            self.q.update_targets(settings.tau)
        return metrics

    def measured_loss(self, policy: Distribution, q: QFunction) -> Tensor:
        return -q(policy.sample()).mean()

    @torch.no_grad()
    def _target(self, reward: Tensor, next_obs: Tensor, discount: Tensor, noise: Tensor) -> Tensor:
        """y, of shape [batch]."""
        next_state = self.view.normalise(next_obs)
        next_action, log_prob = self.actor.gaussian(self.view.observed(next_state)).squashed_sample(noise)
        both_q: Tensor = self.q.targets(next_state, next_action)  # [2, batch]
        mean_q, lower_q = both_q.mean(0), both_q.amin(0)
        next_q = mean_q + self.settings.pessimism * (lower_q - mean_q)
        # Unlike the paper's, the bonus is α·(entropy − H̄), with entropy = −log π. Without H̄, a negative entropy would
        # lower each step's value, and so reward ending early.
        soft_value = next_q - self._alpha() * (log_prob + self._target_entropy)
        return reward + discount * soft_value

    def _critic_loss(
        self, obs: Tensor, action: Tensor, reward: Tensor, next_obs: Tensor, discount: Tensor, noise: Tensor
    ) -> list[Tensor]:
        target = self._target(reward, next_obs, discount, noise)
        both_q = self.q.critics(self.view.normalise(obs), action)
        return [(both_q - target).square().mean()]

    def _actor_and_alpha_loss(self, obs: Tensor, noise: Tensor) -> list[Tensor]:
        """Their sum, and then the metrics. Neither has a gradient in the other's parameters, so one step does both."""
        state = self.view.normalise(obs)
        action, log_prob = self.actor.gaussian(self.view.observed(state)).squashed_sample(noise)
        value = self.q.critics(state, action).amin(0).mean()
        entropy = -log_prob.mean()
        alpha = self._alpha()
        alpha_loss = self.log_alpha * (entropy.detach() - self._target_entropy)
        actor_loss = -alpha * entropy - value
        return [alpha_loss + actor_loss, value, entropy, alpha]

    def _imitating_actor_loss(
        self, obs: Tensor, noise: Tensor, shown_obs: Tensor, shown_action: Tensor, shown_noise: Tensor, weight: Tensor
    ) -> list[Tensor]:
        """A weighted mean and not a sum, since Adam takes wild steps for a while if its gradients suddenly grow."""
        own_loss, *metrics = self._actor_and_alpha_loss(obs, noise)
        weighted_sum = own_loss + weight * imitation_loss(self.actor, shown_obs, shown_action, shown_noise)
        return [(weighted_sum / (1 + weight)).sum(), *metrics]

    def _examples(self, recorded: RecordedReplay) -> Examples:
        return recorded.examples(self.settings.batch_size // 2 or 1, self.q.rng)

    def _alpha(self) -> Tensor:
        return self.log_alpha.detach().clamp(-math.inf, MAX_LOG_ALPHA).exp()
