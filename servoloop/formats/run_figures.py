"""Reads a run's result and its metrics, of which a crash may have spoiled a part."""

import json
from typing import Any

from pydantic import BaseModel


class _Result(BaseModel):
    """The figures that a report takes from a result."""

    steps: int | None = None
    episodes: int | None = None
    return_mean: float | None = None
    success_rate: float | None = None
    ranking: list[dict[str, Any]] | None = None


class _MetricLine(BaseModel):
    """What every line of the metrics has."""

    steps: int
    return_mean: float
    success_rate: float | None


def parse_result(data: bytes) -> dict[str, Any]:
    """Raises ValueError if it is cut or damaged."""
    result = json.loads(data)
    _Result.model_validate(result, strict=True)
    return dict(result)


def parse_metrics(data: bytes) -> tuple[list[dict[str, Any]], bool]:
    """The sound lines, and whether any were damaged.

    A crash may cut the last line short, which does not count as damage. A power cut may leave NULs in place of some.
    """
    lines = []
    is_damaged = b"\0" in data
    *whole_lines, _unfinished = data.replace(b"\0", b"\n").split(b"\n")
    for text in filter(None, whole_lines):
        try:
            line = json.loads(text)
            _MetricLine.model_validate(line, strict=True)
            lines.append(line)
        except ValueError:
            is_damaged = True
    return lines, is_damaged
