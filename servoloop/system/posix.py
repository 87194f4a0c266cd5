"""Tells a POSIX system, such as Linux or macOS, from Windows, on which only the simulation's side runs."""

import os
import signal
import sys

from servoloop.core.errors import InputError


def _is_posix() -> bool:
    try:
        import fcntl  # noqa: F401
        import termios  # noqa: F401
    except ImportError:
        return False
    return sys.platform != "win32" and hasattr(signal, "SIGHUP") and hasattr(os, "O_DIRECTORY")


IS_POSIX = _is_posix()


def require_posix(what: str) -> None:
    """Elsewhere no watchdog can share a robot's port, and there are no pseudo-terminals for the emulator."""
    if not IS_POSIX:
        raise InputError(
            f"{what} needs Linux or macOS, as does all that talks to a robot or its emulator. On Windows, use WSL 2."
        )
