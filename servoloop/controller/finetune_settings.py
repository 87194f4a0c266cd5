"""The settings of `finetune`, which the loop and the learner share."""

from typing import Annotated

from pydantic import Field

from servoloop.core.validation import Count, NonNegative, Positive, Seed, Share, Table, Threads


class FinetuneSettings(Table):
    robot_seconds: Positive = 360.0
    seed: Seed = 0
    threads: Threads = 1
    exploration: Annotated[NonNegative, Field(le=2)] = 0.5
    """Times the policy's own spread."""
    updates_per_step: Positive = 4.0
    actor_lr: Positive = 3e-4
    critic_lr: Positive = 1e-3
    actor_every: Count = 2
    sim_share: Annotated[Share, Field(lt=1)] = 0.5
    sim_fade_updates: Count = 12_000
