"""Advantage actor-critic: step parallel environments in sync, estimate Â with V, and take one step on both."""

from servoloop.core.validation import NonNegative
from servoloop.learn.collector import Collector
from servoloop.learn.learner import Figures
from servoloop.learn.losses import policy_gradient_loss
from servoloop.learn.on_policy import OnPolicy, OnPolicySettings
from servoloop.learn.rollout import Rollout
from servoloop.learn.settings import RolloutSteps


class A2cSettings(OnPolicySettings):
    rollout_steps: RolloutSteps = 16
    standardise: bool = False
    """Over so few steps it magnifies noise, and the policy narrows before it has found the way."""
    entropy: NonNegative = 0.005


class A2c(OnPolicy):
    def __init__(self, settings: A2cSettings, collector: Collector) -> None:
        super().__init__(settings, collector, settings.rollout_steps)

    def update(self, rollout: Rollout) -> Figures:
        judged = self.judge(rollout)
        loss = policy_gradient_loss(self.settings, judged.policy, rollout, judged.advantages)
        return self.descend(judged.policy, loss, judged.values - judged.targets)
