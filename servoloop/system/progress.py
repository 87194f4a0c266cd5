"""Shows how far a long step has got, on standard error: as one line on a terminal, and else a line now and then.

Code marks its long steps with `stage` and `counted`, which may be nested, and which only take note. A thread shows
them, and only inside `showing_progress`. The real-time loop's process never enters that while it has a robot.
"""

import shutil
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeVar

CLEAR = "\r\x1b[K"
REDRAW_S = 0.25
FIRST_DRAWN_S = 0.5
"""A terminal is shown nothing of work that is over sooner."""
LINE_GAPS_S = (5.0, 30.0)
"""Without a terminal, a line follows a silence of half the time so far, within these bounds."""
ERASE_PATIENCE_S = 0.5
BAR_WIDTH = 20

Item = TypeVar("Item")


@dataclass(eq=False)
class LongStep:
    """Work that is under way. Whoever does it may change `text` and `share`."""

    text: str
    share: float | None = None
    """Of the work, what is done, if that can be told."""
    began: float = field(default_factory=time.monotonic)


_STAGES: list[LongStep] = []
"""Those under way, the outermost first."""


@contextmanager
def stage(text: str) -> Iterator[LongStep]:
    """Around a long step, or as its function's decorator."""
    entered = LongStep(text)
    _STAGES.append(entered)
    try:
        yield entered
    finally:
        with suppress(ValueError):
            del _STAGES[_STAGES.index(entered) :]  # With any inner loop that was left early.
        if not _STAGES:
            _DISPLAY.erase_unless_held_up()


def counted(items: Collection[Item], noun: str = "", expected: int | None = None) -> Iterator[Item]:
    """The items of a long loop, shown as "NOUN 2 of 6", or with no noun as a percentage.

    A loop that usually ends early gives the number that is `expected`.
    """
    total = expected or len(items)
    with stage("") as loop:
        for done, item in enumerate(items):
            loop.share = min(1.0, done / total)
            out_of = f" of {total}" if done < total else f" of at most {len(items)}"
            if len(items) > 1:
                loop.text = f"{noun} {done + 1}{out_of}" if noun else f"{loop.share:.0%}"
            yield item


def say(line: str) -> None:
    """A line that stays, on standard error. Any line of progress makes way for it."""
    _DISPLAY.say(line)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Around a command, or as its function's decorator."""
    has_ended = threading.Event()

    def keep_showing() -> None:
        while not has_ended.wait(REDRAW_S):
            _DISPLAY.refresh()

    threading.Thread(target=keep_showing, name="progress", daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()


class _Display:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._is_drawn = False
        self._said_at = 0.0

    def refresh(self) -> None:
        with self._lock:
            if not (stages := list(_STAGES)):
                return
            now, began = time.monotonic(), stages[0].began
            text = f"{', '.join(each.text for each in stages if each.text)} ({now - began:.0f} s)"
            shortest_gap_s, longest_gap_s = LINE_GAPS_S
            if not _is_on_a_terminal():
                if now - max(began, self._said_at) >= min(max(shortest_gap_s, (now - began) / 2), longest_gap_s):
                    self.say(text)
            elif now - began >= FIRST_DRAWN_S:
                shares = [each.share for each in stages if each.share is not None]
                line = f"{_bar(shares[-1])} {text}" if shares else text
                # A line that wrapped could not be replaced.
                _write(CLEAR + line[: shutil.get_terminal_size().columns - 1])
                self._is_drawn = True

    def say(self, line: str) -> None:
        with self._lock:
            self.erase()
            _write(f"{line}\n")
            self._said_at = time.monotonic()

    def erase(self) -> None:
        with self._lock:
            if self._is_drawn:
                _write(CLEAR)
                self._is_drawn = False

    def erase_unless_held_up(self) -> None:
        """A paused terminal or a full pipe must not stop the work: the robot would go on without its learner."""
        if self._lock.acquire(blocking=False):
            is_drawn = self._is_drawn
            self._lock.release()
            if not is_drawn:
                return
        eraser = threading.Thread(target=self.erase, name="progress", daemon=True)
        eraser.start()
        eraser.join(ERASE_PATIENCE_S)


_DISPLAY = _Display()


def _bar(share: float) -> str:
    return f"[{'=' * round(BAR_WIDTH * share):{BAR_WIDTH}}]"


def _is_on_a_terminal() -> bool:
    try:
        return bool(sys.stderr and sys.stderr.isatty())
    except ValueError:  # It is closed.
        return False


def _write(text: str) -> None:
    if sys.stderr:
        with suppress(OSError, ValueError):
            sys.stderr.write(text)
            sys.stderr.flush()
