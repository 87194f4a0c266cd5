"""Online actor-critic: learn from each transition once, along δ times an eligibility trace, and then discard it.

    TD error      δ = r + γV(s′) − V(s)
    critic trace  z ← γλz + ∇V(s)
    actor trace   z ← γλz + ∇(log π(a|s) + sign(δ)·β·H(π(·|s)))
    step          w ← w + δz·min(lr, 1 / (κ·max(|δ|, 1)·‖z‖₁)), for each network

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

from servoloop.core.arrays import Array, State
from servoloop.core.errors import Fault
from servoloop.core.validation import Count, NonNegative, Positive, Share
from servoloop.learn import estimators
from servoloop.learn.capture import Captured
from servoloop.learn.collector import Collector
from servoloop.learn.diagnostics import Diagnostics
from servoloop.learn.diagnostics.transitions import TransitionMonitor
from servoloop.learn.learner import Learner, Metrics
from servoloop.learn.networks.actor import Actor, Sampler, value_network
from servoloop.learn.networks.critic_view import CriticView
from servoloop.learn.networks.normalise import ReturnScale, RunningMoments
from servoloop.learn.networks.symmetry import tie_if_symmetric
from servoloop.learn.optimise import flatten_parameters
from servoloop.learn.saved import Saved
from servoloop.learn.settings import Envs, Layers, Settings
from servoloop.sim.envs.batch_env import StepResult

FORGETTING = 5
"""The largest δ fades by a factor of e over the last 1 / FORGETTING of the steps so far."""


class OnlineSettings(Settings):
    envs: Envs = 1
    layers: Layers = "tanh"
    """The actor's. V's are always sparse. LayerNorm hides the input's size, so an actor with it cannot ease off."""
    eval_every: Count = 3_000
    lam: Share = 0.8
    lr: Positive = 1.0
    actor_caution: Positive = 1.5
    critic_caution: Positive = 0.5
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


class EligibilityTrace(Saved):
    """A network's eligibility trace, and the bounded step that it makes in the weights. Both are flat vectors."""

    saved = ("trace",)

    def __init__(self, name: str, parameters: Iterable[Tensor], settings: OnlineSettings, caution: float) -> None:
        self._name = name
        self._parameters = list(parameters)
        self._settings = settings
        self.caution = caution
        self._weights = flatten_parameters(self._parameters).numpy()
        self.trace = np.zeros_like(self._weights)

    def gradient(self, output: Tensor) -> Tensor:
        pieces = torch.autograd.grad(output, self._parameters, materialize_grads=True)
        return torch.cat([each.ravel() for each in pieces])

    def accumulate(self, gradient: Array) -> None:
        estimators.advance_trace(self.trace, gradient, self._settings.gamma, self._settings.lam)

    def step(self, error: float, share: float = 1.0) -> None:
        """Along δz, but never so far as to overshoot: the step is at most `share` / (κ · max(|δ|, 1) · ‖z‖₁)."""
        inverse_bound = self.caution * max(abs(error), 1.0) * float(np.abs(self.trace).sum())
        if not math.isfinite(inverse_bound * error):
            raise Fault(f"the {self._name}'s step became NaN or infinite.")
        self._weights += share * error / max(1 / self._settings.lr, inverse_bound) * self.trace


class Online(Learner):
    saved = ("actor", "view", "critic", "traces", "obs_moments", "return_scale", "largest_error", "monitor")
    optional = ("monitor",)

    def __init__(self, settings: OnlineSettings, collector: Collector) -> None:
        self.settings = settings
        self.collector = collector
        inputs = collector.obs.shape[1]
        self.actor = Actor(collector.signature, settings)
        self.view = CriticView(self.actor, inputs, collector.obs_mirror)
        self._ties = tie_if_symmetric(self.actor, collector.mirror, settings.symmetric_actor)
        self.critic = value_network(inputs, settings.critic_widths, "sparse")
        self.traces = {
            "actor": EligibilityTrace("actor", self.actor.parameters(), settings, settings.actor_caution),
            "critic": EligibilityTrace("critic", self.critic.parameters(), settings, settings.critic_caution),
        }
        self.obs_moments = RunningMoments(inputs)
        self.return_scale = ReturnScale(1, settings.gamma)
        self.largest_error = 0.0
        self.monitor = TransitionMonitor(settings.gamma, len(self.traces["actor"].trace))
        self._sampler = Sampler(self.actor)
        self._critic_terms = Captured(self._values_and_gradient, self.actor.device)
        self._actor_terms = Captured(self._score_gradient, self.actor.device)

    def advance(self) -> Metrics:
        self.obs_moments.update(self.collector.obs)
        self.view.track(self.obs_moments)
        return self.play(magnify=True)

    def diagnose(self) -> Diagnostics:
        return self.monitor.diagnose()

    def restore(self, state: State) -> None:
        super().restore({"largest_error": 1.0} | state)  # A checkpoint that lacks it took δ at its own size.

    def play(self, actor_too: bool = True, magnify: bool = False) -> Metrics:
        """Take one step in the environment, and learn from it."""
        obs = self.collector.obs
        age = int(self.collector.ages[0])
        drawn = self._sampler.act(obs)
        step = self.collector.step(drawn.action)
        self.return_scale.update(step.reward, step.ended)
        return self.learn(obs, drawn.raw, step, age, actor_too, magnify)

    def learn(
        self, obs: Array, raw: Array, step: StepResult, age: int, actor_too: bool = True, magnify: bool = False
    ) -> Metrics:
        """From one transition, with a batch axis of 1. `magnify` is for training, and too bold for a real robot."""
        settings = self.settings
        value, next_value, value_gradient = (each.numpy() for each in self._critic_terms(obs, step.next_obs))
        scale = self.return_scale.scale
        reward = step.reward * scale
        error = float(estimators.td_errors(reward, value, next_value, step.terminated, settings.gamma)[0])
        stepped_error = self._magnified(error) if magnify else error

        self.traces["critic"].accumulate(value_gradient)
        self.traces["critic"].step(stepped_error, self.lr_share)

        if actor_too:
            # The step multiplies the trace by δ, so the entropy's term takes δ's sign to stay a bonus.
            entropy_weight = np.array([math.copysign(settings.entropy, error)], np.float32)
            (gradient,) = self._actor_terms(obs, raw, entropy_weight)
            if self._ties:
                gradient = self._ties.symmetric(gradient)
            discount_weight = settings.gamma**age if settings.discount_weighting else 1.0
            self.traces["actor"].accumulate(gradient.numpy() * discount_weight)
            self.traces["actor"].step(stepped_error, self.lr_share)
            unscaled = (float(value[0]) / scale, float(next_value[0]) / scale, error / scale)
            self.monitor.note(step, *unscaled, self.traces["actor"].trace)

        if step.ended[0]:
            for each in self.traces.values():
                each.trace[:] = 0.0
        return {"td_error": error}

    def imitate(self, obs: Array, action: Array) -> None:
        """One bounded step of the actor toward someone else's action, within ±1. Both have a batch axis of 1."""
        trace = self.traces["actor"]
        error = torch.tanh(self.actor.gaussian(self.actor.normalise(obs)).mean) - torch.as_tensor(action)
        trace.trace[:] = trace.gradient(-error.square().sum()).numpy()
        trace.step(1.0)
        trace.trace[:] = 0.0

    def _magnified(self, error: float) -> float:
        """δ as a share of the largest of late, where that is under 1.

        The bound on a step is made for a δ of about 1, as at a fall. Where rewards are smooth and nothing terminates,
        δ stays near 1 − γ, and learning would crawl. Its mean size would not do: that would clip the rare falls.
        """
        kept = self.collector.steps / (self.collector.steps + FORGETTING)
        self.largest_error = max(abs(error), kept * self.largest_error)
        return error / min(1.0, self.largest_error) if error else 0.0

    @torch.enable_grad()
    def _values_and_gradient(self, obs: Tensor, next_obs: Tensor) -> list[Tensor]:
        value, next_value = (self.critic(self.view.normalise(each)) for each in (obs, next_obs))
        return [value, next_value, self.traces["critic"].gradient(value.sum())]

    @torch.enable_grad()
    def _score_gradient(self, obs: Tensor, raw: Tensor, entropy_weight: Tensor) -> list[Tensor]:
        policy = self.actor.policy(self.actor.normalise(obs))
        score = policy.log_prob(raw) + entropy_weight * policy.entropy()
        return [self.traces["actor"].gradient(score.sum())]
