"""What the command line shows, and the code with which it exits, however a command ends."""

import errno
import json
import signal

import pytest

from servoloop import cli
from servoloop.core.errors import Fault, InputError, Interrupted
from servoloop.system.signals import ENDING


@pytest.fixture
def ending(monkeypatch, capfd):
    """Runs `main` on a command that returns or raises what it is given."""
    handlers = {number: signal.getsignal(number) for number in ENDING}

    def run(outcome, *arguments):
        def command():
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        monkeypatch.setitem(cli.options.COMMANDS, "demo", command)
        return cli.main(["demo", *arguments]), *capfd.readouterr()

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [
        ({"outcome": "adapted"}, 0),
        ({"outcome": "unchanged"}, 0),
        ({"outcome": "unproven"}, 4),
        ({"outcome": "failed"}, 4),
        ({"fits": True}, 0),
        ({"fits": False}, 4),
        ({}, 0),
    ],
)
def test_a_command_that_falls_short_exits_4_with_its_result(ending, verdict, expected):
    result = {"run": "runs/a"} | verdict
    code, stdout, _ = ending(result, "--json")
    assert (code, json.loads(stdout)) == (expected, result)
    code, stdout, _ = ending(result)
    assert code == expected
    assert "runs/a" in stdout


@pytest.mark.parametrize(
    ("error", "expected"), [(Fault("it fell"), 3), (Interrupted(signal.SIGTERM), 143), (InputError("too late"), 2)]
)
def test_an_early_end_still_shows_the_finished_episodes_and_the_run(ending, error, expected):
    error.result = {"episodes": 7, "run": "runs/a", "outcome": "failed", "fault": None}
    code, stdout, stderr = ending(error)
    assert code == expected
    assert [line.split() for line in stdout.splitlines()] == [
        ["episodes", "7"],
        ["run", "runs/a"],
        ["outcome", "failed"],
    ]
    assert str(error) in stderr


def test_a_file_that_the_system_refuses_is_named(ending):
    error = PermissionError(errno.EACCES, "Permission denied", "mine/task.py")
    assert ending(error) == (2, "", "error: mine/task.py: Permission denied.\n")


def test_a_refusal_that_left_no_run_shows_only_its_cause(ending):
    error = InputError("no such port")
    error.result = {"episodes": 0, "run": None}
    assert ending(error) == (2, "", "error: no such port\n")
