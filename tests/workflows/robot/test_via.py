"""The learner here and the loop at the far end of a real ssh, on loopback."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from servoloop import workflows
from servoloop.hardware.link.frames import Kind
from tests.support.commands import ROOT, child_of, edit, wait_for
from tests.support.released import stored

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/bin")
SLOW_COMPUTER = """
import sys, time
from servoloop.cli import main
from servoloop.formats.policy.file import Policy

def require(policy, robot):
    print("loaded", file=open("loads", "a"), flush=True)
    time.sleep(1.3)

Policy.require = require
sys.exit(main(["agent"]))
"""


@pytest.fixture
def via(tmp_path):
    if not SSHD:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs sshd, from Debian's openssh-server")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    Path("far").mkdir()
    Path("known").write_text(f"[127.0.0.1]:{port} {Path('host.pub').read_text()}")
    Path("sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nAuthorizedKeysFile {tmp_path}/user.pub\n"
        f"PidFile {tmp_path}/pid\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
        f"ForceCommand cd {tmp_path}/far && PYTHONPATH={ROOT} exec {sys.executable} -m $SSH_ORIGINAL_COMMAND\n"
    )
    with subprocess.Popen([SSHD, "-D", "-f", tmp_path / "sshd_config"]) as server:
        try:
            wait_for(Path("pid").exists)
            options = "-F none -o UserKnownHostsFile=known -o BatchMode=yes -i user"
            yield f"ssh {options} -p {port} {getpass.getuser()}@127.0.0.1"
        finally:
            server.terminate()


def far_steps():
    (run,) = Path("far/runs").iterdir()
    return workflows.log(run)["steps"]


def test_steps_and_policies_cross_the_link(cli, rig, trained, via):
    code, result, _ = cli.run("finetune", trained, "--port", rig.port, "--via", via, "--yes", "--robot-seconds", 12)
    assert (code, result["outcome"], result["success_before"]) == (4, "unproven", 1.0)
    assert far_steps() == workflows.log(result["run"])["steps"] == result["steps"] > 300
    assert 6 < result["robot_seconds"] <= 12
    assert rig.board.is_off


@pytest.mark.parametrize("trouble", [signal.SIGKILL, signal.SIGSTOP], ids=["closed", "silent"])
def test_when_the_link_drops_the_robot_stops_and_its_log_is_whole(cli, rig, trained, via, trouble):
    process = cli.start("finetune", trained, "--port", rig.port, "--via", via, "--yes")
    rig.wait_for_writes(30)
    os.kill(child_of(process, "UserKnownHostsFile=known\0"), trouble)
    assert rig.wait_until_off() == "disarmed by the host"
    code, result, _ = cli.finish(process)
    assert code == 3
    assert "the link to the robot's computer" in result["fault"]
    assert wait_for(lambda: far_steps() == rig.board.count(Kind.WRITE))


def test_a_stop_that_the_robot_does_not_confirm_is_told_across_the_link(cli, rig, trained, via):
    process = cli.start("finetune", trained, "--port", rig.port, "--via", via, "--yes")
    rig.wait_for_writes(30)
    rig.board.ignore = lambda frame: frame.kind == Kind.DISARM
    process.send_signal(signal.SIGINT)
    code, result, _ = cli.finish(process)
    assert code == 3
    assert "The stop was not confirmed" in result["fault"]


def test_a_policy_crosses_the_link_once_and_a_slow_computer_has_time_to_load_it(cli, rig, folder):
    edit(folder / "robot.toml", "\nseconds = 6", "\nseconds = 0.1")
    edit(folder / "robot.toml", "\nhold_s = 2", "\nhold_s = 0.1")
    Path("slow.py").write_text(SLOW_COMPUTER)
    options = ("--target", folder, "--port", rig.port, "--via", f"{sys.executable} slow.py", "--yes", "--episodes", 2)
    code, result, _ = cli.run("deploy", stored("furuta.onnx"), *options)
    assert (code, result.get("fault"), result["episodes"]) == (0, None, 2)
    assert Path("loads").read_text() == "loaded\n"
