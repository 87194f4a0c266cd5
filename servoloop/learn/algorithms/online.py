"""Online actor-critic: learn from each transition once, along δ times an eligibility trace, and then discard it.

With `lam = 0` it is the textbook one-step method. What makes single samples safe for deep networks is the streaming
recipe of Elsayed et al. (2024): LayerNorm, sparse weights, running scales, and a step that is bounded.
"""

import math
from collections.abc import Iterable
from typing import Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor

from servoloop.core.arrays import Array
from servoloop.core.errors import Fault
from servoloop.core.validation import Count, NonNegative, Positive, Share
from servoloop.learn import estimators
from servoloop.learn.collector import Collector
from servoloop.learn.distributions import Distribution
from servoloop.learn.learner import Figures, Learner
from servoloop.learn.networks import Actor, value_network
from servoloop.learn.normalise import ReturnScale, RunningMoments
from servoloop.learn.saved import Saved
from servoloop.learn.settings import Envs, Layers, Settings
from servoloop.sim.envs import Step


class OnlineSettings(Settings):
    envs: Envs = 1
    layers: Layers = "sparse"
    eval_every: Count = 3_000
    lam: Share = 0.8
    lr: Positive = 1.0
    actor_caution: Positive = 3.0
    critic_caution: Positive = 2.0
    """The κ of each step's bound."""
    entropy: NonNegative = 0.01
    discount_weighting: bool = False

    @model_validator(mode="after")
    def _one_stream(self) -> Self:
        if self.envs != 1:
            raise ValueError("online learns from one stream of single transitions, so envs must be 1. Use a2c.")
        if self.device != "cpu":
            raise ValueError("online learns from single transitions, which a GPU only slows down. For a GPU, use a2c.")
        return self


class Traced(Saved):
    """A network's weights, as one vector, with their eligibility trace."""

    saved = ("trace",)

    def __init__(self, name: str, parameters: Iterable[Tensor], settings: OnlineSettings, caution: float) -> None:
        self._name, self._parameters, self._settings, self.caution = name, list(parameters), settings, caution
        flat = torch.nn.utils.parameters_to_vector(self._parameters).detach()
        torch.nn.utils.vector_to_parameters(flat, self._parameters)  # They become views of `flat`.
        self._weights, self.trace = flat.numpy(), np.zeros_like(flat.numpy())

    def mark(self, output: Tensor) -> None:
        gradient = torch.cat([each.ravel() for each in torch.autograd.grad(output, self._parameters)])
        estimators.advance_trace(self.trace, gradient.numpy(), self._settings.gamma, self._settings.lam)

    def step(self, error: float) -> None:
        """Along δz, but never so far as to overshoot: the step is at most 1 / (κ · max(|δ|, 1) · ‖z‖₁)."""
        size = self.caution * max(abs(error), 1.0) * float(np.abs(self.trace).sum())
        if not math.isfinite(size * error):
            raise Fault(f"the {self._name}'s step became NaN or infinite.")
        self._weights += error / max(1 / self._settings.lr, size) * self.trace


class Online(Learner):
    saved = ("actor", "critic", "traces", "obs_moments", "return_scale")

    def __init__(self, settings: OnlineSettings, collector: Collector) -> None:
        self.settings, self.collector = settings, collector
        inputs = len(collector.meaning.observations)
        self.actor = Actor(collector.meaning, settings)
        self.critic = value_network(inputs, settings.critic_widths, "sparse")
        self.traces = {
            "actor": Traced("actor", self.actor.parameters(), settings, settings.actor_caution),
            "critic": Traced("critic", self.critic.parameters(), settings, settings.critic_caution),
        }
        self.obs_moments, self.return_scale = RunningMoments(inputs), ReturnScale(1, settings.gamma)

    def advance(self) -> Figures:
        self.obs_moments.update(self.collector.obs)
        self.actor.track(self.obs_moments)
        return self.play()

    def play(self, actor_too: bool = True) -> Figures:
        obs, age = self.collector.obs, int(self.collector.ages[0])
        policy = self.actor.policy(self.actor.normalise(obs))
        raw = policy.sample().detach()
        step = self.collector.step(policy.action(raw).numpy())
        self.return_scale.update(step.reward, step.ended)
        return self.learn(obs, policy if actor_too else None, raw, step, age)

    def learn(self, obs: Array, policy: Distribution | None, raw: Tensor, step: Step, age: int) -> Figures:
        """From one transition, with a batch axis of 1. With no `policy`, only V learns."""
        settings = self.settings
        values = self.critic(self.actor.normalise(np.concatenate([obs, step.next_obs])))
        now, then = values.detach().numpy()
        reward = step.reward * self.return_scale.scale
        error = float(estimators.td_errors(reward, now, then, step.terminated, settings.gamma)[0])
        self.traces["critic"].mark(values[0])
        self.traces["critic"].step(error)
        if policy:
            # The step multiplies the trace by δ, so the entropy's term takes δ's sign to stay a bonus.
            score = policy.log_density(raw) + math.copysign(settings.entropy, error) * policy.entropy()
            self.traces["actor"].mark(score[0] * (settings.gamma**age if settings.discount_weighting else 1.0))
            self.traces["actor"].step(error)
        if step.ended[0]:
            for each in self.traces.values():
                each.trace[:] = 0.0
        return {"td_error": error}
