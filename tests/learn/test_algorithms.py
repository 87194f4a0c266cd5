"""Every algorithm through the same commands."""

import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.learn.algorithms import ALGORITHMS
from servoloop.learn.algorithms.a3c import A3c
from servoloop.learn.training import loop
from servoloop.learn.training.loop import Training
from tests.support.commands import ROOT, child_of, has_ended, wait_for
from tests.support.envs import PREFIX
from tests.support.training import assert_same_run, quick, write_config

CONFIGS = sorted((ROOT / "configs").glob("*.toml"))


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_each_config_loads_and_moves_the_actor(path):
    small = {"warmup_steps": 32, "rollout_steps": 4, "eval_episodes": 1}
    text = path.read_text()
    algo = next(name for name in ALGORITHMS if f'algo = "{name}"' in text)
    lines = [line for line in text.splitlines() if line.partition(" =")[0] not in small]
    lines += [f"{key} = {value}" for key, value in small.items() if key in ALGORITHMS[algo].settings.model_fields]
    workflows.train(f"{PREFIX}Aim-v0", config=write_config("\n".join(lines)), steps=256, out="run")
    training, _ = Training.load(Run.open(Path("run")))
    untrained = Training(training.target, training.settings).learner.actor
    assert not torch.equal(training.learner.actor.head.weight, untrained.head.weight)


def test_every_algorithm_has_a_config():
    assert set(ALGORITHMS) <= {path.stem for path in CONFIGS}


@pytest.mark.parametrize("algo", sorted(set(ALGORITHMS) - {"sac", "a3c"}))
def test_each_resumes_exactly_with_discrete_actions_and_exports_them(algo):
    steps = 400 if algo == "online" else 960
    workflows.train("CartPole-v1", config=quick(algo, "eval_every = 200"), steps=steps, out="whole")
    workflows.train("CartPole-v1", config="config.toml", steps=steps // 2 + 48, out="parts")
    workflows.train("CartPole-v1", steps=steps, out="parts", resume=True)
    assert_same_run("whole", "parts")
    action = Policy.load(Path("whole/policy.onnx")).act(np.zeros((3, 4), np.float32))
    assert (action.shape, action.dtype) == ((3,), np.int64)


def test_the_evaluation_at_a_stop_has_no_say_in_the_resumed_runs_policy():
    settings = quick("a2c", "lr = 0.05")
    for seed in range(3):
        workflows.train("CartPole-v1", config=settings, seed=seed, steps=1536, out=f"whole{seed}")
        workflows.train("CartPole-v1", config=settings, seed=seed, steps=1024, out=f"parts{seed}")
        workflows.train("CartPole-v1", steps=1536, out=f"parts{seed}", resume=True)
        assert_same_run(f"whole{seed}", f"parts{seed}")


@pytest.mark.parametrize("algo", sorted(set(ALGORITHMS) - {"a3c"}))
def test_each_finds_the_best_action(algo):
    steps = {"online": 1000, "sac": 1500, "replay-ac": 1500, "a2c": 15_000}.get(algo, 5000)
    result = workflows.train(f"{PREFIX}Aim-v0", config=quick(algo, "gamma = 0.5"), steps=steps, out="run")
    assert result["return_mean"] > -0.4  # Doing nothing earns −2.5.


@pytest.mark.parametrize(("name", "bootstraps"), [("TimesOut", True), ("Dies", False)])
@pytest.mark.parametrize("algo", ["a2c", "online"])
def test_v_bootstraps_a_time_limit_and_not_a_death(algo, name, bootstraps):
    more = "gamma = 0.5\n" + ("critic_lr = 0.02\nrollout_steps = 2" if algo == "a2c" else "")
    workflows.train(f"{PREFIX}{name}-v0", config=quick(algo, more), steps=6000 if algo == "a2c" else 500, out="run")
    learner = Training.load(Run.open(Path("run")))[0].learner
    value = learner.critic(torch.randn(200, 2)).mean().item() / learner.return_scale.scale
    assert (value > 1.5) if bootstraps else (0.7 < value < 1.15)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('algo = "reinforce"\nestimator = "gae"', "Monte Carlo method"),
        ('algo = "reinforce"\nestimator = "whole-return"\ndiscount_weighting = true', "count it twice"),
        ('algo = "reinforce"\nbaseline = "none"\nnetworks = "shared"', "no critic"),
        ('algo = "reinforce"\nbaseline = "average"\nenvs = 1', "other rollouts"),
        ('algo = "a2c"\nestimator = "whole-return"', "whole episodes"),
        ('algo = "ppo"\nbaseline = "action"', "needs a Q critic"),
        ('algo = "qprop"\nbaseline = "state"', "would be a2c"),
        ('algo = "online"\nenvs = 4', "one stream"),
        ('algo = "online"\ndevice = "cuda"', "For a GPU, use a2c"),
        ('algo = "a3c"\ndevice = "cuda"', "For a GPU, use a2c"),
        ('algo = "ppo"\nn_step = 3', "would have no effect"),
        ('algo = "sac"\nestimator = "gae"', '"estimator" does not apply to sac'),
    ],
)
def test_a_senseless_mix_is_refused_with_the_reason(text, reason):
    with pytest.raises(InputError, match=rf"config\.toml.*{reason}"):
        workflows.train("Pendulum-v1", config=write_config(text))


@pytest.mark.parametrize("victim", ["worker", "parent"])
def test_a3c_learns_and_a_killed_process_leaves_a_checkpoint_and_no_other(cli, victim):
    settings = quick("a3c", "gamma = 0.5\neval_every = 8000\ncheckpoint_s = 0.1")
    process = cli.start("train", f"{PREFIX}Aim-v0", "--config", settings, "--seconds", 200, "--out", "run")
    wait_for(Path("run/policy.onnx").exists)
    workers = [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]
    assert len(workers) == 2
    os.kill(child_of(process, "a3c_worker") if victim == "worker" else process.pid, signal.SIGKILL)
    wait_for(lambda: all(map(has_ended, workers)))
    if victim == "worker":
        code, result, _ = cli.finish(process)
        assert (code, result["return_mean"] > -0.4) == (3, True)
        assert "a3c worker 0 died: signal 9" in result["fault"]
        resumed = workflows.train(f"{PREFIX}Aim-v0", steps=result["steps"] + 500, out="run", resume=True)
        assert result["steps"] + 500 <= resumed["steps"] <= result["steps"] + 500 + 256


def test_a3cs_seconds_begin_once_its_workers_are_ready(monkeypatch):
    start = A3c.start

    def start_for_an_hour(learner):
        start(learner)
        monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 3600))

    monkeypatch.setattr(A3c, "start", start_for_an_hour)
    result = workflows.train(f"{PREFIX}Aim-v0", config=quick("a3c", "workers = 1"), steps=2000, seconds=600)
    assert result["steps"] >= 2000


def test_a_resumed_run_says_when_its_budget_is_already_spent(capsys):
    workflows.train("Pendulum-v1", steps=64, out="run")
    assert workflows.train("Pendulum-v1", steps=32, out="run", resume=True)["steps"] == 64
    assert "64 steps" in capsys.readouterr().err.partition("already spent")[2]


def test_policy_evaluation_recovers_a_known_value():
    """Five steps that pay 1 each: the returns depend on the age alone, and V can be exact."""
    workflows.train(f"{PREFIX}Lopsided-v0", steps=16, out="run")
    result = workflows.evaluate("run/policy.onnx", value=True, gamma=0.9, episodes=100)
    assert result["value_return_std"] == pytest.approx(np.std([(1 - 0.9**left) / 0.1 for left in range(1, 6)]))
    assert [each["rmse"] < 0.05 for each in result["value"].values()] == [True, True]
