"""The settings that every algorithm shares."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field

from servoloop.core.env_arguments import EnvArguments
from servoloop.core.validation import AnyCase, Count, Device, Positive, Seed, Share, Table, Threads, Whole

BUDGETS = ("steps", "seconds")
GYMNASIUM_EVAL_STEPS = 2_000
"""The default `eval_steps` of a Gymnasium environment: the default `eval_share` of the default `eval_every`."""

Widths = Annotated[list[Annotated[Count, Field(le=4096)]], Field(min_length=1, max_length=8)]
Layers = Annotated[Literal["relu", "tanh", "sparse"], AnyCase]
RolloutSteps = Annotated[Count, Field(le=100_000)]
Envs = Annotated[Count, Field(le=4096)]


class Settings(Table):
    model_config = ConfigDict(defer_build=True)  # A run uses only one of its many subclasses.

    overlaps: ClassVar[bool] = False
    """Whether the algorithm learns while its environments step, so that a second core can step them."""
    for_robots: ClassVar[dict[str, Any]] = {"eval_episodes": 32, "eval_share": 1.0}
    """Other defaults. A batch of robots costs little more than one, and a success rate needs many episodes."""
    for_gymnasium: ClassVar[dict[str, Any]] = {}
    """Likewise, for any target that is no robot."""

    algo: Annotated[str, AnyCase]
    env: EnvArguments = Field(default_factory=dict)
    """The keyword arguments of a Gymnasium environment."""
    seed: Seed = 0
    steps: Count | None = None
    seconds: Positive | None = None
    max_steps: Count = 1_000_000
    """The cap on a run with neither `steps` nor `seconds`, should success never hold."""
    threads: Threads = 1
    device: Device = "cpu"
    envs: Envs = 16
    gamma: Share = 0.99
    actor_widths: Widths = Field(default_factory=lambda: [64, 64])
    critic_widths: Widths = Field(default_factory=lambda: [64, 64])
    layers: Layers = "tanh"
    spread: Positive | None = 0.7
    """The standard deviation at the start, where it is the same in every state. With None, the actor computes it."""
    anneal_lr: bool = False
    """Lower the learning rates in a straight line to zero over the budget, or over `max_steps` if there is none."""
    privileged: bool = True
    """Show the critics the task's privileged inputs, if it has any."""
    mirror: bool = True
    """Use the task's mirror symmetry, if it has one."""
    symmetric_actor: bool = True
    """With a mirror symmetry, tie the actor's weights so that it treats the two sides alike."""
    eval_every: Count = 10_000
    """The fewest steps between evaluations. The gap grows to a tenth of the steps so far."""
    eval_episodes: Annotated[Count, Field(le=10_000)] = 8
    eval_steps: Annotated[Whole, Field(ge=0)] = 0
    """Where episodes are short, an evaluation plays more of them: as many as fit into so many steps."""
    eval_share: Positive = 0.2
    """Under a budget, the gap also grows until evaluations add no more than this share to the steps."""
    checkpoint_s: Positive = 30.0

    @property
    def has_budget(self) -> bool:
        return bool(self.steps or self.seconds)

    @property
    def step_budget(self) -> float:
        """The steps after which training ends. A run with only `seconds` has no such limit."""
        return self.steps or (math.inf if self.seconds else self.max_steps)

    def unused(self) -> dict[str, str]:
        """The keys that have no effect in this mix, each with the reason."""
        return {}
