"""Whatever is replayed must be what torch itself would have computed."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from servoloop.learn.algorithms import resolve_settings
from servoloop.learn.capture import Captured
from servoloop.learn.critics import Critics
from servoloop.learn.training import Training
from servoloop.robots import find_target

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
REPLAY = {"warmup_steps": 32, "batch_size": 24, "updates_per_step": 0.25}
ROLLOUT = {"rollout_steps": 10, "batch_size": 24, "epochs": 2, "entropy": 0.1}
MIXES = [
    ("Hopper-v5", {"algo": "sac", **REPLAY}),
    ("Pendulum-v1", {"algo": "sac", "layers": "tanh", "spread": 0.7, "critic_widths": [9], **REPLAY}),
    ("Hopper-v5", {"algo": "sac", "layers": "sparse", "critic_widths": [16, 8, 12], **REPLAY, "batch_size": 1}),
    ("Pendulum-v1", {"algo": "sac", "actor_widths": [1], "critic_widths": [1, 2], **REPLAY, "batch_size": 1}),
    ("Acrobot-v1", {"algo": "replay-ac", **REPLAY}),
    ("Hopper-v5", {"algo": "qprop", "rollout_steps": 10}),
    ("Hopper-v5", {"algo": "ppo", **ROLLOUT}),
    ("Pendulum-v1", {"algo": "ppo", "networks": "shared", "spread": None, "layers": "sparse", **ROLLOUT}),
    ("Acrobot-v1", {"algo": "ppo", **ROLLOUT, "layers": "relu", "batch_size": 39}),
    ("CartPole-v1", {"algo": "ppo", "networks": "shared", **ROLLOUT}),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "changes"), MIXES)
def test_every_replay_in_training_gives_what_torch_gives(name, changes, device, monkeypatch):
    replay, checked = Captured.__call__, set()

    def both(captured, *arguments):
        results = replay(captured, *arguments)
        expected = captured._function(*(torch.tensor(each, device=device) for each in arguments))
        for found, wanted in zip(results, expected, strict=True):
            torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-6 + 1e-4 * wanted.abs().max().item())
        checked.add(captured)
        return results

    monkeypatch.setattr(Captured, "__call__", both)
    target = find_target(name)
    settings = resolve_settings(target, None, {"algo": changes["algo"], "envs": 4, "device": device})
    learner = Training(target, settings.model_copy(update=changes)).learner
    for _ in range(32):
        learner.advance()
    assert len(checked) >= 2


def test_weights_are_read_afresh_and_each_length_has_its_own_graph():
    weight = torch.ones(2)
    captured = Captured(lambda x: [(x * weight).sum(-1)], CPU)
    assert captured(np.float32([[1, 2]]))[0].tolist() == [3]
    weight[1] = 10
    assert captured(np.float32([[1, 2], [3, 4]]))[0].tolist() == [21, 43]
    assert captured(np.float32([[5, 2]]))[0].tolist() == [25]


OUTSIDE = torch.ones(3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [x + torch.randn(3)],
        lambda x: [x * x.sum().item()],
        lambda x: [OUTSIDE.add_(x)],
        lambda x: [OUTSIDE.view(1, 3).add_(x)],
        lambda x: [torch.add(x, x, alpha=2)],
    ],
)
def test_what_a_replay_would_get_wrong_is_refused(function):
    with pytest.raises(NotImplementedError):
        Captured(function, CPU)(np.float32([1, 2, 3]))


@pytest.mark.parametrize("widths", [[7], [16, 8], [32] * 8])
def test_the_critics_are_as_if_every_layer_were_normalised(widths):
    torch.manual_seed(0)
    critics, obs, actions = Critics(5, widths, 2), 3 * torch.randn(40, 3), torch.randn(40, 2, requires_grad=True)
    x = torch.cat([obs, actions, torch.ones(40, 1)], dim=1)
    for weight in critics.weights[:-1]:
        x = functional.rms_norm(x @ weight, weight.shape[-1:], eps=0).relu()
    found, expected = critics(obs, actions), (x @ critics.weights[-1])[..., 0] + critics.bias
    slope, inputs = torch.randn(2, 40), [actions, *critics.parameters()]
    ours, theirs = (torch.autograd.grad(each, inputs, slope) for each in (found, expected))
    torch.testing.assert_close([found, *ours], [expected, *theirs], rtol=1e-3, atol=5e-4)
