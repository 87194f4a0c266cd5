"""Tells whether there is a screen to open a window on, without loading anything that draws."""

import os
import sys

from servoloop.core.errors import InputError


def has_screen() -> bool:
    """Whether one is named. It may still refuse a window."""
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def require_screen(instead: str) -> None:
    """`instead` says what can be done without one."""
    if not has_screen():
        raise InputError(f"--view needs a screen, and there is none: DISPLAY is not set. {instead}")
