"""Advantage actor-critic: step parallel environments in sync, estimate Â with V, and take one step on both."""

from typing import Annotated

from pydantic import Field

from servoloop.core.validation import NonNegative, Positive, Whole
from servoloop.learn.buffers.rollout import Rollout
from servoloop.learn.collector import Collector
from servoloop.learn.learner import Metrics
from servoloop.learn.losses import policy_gradient_loss
from servoloop.learn.on_policy import OnPolicy, OnPolicySettings
from servoloop.learn.settings import RolloutSteps


class A2cSettings(OnPolicySettings):
    rollout_steps: RolloutSteps = 16
    standardise: bool = False
    """Over so few steps it magnifies noise, and the policy narrows before it has found the way."""
    entropy: NonNegative = 0.005
    critic_lr: Positive = 3e-3
    value_steps: Annotated[Whole, Field(ge=0)] = 4
    """Further steps on V for each rollout. Advantages over so few steps are only as good as V."""


class A2c(OnPolicy):
    settings: A2cSettings

    def __init__(self, settings: A2cSettings, collector: Collector) -> None:
        super().__init__(settings, collector, settings.rollout_steps)

    def update(self, rollout: Rollout) -> Metrics:
        self.fit_value_level(rollout)
        judged = self.judge(rollout)
        loss = policy_gradient_loss(self.settings, judged.policy, rollout, judged.advantages)
        figures = self.descend(judged.policy, loss, judged.values - judged.targets)
        self.fit_values(judged.obs.flatten(0, 1), judged.targets.flatten(), self.settings.value_steps)
        return figures
