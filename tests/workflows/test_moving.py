"""A run that is renamed while a command is writing it loses nothing."""

import signal
from pathlib import Path

from servoloop import workflows
from servoloop.formats.log import Log
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.learn.training.checkpoint import load_checkpoint
from tests.support.commands import child_of, wait_for
from tests.support.released import stored


def assert_whole_at(name, result):
    assert Path(result["run"]) == Path(name).resolve()
    assert Run.open(Path(name)).result()["steps"] == result["steps"]
    assert not Path("run").exists()


def has_steps():
    return Path("run/log.sqlite").exists() and Log(Path("run/log.sqlite")).count()


def test_deploy_records_on_and_shows_where_its_run_went(cli):
    deploying = cli.start("deploy", stored("furuta.onnx"), "--port", "emulator", "--shadow", "--out", "run")
    so_far = wait_for(has_steps)
    Path("run").rename("moved")
    wait_for(lambda: Log(Path("moved/log.sqlite")).count() > so_far + 20)
    deploying.send_signal(signal.SIGINT)
    code, result, _ = cli.finish(deploying)
    assert code == 130
    assert_whole_at("moved", result)
    assert workflows.log("moved")["steps"] == result["steps"]
    assert [path.name for path in Path("moved").glob("log*")] == ["log.sqlite"]


def test_a_resumed_train_goes_on_with_its_robot_and_saves(monkeypatch):
    run, metric_lines = stored("train-sac", "run"), Run.metric_lines

    def then_move(self):
        lines = metric_lines(self)
        if run.exists():
            run.rename("moved")
        return lines

    monkeypatch.setattr(Run, "metric_lines", then_move)
    result = workflows.train("furuta", steps=450, tensorboard=True, out="run", resume=True)
    assert_whole_at("moved", result)
    assert load_checkpoint(Path("moved/checkpoint.safetensors"))["collector"]["steps"] == result["steps"] == 450
    assert Run.open(Path("moved")).metric_lines()[-1]["steps"] == 450
    Policy.load(Path(result["policy"]))


def test_finetune_and_its_learner_go_on(cli):
    tuning = cli.start("finetune", stored("train-sac"), "--port", "emulator", "--robot-seconds", 3, "--out", "run")
    wait_for(lambda: child_of(tuning, "learner_process"), within_s=120)
    Path("run").rename("starting")
    wait_for(lambda: tuning.poll() is not None or Log(Path("starting/log.sqlite")).count(), within_s=120)
    Path("starting").rename("moved")
    Path("moved/checkpoint.safetensors").unlink()
    _, result, _ = cli.finish(tuning)
    assert result["fault"] is None
    assert_whole_at("moved", result)
    assert workflows.log("moved")["steps"] == result["steps"]
    assert "learner" in load_checkpoint(Path("moved/checkpoint.safetensors"))
    Policy.load(Path(result["policy"]))
