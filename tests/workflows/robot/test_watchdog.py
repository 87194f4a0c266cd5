"""A loop that sticks or is suspended is stopped from outside, on every bus, and its port is its own meanwhile."""

import errno
import fcntl
import json
import os
import signal
import struct
from contextlib import ExitStack
from pathlib import Path

import pytest

from servoloop import workflows
from servoloop.hardware.link.frames import Kind
from servoloop.robots import find_robot
from tests.support.arms import calibration_file
from tests.support.commands import child_of, edit, has_ended, wait_for
from tests.support.rigs import PtyRig
from tests.support.stuck import BLOCKS, robot_that_sticks

TIOCGEXCL = 0x80045440
ADDED_BUS = """
import time
from servoloop.hardware.link.plant import LinkPlant

class Plant(LinkPlant):
    def arm(self):
        time.sleep(0.4)
        super().arm()
"""


@pytest.fixture
def deploy(cli, tmp_path):
    """Starts `deploy`. The task blocks as `block` says once the file `stick` exists."""
    with ExitStack() as rigs:

        def start(kind, block="sleeps", *options, function="observe", stop="release", writes=40, **rig_fields):
            policy, folder = robot_that_sticks(tmp_path, kind, BLOCKS[block], function, stop)
            robot = find_robot(folder)
            rig = rigs.enter_context(PtyRig(robot, **rig_fields))
            options += ("--calibration", calibration_file(tmp_path / "build.json", robot), "--target", folder)
            process = cli.start("deploy", policy, "--port", rig.port, "--yes", "--out", "out", *options)
            rig.wait_for_writes(writes)
            return process, rig

        yield start


def is_exclusive(port):
    try:
        descriptor = os.open(port, os.O_RDWR | os.O_NOCTTY)
    except OSError as error:
        return error.errno == errno.EBUSY
    try:  # The kernel lets root in regardless.
        return bool(struct.unpack("i", fcntl.ioctl(descriptor, TIOCGEXCL, bytes(4)))[0])
    finally:
        os.close(descriptor)


def assert_ends_in_one_line(process, words):
    stdout, stderr = process.communicate(timeout=15)
    kept = json.loads(Path("out/result.json").read_text())
    assert (process.returncode, stderr) == (3, f"error: {kept['error']}\n")
    assert words in stderr
    assert workflows.log("out")["steps"] >= kept["steps"] - 1
    return stdout, kept


@pytest.mark.parametrize(
    ("kind", "block"),
    [("link", "sleeps"), ("link", "holds the lock"), ("feetech", "spins"), ("dynamixel", "swallows everything")],
)
def test_a_task_that_blocks_has_the_robot_stopped_and_the_command_ended(deploy, kind, block):
    process, rig = deploy(kind, block)
    Path("stick").touch()
    wait_for(lambda: rig.board.is_off, within_s=1)
    assert "watchdog" not in rig.board.events[-1]
    stdout, kept = assert_ends_in_one_line(process, "a tick did not end")
    assert kept["steps"] >= 35 and rig.board.is_off and not is_exclusive(rig.port)
    assert json.loads(stdout) == kept
    assert ("`observe`" in kept["fault"]) == (block in ("sleeps", "spins"))


def test_a_loop_that_was_suspended_never_drives_again(deploy):
    process, rig = deploy("feetech")
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: rig.board.is_off, within_s=1)
    events = list(rig.board.events)
    process.send_signal(signal.SIGCONT)
    assert_ends_in_one_line(process, "a tick did not end")
    assert rig.board.events == events and rig.board.is_off


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_on_macos_too_the_watchdog_stops_the_robot(on_macos, deploy, number):
    process, rig = deploy("feetech", writes=5)
    process.send_signal(number)
    wait_for(lambda: rig.board.is_off, within_s=1)
    process.communicate(timeout=15)
    assert rig.board.events == ["torque on", "torque off"] and workflows.log("out")["steps"] > 0


def test_a_task_that_returns_after_the_stop_never_drives_again(deploy):
    process, rig = deploy("feetech", "returns late", stop="hold")
    Path("stick").touch()
    assert_ends_in_one_line(process, "a tick did not end")
    assert rig.board.events == ["torque on"]
    assert rig.board.count(Kind.WRITE) <= workflows.log("out")["steps"] + 4  # Arming and holding write goals too.


def test_a_link_robot_is_braked_before_it_is_disarmed(deploy):
    process, rig = deploy("link", "dies at speed", writes=1)
    Path("stick").touch()
    process.communicate(timeout=30)
    assert rig.wait_until_off() == "disarmed by the host"
    assert rig.board.count(Kind.WRITE) >= workflows.log("out")["steps"] + 2  # The last step was never recorded.


def test_on_an_emulated_port_too(cli, tmp_path):
    policy, folder = robot_that_sticks(tmp_path, "feetech", BLOCKS["sleeps"], "observe", "hold")
    process = cli.start("deploy", policy, "--target", folder, "--port", "emulator", "--out", "out")
    wait_for(Path("called").exists)
    Path("stick").touch()
    assert_ends_in_one_line(process, "a tick did not end")


def test_a_bus_from_another_package_may_arm_slowly_and_is_disarmed_from_outside(cli, tmp_path, rig):
    policy, folder = robot_that_sticks(tmp_path, "link", BLOCKS["holds the lock"], "observe", "hold")
    edit(folder / "robot.toml", 'kind = "link"', 'kind = "mine"')
    edit(folder / "robot.toml", "watchdog_ms = 300", "watchdog_ms = 1000")
    Path("my_bus.py").write_text(ADDED_BUS)
    Path("my_bus-1.0.dist-info").mkdir()
    Path("my_bus-1.0.dist-info/METADATA").write_text("Name: my-bus\nVersion: 1.0\n")
    Path("my_bus-1.0.dist-info/entry_points.txt").write_text("[servoloop.buses]\nmine = my_bus:Plant\n")
    process = cli.start("deploy", policy, "--target", folder, "--port", rig.port, "--yes", "--out", "out")
    rig.wait_for_writes(20)
    process.kill()
    assert rig.wait_until_off() == "disarmed by the host"


@pytest.mark.parametrize(("block", "code"), [("sleeps", 128 + signal.SIGTERM), ("holds the lock", 3)])
def test_a_task_that_blocks_while_disarmed_does_not_make_the_command_deaf(deploy, block, code):
    process, rig = deploy("link", block, "--shadow", writes=0)
    wait_for(Path("called").exists)
    Path("stick").touch()
    wait_for(Path("stuck").exists)
    process.terminate()
    assert (process.wait(10), rig.board.events) == (code, [])


def test_a_task_that_blocks_while_disarmed_ends_the_command_unasked(deploy):
    process, _ = deploy("link", "sleeps", "--shadow", writes=0)
    wait_for(Path("called").exists)
    Path("stick").touch()
    assert_ends_in_one_line(process, "stuck in `observe`")


def test_a_short_hiccup_and_a_slow_adapter_are_no_reason_to_stop(cli, deploy):
    process, _ = deploy("feetech", "hiccups", "--seconds", 2, writes=10, link={"latency_ms": 8})
    Path("stick").touch()
    code, result, _ = cli.finish(process)
    assert (code, result["fault"], Path("stuck").exists()) == (0, None, True)


def test_a_shadow_may_tick_more_slowly_than_the_watchdog_allows_an_armed_robot(cli, deploy):
    process, _ = deploy("link", "sleeps", "--shadow", "--rate", 2, "--seconds", 1, writes=0)
    assert cli.finish(process).code == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("options", [(), ("--shadow",)], ids=["armed", "shadow"])
def test_no_other_program_can_open_the_port_until_the_command_is_over(deploy, number, options):
    process, rig = deploy("link", "sleeps", *options, writes=0)
    wait_for(Path("called").exists)
    assert is_exclusive(rig.port)
    watchdog = child_of(process, "watchdog")
    process.send_signal(number)
    wait_for(lambda: has_ended(watchdog))
    assert not is_exclusive(rig.port) and rig.board.is_off


def test_calibrate_is_watched_too(cli, rig):
    process = cli.start("calibrate", "furuta", "--port", rig.port, "--yes")
    rig.wait_for_writes(30)
    process.send_signal(signal.SIGSTOP)
    assert process.wait(10) == 3
    assert rig.board.is_off and "a tick did not end" in cli.finish(process).result["fault"]


def test_a_doctor_that_is_killed_as_it_starts_leaves_the_port_free(cli, rig):
    rig.line.cut = True
    process = cli.start("doctor", "furuta", "--port", rig.port)
    watchdog = wait_for(lambda: child_of(process, "watchdog"))
    wait_for(lambda: is_exclusive(rig.port))
    process.kill()
    wait_for(lambda: has_ended(watchdog))
    assert not is_exclusive(rig.port)
