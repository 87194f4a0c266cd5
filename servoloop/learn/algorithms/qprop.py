"""Q-Prop: an on-policy gradient, less its noise as a Q critic from replay predicts it, plus that critic's own gradient.

For a short rollout, with Â from V as in a2c, the policy's mean μ, and g = ∇ₐQ(s, a) at a = μ(s), held fixed:

    control variate  Ā = g·(a − μ(s))
    actor loss       −log π(a|s)·(Â − Ā) − g·μ(s) − β·H(π(·|s))
    value loss       (V(s) − y)², where y is the λ-return
    Q loss           (Q(s, a) − r − γⁿ·Q̄(s′, a′))², from replay, with a′ ~ π(·|s′) and the target critic Q̄

The control variate has the weight η = 1, which is unbiased whatever Q is. An η chosen from the same sample is not.
"""

from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from servoloop.core.validation import Count, Positive
from servoloop.learn.buffers.rollout import Rollout, flatten_steps
from servoloop.learn.collector import Collector
from servoloop.learn.critics.q import QCritics
from servoloop.learn.estimator_settings import Baseline
from servoloop.learn.learner import Metrics
from servoloop.learn.losses import advantages_and_targets, policy_gradient_loss, saturation_loss
from servoloop.learn.networks.actor import Actor
from servoloop.learn.networks.critic_view import CriticView
from servoloop.learn.networks.distributions import Distribution
from servoloop.learn.on_policy import OnPolicy, OnPolicyWithQSettings
from servoloop.learn.settings import RolloutSteps

Q_N_STEP = 3


class QPropSettings(OnPolicyWithQSettings):
    baseline: Baseline = "action"
    rollout_steps: RolloutSteps = 16
    lr: Positive = 2e-3
    value_steps: Count = 4

    @model_validator(mode="after")
    def _uses_q(self) -> Self:
        if self.baseline != "action":
            raise ValueError(f'qprop is the baseline "action". With "{self.baseline}" it would be a2c: use that.')
        return self


class QProp(OnPolicy):
    settings: QPropSettings
    saved = (*OnPolicy.saved, "q")

    def __init__(self, settings: QPropSettings, collector: Collector) -> None:
        super().__init__(settings, collector, settings.rollout_steps)
        self.q = ControlVariateCritic(self.actor, self.view, settings)

    def update(self, rollout: Rollout) -> Metrics:
        settings = self.settings
        self.value.fit_level(rollout, self.obs_moments.count)

        states = self.view.normalise(rollout.obs)  # [time, env, inputs]
        policy, values = self.value.with_policy(states)
        next_values = self.value.predict(rollout.next_obs)
        advantages, returns = advantages_and_targets(settings, rollout, values.numpy(force=True), next_values)
        targets = torch.as_tensor(returns).to(values)
        q_at = self.q.at if self.q.updates else None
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
        metrics["critic_loss"] = self.q.fit(rollout, policy, self.return_scale.scale, self.lr_share)
        return metrics


class ControlVariateCritic(QCritics):
    """One Q critic, fitted from a replay of past rollouts. `reinforce` uses it too, for its baseline "action"."""

    def __init__(self, actor: Actor, view: CriticView, settings: OnPolicyWithQSettings) -> None:
        super().__init__(actor, view, settings, settings, settings.critic_lr, count=1)
        self._actor = actor
        self._view = view
        self._settings = settings
        self._step = self.optimiser.captured_step(self._loss, self.bf16)

    def fit(self, rollout: Rollout, policy: Distribution, reward_scale: float, lr_share: float) -> float:
        """Put the rollout into replay, and take its share of updates. Returns the last loss."""
        self.optimiser.lr = lr_share * self._settings.critic_lr
        cut = rollout.truncated.copy()
        cut[-1] = True
        actions = policy.encode(torch.from_numpy(rollout.raw)).numpy()
        unscaled_rewards = rollout.rewards / reward_scale  # The scale changes while they lie in replay.
        columns = (rollout.obs, actions, unscaled_rewards, rollout.next_obs, rollout.terminated, cut)
        self.replay.add(*map(flatten_steps, columns))

        for _ in range(max(1, round(rollout.alive.sum() * self._settings.updates_per_step))):
            obs, action, reward, next_obs, discount = self.sample(Q_N_STEP, self._settings.gamma)
            (loss,) = self._step(obs, action, reward * reward_scale, next_obs, discount, self._actor.noise(len(obs)))
            self.update_targets(self._settings.tau)
        return loss

    def _loss(
        self, obs: Tensor, action: Tensor, reward: Tensor, next_obs: Tensor, discount: Tensor, noise: Tensor
    ) -> list[Tensor]:
        with torch.no_grad():
            policy = self._actor.policy(self._actor.normalise(next_obs))
            next_action = policy.encode(policy.sample_with(noise))
            target = reward + discount * self.targets(self._view.normalise(next_obs), next_action).squeeze(0)
        return [(self.critics(self._view.normalise(obs), action) - target).square().mean()]
