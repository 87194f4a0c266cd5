"""Reads a sweep's file into the settings to try, each of them checked before anything trains."""

import math
from collections.abc import Mapping
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from servoloop.core.env_arguments import merged_env
from servoloop.core.errors import InputError
from servoloop.core.target import Target
from servoloop.core.validation import Count, Layer, Seed, Table, read_toml, suggest, validate
from servoloop.learn.algorithms import ALGORITHMS, settings_from
from servoloop.learn.settings import BUDGETS, Settings

MOST_TRIALS = 1_000
OWN_KEYS = ("seeds", "rounds", "vary")
ENV = "env."
"""How a varied key begins that is one of a Gymnasium environment's keyword arguments."""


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

    @field_validator("vary")
    @classmethod
    def _with_env_spelled_out(cls, vary: dict[str, Any]) -> dict[str, Any]:
        """TOML reads `env.size = [4, 8]` as a table, and each of its keys is varied on its own."""
        flat: dict[str, Any] = {}
        for key, values in vary.items():
            is_env_table = key == "env" and isinstance(values, dict)
            flat |= {ENV + name: each for name, each in values.items()} if is_env_table else {key: values}
        return flat

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if "seed" in self.fixed or "seed" in self.vary:
            raise ValueError('a sweep takes "seeds", a list, above [vary].')
        for key, values in self.vary.items():
            if key in (*BUDGETS, *OWN_KEYS):
                raise ValueError(f'"{key}" is the same for every trial. Move it above [vary].')
            if not (isinstance(values, list) and values):
                raise ValueError(f'under [vary], "{key}" needs a list of values. For one value, move it above.')
            fixed_env = self.fixed.get("env")
            is_fixed_argument = isinstance(fixed_env, dict) and key in (ENV + name for name in fixed_env)
            if is_fixed_argument or (key in self.fixed and key != "env"):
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
        layers = self._layers(self.choices[choice], "the sweep")
        flags = {key: value for _, layer in layers for key, value in layer.items()} | {"seed": seed}
        return flags | ({"env": merged_env(layers)} if "env" in flags else {})

    def resolve(self, target: Target, choice: Mapping[str, Any], source: str) -> Settings:
        return settings_from(target, self._layers(choice, source))

    def budgets(self) -> list[dict[str, Any]]:
        """For each round. With no budget to divide, or no choice to make, there is one."""
        whole = {key: self.fixed[key] for key in BUDGETS if key in self.fixed}
        rounds = min(self.rounds, 1 + math.ceil(math.log2(len(self.choices)))) if whole else 1
        return [
            {key: math.ceil(value / 2**left) if key == "steps" else value / 2**left for key, value in whole.items()}
            for left in reversed(range(rounds))
        ]

    def _layers(self, choice: Mapping[str, Any], source: str) -> list[Layer]:
        settings = {key: value for key, value in choice.items() if not key.startswith(ENV)}
        arguments = {key.removeprefix(ENV): value for key, value in choice.items() if key.startswith(ENV)}
        varied = [settings, {"env": arguments}] if arguments else [settings]
        return [(source, self.fixed), *((f"{source}, [vary]", each) for each in varied)]
