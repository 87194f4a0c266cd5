"""Reads a sweep's file into the settings to try, each of them checked before anything trains."""

import math
from collections.abc import Mapping
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from servoloop.core.errors import InputError
from servoloop.core.target import Target
from servoloop.core.validation import Count, Seed, Table, read_toml, suggest, validate
from servoloop.learn.algorithms import ALGORITHMS, settings_from
from servoloop.learn.settings import BUDGETS, Settings

MOST_TRIALS = 1_000
OWN_KEYS = ("seeds", "rounds", "vary")


class Plan(Table):
    seeds: Annotated[list[Seed], Field(min_length=1)] = Field(default_factory=lambda: [0, 1, 2])
    rounds: Annotated[Count, Field(le=8)] = 3
    """Each has twice the budget of the one before, for the better half of its settings."""
    vary: dict[str, Any] = Field(default_factory=dict)
    fixed: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Plan":
        found = read_toml(path)
        fixed = {key: value for key, value in found.items() if key not in OWN_KEYS}
        known = [*OWN_KEYS, *(key for each in ALGORITHMS.values() for key in each.settings.model_fields)]
        for key in fixed.keys() - set(known):
            raise InputError(f'{path}: unknown key "{key}". {suggest(key, known)}')
        return validate(cls, {key: found[key] for key in OWN_KEYS if key in found} | {"fixed": fixed}, str(path))

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if "seed" in self.fixed or "seed" in self.vary:
            raise ValueError('a sweep takes "seeds", a list, above [vary].')
        for key, values in self.vary.items():
            if key in (*BUDGETS, *OWN_KEYS):
                raise ValueError(f'"{key}" is the same for every trial. Move it above [vary].')
            if not (isinstance(values, list) and values):
                raise ValueError(f'under [vary], "{key}" needs a list of values. For one value, move it above.')
            if key in self.fixed:
                raise ValueError(f'"{key}" is both set and varied. Remove one.')
        if (count := len(self.seeds) * math.prod(map(len, self.vary.values()))) > MOST_TRIALS:
            raise ValueError(f"that makes {count:,} trials, and the limit is {MOST_TRIALS:,}.")
        for key, values in {"seeds": self.seeds, **self.vary}.items():
            if any(value in values[:index] for index, value in enumerate(values)):
                raise ValueError(f'"{key}" holds the same value twice.')
        return self

    @cached_property
    def choices(self) -> list[dict[str, Any]]:
        """Every mix of the varied values."""
        return [dict(zip(self.vary, values, strict=True)) for values in product(*self.vary.values())]

    def flags(self, choice: int, seed: int) -> dict[str, Any]:
        return self.fixed | self.choices[choice] | {"seed": seed}

    def resolve(self, target: Target, choice: Mapping[str, Any], source: str) -> Settings:
        return settings_from(target, [(source, self.fixed), (f"{source}, [vary]", choice)])

    def budgets(self) -> list[dict[str, Any]]:
        """For each round. With no budget to divide, or no choice to make, there is one."""
        whole = {key: self.fixed[key] for key in BUDGETS if key in self.fixed}
        rounds = min(self.rounds, 1 + math.ceil(math.log2(len(self.choices)))) if whole else 1
        return [
            {key: math.ceil(value / 2**left) if key == "steps" else value / 2**left for key, value in whole.items()}
            for left in reversed(range(rounds))
        ]
