import json
import os
import signal
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from servoloop import workflows
from servoloop.core.errors import Fault, InputError
from servoloop.formats.run import Run
from servoloop.learn.training.evaluations import Evaluations
from servoloop.learn.training.loop import Training
from servoloop.learn.training.policy_files import PolicyFiles
from servoloop.sim.evaluation import Score
from tests.support.commands import edit, wait_for
from tests.support.envs import PREFIX
from tests.support.training import assert_same_run, write_config

SMALL = "actor_widths = [16]\ncritic_widths = [16, 16]\nbatch_size = 32\nwarmup_steps = 128\neval_episodes = 2\n"


def config(text=""):
    return write_config(SMALL + text)


def test_furuta_is_learned_at_the_defaults(trained):
    assert workflows.evaluate(trained / "policy.onnx", episodes=100, seed=7)["success_rate"] >= 0.95


@pytest.mark.parametrize(("name", "value"), [("TimesOut", 2.0), ("Dies", 1.0)])
def test_a_time_limit_bootstraps_and_a_death_does_not(name, value):
    settings = "gamma = 0.5\nreward_size = 1.0\nalpha = 1e-9\nlr = 0.005\ntau = 0.1"
    workflows.train(f"{PREFIX}{name}-v0", config=config(settings), steps=1600, out="run")
    critics = Training.load(Run.open(Path("run")))[0].learner.q.critics
    assert critics(torch.randn(99, 2), torch.zeros(99, 1)).mean().item() == pytest.approx(value, abs=0.1)


@pytest.mark.parametrize("target", ["furuta", "so101", "Hopper-v5"])
def test_stopped_and_resumed_on_any_number_of_cores_equals_uninterrupted(target):
    settings = config("envs = 4\neval_every = 500\nreplay_size = 1000\nupdates_per_step = 0.1")
    workflows.train(target, config=settings, steps=2000, seed=3, out="whole")
    workflows.train(target, config=settings, steps=700, seed=3, threads=2, out="parts")
    workflows.train(target, steps=1300, threads=1, out="parts", resume=True)
    assert workflows.train(target, steps=2000, threads=2, out="parts", resume=True)["steps"] == 2000
    assert_same_run("whole", "parts")
    assert not simulators()


def simulators():
    children = [pid for file in Path("/proc/self/task").glob("*/children") for pid in file.read_text().split()]
    return [int(pid) for pid in children if "subprocess_env" in Path(f"/proc/{pid}/cmdline").read_text()]


def test_a_second_core_that_dies_is_named_and_the_run_resumes(monkeypatch):
    settings = config("envs = 4\neval_every = 200\ncheckpoint_s = 1e-9\neval_share = 9")
    with monkeypatch.context() as patch:
        patch.setattr(PolicyFiles, "keep", lambda *_: os.kill(simulators()[0], signal.SIGKILL))
        with pytest.raises(Fault, match="the simulator died: signal 9"):
            workflows.train("Pendulum-v1", config=settings, steps=400, threads=2, out="parts")
    workflows.train("Pendulum-v1", threads=1, out="parts", resume=True)
    workflows.train("Pendulum-v1", config=settings, steps=400, out="whole")
    assert_same_run("whole", "parts")


def test_an_environment_that_only_this_process_knows_is_refused_a_second_core(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", replace(gymnasium.spec("Pendulum-v1"), id="Mine-v0"))
    with pytest.raises(InputError, match="module:Env-v0, or use one thread"):
        workflows.train("Mine-v0", steps=16, threads=2, out="run")
    assert not Path("run").exists()


def test_under_a_budget_evaluations_keep_to_their_share():
    workflows.train("Pendulum-v1", config=config("eval_every = 160\neval_share = 0.5"), steps=1800, out="run")
    assert [line["steps"] for line in Run.open(Path("run")).metric_lines()] == [160, 960, 1760, 1808]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_loses_nothing_that_resuming_cannot_redo(cli, number):
    arguments = ("train", "Pendulum-v1", "--config", config("eval_every = 800\ncheckpoint_s = 0.3"), "--steps", 4000)
    process = cli.start(*arguments, "--out", "parts")
    wait_for(Path("parts/policy.onnx").exists)
    process.send_signal(number)
    if number == signal.SIGINT:
        code, result, _ = cli.finish(process)
        assert code == 130
        assert 800 <= result["steps"] == Training.load(Run.open(Path("parts")))[0].collector.steps < 4000
    process.wait()
    workflows.train("Pendulum-v1", out="parts", resume=True)
    workflows.train("Pendulum-v1", config="config.toml", steps=4000, out="whole")
    assert_same_run("whole", "parts")


def test_the_best_evaluated_policy_is_kept_not_the_last(monkeypatch):
    scores = iter([1.0, 1.0, 5.0, 1.0, 5.0, 3.0])
    monkeypatch.setattr(Evaluations, "_score", lambda *_: Score(next(scores), 0.0, None))
    workflows.train("Pendulum-v1", config=config("eval_every = 160"), steps=160, out="first")
    workflows.train("Pendulum-v1", config="config.toml", steps=320, out="second")
    assert workflows.train("Pendulum-v1", config="config.toml", steps=480, out="run")["return_mean"] == 5.0
    first, second, kept = (Path(run, "policy.onnx").read_bytes() for run in ("first", "second", "run"))
    assert kept == second != first


def test_the_result_and_the_progress_show_the_last_evaluation_beside_the_best(monkeypatch, capsys):
    scores = iter([Score(5.0, 0.0, 0.5), Score(2.0, 0.0, 0.25), Score(-7.0, 0.0, 0.0)])
    monkeypatch.setattr(Evaluations, "_score", lambda *_: next(scores))
    result = workflows.train("Pendulum-v1", config=config("eval_every = 160"), steps=400, out="run")
    assert [line.partition(" s, ")[2] for line in capsys.readouterr().err.splitlines()] == [
        "160 steps: return 5.0, success 50%",
        "320 steps: return 2.0, success 25% (best: return 5.0, success 50%)",
        "400 steps: return -7.0, success 0% (best: return 5.0, success 50%)",
    ]
    for shown in (result, workflows.train("Pendulum-v1", out="run", resume=True)):
        assert (shown["return_mean"], shown["success_rate"]) == (5.0, 0.5)
        assert (shown["last_return_mean"], shown["last_success_rate"]) == (-7.0, 0.0)


@pytest.mark.parametrize("target", ["furuta", "Pendulum-v1"])
def test_resuming_writes_the_kept_policy_again_if_it_is_missing_cut_or_another(target, monkeypatch):
    score, bonuses = Evaluations._score, iter([0.0, 1e6])
    monkeypatch.setattr(Evaluations, "_score", lambda *given: replace(score(*given), return_mean=next(bonuses, 0.0)))
    workflows.train(target, config=config("envs = 4"), steps=8, seed=1, out="other")
    workflows.train(target, config=config("envs = 4\neval_every = 100\neval_share = 99"), steps=200, out="run")
    path = Path("run/policy.onnx")
    whole = path.read_bytes()
    for damaged in (None, b"", whole[: len(whole) // 2], Path("other/policy.onnx").read_bytes()):
        path.unlink() if damaged is None else path.write_bytes(damaged)
        result = workflows.train(target, out="run", resume=True)
        assert (result["steps"], result["return_mean"]) == (200, 1e6)
        assert Path(result["policy"]).read_bytes() == whole


def test_a_nan_stops_training_at_once_and_the_last_good_checkpoint_stays():
    with pytest.raises(Fault, match="Poisoned-v0 returned a NaN or infinite reward") as raised:
        workflows.train(f"{PREFIX}Poisoned-v0", config=config("envs = 2\ncheckpoint_s = 0.05"), steps=9999, out="run")
    assert raised.value.result["steps"] == 598
    assert all(np.isfinite(array).all() for array in load_file("run/checkpoint.safetensors").values())


@pytest.mark.parametrize(("name", "text", "steps"), [("TimesOut", "", 1), ("Dies", "", 3), ("Dies", "n_step = 2", 2)])
def test_targets_span_three_steps_only_where_episodes_terminate(name, text, steps):
    workflows.train(f"{PREFIX}{name}-v0", config=config(text), steps=32, out="run")
    assert Training.load(Run.open(Path("run")))[0].learner.n_step == steps


def test_only_observations_that_flicker_are_made_quiet():
    workflows.train(f"{PREFIX}Touching-v0", config=config("n_step = 1\nenvs = 64"), steps=256, out="run")
    sizes = Training.load(Run.open(Path("run")))[0].learner.actor.obs_scale * torch.tensor([1, 50, 1, 1])
    # A dense signal; a spike near 50 in a tenth of the steps; a flag that holds through an eighth of the episodes; a
    # flag that is on in a tenth of the steps.
    assert sizes.tolist() == pytest.approx([1, 0.04, 3, 3.3], rel=0.35)


def test_a_diverging_loss_is_named():
    with pytest.raises(Fault, match="loss became NaN"):
        workflows.train("Pendulum-v1", config=config("lr = 1e30"), steps=999, out="run")


def test_bf16_trains_and_exports():
    workflows.train("Pendulum-v1", config=config('precision = "fp32"'), steps=256, out="fp32")
    workflows.train("Pendulum-v1", config=config('precision = "bf16"'), steps=256, out="run")
    exact, rounded = (Training.load(Run.open(Path(run)))[0] for run in ("fp32", "run"))
    untrained = Training(exact.target, exact.settings)
    exact, rounded, untrained = (each.learner.actor.head.weight for each in (exact, rounded, untrained))
    assert 0 < (rounded - exact).norm() < 0.5 * (exact - untrained).norm()
    assert workflows.export("run", out="policy.onnx")["max_error"] < 1e-5


def test_settings_come_from_defaults_then_robot_then_config_then_flags(folder):
    edit(folder / "robot.toml", "gamma = 0.985", "gamma = 0.9\nseed = 1\neval_every = 2")
    workflows.train(folder, config=config("seed = 2\neval_every = 40\nsteps = 99"), steps=32, out="run")
    record = json.loads(Path("run/run.json").read_text())
    chosen = {key: record["settings"][key] for key in ("alpha", "gamma", "eval_every", "seed", "steps")}
    assert chosen == {"alpha": 0.02, "gamma": 0.9, "eval_every": 40, "seed": 2, "steps": 32}
    release, _, _ = torch.__version__.partition("+")  # A wheel from PyPI has no "+cu124" in its own version.
    assert record["versions"]["torch"] in (torch.__version__, release)
    assert Path("run/robot/task.py").read_bytes() == (folder / "task.py").read_bytes()


@pytest.mark.parametrize(
    ("target", "text", "words"),
    [
        ("furuta", "gama = 0.9", 'config.toml: unknown key "gama". Did you mean "gamma"'),
        ("furuta", 'lr = "1e-3"', "config.toml: \"lr\" is '1e-3', but it should be a valid number"),
        ("furuta", "envs = 2.5", 'config.toml: "envs" is 2.5'),
        ("furuta", 'algo = "sca"', 'config.toml: unknown algorithm "sca". Did you mean "sac"'),
        ("furuto", "", 'Did you mean "furuta"'),
        (f"{PREFIX}Unbounded-v0", "", "unsupported action space"),
        ("CartPole-v1", 'algo = "sac"', "unsupported action space"),
        ("furuta", 'device = "gpu"', '"device" is .gpu.'),
    ],
)
def test_bad_input_is_refused_before_a_run_is_made(target, text, words):
    with pytest.raises(InputError, match=words):
        workflows.train(target, config=config(text), out="run")
    assert not Path("run").exists()


def test_cuda_with_no_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match='torch cannot use the device "cuda"'):
        workflows.train("furuta", device="CUDA", out="run")
    assert not Path("run").exists()


def test_resuming_refuses_other_settings_and_a_cut_checkpoint():
    workflows.train("Pendulum-v1", config=config(), steps=16, out="run")
    with pytest.raises(InputError, match="seed = 0"):
        workflows.train("Pendulum-v1", seed=1, out="run", resume=True)
    checkpoint = Path("run/checkpoint.safetensors")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    with pytest.raises(InputError, match="cut or damaged"):
        workflows.train("Pendulum-v1", out="run", resume=True)
