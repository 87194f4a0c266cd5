"""`--view` as a user meets it: with no screen, and on a virtual one of the test's own."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.hardware.link.frames import Kind
from tests.support.commands import child_of, has_ended, wait_for
from tests.support.released import stored


@pytest.fixture
def screen(monkeypatch):
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Debian's xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "240x180x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            monkeypatch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
            monkeypatch.setenv("LP_NUM_THREADS", "0")  # Software rendering would take every core.
            monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
            yield
        finally:
            server.terminate()


def test_with_no_screen_it_is_refused_before_the_robot_is_touched(rig, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    policy = stored("furuta.onnx")
    with pytest.raises(InputError, match=r"needs a screen.*--gif"):
        workflows.evaluate(policy, view=True)
    with pytest.raises(InputError, match=r"needs a screen.*--via"):
        workflows.deploy(policy, port=rig.port, yes=True, view=True, out="run")
    assert not rig.board.count(Kind.READ) and not Path("run").exists()


def test_a_screen_that_does_not_open_is_refused_before_the_robot_is_armed(cli, rig, monkeypatch):
    monkeypatch.setenv("DISPLAY", "nonsense")  # With no colon it names no server.
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    refusal = cli.refusal("deploy", stored("furuta.onnx"), "--port", rig.port, "--yes", "--view", "--out", "run")
    assert "cannot open a window" in refusal and "b'" not in refusal
    assert not rig.board.count(Kind.ARM) and not Path("run").exists()


def test_keys_in_the_real_viewer_push_the_robot_and_finish(cli, screen):
    run = stored("deploy-so101")
    spec = run / "robot" / "robot.toml"
    spec.write_text(
        re.sub(r"(?m)^hold_s = .*", "hold_s = 0.1", re.sub(r"(?m)^seconds = .*", "seconds = 0.4", spec.read_text()))
    )
    process = cli.start("eval", run / "policy.onnx", "--view")
    assert process.stderr.readline().startswith("episode 1: return")
    subprocess.run(["xdotool", "mousemove", "80", "60", "key", "space", "w"], check=True)
    wait_for(lambda: "disturbed" in process.stderr.readline())
    subprocess.run(["xdotool", "key", "x"], check=True)
    code, result, _ = cli.finish(process)
    assert code == 0 and 0 < result["disturbed_episodes"] < result["episodes"]


@pytest.mark.parametrize("trouble", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "dead"])
def test_the_robot_goes_on_without_its_mirror_which_never_outlives_it(cli, rig, screen, trouble):
    process = cli.start("deploy", stored("furuta.onnx"), "--port", rig.port, "--yes", "--view")
    wait_for(lambda: rig.board.count(Kind.WRITE) or process.poll(), within_s=150)  # The window opens first.
    mirror = child_of(process, "view.mirror")
    assert "libmujoco" in Path(f"/proc/{mirror}/maps").read_text()
    assert "mujoco" not in Path(f"/proc/{process.pid}/maps").read_text()
    os.kill(mirror, trouble)
    rig.wait_for_writes(rig.board.count(Kind.WRITE) + 25)
    if trouble == signal.SIGSTOP:
        process.kill()
        wait_for(lambda: has_ended(mirror))
    else:
        process.send_signal(signal.SIGINT)
        code, result, stderr = cli.finish(process)
        assert (code, result["fault"]) == (130, None) and "The robot goes on" in stderr
