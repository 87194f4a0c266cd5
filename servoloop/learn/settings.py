"""The settings that every algorithm shares."""

from typing import Annotated, Literal

from pydantic import Field

from servoloop.core.validation import AnyCase, Count, Positive, Seed, Share, Table, Threads

Widths = Annotated[list[Annotated[Count, Field(le=4096)]], Field(min_length=1, max_length=8)]
Layers = Annotated[Literal["relu", "tanh", "sparse"], AnyCase]
RolloutSteps = Annotated[Count, Field(le=100_000)]
Envs = Annotated[Count, Field(le=4096)]


class Settings(Table):
    algo: Annotated[str, AnyCase]
    seed: Seed = 0
    steps: Count | None = None
    seconds: Positive | None = None
    max_steps: Count = 1_000_000
    """The cap on a run with neither `steps` nor `seconds`, should success never hold."""
    threads: Threads = 1
    envs: Envs = 16
    gamma: Share = 0.99
    actor_widths: Widths = Field(default_factory=lambda: [64, 64])
    critic_widths: Widths = Field(default_factory=lambda: [64, 64])
    layers: Layers = "tanh"
    spread: Positive | None = 0.7
    """The standard deviation at the start, where it is the same in every state. With None, the actor computes it."""
    eval_every: Count = 10_000
    """The fewest steps between evaluations. The gap grows to a tenth of the steps so far."""
    eval_episodes: Annotated[Count, Field(le=10_000)] = 8
    checkpoint_s: Positive = 30.0

    def unused(self) -> dict[str, str]:
        """The keys that have no effect in this mix, each with the reason."""
        return {}
