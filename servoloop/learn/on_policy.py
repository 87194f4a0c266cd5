"""Builds the networks and collects rollouts for the on-policy algorithms. Their updates are in their own files."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator
from torch import Tensor, nn

from servoloop.core.validation import AnyCase, Count, NonNegative, Positive
from servoloop.learn.buffers.rollout import Rollout, RolloutBuffer
from servoloop.learn.collector import Collector
from servoloop.learn.critics.q import ReplaySettings
from servoloop.learn.critics.value import ValueCritic
from servoloop.learn.diagnostics import Diagnostics
from servoloop.learn.diagnostics.rollouts import RolloutMonitor
from servoloop.learn.estimator_settings import EstimatorSettings
from servoloop.learn.learner import Learner, Metrics
from servoloop.learn.networks.actor import Actor, Sampler, value_network
from servoloop.learn.networks.critic_view import CriticView
from servoloop.learn.networks.normalise import ReturnScale, RunningMoments
from servoloop.learn.networks.symmetry import tie_if_symmetric
from servoloop.learn.optimise import Adam
from servoloop.learn.settings import Settings

LOWEST_LR_SHARE = 0.05


class OnPolicySettings(Settings, EstimatorSettings):
    whole_episodes: ClassVar[bool] = False
    has_q: ClassVar[bool] = False

    lr: Positive = 1e-3
    critic_lr: Positive = 1e-3
    lr_decay_steps: Count = 1_000_000
    """The learning rates fall in a straight line over so many steps, to a twentieth."""
    max_grad_norm: Positive = 0.5
    entropy: NonNegative = 0.0
    networks: Annotated[Literal["separate", "shared"], AnyCase] = "separate"
    value_weight: Positive = 0.5
    """Of the value loss, on a shared trunk."""

    @model_validator(mode="after")
    def _suits_the_algorithm(self) -> Self:
        if not self.whole_episodes and (self.estimator == "whole-return" or self.baseline == "average"):
            raise ValueError(
                f"the whole return and the average baseline need whole episodes, and {self.algo} learns from slices "
                "of them. Use reinforce."
            )
        if self.baseline == "action" and not self.has_q:
            raise ValueError(
                f'the baseline "action" needs a Q critic, which {self.algo} lacks. Use qprop or reinforce.'
            )
        if self.networks == "shared" and not self.needs_values:
            raise ValueError(f'with the baseline "{self.baseline}" there is no critic for the actor to share with.')
        return self

    def unused(self) -> dict[str, str]:
        returns_used = {self.estimator, self.value_target} if self.needs_values else {self.estimator}
        uses_q = self.baseline == "action"
        reasons: dict[str, str] = {}

        def mark(reason: str, *keys: str) -> None:
            reasons.update(dict.fromkeys(keys, reason))

        if self.anneal_lr:
            mark("anneal_lr lowers the rates over the budget", "lr_decay_steps")
        if self.networks == "separate":
            mark("the networks are separate", "value_weight")
        elif not uses_q:
            mark("the networks are shared", "critic_lr", "critic_widths")
        if "n-step" not in returns_used:
            mark('neither the estimator nor the value target is "n-step"', "n_step")
        if not returns_used & {"gae", "lambda"}:
            mark('the estimator is not "gae", nor the value target "lambda"', "lam")
        if not self.needs_values:
            mark("there is no critic", "value_target", "critic_lr", "critic_widths")
        if not uses_q:
            replay_keys = ReplaySettings.model_fields if self.has_q else ()
            mark('the baseline is not "action"', "control_variate", "action_samples", *replay_keys)
        return reasons


class OnPolicyWithQSettings(OnPolicySettings, ReplaySettings):
    """For the algorithms that can use Q as a control variate."""

    has_q: ClassVar[bool] = True

    value_steps: Count = 16
    updates_per_step: Positive = 0.05
    """Of Q, where the baseline is "action"."""


class OnPolicy(Learner):
    saved: tuple[str, ...] = (
        "actor",
        "view",
        "critic",
        "optimisers",
        "obs_moments",
        "return_scale",
        "buffer",
        "alive",
        "monitor",
    )
    optional = ("monitor",)

    def __init__(self, settings: OnPolicySettings, collector: Collector, rollout_steps: int | None) -> None:
        """With no `rollout_steps`, a rollout is one whole episode from each environment."""
        self.settings = settings
        self.collector = collector
        self.shared = settings.networks == "shared"
        observations = collector.obs.shape[1]

        def adam(name: str, *networks: nn.Module) -> Adam:
            parameters = [each for network in networks for each in network.parameters()]
            return Adam(name, parameters, lr=0.0, max_norm=settings.max_grad_norm)  # `set_rates` sets lr.

        self.actor = Actor(collector.signature, settings).to(settings.device)
        self.view = CriticView(self.actor, observations, collector.obs_mirror)
        if self.shared:
            features = settings.actor_widths[-1]
            head_widths = [features] if self.view.privileged else []  # They have passed no hidden layer yet.
            self.critic = value_network(features + self.view.privileged, head_widths, settings.layers).to(
                settings.device
            )
            self.optimisers = {"actor": adam("actor", self.actor, self.critic)}
        else:
            self.critic = value_network(observations, settings.critic_widths, settings.layers).to(settings.device)
            self.optimisers = {"actor": adam("actor", self.actor), "critic": adam("critic", self.critic)}
        self.optimisers["actor"].ties = tie_if_symmetric(self.actor, collector.mirror, settings.symmetric_actor)
        value_optimiser = self.optimisers["actor" if self.shared else "critic"]
        self.value = ValueCritic(self.actor, self.view, self.critic, value_optimiser, settings, self.shared)

        self.obs_moments = RunningMoments(observations)
        self.return_scale = ReturnScale(settings.envs, settings.gamma)
        self.buffer = RolloutBuffer()
        self.alive = np.ones(settings.envs, dtype=bool)
        """With whole episodes, the environments whose episode has not yet ended."""
        self.monitor = RolloutMonitor(settings, self.actor, self.view, self.return_scale, settings.whole_episodes)
        self._rollout_steps = rollout_steps
        self._sampler = Sampler(self.actor)

    @abstractmethod
    def update(self, rollout: Rollout) -> Metrics:
        """Learn from a rollout whose rewards are scaled."""

    def advance(self) -> Metrics:
        self.buffer.add(self.act())
        if not self.alive.any():
            self.collector.restart(~self.alive)
            self.return_scale.running[:] = 0.0
            self.alive = np.ones_like(self.alive)
        elif len(self.buffer) != self._rollout_steps:
            return {}
        self.set_rates(self.collector.steps)
        return self.learn(self.buffer.take())

    def diagnose(self) -> Diagnostics:
        return self.monitor.diagnose()

    def act(self) -> Rollout:
        """One step of each environment, with no time axis."""
        obs, ages, alive = self.collector.obs, self.collector.ages.copy(), self.alive
        drawn = self._sampler.act(obs)
        step = self.collector.step(drawn.action)
        self.return_scale.update(step.reward, step.ended)
        if self._rollout_steps is None:
            self.alive = alive & ~step.ended
        return Rollout(obs, drawn.raw, step.reward, step.next_obs, step.terminated, step.truncated, ages, alive)

    def learn(self, rollout: Rollout) -> Metrics:
        """Scale the rewards, and update. The very first rollout only sets the normaliser."""
        metrics: Metrics = {}
        if self.obs_moments.count:
            metrics = self.update(replace(rollout, rewards=rollout.rewards * self.return_scale.scale))
        # The normaliser changes only between rollouts, or the policy that learns would not be the one that acted.
        self.obs_moments.update(rollout.obs[rollout.alive])
        self.view.track(self.obs_moments)
        return metrics

    def set_rates(self, steps: int) -> None:
        decayed_share = max(LOWEST_LR_SHARE, 1 - steps / self.settings.lr_decay_steps)
        share = self.lr_share if self.settings.anneal_lr else decayed_share
        for name, optimiser in self.optimisers.items():
            optimiser.lr = share * (self.settings.lr if name == "actor" else self.settings.critic_lr)

    def minimise(self, actor_loss: Tensor, value_loss: Tensor) -> None:
        """One Adam step down each loss or, on a shared trunk, one down their weighted sum."""
        if self.shared:
            self.optimisers["actor"].minimise(actor_loss + self.settings.value_weight * value_loss)
            return
        self.optimisers["actor"].minimise(actor_loss)
        if self.settings.needs_values:
            self.optimisers["critic"].minimise(value_loss)
