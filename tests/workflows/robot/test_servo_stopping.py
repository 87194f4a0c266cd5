"""The ways out of `deploy` on a servo bus, with real processes on a real pty."""

import os
import signal

import pytest

from servoloop.robots import find_robot
from tests.support.arms import arm_folder, calibration_file, on_both_buses
from tests.support.commands import child_of, has_ended, wait_for
from tests.support.released import stored
from tests.support.rigs import PtyRig


@pytest.fixture
def arm_policy():
    """Made for the bundled so101, on Feetech."""
    return stored("so101.onnx")


@pytest.fixture
def deploy(cli, arm_policy, tmp_path):
    rigs = []

    def start(kind, stop):
        folder = arm_folder(tmp_path / "arm", kind, stop)
        rigs.append(rig := PtyRig(find_robot(folder)).__enter__())
        options = ("--target", folder, "--calibration", calibration_file(tmp_path / "arm.json", find_robot(folder)))
        process = cli.start("deploy", arm_policy, *options, "--port", rig.port, "--yes")
        rig.wait_for_writes(20)
        return process, rig, child_of(process, "watchdog")

    yield start
    for rig in rigs:
        rig.unplug()


def test_the_same_policy_runs_on_dynamixel_with_only_another_robot_file(cli, arm_policy, tmp_path):
    folder = arm_folder(tmp_path / "arm", "dynamixel")
    code, result, _ = cli.run("deploy", arm_policy, "--target", folder, "--port", "emulator", "--seconds", 1)
    assert (code, result["fault"]) == (0, None)
    assert result["steps"] > 40


@on_both_buses
def test_after_sigkill_the_watchdog_releases_the_arm_and_ends(deploy, kind):
    process, rig, watchdog = deploy(kind, "release")
    process.kill()
    wait_for(lambda: rig.board.is_off, within_s=1)
    wait_for(lambda: has_ended(watchdog))


def test_after_sigkill_the_watchdog_halts_a_feetech_arm_where_it_is(deploy):
    process, rig, watchdog = deploy("feetech", "hold")
    os.kill(watchdog, signal.SIGSTOP)
    process.send_signal(signal.SIGSTOP)
    count = len(rig.board.frames)
    pan = rig.board.servos["shoulder_pan"]
    wait_for(lambda: rig.board.rig.time_s > pan.heard_s + 0.05)
    pan["goal"] = pan["position"] + 250  # As if it were pushing against something.
    process.kill()
    os.kill(watchdog, signal.SIGCONT)
    wait_for(lambda: has_ended(watchdog))
    assert abs(pan["goal"] - pan["position"]) < 30
    assert all(rig.board.each("torque")) and "goal" in map(rig.board.written, rig.board.frames[count:])


def test_with_our_watchdog_killed_too_dynamixels_own_halts_the_arm(deploy):
    process, rig, watchdog = deploy("dynamixel", "hold")
    os.kill(watchdog, signal.SIGSTOP)
    process.send_signal(signal.SIGSTOP)
    os.kill(watchdog, signal.SIGKILL)
    process.kill()
    wait_for(lambda: rig.board.each("watchdog") == [-1] * 6, within_s=1)


def test_a_dead_watchdog_stops_the_run(cli, deploy):
    process, rig, watchdog = deploy("feetech", "release")
    os.kill(watchdog, signal.SIGKILL)
    code, result, _ = cli.finish(process)
    assert (code, rig.board.is_off) == (3, True)
    assert "the watchdog died" in result["fault"]


def test_after_a_signal_the_arm_holds_and_the_watchdog_leaves_it_alone(cli, deploy):
    process, rig, watchdog = deploy("dynamixel", "hold")
    process.terminate()
    assert cli.finish(process).code == 128 + signal.SIGTERM
    assert has_ended(watchdog)
    assert (rig.board.events, rig.board.each("watchdog"), rig.board.writes()[-1]) == (
        ["torque on"],
        [0] * 6,
        "watchdog",
    )
