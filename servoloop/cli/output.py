"""Keeps standard output for the result, and words the result for people."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Whatever a task, an environment or a C library prints is progress, not the result."""
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        os.dup2(real, 1)
        os.close(real)


def as_text(result: dict[str, Any]) -> str:
    width = max(map(len, result), default=0)
    return "".join(f"{key:{width}}  {_word(value)}\n" for key, value in result.items() if value is not None)


def _word(value: Any) -> str:
    if isinstance(value, dict) and all(isinstance(item, dict) for item in value.values()):
        return "".join(f"\n  {line}" for line in as_text(value).splitlines())
    if isinstance(value, dict):
        return ", ".join(f"{key} {_word(item)}" for key, item in value.items())
    return f"{value:.5g}" if isinstance(value, float) else str(value)
