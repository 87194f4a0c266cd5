"""Actor-critic from replay: Q is fitted to stored steps, and the actor follows ∇log π · Q over fresh actions."""

from typing import Annotated

from pydantic import Field

from servoloop.core.arrays import Array
from servoloop.core.validation import Count, NonNegative, Positive, Share, Whole
from servoloop.learn.collector import Collector
from servoloop.learn.learner import Metrics
from servoloop.learn.losses import fresh_action_loss, saturation_loss
from servoloop.learn.off_policy import OffPolicy, OffPolicySettings
from servoloop.learn.optimise import Adam
from servoloop.learn.settings import Widths


class ReplayAcSettings(OffPolicySettings):
    critic_widths: Widths = Field(default_factory=lambda: [128, 128])
    n_step: Annotated[Count, Field(le=100)] = 1
    tau: Share = 0.1
    batch_size: Annotated[Count, Field(le=65_536)] = 128
    updates_per_step: Annotated[Positive, Field(le=100)] = 0.25
    actor_lr: Positive = 5e-4
    action_samples: Annotated[Whole, Field(ge=2, le=256)] = 8
    entropy: NonNegative = 0.1


class ReplayAc(OffPolicy):
    settings: ReplayAcSettings

    def __init__(self, settings: ReplayAcSettings, collector: Collector) -> None:
        super().__init__(settings, collector, critics=1)
        self.actor_optimiser = Adam("actor", self.actor.parameters(), settings.actor_lr)

    def improve_actor(self, obs: Array) -> Metrics:
        # The stored action came from an older policy, so following its score would be biased.
        normalised = self.actor.normalise(obs)
        policy = self.actor.policy(normalised)
        loss = fresh_action_loss(policy, self.q.at(policy, normalised), self.settings.action_samples, standardise=True)
        entropy = policy.entropy().mean()
        self.actor_optimiser.minimise(loss - self.settings.entropy * entropy + saturation_loss(policy))
        return {"entropy": entropy.item()}
