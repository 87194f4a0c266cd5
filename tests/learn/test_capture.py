"""Whatever is replayed must be what torch itself would have computed."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from servoloop.learn.algorithms import resolve_settings
from servoloop.learn.capture import Captured, translation
from servoloop.learn.networks.q_networks import QNetworks
from servoloop.learn.training.loop import Training
from servoloop.robots import find_target
from tests.support.envs import PREFIX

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
    (f"{PREFIX}Dials-v0", {"algo": "ppo", **ROLLOUT}),
    (f"{PREFIX}Dials-v0", {"algo": "replay-ac", **REPLAY}),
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
    assert [reason for each in checked for reason in each.fallbacks] == []


def test_weights_are_read_afresh_and_each_length_has_its_own_graph():
    weight = torch.ones(2)
    captured = Captured(lambda x: [(x * weight).sum(-1)], CPU)
    assert captured(np.float32([[1, 2]]))[0].tolist() == [3]
    weight[1] = 10
    assert captured(np.float32([[1, 2], [3, 4]]))[0].tolist() == [21, 43]
    assert captured(np.float32([[5, 2]]))[0].tolist() == [25]


def write_through_a_view(y):
    y = y * 1
    y.view(-1).mul_(3)
    return y.square().mean()


def write_under_a_view(y):
    y = y * 1
    flat = y.view(-1)
    y.mul_(3)
    return flat.square().mean()


def write_to_a_column(y):
    y = y * 1
    y[:, 0] = 0
    return y.square().mean()


def write_that_first_changes_nothing(y):
    y = y * 1
    y.view(-1).clamp_(-50, 50)
    return y.square().mean()


LOSSES = {
    "a write through a view": write_through_a_view,
    "a write under a view": write_under_a_view,
    "a write to a column": write_to_a_column,
    "a write that first changes nothing": write_that_first_changes_nothing,
    "elu": lambda y: functional.elu(y).mean(),
    "sigmoid": lambda y: y.sigmoid().mean(),
    "mse_loss": lambda y: functional.mse_loss(y, torch.ones_like(y)),
    "a column": lambda y: y[:, 0].square().mean(),
    "a mask": lambda y: y[y > 0].sum(),
    "an option": lambda y: torch.add(y, y, alpha=2).square().mean(),
    "doubles": lambda y: y.double().square().mean().float(),
    "a branch": lambda y: y.square().mean() if y.abs().mean() < 20 else y.abs().mean(),
    "a branch on a list": lambda y: y.square().mean() if y.abs().mean().tolist() < 20 else y.abs().mean(),
    "a factor from numpy": lambda y: y.square().mean() / float(np.abs(y.detach().numpy()).max()),
    "noise": lambda y: (y + torch.randn(y.shape)).square().mean(),
    "a transpose of inner axes": lambda y: (y.view(2, 2, 2, 2).transpose(1, 2) * y.view(2, 2, 2, 2)).sum(),
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_any_loss_gives_torchs_value_and_gradient_and_leaves_torchs_random_state(loss):
    rng = np.random.default_rng(0)
    weights = torch.tensor(rng.normal(size=(3, 4)), dtype=torch.float32, requires_grad=True)

    def work(x):
        value = loss(x @ weights)
        return [value.detach(), *torch.autograd.grad(value, weights)]

    captured = Captured(work, CPU)
    for size in (1, 1, 1, 100, 1, 100):  # The large ones come between the comparisons.
        x = np.float32(size * rng.normal(size=(4, 3)))
        before = torch.get_rng_state()
        expected, after = work(torch.tensor(x)), torch.get_rng_state()
        torch.set_rng_state(before)
        torch.testing.assert_close(list(captured(x)), expected, rtol=1e-4, atol=1e-4)
        assert torch.equal(torch.get_rng_state(), after)


@pytest.mark.parametrize("view", [lambda total: total, lambda total: total.view(1, 3)])
def test_a_write_to_an_outside_tensor_happens_once_for_each_call(view):
    total = torch.zeros(3)
    captured = Captured(lambda x: [view(total).add_(x)], CPU)
    for _ in range(3):
        captured(np.float32([1, 2, 3]))
    assert total.tolist() == [3, 6, 9]


def test_a_wrong_gradient_is_found_before_it_is_used_though_it_is_right_at_the_traced_inputs(monkeypatch):
    monkeypatch.setitem(translation.SAME, "sgn", "Identity")  # Only the gradient of abs uses it.
    weights = torch.ones(2, requires_grad=True)

    def work(x):
        value = (x * weights).abs().sum()
        return [value.detach(), *torch.autograd.grad(value, weights)]

    captured = Captured(work, CPU)
    assert captured(np.float32([1, -1]))[1].tolist() == [1, 1]
    assert captured.fallbacks == ["its replay differs from torch"]
    assert captured(np.float32([2, -3]))[1].tolist() == [2, 3]


def test_a_python_number_that_changes_is_noticed():
    factor = 1.0
    captured = Captured(lambda x: [x * factor], CPU)
    for _ in range(20):
        captured(np.float32([1]))
    assert captured.fallbacks == []
    factor = 2.0
    assert [captured(np.float32([1]))[0].item() for _ in range(20)][-1] == 2


def test_a_mistake_in_the_function_is_raised_as_torch_raises_it():
    with pytest.raises(RuntimeError, match="must match"):
        Captured(lambda x: [x + torch.ones(2)], CPU)(np.float32([1, 2, 3]))


@pytest.mark.parametrize("widths", [[7], [16, 8], [32] * 8])
def test_the_critics_are_as_if_every_layer_were_normalised(widths):
    torch.manual_seed(0)
    critics, obs, actions = QNetworks(5, widths, 2), 3 * torch.randn(40, 3), torch.randn(40, 2, requires_grad=True)
    x = torch.cat([obs, actions, torch.ones(40, 1)], dim=1)
    for weight in critics.weights[:-1]:
        x = functional.rms_norm(x @ weight, weight.shape[-1:], eps=0).relu()
    found, expected = critics(obs, actions), (x @ critics.weights[-1])[..., 0] + critics.bias
    grad, inputs = torch.randn(2, 40), [actions, *critics.parameters()]
    ours, theirs = (torch.autograd.grad(each, inputs, grad) for each in (found, expected))
    torch.testing.assert_close([found, *ours], [expected, *theirs], rtol=1e-3, atol=5e-4)
