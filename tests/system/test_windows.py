"""With what Windows lacks taken away, the simulation's side works, and the robot's side says that it cannot."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.commands import child_environment, has_ended, wait_for
from tests.support.released import stored
from tests.system.test_child import HELPER

pytestmark = pytest.mark.usefixtures("on_windows")


def start(program):
    command = [sys.executable, "-c", textwrap.dedent(program)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=child_environment())


def result_of(program):
    with start(program) as process:
        printed = process.stdout.read()
    assert process.returncode == 0
    return json.loads(printed)


def test_a_robot_is_made_checked_trained_on_two_cores_resumed_exported_scored_and_reported():
    stored("deploy-furuta")
    Path("brief.toml").write_text("eval_episodes = 1\nenvs = 2\n")
    results = result_of("""
        import json
        from servoloop import workflows

        workflows.init("mine", like="furuta")
        checked = workflows.check("mine")
        workflows.train("mine", steps=8, threads=2, config="brief.toml", out="run")
        trained = workflows.train("mine", steps=16, threads=1, out="run", resume=True)
        exported = workflows.export("run", out="mine.onnx")
        scored = workflows.evaluate("mine.onnx", target="mine", episodes=1)
        workflows.report("run", out="report.html")
        logged = workflows.log("deploy-furuta", csv="steps.csv")
        print(json.dumps([checked["problems"], trained["steps"], exported["max_error"], scored["episodes"], logged]))
    """)
    problems, steps, error, episodes, logged = results
    assert (problems, steps, episodes) == ([], 16, 1) and error < 1e-5
    assert len(Path("steps.csv").read_text().splitlines()) == 1 + logged["steps"]
    assert "An animation of one episode" in Path("report.html").read_text()


def test_each_way_to_a_robot_is_refused_in_one_line(cli):
    assert "`deploy` needs Linux or macOS" in cli.refusal("deploy", stored("furuta.onnx"), "--port", "COM3", "--yes")
    refusals = result_of("""
        import json
        from servoloop import workflows as w
        from servoloop.core.errors import InputError
        from servoloop.workflows.embedding import running
        from servoloop.workflows.real_env import RealRobotEnv

        calls = [w.demo, w.agent, lambda: w.emulate("furuta"), lambda: w.record("so101", port="COM3", leader="COM4")]
        for command in (w.finetune, w.doctor, w.calibrate, w.calibrate_camera):
            calls.append(lambda command=command: command("furuta", port="COM3"))
        calls.append(RealRobotEnv("furuta", "COM3").reset)
        calls.append(lambda: running("furuta.onnx", "COM3").__enter__())
        refusals = []
        for call in calls:
            try:
                call()
            except InputError as error:
                refusals.append(str(error))
        print(json.dumps(refusals))
    """)
    assert ["needs Linux or macOS" in each for each in refusals] == 10 * [True]
    assert not Path("runs").exists()


@pytest.mark.parametrize("starts_in_s", [0, 100])
def test_a_killed_command_frees_its_folder_and_leaves_no_helper(starts_in_s):
    Path("helper.py").write_text(HELPER)
    lock = """
        from contextlib import ExitStack
        from pathlib import Path
        from servoloop.system.files.lock import lock_folder
        lock_folder(Path(), 0.05, until := ExitStack())
    """
    help_and_wait = f"""
        import time
        from servoloop.system.child import Child
        from servoloop.system.signals import StopRequest
        child = Child("helper", "helper", "{starts_in_s}")
        {starts_in_s} or child.wait_until_ready(StopRequest())
        child.send("one")
        print(child.process.pid, flush=True)
        time.sleep(100)
    """
    second = [sys.executable, "-c", textwrap.dedent(lock)]
    with start(lock + help_and_wait) as first:
        try:
            helper = int(first.stdout.readline())
            assert b"in use by another" in subprocess.run(second, capture_output=True, env=child_environment()).stderr
        finally:
            first.kill()
    wait_for(lambda: has_ended(helper), within_s=10)
    assert subprocess.run(second, env=child_environment()).returncode == 0
    assert [path.read_text() for path in Path().glob("heard")] == ([] if starts_in_s else ["one"])
