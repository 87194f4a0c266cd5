import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.export import read_weights
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.learn.saved import restore_module
from servoloop.learn.training.loop import Training
from servoloop.sim.evaluation import score
from tests.support.envs import PREFIX


def test_onnx_and_torch_agree_on_real_observations_and_in_return(trained, policy):
    training, _ = Training.load(Run.open(trained))
    actor, obs = training.learner.actor, training.collector.seen
    restore_module(actor, training.policies.kept["actor"])

    @torch.no_grad()
    def in_torch(obs):
        return 5 * actor.greedy(torch.from_numpy(obs)).numpy()

    assert actor.obs_scale.min() < 0.5
    assert np.abs(policy.act(obs) - in_torch(obs)).max() < 1e-5
    scores = [score(training.target, act, 16, seed=3) for act in (policy.act, in_torch)]
    assert scores[0].return_mean == pytest.approx(scores[1].return_mean, rel=2e-3)
    torch.testing.assert_close(read_weights(policy), dict(actor.state_dict()), rtol=0, atol=0)


def test_actions_are_in_the_targets_units_and_bounds():
    workflows.train(f"{PREFIX}Lopsided-v0", steps=64, out="run")
    training, _ = Training.load(Run.open(Path("run")))
    actor, obs = training.learner.actor, training.collector.seen
    for bias, expected in [
        (0, [1.5, 0]),
        (0.5, [1.5 + 1.5 * np.tanh(0.5), 0.4 * np.tanh(0.5)]),
        (99, [3, 0.4]),
        (-99, [0, -0.4]),
    ]:
        head = {"head.weight": 0 * actor.head.weight, "head.bias": torch.full((2,), float(bias))}
        actions = Policy(training.policies.export(actor.state_dict() | head).data, "").act(obs)
        np.testing.assert_allclose(actions, np.broadcast_to(expected, actions.shape), atol=1e-6)
        assert ((np.float32([0, -0.4]) <= actions) & (actions <= np.float32([3, 0.4]))).all()


def test_the_file_runs_alone_with_onnxruntime_alone(trained):
    assert workflows.export(trained, out="elsewhere/moved.onnx")["max_error"] < 1e-5
    assert [path.name for path in Path("elsewhere").iterdir()] == ["moved.onnx"]
    model = onnx.load("elsewhere/moved.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [each.version for each in model.opset_import]) == (8, [17])
    assert str(trained.parent).encode() not in model.SerializeToString()
    script = """import numpy, onnxruntime
action = onnxruntime.InferenceSession("elsewhere/moved.onnx").run(["action"], {"obs": numpy.zeros((3, 7), "f4")})[0]
print(action.shape, action.dtype)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("(3, 1) float32\n", "")


def altered(policy, change):
    model = onnx.load_from_string(policy.data)
    manifest = json.loads(model.metadata_props[0].value)
    change(model, manifest)
    for entry in model.metadata_props:
        entry.value = json.dumps(manifest)
    return model.SerializeToString()


def zero_the_head(model, manifest):
    weight = next(each for each in model.graph.initializer if each.name == "head.weight")
    weight.raw_data = bytes(len(weight.raw_data))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (zero_the_head, "example actions"),
        (lambda model, manifest: manifest["meaning"].update(rate_hz=100.0), "fingerprint"),
        (lambda model, manifest: manifest.update(format=3), "newer servoloop"),
        (lambda model, manifest: manifest.pop("probes"), "damaged"),
        (lambda model, manifest: manifest["probes"]["obs"].update(data="eJwD" * 9), "damaged"),
        (lambda model, manifest: manifest["probes"].update(obs=manifest["probes"]["times"]), "damaged"),
        (lambda model, manifest: model.metadata_props.pop(), "not a servoloop policy"),
    ],
)
def test_loading_checks_the_file(policy, change, words):
    with pytest.raises(InputError, match=words):
        Policy(altered(policy, change), "policy.onnx")


def test_a_policy_file_cannot_name_code_to_run(policy, monkeypatch):
    Path("planted.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(".")
    named = {"kind": "gymnasium", "name": "planted:Env-v0"}
    Path("policy.onnx").write_bytes(altered(policy, lambda model, manifest: manifest.update(target=named)))
    with pytest.raises(InputError, match="--target"):
        workflows.evaluate("policy.onnx")
    assert not Path("ran").exists()
