"""Soft actor-critic: twin Q critics fitted from replay, and an actor that climbs them with an entropy bonus."""

import copy
import math
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field

from servoloop.core.arrays import State
from servoloop.core.validation import AnyCase, Count, Positive, Share
from servoloop.learn.checkpoint import restore_module
from servoloop.learn.collector import Collector
from servoloop.learn.networks import Actor, Critics
from servoloop.learn.normalise import RunningMoments
from servoloop.learn.optimise import Adam, bf16_pays
from servoloop.learn.replay import Batch, Replay
from servoloop.learn.settings import Settings, Widths


class SacSettings(Settings):
    actor_widths: Widths = Field(default_factory=lambda: [128, 128])
    critic_widths: Widths = Field(default_factory=lambda: [128, 128])
    lr: Positive = 2e-3
    batch_size: Annotated[Count, Field(le=65_536)] = 256
    replay_size: Annotated[Count, Field(le=20_000_000)] = 1_000_000
    n_step: Annotated[Count, Field(le=100)] = 3
    warmup_steps: Count = 5_000
    """Steps of uniformly random actions before learning begins."""
    updates_per_step: Annotated[Positive, Field(le=100)] = 0.125
    actor_every: Count = 2
    tau: Share = 0.05
    alpha: Positive = 0.02
    """The entropy weight at the start. It is then tuned toward `target_entropy`."""
    target_entropy: float = -0.5
    """For each action."""
    reward_size: Positive = 0.3
    """Rewards are scaled to this root mean square."""
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = "auto"


class Sac:
    def __init__(self, settings: SacSettings, collector: Collector) -> None:
        self.settings, self._collector = settings, collector
        observations, actions = len(collector.meaning.observations), len(collector.meaning.actions)
        self.actor = Actor(collector.meaning, settings.actor_widths)
        self.critics = Critics(observations + actions, settings.critic_widths)
        self._targets = copy.deepcopy(self.critics).requires_grad_(False)
        self._log_alpha = torch.tensor(math.log(settings.alpha), requires_grad=True)
        self._target_entropy = settings.target_entropy * actions
        self.actor_optimiser = Adam("actor", [*self.actor.parameters(), self._log_alpha], settings.lr)
        self.critic_optimiser = Adam("critic", self.critics.parameters(), settings.lr)
        self.replay = Replay(settings.replay_size, settings.envs, observations, actions)
        self.rng = np.random.default_rng(settings.seed)
        self._obs_moments, self._reward_moments = RunningMoments(observations), RunningMoments()
        self.updates = 0
        self._figures: dict[str, float] = {}
        automatic = settings.precision == "auto" and bf16_pays(min(settings.critic_widths))
        self._bf16 = automatic or settings.precision == "bf16"

    def advance(self, progress: float) -> dict[str, float]:
        settings = self.settings
        self.collect()
        while self.updates < (self._collector.steps - settings.warmup_steps) * settings.updates_per_step:
            self.update(self.replay.sample(settings.batch_size, settings.n_step, settings.gamma, self.rng))
        return self._figures

    def collect(self, normalise: bool = True) -> None:
        """Put one step of each environment into replay. Without `normalise`, the running scales stay as they are."""
        obs = self._collector.obs
        if self._collector.steps < self.settings.warmup_steps:
            action = self.rng.uniform(-1, 1, (len(obs), self.actor.head.out_features))
        else:
            with torch.no_grad():
                action = self.actor.sample(self.actor.normalise(torch.from_numpy(obs)))[0].numpy()
        step = self._collector.step(action)
        self.replay.add(obs, action, step.reward, step.next_obs, step.terminated, step.truncated)
        if normalise:
            self._obs_moments.update(obs)
            self._reward_moments.update(step.reward)
            self.actor.track(self._obs_moments)

    def update(self, batch: Batch) -> None:
        settings, actor = self.settings, self.actor
        obs, next_obs = actor.normalise(batch.obs), actor.normalise(batch.next_obs)
        alpha = math.exp(self._log_alpha.item())
        with self._precision():
            with torch.no_grad():
                next_action, next_log_density = actor.sample(next_obs)
                next_value = self._targets(next_obs, next_action).amin(0) - alpha * next_log_density
                target = batch.reward * self._reward_scale() + batch.discount * next_value
            critic_loss = (self.critics(obs, batch.action) - target).square().mean()
        self._figures["critic_loss"] = self.critic_optimiser.minimise(critic_loss)

        self.updates += 1
        if self.updates % settings.actor_every == 0:
            with self._precision():
                action, log_density = actor.sample(obs)
                value = self.critics(obs, action).amin(0).mean()
            entropy = -log_density.mean()
            alpha_loss = self._log_alpha * (entropy.item() - self._target_entropy)
            self.actor_optimiser.minimise(alpha_loss - alpha * entropy - value)
            self._figures |= {"value": value.item(), "entropy": entropy.item(), "alpha": alpha}
        with torch.no_grad():
            torch._foreach_lerp_(list(self._targets.parameters()), list(self.critics.parameters()), settings.tau)

    def state(self) -> State:
        return {
            **{name: module.state_dict() for name, module in self._modules().items()},
            **{name: part.state() for name, part in self._parts().items()},
            "log_alpha": self._log_alpha,
            "updates": self.updates,
            "rng": self.rng.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        for name, module in self._modules().items():
            restore_module(module, state[name])
        for name, part in self._parts().items():
            part.restore(state[name])
        self._log_alpha.data.copy_(torch.as_tensor(state["log_alpha"]))
        self.updates = state["updates"]
        self.rng.bit_generator.state = state["rng"]

    def _reward_scale(self) -> float:
        moments = self._reward_moments
        size = math.sqrt(moments.variance + moments.mean**2)
        return self.settings.reward_size / size if size else 1.0

    def _precision(self) -> torch.autocast:
        return torch.autocast("cpu", torch.bfloat16, enabled=self._bf16)

    def _modules(self) -> dict[str, torch.nn.Module]:
        return {"actor": self.actor, "critics": self.critics, "targets": self._targets}

    def _parts(self) -> dict[str, Adam | Replay | RunningMoments]:
        return {
            "actor_optimiser": self.actor_optimiser,
            "critic_optimiser": self.critic_optimiser,
            "replay": self.replay,
            "obs_moments": self._obs_moments,
            "reward_moments": self._reward_moments,
        }
