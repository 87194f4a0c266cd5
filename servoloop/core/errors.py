"""The three ways in which a command ends early, each with its exit code."""

import signal
import sys
from typing import Any


class ServoloopError(Exception):
    """An expected failure. Its message is one line, and `result` holds what was achieved before it."""

    exit_code = 1

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.split()))
        self.result: dict[str, Any] = {}


class InputError(ServoloopError):
    """Bad input, or a robot that does not match. Nothing was armed and nothing overwritten."""

    exit_code = 2


class Fault(ServoloopError):
    """Something failed while running. It reaches the caller only after a safe stop."""

    exit_code = 3


class Interrupted(ServoloopError):
    """A signal asked for a stop. It reaches the caller only after a safe stop."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.exit_code = 128 + number


def refusal(result: dict[str, Any]) -> InputError:
    """For a result with `problems`. The last is the error's message, and those before it are printed."""
    *earlier, last = result["problems"]
    for problem in earlier:
        print(f"error: {problem}", file=sys.stderr)
    error = InputError(last)
    error.result = result
    return error


def system_cause(error: BaseException) -> str:
    """The system's own words for a failed read or write, such as "No space left on device"."""
    cause = error.__cause__ if isinstance(error, ServoloopError) else error
    return cause.strerror if isinstance(cause, OSError) and cause.strerror else str(error)


def describe(error: BaseException) -> str:
    """An exception from someone else's code, as text for a one-line message."""
    return str(error) if isinstance(error, ServoloopError) else f"{type(error).__name__}: {error}"
