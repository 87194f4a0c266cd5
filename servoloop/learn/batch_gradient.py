"""One policy-gradient step on a large batch, with V fitted well and, if asked for, Q as a control variate."""

from typing import ClassVar

import torch

from servoloop.core.arrays import Array
from servoloop.core.validation import Count, Positive
from servoloop.learn.buffers.rollout import Rollout
from servoloop.learn.collector import Collector
from servoloop.learn.learner import Metrics
from servoloop.learn.losses import policy_gradient_loss
from servoloop.learn.on_policy import Judged, OnPolicy, OnPolicySettings
from servoloop.learn.q_fitting import QFit, ReplaySettings

Q_STEPS = 3


class BatchGradientSettings(OnPolicySettings, ReplaySettings):
    has_q: ClassVar[bool] = True

    value_steps: Count = 16
    updates_per_step: Positive = 0.05
    """Of Q, where the baseline is "action"."""


class BatchGradient(OnPolicy):
    saved = (*OnPolicy.saved, "q")
    settings: BatchGradientSettings

    def __init__(self, settings: BatchGradientSettings, collector: Collector, rollout_steps: int | None) -> None:
        super().__init__(settings, collector, rollout_steps)
        wanted = settings.baseline == "action"
        self.q = QFit(self.actor, settings, settings, settings.critic_lr) if wanted else None

    def update(self, rollout: Rollout) -> Metrics:
        self.fit_value_level(rollout)
        settings, judged, alive = self.settings, self.judge(rollout), torch.from_numpy(rollout.alive)
        q = self.q.at(judged.policy, judged.obs) if self.q and self.q.updates else None
        loss = policy_gradient_loss(settings, judged.policy, rollout, judged.advantages, q)
        figures = self.descend(judged.policy, loss, (judged.values - judged.targets)[alive])
        del loss  # Q's step cannot be captured on a GPU while another graph holds its weights.
        # The critics see this batch only now. Fitted to it first, they would know its luck, and bias the gradient.
        self.fit_values(judged.obs[alive], judged.targets[alive], settings.value_steps)
        return figures | (self._fit_q(self.q, rollout, judged) if self.q else {})

    def _fit_q(self, q: QFit, rollout: Rollout, judged: Judged) -> Metrics:
        scale, cut = self.return_scale.scale, rollout.truncated.copy()
        cut[-1] = True
        actions = judged.policy.encode(torch.from_numpy(rollout.raw)).numpy()
        columns: tuple[Array, ...] = (
            rollout.obs,
            actions,
            rollout.rewards / scale,
            rollout.next_obs,
            rollout.terminated,
            cut,
        )
        q.replay.add(*(column.reshape(-1, *column.shape[2:]) for column in columns))
        for _ in range(max(1, round(rollout.alive.sum() * self.settings.updates_per_step))):
            loss = q.update(q.sample(Q_STEPS), scale)
        return {"critic_loss": loss}
