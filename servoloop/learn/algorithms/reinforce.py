"""REINFORCE: play a whole episode in each environment, and step along ∇log π · (Monte Carlo return − baseline).

With the default estimator and baseline:

    return      Gₜ = Σₖ γᵏ rₜ₊ₖ
    actor loss  −log π(aₜ|sₜ)·(Gₜ − V(sₜ)) − β·H(π(·|sₜ))
    value loss  (V(sₜ) − Gₜ)²

The baseline "action" adds Q-Prop's control variate. Steps that only pad a short episode are not `alive`.
"""

from typing import ClassVar, Self

import torch
from pydantic import model_validator

from servoloop.core.validation import Positive
from servoloop.learn.algorithms.qprop import ControlVariateCritic
from servoloop.learn.buffers.rollout import Rollout
from servoloop.learn.collector import Collector
from servoloop.learn.estimator_settings import MONTE_CARLO, Estimator, ValueTarget
from servoloop.learn.learner import Metrics
from servoloop.learn.losses import advantages_and_targets, policy_gradient_loss, saturation_loss
from servoloop.learn.on_policy import OnPolicy, OnPolicyWithQSettings
from servoloop.learn.settings import Envs


class ReinforceSettings(OnPolicyWithQSettings):
    whole_episodes: ClassVar[bool] = True

    envs: Envs = 8
    lr: Positive = 3e-3
    estimator: Estimator = "reward-to-go"
    value_target: ValueTarget = "monte-carlo"

    @model_validator(mode="after")
    def _is_monte_carlo(self) -> Self:
        if self.estimator not in MONTE_CARLO:
            raise ValueError(f'"{self.estimator}" bootstraps, and reinforce is the Monte Carlo method. Use a2c.')
        if self.baseline == "average" and self.envs < 2:
            raise ValueError("the average baseline is taken over the other rollouts, so it needs envs of 2 or more.")
        return self


class Reinforce(OnPolicy):
    settings: ReinforceSettings
    saved = (*OnPolicy.saved, "q")

    def __init__(self, settings: ReinforceSettings, collector: Collector) -> None:
        super().__init__(settings, collector, rollout_steps=None)
        self.q = ControlVariateCritic(self.actor, self.view, settings) if settings.baseline == "action" else None

    def update(self, rollout: Rollout) -> Metrics:
        settings = self.settings
        self.value.fit_level(rollout, self.obs_moments.count)

        states = self.view.normalise(rollout.obs)  # [time, env, inputs]
        policy, values = self.value.with_policy(states)
        next_values = self.value.predict(rollout.next_obs)
        advantages, returns = advantages_and_targets(settings, rollout, values.numpy(force=True), next_values)
        targets = torch.as_tensor(returns).to(values)
        q_at = self.q.at if self.q and self.q.updates else None
        self.monitor.note(rollout, values.numpy(force=True), next_values, advantages, q_at)

        control_variate = q_at(policy, states) if q_at else None
        policy_loss = policy_gradient_loss(settings, policy, rollout, advantages, control_variate)
        entropy = policy.entropy().mean()
        actor_loss = policy_loss - settings.entropy * entropy + saturation_loss(policy)
        alive = torch.from_numpy(rollout.alive)
        value_loss = (values - targets)[alive].square().mean()
        self.minimise(actor_loss, value_loss)
        metrics = {"value_loss": value_loss.item(), "entropy": entropy.item()}
        del policy_loss, actor_loss  # Q's step cannot be captured on a GPU while another graph holds its weights.

        # The critics see this rollout only now. Fitted to it first, they would know its luck, and bias the gradient.
        self.value.fit(states[alive], targets[alive], settings.value_steps)
        if self.q:
            metrics["critic_loss"] = self.q.fit(rollout, policy, self.return_scale.scale, self.lr_share)
        return metrics
