import os
import re
import signal
from pathlib import Path

import numpy as np
import torch

from servoloop import workflows
from servoloop.controller.finetune_settings import FinetuneSettings
from servoloop.controller.log import Log, LogWriter
from servoloop.controller.policy import Policy
from servoloop.core.run import Run
from servoloop.core.steps import columns
from servoloop.hardware.link_frames import Kind
from servoloop.learn.adaptation import Adaptation
from tests.support.commands import ROOT, child_of, has_ended, wait_for
from tests.support.rigs import Bench


def sockets(pid):
    return [link for link in map(os.readlink, Path(f"/proc/{pid}/fd").iterdir()) if link.startswith("socket")]


def test_the_learner_hands_policies_to_the_loop_and_the_run_resumes(cli, trained):
    arguments = ("finetune", trained, "--port", "emulator:worn", "--out", "out")
    code, first, _ = cli.run(*arguments, "--robot-seconds", 20)
    assert (code, first["fault"]) == (0, None)
    assert first["robot_seconds"] <= 20
    code, result, _ = cli.run(*arguments, "--robot-seconds", 36, "--resume")
    episodes = Log(Path("out/log.sqlite")).episodes()
    assert code == 0
    assert first["robot_seconds"] < result["robot_seconds"] <= 36
    assert result["return_after"] >= result["return_before"]
    assert [each.phase for each in episodes[:3]] == ["policy", "policy", "explore"]
    assert episodes[-1].version > 0
    assert workflows.export("out", out="best.onnx")["max_error"] < 1e-5


def test_a_frozen_learner_does_not_stall_the_loop_and_a_dead_one_stops_it(cli, rig, trained):
    process = cli.start("finetune", trained, "--port", rig.port, "--yes", "--out", "out")
    rig.wait_for_writes(1)
    learner = child_of(process, "adaptation")
    assert sockets(process.pid) == sockets(learner) == sockets(child_of(process, "recorder")) == []
    os.kill(learner, signal.SIGSTOP)
    wait_for(lambda: rig.board.count(Kind.ARM) == 2)
    os.kill(learner, signal.SIGKILL)
    code, result, _ = cli.finish(process)
    assert (code, result["fault"]) == (3, "the learner died: signal 9")
    assert set(rig.board.events) == {"armed", "disarmed by the host"}
    assert rig.board.is_off
    assert Path("out/policy.onnx").read_bytes() == (trained / "policy.onnx").read_bytes()


def test_sigkill_leaves_no_learner_behind(cli, rig, trained):
    process = cli.start("finetune", trained, "--port", rig.port, "--yes")
    rig.wait_for_writes(20)
    learner = child_of(process, "adaptation")
    process.kill()
    assert rig.wait_until_off() == "disarmed by the watchdog"
    wait_for(lambda: has_ended(learner))


def test_nothing_is_pickled_and_no_port_is_opened():
    forbidden = re.compile(
        r"^\s*(import|from) (pickle|socket|multiprocessing)\b|torch\.(save|load)\(|allow_pickle", re.M
    )
    assert [path.name for path in (ROOT / "servoloop").rglob("*.py") if forbidden.search(path.read_text())] == []


def test_steps_reach_replay_once_each_however_they_arrive_and_a_roll_back_restores_the_actor(furuta, trained, policy):
    source, settings = Run.open(trained), FinetuneSettings()
    run = Run.create(Path("run"), "finetune", source.target(), settings.model_dump())
    run.policy.write_bytes(policy.data)
    adaptation, writer = Adaptation(source, run, settings), LogWriter(run.log, columns(furuta))
    bench = Bench(furuta, link={"damage": 0.05})
    bench.episode(policy.act)
    for start in range(0, len(bench.rows), 7):
        writer.append([row.cells() for row in bench.rows[start : start + 7]])
        adaptation.read(Log(run.log))
    whole, stored = bench.steps().transitions(furuta), adaptation.real.state()
    np.testing.assert_array_equal(stored["obs"], whole.obs)
    np.testing.assert_array_equal(stored["cut"], whole.cut)
    np.testing.assert_allclose(5 * stored["action"], whole.proposed, atol=1e-6)

    scale = adaptation.training.learner.actor.obs_scale.clone()
    assert all(adaptation.update() for _ in range(50))
    assert torch.equal(adaptation.training.learner.actor.obs_scale, scale)
    assert not np.array_equal(Policy(adaptation.export(), "").act(whole.obs), policy.act(whole.obs))
    adaptation.adopt(policy)
    np.testing.assert_array_equal(Policy(adaptation.export(), "").act(whole.obs), policy.act(whole.obs))
