"""Whatever a user's program does, it can neither delay the loop nor leave the robot moving."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from servoloop.core.errors import Fault
from servoloop.robots import find_robot
from servoloop.workflows.embedding import running
from tests.support.arms import calibration_file
from tests.support.commands import child_environment, child_of, has_ended, sockets_of, wait_for
from tests.support.rigs import PtyRig
from tests.support.stuck import BLOCKS, robot_that_sticks

PROGRAM = """
import ctypes, gc, os, signal, sys, time
from servoloop.core.errors import ServoloopError
from servoloop.workflows.embedding import running

{before}
policy, folder, port = sys.argv[1:]
options = dict(goal=(0.25, 0.0, 0.15), yes=True, target=folder, calibration="build.json", out="out")
try:
    with running(policy, port, **options) as arm:
        arm.wait(0.1)
{body}
except ServoloopError as error:
    print(error, flush=True)
    sys.exit(error.exit_code)
"""


@pytest.fixture
def program(tmp_path):
    """Runs `body` inside `running`, on Feetech servos that a stop releases. It is under way once it has printed."""
    with ExitStack() as stack:

        def start(body, before=""):
            policy, folder = robot_that_sticks(tmp_path, "feetech", "pass")
            rig = stack.enter_context(PtyRig(find_robot(folder)))
            calibration_file(Path("build.json"), find_robot(folder))
            code = PROGRAM.format(before=before, body=textwrap.indent(textwrap.dedent(body), " " * 8))
            command = [sys.executable, "-c", code, policy, folder, rig.port]
            options = {"stdout": subprocess.PIPE, "text": True, "process_group": 0, "env": child_environment()}
            process = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(kill_group, process.pid)
            assert process.stdout.readline() == "\n"
            return process, rig

        yield start


def kill_group(pid):
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def result():
    wait_for(Path("out/result.json").exists)
    return json.loads(Path("out/result.json").read_text())


def test_the_program_keeps_its_lock_handlers_and_collector_and_its_forks_do_no_harm(program):
    body = """
        print(flush=True)
        assert gc.isenabled() and signal.getsignal(signal.SIGTERM) is own
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert port not in [os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd")]
        if (leaver := os.fork()) == 0:
            signal.raise_signal(signal.SIGTERM)
            sys.exit(0)
        assert os.waitpid(leaver, 0)[1] == 0
        if os.fork() == 0:
            time.sleep(100)
        ctypes.PyDLL(None).sleep(2)
        arm.wait(0.1)
    """
    process, rig = program(body, before="signal.signal(signal.SIGTERM, own := lambda *_: None)")
    assert not sockets_of(process.pid) | sockets_of(child_of(process, "loop_process"))
    assert process.wait(20) == 0
    assert rig.board.events == ["torque on", "torque off"]
    assert result()["steps"] > 100 and result()["missed_ticks"] <= 5  # A busy computer may cost a few.


def test_a_killed_program_stops_the_robot_though_its_fork_lives_on(program):
    process, rig = program("os.fork() and print(flush=True)\ntime.sleep(100)")
    loop = child_of(process, "loop_process")
    process.kill()
    wait_for(lambda: rig.board.is_off, within_s=1)
    wait_for(lambda: has_ended(loop))
    assert "the program ended" in result()["error"]


@pytest.mark.parametrize(
    ("send", "number", "code"),
    [
        (os.kill, signal.SIGINT, 128 + signal.SIGINT),
        (os.killpg, signal.SIGINT, 128 + signal.SIGINT),
        (os.killpg, signal.SIGTSTP, 128 + signal.SIGTSTP),
        (os.kill, signal.SIGSTOP, 3),
        (os.killpg, signal.SIGSTOP, 3),
    ],
)
def test_a_signal_stops_the_robot_for_good_whatever_the_program_makes_of_it(program, send, number, code):
    body = "print(flush=True)\nwhile not os.path.exists('go'): time.sleep(0.01)\narm.wait(30)"
    process, rig = program(body, before="signal.signal(signal.SIGINT, lambda *_: None)")
    send(process.pid, number)
    wait_for(lambda: rig.board.is_off, within_s=1)
    os.killpg(process.pid, signal.SIGCONT)
    Path("go").touch()
    assert (process.wait(15), rig.board.events) == (code, ["torque on", "torque off"])


def test_on_macos_too_a_suspended_program_stops_the_robot(on_macos, program):
    process, rig = program("print(flush=True)\narm.wait(30)")
    assert not rig.board.is_off
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: rig.board.is_off, within_s=1)
    process.send_signal(signal.SIGCONT)
    assert (process.wait(15), rig.board.events) == (3, ["torque on", "torque off"])
    assert "the program was suspended" in result()["error"]


@pytest.mark.parametrize("trouble", ["holds the lock", "is killed"])
def test_a_loop_that_sticks_or_dies_is_a_fault_in_a_program_that_lives_on(tmp_path, rig, trouble):
    policy, folder = robot_that_sticks(tmp_path, "link", BLOCKS.get(trouble, "os.kill(os.getpid(), 9)"))
    words = "a tick did not end" if trouble in BLOCKS else "the loop died"
    with pytest.raises(Fault, match=words), running(policy, rig.port, target=folder, yes=True) as pendulum:
        Path("stick").touch()
        pendulum.wait(30)
    assert rig.wait_until_off() == "disarmed by the host"
