"""The setting `env`: a Gymnasium environment's keyword arguments, from a table or from `--env KEY=VALUE`."""

import ast
import json
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator

from servoloop.core.errors import InputError
from servoloop.core.validation import Layer

WORDS = {"true": True, "false": False, "none": None, "null": None}


def _storable(table: Any) -> Any:
    """As a run and a policy file will give it back, so that the first environment is like every later one."""
    if not isinstance(table, Mapping):
        raise ValueError("it must be a table of keyword arguments, such as env = { is_slippery = false }.")
    stored = {}
    for key, value in table.items():
        try:
            stored[key] = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{key} = {value!r:.60} cannot be stored. Use text, finite numbers, booleans, lists and tables, or "
                "make the environment in a function."
            ) from error
    return stored


EnvArguments = Annotated[dict[str, Any], BeforeValidator(_storable)]


def parse_env_flag(given: str | Sequence[str] | Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """A value is read as TOML or Python, and else as text: `is_slippery=false`, `shape=(3,4)`, `map_name=8x8`."""
    if given is None or isinstance(given, Mapping):
        return given
    table = {}
    for pair in [given] if isinstance(given, str) else given:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not (equals and key.isidentifier()):
            raise InputError(f'--env takes KEY=VALUE, such as is_slippery=false, and not "{pair}".')
        table[key] = _parse_value(text)
    return table


def _parse_value(text: str) -> Any:
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    with suppress(SyntaxError, ValueError, TypeError):
        return ast.literal_eval(text)
    return WORDS.get(text.lower(), text)


def merged_env(layers: Iterable[Layer]) -> dict[str, Any]:
    """The `env` of these layers of settings. Later ones win, key by key."""
    merged: dict[str, Any] = {}
    for source, layer in layers:
        try:
            merged |= _storable(layer.get("env", {}))
        except ValueError as error:
            raise InputError(f'{source}: "env": {error}') from error
    return merged
