"""The settings that every algorithm shares, and the order in which their sources apply."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import Field

from servoloop.core.validation import AnyCase, Count, Positive, Share, Table, Whole, validate

Widths = Annotated[list[Annotated[Count, Field(le=4096)]], Field(min_length=1, max_length=8)]
Envs = Annotated[Count, Field(le=4096)]
Layer = tuple[str, Mapping[str, Any]]
"""Some settings, after the name of the place that they come from."""


class Settings(Table):
    algo: Annotated[str, AnyCase]
    seed: Annotated[Whole, Field(ge=0, lt=2**32)] = 0
    steps: Count | None = None
    seconds: Positive | None = None
    max_steps: Count = 1_000_000
    """The cap on a run with neither `steps` nor `seconds`, should success never hold."""
    threads: Annotated[Count, Field(le=256)] = 1
    envs: Envs = 16
    gamma: Share = 0.99
    eval_every: Count = 10_000
    """The fewest steps between evaluations. The gap grows to a tenth of the steps so far."""
    eval_episodes: Annotated[Count, Field(le=10_000)] = 8
    checkpoint_s: Positive = 30.0


Chosen = TypeVar("Chosen", bound=Table)


def merge(model: type[Chosen], layers: Iterable[Layer]) -> Chosen:
    """Later layers win. An error names the layer that holds the mistake."""
    values: dict[str, Any] = {}
    origin: dict[str, str] = {}
    for source, layer in layers:
        values |= layer
        origin |= dict.fromkeys(layer, source)
    return validate(model, values, lambda key: origin.get(key, "the settings"))
