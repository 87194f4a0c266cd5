import io
import re
import threading
import time

import pytest

from servoloop.system import progress
from servoloop.system.notices import warn
from servoloop.system.progress import counted, showing_progress, stage
from tests.support.commands import wait_for


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def in_a_hurry(monkeypatch):
    for name, value in (("REDRAW_S", 0.002), ("FIRST_DRAWN_S", 0.0), ("LINE_GAPS_S", (0.05, 0.05))):
        monkeypatch.setattr(progress, name, value)


def test_a_terminal_gets_one_line_that_makes_way_for_warnings_and_is_gone_at_the_end(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    with showing_progress(), stage("fitting"):
        for number in counted(range(4), "iteration"):
            if number == 2:
                wait_for(lambda: "[==========          ] fitting, iteration 3 of 4 (" in terminal.getvalue())
                warn("look out")
    left_on_screen = [line.rpartition(progress.CLEAR)[2] for line in terminal.getvalue().split("\n")]
    assert left_on_screen == ["warning: look out", ""]


def test_a_pipe_gets_a_plain_line_now_and_then_and_standard_output_nothing(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr", pipe := io.StringIO())
    began = time.monotonic()
    with showing_progress(), stage("practising"):
        for _ in counted(range(4), "round", expected=2):
            for _ in counted([0, 1]):
                lines_before = pipe.getvalue().count("\n")
                wait_for(lambda: pipe.getvalue().count("\n") > lines_before)  # noqa: B023
    lines = [re.sub(r" \(\d+ s\)$", "", line) for line in pipe.getvalue().splitlines()]
    assert {"practising, round 2 of 2, 0%", "practising, round 3 of at most 4, 0%"} <= set(lines)
    assert len(lines) <= (time.monotonic() - began) / 0.05 and not capsys.readouterr().out


def test_nothing_is_shown_unless_a_command_asks_or_once_its_step_has_failed(monkeypatch):
    monkeypatch.setattr("sys.stderr", pipe := io.StringIO())
    with stage("fitting"):
        time.sleep(0.1)
    left_early = counted(range(3))
    with showing_progress():
        with pytest.raises(ZeroDivisionError), stage("fitting"):
            1 / next(left_early)
        time.sleep(0.1)
    assert pipe.getvalue() == ""


def test_a_paused_terminal_holds_up_no_work(monkeypatch):
    is_writing, is_released = threading.Event(), threading.Event()

    class Paused(Terminal):
        def write(self, text):
            is_writing.set()
            is_released.wait(5)
            return super().write(text)

    monkeypatch.setattr("sys.stderr", terminal := Paused())
    with showing_progress():
        with stage("fitting"):
            assert is_writing.wait(5)
        assert terminal.getvalue() == ""
        is_released.set()
        wait_for(lambda: terminal.getvalue().endswith(progress.CLEAR))
