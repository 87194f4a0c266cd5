"""Proximal policy optimisation: several passes over each rollout, with the change in the policy clipped."""

import torch

from servoloop.core.validation import Count, Positive
from servoloop.learn.collector import Collector
from servoloop.learn.learner import Figures
from servoloop.learn.losses import clipped_loss, standardiser, step_weights
from servoloop.learn.on_policy import OnPolicy, OnPolicySettings
from servoloop.learn.rollout import Rollout
from servoloop.learn.settings import RolloutSteps


class PpoSettings(OnPolicySettings):
    rollout_steps: RolloutSteps = 128
    epochs: Count = 10
    batch_size: Count = 256
    clip: Positive = 0.2
    lr: Positive = 6e-4


class Ppo(OnPolicy):
    settings: PpoSettings

    def __init__(self, settings: PpoSettings, collector: Collector) -> None:
        super().__init__(settings, collector, settings.rollout_steps)

    def update(self, rollout: Rollout) -> Figures:
        settings, raw, weights = self.settings, torch.from_numpy(rollout.raw), step_weights(self.settings, rollout)
        for epoch in range(settings.epochs):
            with torch.no_grad():
                judged = self.judge(rollout)  # Afresh for each pass, since V has moved.
                if epoch == 0:
                    old_log_density = judged.policy.log_density(raw)
            advantages = torch.tensor(judged.advantages).float()
            shift, scale = standardiser(advantages) if settings.standardise else (0.0, 1.0)
            columns = (judged.obs, raw, old_log_density, (advantages - shift) * scale * weights, judged.targets)
            order = torch.randperm(weights.numel())
            batches = (torch.split(column.flatten(0, 1)[order], settings.batch_size) for column in columns)
            for obs, taken, old, advantage, target in zip(*batches, strict=True):
                policy, values = self.forward(obs)
                loss = clipped_loss(policy.log_density(taken), old, advantage, settings.clip)
                figures = self.descend(policy, loss, values - target)
        return figures
