"""`record` on two serial ports, each with an arm behind it that knows nothing of the other."""

import os
import signal
import termios
from contextlib import ExitStack
from pathlib import Path

import pytest

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.formats.log import Log
from servoloop.formats.log_row import Mark
from servoloop.workflows.session import port
from tests.support.arms import arm, arm_folder, calibration_file
from tests.support.commands import edit, wait_for
from tests.support.released import stored
from tests.support.rigs import PtyRig


@pytest.fixture
def pair():
    """A follower and a leader, with nothing in their servos to tell them apart unless a test adds it."""
    with ExitStack() as stack:
        yield lambda **follower: [stack.enter_context(PtyRig(arm("feetech"), **each)) for each in (follower, {})]


@pytest.fixture
def calibration():
    return calibration_file(Path("calibration.json"), arm("feetech"))


def test_at_a_terminal_the_arm_that_moves_leads_keys_decide_and_a_kill_restores_the_terminal(cli, pair, calibration):
    folder = arm_folder(Path("arm"), "feetech", stop="release")
    (folder / "model.xml").unlink()
    edit(folder / "robot.toml", "seconds = 3", "seconds = 0.5")
    follower, leader = pair()
    near, far = os.openpty()
    usual = termios.tcgetattr(far)
    options = ("--port", follower.port, "--leader", leader.port, "--calibration", calibration, "--out", "run")
    process = cli.start("record", folder, *options, stdin=far)

    def answer(prompt, keys=b""):
        while prompt not in (line := process.stderr.readline()):
            assert line and "error" not in line
        os.write(near, keys)

    os.write(near, b"y\n")
    answer("move it a little")
    asked = len(leader.board.frames)
    wait_for(lambda: len(leader.board.frames) > asked + 1)
    leader.board.rig.place("shoulder_pan", 0.5)
    answer("SPACE starts", b" ")
    answer("episode 1 is over")
    follower.wait_until_off()
    os.write(near, b"d")
    answer("dropped (0 kept in all)", b"s")
    wait_for(lambda: Log(Path("run/log.sqlite")).marks() == {1: Mark.SUCCESS})
    assert termios.tcgetattr(far) != usual and not leader.board.writes()
    process.send_signal(signal.SIGKILL)
    wait_for(lambda: termios.tcgetattr(far) == usual)
    os.close(near)
    os.close(far)


def test_with_standard_input_closed_episodes_start_by_themselves_and_a_script_may_drop_one(cli):
    Path("hand.py").write_text(
        "def fumble(view):\n    if (view.episode, view.step) == (1, 2):\n        view.press('d')\n"
    )
    options = ("--port", "emulator", "--leader", "emulator:hand.py:fumble", "--episodes", 1, "--episode-seconds", 0.5)
    code, result, stderr = cli.run("record", "so101", *options, stdin=None, preexec_fn=lambda: os.close(0))
    assert (code, result["episodes"], result["dropped"]) == (0, 1, 1), stderr
    marks = Log(Path(result["run"], "log.sqlite")).marks()
    assert [number for number, mark in marks.items() if mark == Mark.DROPPED] == [1]


def test_swapped_ports_are_refused_and_neither_arm_is_written_to(pair, calibration):
    follower, leader = pair(volts=12)
    with pytest.raises(InputError, match="are swapped: the servos on --leader have 12 V"):
        workflows.record("so101", port=leader.port, leader=follower.port, calibration=calibration, yes=True, out="run")
    assert not follower.board.writes() and not leader.board.writes() and not Path("run").exists()


def test_a_servo_that_wakes_late_does_not_let_swapped_ports_pass(pair, calibration, monkeypatch):
    follower, leader = pair(volts=12)
    leader.board.unplugged.add("gripper")
    open_devices = port.open_devices
    monkeypatch.setattr(port, "open_devices", lambda *given: leader.board.unplugged.clear() or open_devices(*given))
    with pytest.raises(InputError, match=r'servo 6 \("gripper"\) is missing'):
        workflows.record("so101", port=leader.port, leader=follower.port, calibration=calibration, yes=True, episodes=1)
    assert not leader.board.writes()


@pytest.mark.parametrize(
    ("robot", "options", "cause"),
    [
        ("furuta", {"port": "emulator", "leader": "emulator"}, "only position servos"),
        ("so101", {"port": "/dev/null", "leader": "emulator"}, "only an emulated robot"),
        ("so101", {"port": "/dev/null", "leader": "same"}, "are the same port"),
        ("so101", {"port": "emulator", "leader": "gone"}, "Is the leader plugged in"),
        ("so101", {"port": "emulator", "leader": "emulator", "leader_calibration": "gone"}, "cannot read gone"),
    ],
)
def test_bad_options_are_refused_before_a_port_is_opened(robot, options, cause):
    Path("same").symlink_to("/dev/null")
    with pytest.raises(InputError, match=cause):
        workflows.record(robot, **options)


def test_a_leader_does_not_go_with_via():
    with pytest.raises(InputError, match="--leader does not go with --via"):
        workflows.deploy(stored("furuta.onnx"), port="emulator", leader="emulator", via="false")
