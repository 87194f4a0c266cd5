"""Warnings on standard error, for what a user should know although the command can go on."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from servoloop.system.progress import say

_SAID: ContextVar[set[str] | None] = ContextVar("said", default=None)


def warn(message: str) -> None:
    said = _SAID.get()
    if _is_child_process() or (said is not None and message in said):
        return
    if said is not None:
        said.add(message)
    say(f"warning: {message}")


@contextmanager
def each_warning_once() -> Iterator[None]:
    """For the length of one command, which may open the same files several times."""
    token = _SAID.set(set())
    try:
        yield
    finally:
        _SAID.reset(token)


def _is_child_process() -> bool:
    """A child, such as the learner, reads the files that its command has read and warned of already."""
    main = getattr(sys.modules.get("__main__"), "__spec__", None)
    return main is not None and main.name.startswith("servoloop.") and main.name != "servoloop.__main__"
