"""Reads steering keys from a terminal. That tells of no release, so a key counts as held for as long as it repeats."""

import os
import re
from contextlib import suppress
from typing import Any

from servoloop.system.ipc.lines import readable
from servoloop.system.posix import IS_POSIX

if IS_POSIX:
    import termios

FIRST_PRESS_S = 0.7
"""How long a press counts for. Keyboards wait up to 0.66 s before they start to repeat."""
REPEAT_S = 0.25
"""How long each repeat counts for."""
KEYS = {"w": (0, 1), "s": (0, -1), "a": (1, 1), "d": (1, -1), "q": (2, 1), "e": (2, -1)}
"""Each key's axis and direction."""
ARROWS = {"A": "w", "B": "s", "D": "a", "C": "d"}
"""By the last letter of their escape sequences."""
FINISH_KEY = "x"
AXES = 3
MOST_BYTES = 256
"""Read at a time, so that an endless pipe cannot use a tick up."""
KEY_OR_SEQUENCE = re.compile(r"\x1b[\[O][0-9;]*[@-~]|[^\x1b]|\x1b(?![\[O]|$)")
LOCAL_MODES, CONTROL_CHARACTERS = 3, 6
"""Places in a terminal's attributes."""


def is_at_a_terminal() -> bool:
    """Whether standard input is a terminal, and this program is not a background job on it."""
    try:
        return os.isatty(0) and os.tcgetpgrp(0) in (os.getpgrp(), 0)
    except OSError:  # It is not the controlling terminal, so no shell shares it.
        return True


class TerminalMode:
    """Has a terminal pass on each key at once, with no echo. Ctrl-C still signals."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._usual: list[Any] = termios.tcgetattr(descriptor)
        self._steering: list[Any] = termios.tcgetattr(descriptor)
        self._steering[LOCAL_MODES] &= ~(termios.ICANON | termios.ECHO)
        self._steering[CONTROL_CHARACTERS][termios.VMIN] = 0
        self._steering[CONTROL_CHARACTERS][termios.VTIME] = 0

    def enter(self) -> None:
        self._change_to(self._steering)

    def restore(self) -> None:
        """Unless the terminal is gone, or a shell has taken it back and set it up its own way."""
        with suppress(termios.error):
            if termios.tcgetattr(self._descriptor)[:CONTROL_CHARACTERS] == self._steering[:CONTROL_CHARACTERS]:
                self._change_to(self._usual)

    def _change_to(self, attributes: list[Any]) -> None:
        """Keys that were typed before are dropped: they were meant for the shell, or for the robot."""
        termios.tcsetattr(self._descriptor, termios.TCSANOW, attributes)
        termios.tcflush(self._descriptor, termios.TCIFLUSH)


class KeyReader:
    """Takes what has been typed on a terminal, or written to a pipe, and never waits."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unended = ""
        """The start of an escape sequence."""
        self.has_ended = False

    def read(self) -> list[str]:
        """Each is a letter in lower case, another character, or a whole escape sequence."""
        if self.has_ended or not readable([self._descriptor], 0):
            return []
        try:
            data = os.read(self._descriptor, MOST_BYTES)
        except BlockingIOError:
            return []
        except OSError:  # The terminal is gone.
            data = b""
        self.has_ended = not data and not os.isatty(self._descriptor)
        text, keys = self._unended + data.decode("latin-1"), []
        while match := KEY_OR_SEQUENCE.match(text):
            key, text = match[0], text[match.end() :]
            keys.append(key if len(key) > 1 else key.lower())
        self._unended = text if re.fullmatch(r"\x1b([\[O][0-9;]{0,16})?", text) else ""
        return keys


class Keyboard:
    """One key steers at a time, since only the last one pressed repeats. Any other key stops."""

    def __init__(self, descriptor: int) -> None:
        self._reader = KeyReader(descriptor)
        self._key = ""
        self._held_until = 0.0
        self.asks_to_finish = False

    def axes(self, now: float) -> list[float]:
        """Each from −1 to 1."""
        for typed in self._reader.read():
            key = ARROWS.get(typed[-1], typed) if len(typed) > 1 else typed
            is_repeat = key == self._key and now < self._held_until
            self._key, self._held_until = key, now + (REPEAT_S if is_repeat else FIRST_PRESS_S)
            self.asks_to_finish = self.asks_to_finish or key == FINISH_KEY
        axes = [0.0] * AXES
        if self._key in KEYS and now < self._held_until:
            axis, direction = KEYS[self._key]
            axes[axis] = direction
        return axes
