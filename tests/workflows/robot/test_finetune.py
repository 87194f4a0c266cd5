"""Fine-tuning with real processes."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.formats.log import Log
from servoloop.formats.run import Run
from servoloop.hardware.link.frames import Kind
from servoloop.robots import find_target
from tests.support.commands import ROOT, child_of, edit, has_ended, sockets_of, wait_for
from tests.support.training import write_config


def test_killed_it_leaves_no_process_and_resumes_with_every_step_and_new_policies_reach_the_loop(cli, rig, trained):
    settings = write_config("twin = false\nrobot_seconds = 35")
    arguments = ("finetune", trained, "--port", rig.port, "--yes", "--config", settings, "--out", "out")
    process = cli.start(*arguments)
    wait_for(lambda: rig.board.count(Kind.ARM) == 2)
    helpers = [child_of(process, name) for name in ("learner_process", "recorder", "watchdog")]
    assert [(has_ended(pid), sockets_of(pid)) for pid in (process.pid, *helpers)] == [(False, set())] * 4
    process.kill()
    assert rig.wait_until_off() == "disarmed by the host"
    wait_for(lambda: all(map(has_ended, helpers)))
    log = Log(Path("out/log.sqlite"))
    kept = log.steps().column("time_s").tolist()

    code, result, _ = cli.run(*arguments, "--resume")
    assert (code, result["outcome"], result["fault"]) == (4, "unproven", None)
    assert 22 < result["robot_seconds"] <= 35
    assert log.steps().column("time_s").tolist()[: len(kept)] == kept
    first, second, *_ = log.episodes()
    assert (first.phase, first.version, second.phase) == ("policy", 0, "explore")
    assert log.last_version() > 0
    # So few trials can prove no new policy, and the result is that of the start's trials in both parts of the run.
    assert Path("out/policy.onnx").read_bytes() == (trained / "policy.onnx").read_bytes()
    returns = [each.total_reward for each in log.episodes() if (each.version, each.phase) == (0, "policy")]
    assert (result["trials"], result["return_after"]) == (len(returns), pytest.approx(sum(returns) / len(returns)))
    assert workflows.export("out", out="best.onnx")["max_error"] < 1e-5


def test_a_run_that_fails_every_episode_says_so(cli, trained):
    code, result, _ = cli.run("finetune", trained, "--port", "emulator:worn-out", "--robot-seconds", 14, "--out", "out")
    assert (code, result["outcome"], result["fault"]) == (4, "failed", None)
    assert (result["success_after"], result["success_after_interval"]) == (0, [0, 0.793])
    assert json.loads(Path("out/result.json").read_text())["outcome"] == "failed"


def test_a_frozen_learner_does_not_stall_the_loop_and_a_dead_one_stops_it(cli, rig, trained):
    process = cli.start("finetune", trained, "--port", rig.port, "--yes", "--out", "out")
    rig.wait_for_writes(1)
    learner = child_of(process, "learner_process")
    os.kill(learner, signal.SIGSTOP)
    rig.wait_for_writes(150)
    os.kill(learner, signal.SIGKILL)
    code, result, _ = cli.finish(process)
    assert (code, result["fault"]) == (3, "the learner died: signal 9")
    assert rig.board.events == ["armed", "disarmed by the host"]
    assert Path("out/policy.onnx").read_bytes() == (trained / "policy.onnx").read_bytes()


def test_nothing_stored_is_pickled_and_no_port_is_opened():
    imports = r"^\s*(import|from) (\w*pickle|socket|multiprocessing)\b"
    calls = r"torch\.(save|load)\(|allow_pickle|pickle\.(load|Unpickler)|\breceive_target\("
    forbidden = re.compile(f"{imports}|{calls}", re.M)
    found = [
        (path.name, each[0].strip())
        for path in (ROOT / "servoloop").rglob("*.py")
        for each in forbidden.finditer(path.read_text())
    ]
    assert sorted(found) == [
        # An environment's function may be a closure. It goes to our own children, in a private temporary folder.
        ("film.py", "receive_target("),
        ("gym_making.py", "import cloudpickle"),
        ("gym_making.py", "import pickle"),
        ("gym_making.py", "pickle.load"),
        ("gym_making.py", "receive_target("),
        ("handover.py", "receive_target("),
        ("ray_pool.py", "import socket"),  # `sweep` knocks at the address that it is given.
    ]


def test_bad_input_is_refused_before_anything_starts(trained, folder):
    edit(folder / "task.py", "up**3 * centred", "up**4 * centred")
    Path("alone.onnx").write_bytes((trained / "policy.onnx").read_bytes())
    workflows.init("weaker", like="furuta")
    edit(Path("weaker/robot.toml"), "max = 5", "max = 1")
    for command in ("finetune", "sweep"):
        Run.create(Path(command), command, find_target("furuta"), {})
    for call, words in [
        (lambda: workflows.finetune("sweep", port="emulator"), "is a sweep"),
        (
            lambda: workflows.finetune(trained, port="emulator", out="finetune", resume=True, target=folder),
            "own task",
        ),
        (lambda: workflows.finetune(trained, port="emulator", out="finetune", resume=True, target="weaker"), "differs"),
        (lambda: workflows.finetune(trained / "policy.onnx", port="emulator", target="furuta"), "neither a run"),
        (lambda: workflows.finetune("nowhere", port="emulator"), "neither a run"),
        (lambda: workflows.finetune(trained, port="emulator", algo="ppo"), "'sac' or 'online'"),
        (lambda: workflows.finetune(trained, port="emulator", data=[trained]), "log.sqlite is missing"),
        (lambda: workflows.finetune(trained, port="emulator", target="so101"), "does not fit"),
        (lambda: workflows.deploy("alone.onnx", port="emulator", learn=True), "needs the critics"),
    ]:
        with pytest.raises(InputError, match=words):
            call()
    assert not Path("runs").exists()
