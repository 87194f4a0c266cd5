"""What the algorithms that learn from fresh rollouts share: collecting, the V critic, and one step on both networks."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor

from servoloop.core.arrays import Array
from servoloop.core.validation import AnyCase, Count, NonNegative, Positive
from servoloop.learn.buffers.rollout import Rollout, RolloutBuffer
from servoloop.learn.collector import Collector
from servoloop.learn.estimator_settings import EstimatorSettings
from servoloop.learn.learner import Learner, Metrics
from servoloop.learn.losses import estimate_advantages, estimate_returns, saturation_loss
from servoloop.learn.networks.actor import Actor, Sampler, value_network
from servoloop.learn.networks.distributions import Distribution
from servoloop.learn.networks.normalise import ReturnScale, RunningMoments
from servoloop.learn.optimise import Adam
from servoloop.learn.q_fitting import ReplaySettings
from servoloop.learn.settings import Settings

LOWEST_LR_SHARE = 0.05
LEVEL_RATE = 0.1
"""The share of the error in V's level that one rollout removes. The rest is left, since one rollout is noisy."""
LEAST_LEVEL_EFFECT = 0.01
"""With γ near 1 and no termination, a rollout says next to nothing of V's level, and must not move it without bound."""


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
        shared, kinds = self.networks == "shared", {self.estimator, self.value_target if self.needs_values else ""}
        has_q = self.baseline == "action"
        q_keys = ("control_variate", "action_samples", *(ReplaySettings.model_fields if self.has_q else ()))
        cases = [
            (shared and not has_q, ("critic_lr", "critic_widths"), "the networks are shared"),
            (not shared, ("value_weight",), "the networks are separate"),
            ("n-step" not in kinds, ("n_step",), 'neither the estimator nor the value target is "n-step"'),
            (not kinds & {"gae", "lambda"}, ("lam",), 'the estimator is not "gae", nor the value target "lambda"'),
            (not self.needs_values, ("value_target", "critic_lr", "critic_widths"), "there is no critic"),
            (not has_q, q_keys, 'the baseline is not "action"'),
        ]
        return {key: reason for applies, keys, reason in cases if applies for key in keys}


class Judged(NamedTuple):
    """A rollout, seen by today's networks. Each is [time, env]."""

    obs: Tensor
    policy: Distribution
    values: Tensor
    advantages: Array
    targets: Tensor


class OnPolicy(Learner):
    saved: tuple[str, ...] = ("actor", "critic", "optimisers", "obs_moments", "return_scale", "buffer", "alive")

    def __init__(self, settings: OnPolicySettings, collector: Collector, rollout_steps: int | None) -> None:
        """With no `rollout_steps`, a rollout is one whole episode from each environment."""
        self.settings, self.collector, self._rollout_steps = settings, collector, rollout_steps
        self._shared, inputs = settings.networks == "shared", len(collector.signature.observations)
        self.actor = Actor(collector.signature, settings).to(settings.device)
        shape = (settings.actor_widths[-1], []) if self._shared else (inputs, settings.critic_widths)
        self.critic = value_network(*shape, settings.layers).to(settings.device)
        actor, critic = list(self.actor.parameters()), list(self.critic.parameters())
        groups = {"actor": actor + critic} if self._shared else {"actor": actor, "critic": critic}
        self.optimisers = {name: Adam(name, group, 0.0, settings.max_grad_norm) for name, group in groups.items()}
        self.obs_moments, self.return_scale = RunningMoments(inputs), ReturnScale(settings.envs, settings.gamma)
        self.buffer, self._sampler = RolloutBuffer(), Sampler(self.actor)
        self.alive = np.ones(settings.envs, dtype=bool)

    @abstractmethod
    def update(self, rollout: Rollout) -> Metrics:
        """Learn from a rollout whose rewards are scaled."""

    def advance(self) -> Metrics:
        self.buffer.add(self.act())
        if self.alive.any() and len(self.buffer) != self._rollout_steps:
            return {}
        if not self.alive.any():
            self.collector.restart()
            self.return_scale.running[:] = 0.0
            self.alive = ~self.alive
        self.set_rates(self.collector.steps)
        return self.learn(self.buffer.take())

    def learn(self, rollout: Rollout) -> Metrics:
        # The normaliser changes only between rollouts, or the policy that learns would not be the one that acted.
        scaled = replace(rollout, rewards=rollout.rewards * self.return_scale.scale)
        figures = self.update(scaled) if self.obs_moments.count else {}
        self.obs_moments.update(rollout.obs[rollout.alive])
        self.actor.track(self.obs_moments)
        return figures

    def act(self) -> Rollout:
        obs, ages, alive = self.collector.obs, self.collector.ages.copy(), self.alive
        raw, action, _ = self._sampler.act(obs)
        step = self.collector.step(action)
        self.return_scale.update(step.reward, step.ended)
        if self._rollout_steps is None:
            self.alive = alive & ~step.ended
        return Rollout(obs, raw, step.reward, step.next_obs, step.terminated, step.truncated, ages, alive)

    def set_rates(self, steps: int) -> None:
        share = max(LOWEST_LR_SHARE, 1 - steps / self.settings.lr_decay_steps)
        for name, optimiser in self.optimisers.items():
            optimiser.lr = share * (self.settings.lr if name == "actor" else self.settings.critic_lr)

    def forward(self, normalised: Tensor) -> tuple[Distribution, Tensor]:
        features = self.actor.body(normalised)
        return self.actor.distribution(features), self.critic(features if self._shared else normalised)

    def value(self, normalised: Tensor) -> Tensor:
        values: Tensor = self.critic(self.actor.body(normalised) if self._shared else normalised)
        return values

    @torch.no_grad()
    def fit_value_level(self, rollout: Rollout) -> None:
        """Move V's output bias toward the level at which the rollout's errors average zero.

        That level is near the mean reward / (1 − γ), which can be many times the differences between states. Left to
        gradient steps, it is built from the hidden units, which bends V out of shape. At a time limit V then bootstraps
        from states where it was never fitted, the error feeds on itself, and the actor climbs a V that is upside down.
        """
        if not self.settings.needs_values:
            return
        values, next_values = (
            self.value(self.actor.normalise(obs)).numpy(force=True).astype(np.float64)
            for obs in (rollout.obs, rollout.next_obs)
        )

        def mean_error(shift: float) -> float:
            shifted = values + shift
            targets = estimate_returns(self.settings.value_target, self.settings, rollout, shifted, next_values + shift)
            return float((targets - shifted)[rollout.alive].mean())

        # The targets bootstrap, and so rise with V: raising V by 1 removes only a part of 1 from the error.
        error = mean_error(0.0)
        removed_by_one = max(error - mean_error(1.0), LEAST_LEVEL_EFFECT)
        rollouts_seen = self.obs_moments.count / rollout.alive.sum()
        rate = float(np.clip(1 / rollouts_seen, LEVEL_RATE, 1.0))
        optimiser = self.optimisers["actor" if self._shared else "critic"]
        output_bias = optimiser.parameters[-1]
        optimiser.shift(output_bias, rate * error / removed_by_one)

    def judge(self, rollout: Rollout) -> Judged:
        obs = self.actor.normalise(rollout.obs)
        policy, values = self.forward(obs)
        with torch.no_grad():
            next_values = self.value(self.actor.normalise(rollout.next_obs))
        advantages, targets = self.estimate(rollout, values.numpy(force=True), next_values.numpy(force=True))
        return Judged(obs, policy, values, advantages, torch.as_tensor(targets).to(values))

    def estimate(self, rollout: Rollout, values: Array, next_values: Array) -> tuple[Array, Array]:
        """The advantages, and the targets for V."""
        settings = self.settings
        known = values * settings.needs_values, next_values * settings.needs_values
        targets = estimate_returns(settings.value_target, settings, rollout, *known)
        return estimate_advantages(settings, rollout, *known), targets

    def regularised(self, policy: Distribution, actor_loss: Tensor) -> tuple[Tensor, Tensor]:
        """The actor's whole loss, and its entropy."""
        entropy = policy.entropy().mean()
        return actor_loss - self.settings.entropy * entropy + saturation_loss(policy), entropy

    def descend(self, policy: Distribution, actor_loss: Tensor, value_errors: Tensor) -> Metrics:
        """One step on the actor and on V."""
        (actor_loss, entropy), value_loss = self.regularised(policy, actor_loss), value_errors.square().mean()
        if self._shared:
            self.optimisers["actor"].minimise(actor_loss + self.settings.value_weight * value_loss)
        else:
            self.optimisers["actor"].minimise(actor_loss)
            if self.settings.needs_values:
                self.optimisers["critic"].minimise(value_loss)
        return {"value_loss": value_loss.item(), "entropy": entropy.item()}

    def fit_values(self, obs: Tensor, targets: Tensor, steps: int, batch_size: int = 256) -> None:
        """More steps on a separate V, over [step, ...] states: a large batch holds more than one step can learn."""
        for _ in range(steps if self.settings.needs_values and not self._shared else 0):
            rows = torch.randint(len(obs), (batch_size,))
            self.optimisers["critic"].minimise((self.value(obs[rows]) - targets[rows]).square().mean())
