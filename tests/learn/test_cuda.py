"""These need a GPU, and are skipped without one."""

from pathlib import Path

import pytest
import torch

from servoloop import workflows
from servoloop.export import read_weights
from servoloop.formats.policy.file import Policy
from servoloop.learn.algorithms import ALGORITHMS
from tests.support.envs import PREFIX
from tests.support.training import assert_same_run, quick

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
ON_A_GPU = sorted(set(ALGORITHMS) - {"a3c", "online"})


@pytest.mark.parametrize(
    ("algo", "target"),
    [(algo, f"{PREFIX}Aim-v0") for algo in ON_A_GPU] + [(algo, "CartPole-v1") for algo in ON_A_GPU if algo != "sac"],
)
def test_a_gpu_learns_what_the_cpu_does_and_writes_the_same_kind_of_file(algo, target):
    for device in ("cpu", "cuda"):
        workflows.train(
            target, config=quick(algo), steps=160 if algo in ("sac", "replay-ac") else 1024, device=device, out=device
        )
    workflows.train(target, config="config.toml", steps=16, out="untrained")
    cpu, cuda, untrained = (Policy.load(Path(run, "policy.onnx")) for run in ("cpu", "cuda", "untrained"))
    assert cpu.manifest.fingerprint == cuda.manifest.fingerprint
    weights = [read_weights(each)["head.weight"] for each in (cpu, cuda, untrained)]
    assert (weights[0] - weights[1]).norm() < 0.05 * (weights[0] - weights[2]).norm()


@pytest.mark.parametrize("algo", ["sac", "ppo"])
def test_a_run_on_a_gpu_resumes_exactly_and_opens_with_none(algo, monkeypatch):
    options = {"config": quick(algo, "eval_every = 200"), "device": "cuda"}
    workflows.train("Pendulum-v1", steps=960, out="whole", **options)
    workflows.train("Pendulum-v1", steps=528, out="parts", **options)
    workflows.train("Pendulum-v1", steps=960, out="parts", resume=True)
    assert_same_run("whole", "parts")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert workflows.export("whole", out="again.onnx")["max_error"] < 1e-5
    assert workflows.train("Pendulum-v1", steps=1200, device="cpu", out="whole", resume=True)["steps"] == 1200
