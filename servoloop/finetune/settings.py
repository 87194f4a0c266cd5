"""The settings of `finetune`, which the loop and the learner share."""

from typing import Annotated, Literal

from pydantic import Field

from servoloop.core.validation import AnyCase, Count, Device, NonNegative, Positive, Seed, Share, Table, Threads

FROM_SCRATCH = {
    "robot_seconds": 1200.0,
    "exploration": 1.0,
    "actor_lr": 1e-3,
    "updates_per_step": 2.0,
    "imitation_weight": 3.0,
    "imitation_half_life": 2_000,
}
"""The defaults that differ when there is no run to start from."""


class FinetuneSettings(Table):
    algo: Annotated[Literal["sac", "online"], AnyCase] = "sac"
    robot_seconds: Positive = 360.0
    seed: Seed = 0
    threads: Threads = 1
    device: Device = "cpu"
    data: list[str] = Field(default_factory=list)
    """Earlier runs, whose logs are learned from too."""
    imitation_weight: NonNegative = 1.0
    imitation_half_life: Count = 500
    """The weight with which the actor imitates a person's steps, and the updates in which each step's weight halves.
    They are small, since a trained policy is mostly better than its helper: it needs a push, not a new teacher."""
    trials: Count = 3
    """The fewest trials on which a policy may become the best, or be called proven. A task with goals needs eight."""
    exploration: Annotated[NonNegative, Field(le=2)] = 0.5
    """Times the policy's own standard deviation."""
    twin: bool = True
    """Fit a twin and train in it. Without one, the learner has the robot's steps and the unfitted model."""
    practice_steps: Count = 90_000
    """The least training in the twin for a candidate. It gets twice as much if it needs it."""
    practice_updates_per_step: Positive | None = None
    """In the twin. By default it is the run's own, which may be low only so that training meets many robots."""
    gate: Annotated[Share, Field(ge=0.8)] = 0.98
    """The success rate in the twin at which a policy is taken to work."""
    real_share: Annotated[Share, Field(le=0.6)] = 0.05
    """The robot's part of each batch when the twin predicts well."""
    updates_per_step: Positive = 4.0
    actor_lr: Positive = 3e-4
    critic_lr: Positive = 1e-3
    sim_fade_updates: Count = 12_000
    """These four apply without a twin. Batches start half simulated, and that half fades over so many updates."""
    online_caution: Positive = 30.0
    """The κ that bounds the steps of `online`'s actor: ten times that of training, since this one starts out good."""
