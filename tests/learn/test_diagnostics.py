"""The logged variances against exact values, and that measuring them changes nothing."""

import json
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

from benchmarks import exact
from benchmarks.exact import GAMMA, HORIZON, TIMES, FiniteMdp, LinearQuadratic, play
from servoloop import workflows
from servoloop.learn.algorithms import resolve_settings
from servoloop.learn.buffers.rollout import Rollout
from servoloop.learn.diagnostics import explained_variance as explained
from servoloop.learn.diagnostics.gradient_variance import stream_gradients
from servoloop.learn.diagnostics.rollouts import RolloutMonitor, estimator_variance
from servoloop.learn.networks.distributions import Categorical, Gaussian
from servoloop.learn.training.loop import Training
from servoloop.robots import find_target
from tests.support.training import quick

TO_GO = {"estimator": "reward-to-go"}
ESTIMATORS = [
    {"estimator": "whole-return", "baseline": "none"},
    TO_GO | {"baseline": "none"},
    TO_GO,
    TO_GO | {"baseline": "action"},
    {"lam": 0.8},
    {"estimator": "one-step"},
]


@pytest.fixture(scope="module")
def every_episode():
    """All that the finite MDP can do, and the chance of each."""
    problem = FiniteMdp()
    paths = np.array(list(product(range(6), repeat=HORIZON))).T
    states, actions = paths // 2, paths % 2
    of_actions = problem.policy(problem.parameters, torch.arange(3)).log_probs.exp().numpy()[states, actions]
    of_moves = problem.moves.numpy()[states[:-1], actions[:-1], states[1:]]
    ages = np.broadcast_to(TIMES.numpy(), states.shape)
    rewards, after = problem.rewards.numpy()[states, actions], np.roll(states, -1, axis=0)
    rollout = Rollout(states, actions, rewards, after, ages == HORIZON - 1, ages < 0, ages, ages >= 0)
    return rollout, of_actions.prod(0) * of_moves.prod(0) / 3


def variance(values, chances):
    return np.average((values - np.average(values, 0, chances)) ** 2, 0, chances).sum()


def measured_variance(problem, rollout, chosen):
    """With the problem's policy as a linear layer."""
    states, is_finite = torch.from_numpy(rollout.obs), isinstance(problem, FiniteMdp)
    layer = nn.Linear(3 if is_finite else 1, 1, bias=False)
    layer.weight.data[0] = problem.parameters if is_finite else problem.parameters[0]

    def policy():
        if is_finite:
            lean = layer(nn.functional.one_hot(states, 3).float())
            return Categorical(torch.cat([0 * lean, lean], -1).log_softmax(-1))
        return Gaussian(layer(states[..., None]), problem.parameters[1:].clone().requires_grad_())

    settings = exact.settings_for(**chosen)
    q = exact.q_for(problem, rollout, wrong=True) if settings.baseline == "action" else None
    advantages = exact.advantages_for(problem, rollout, settings, wrong=True)
    return estimator_variance(settings, layer, policy, rollout, advantages, lambda _: q)


@pytest.mark.parametrize("chosen", ESTIMATORS, ids=str)
def test_the_gradients_variance_is_that_over_every_possible_episode(every_episode, chosen):
    problem, (rollout, chances) = FiniteMdp(), every_episode
    of_an_episode = variance(exact.estimate(problem, rollout, wrong=True, **chosen).estimates, chances)
    assert measured_variance(problem, play(problem, 20_000), chosen) == pytest.approx(of_an_episode / HORIZON, rel=0.04)


@pytest.mark.parametrize("chosen", ESTIMATORS, ids=str)
def test_with_continuous_actions_it_is_the_spread_of_the_episodes_own_gradients(chosen):
    problem = LinearQuadratic()
    rollout = play(problem, 16)
    of_an_episode = exact.estimate(problem, rollout, wrong=True, **chosen).estimates.var(0, ddof=1).sum()
    assert measured_variance(problem, rollout, chosen) == pytest.approx(of_an_episode / HORIZON, rel=1e-4)


@pytest.mark.parametrize("wrong", [False, True], ids=["right critic", "wrong critic"])
def test_explained_variance_is_that_of_the_real_returns_over_every_possible_episode(every_episode, wrong, monkeypatch):
    problem, (every, chances) = FiniteMdp(), every_episode
    returns = np.array([GAMMA ** np.arange(HORIZON - t) @ every.rewards[t:] for t in range(HORIZON)])
    errors = returns - problem.v(TIMES, torch.from_numpy(every.obs), wrong).numpy()
    chances = np.tile(chances, HORIZON)
    expected = 1 - variance(errors.ravel(), chances) / variance(returns.ravel(), chances)

    monkeypatch.setattr(explained, "EPISODES", 20_000)
    played, predictions = play(problem, 64 * 300), explained.Predictions(64, GAMMA)
    values = problem.v(TIMES, torch.from_numpy(played.obs), wrong).numpy()
    in_streams = [each.T.reshape(64, -1).T for each in (values, played.rewards, played.terminated, played.alive)]
    for first in range(0, 300 * HORIZON - 4, 4):  # In rollouts that cut the episodes, and leave the last unfinished.
        predictions.add(*(each[first : first + 4] for each in in_streams))
    assert predictions.explained_variance() == pytest.approx(expected, abs=0.01)


def training_of(target, **flags):
    found = find_target(target)
    return Training(found, resolve_settings(found, None, flags))


@pytest.mark.parametrize(("target", "flags"), [("CartPole-v1", {}), ("Pendulum-v1", {"algo": "a2c"}), ("furuta", {})])
def test_one_backward_pass_gives_each_streams_gradient_in_every_parameter(target, flags):
    actor = training_of(target, **flags).learner.actor
    states = torch.randn(5, 3, len(actor.obs_mean))
    raw = actor.policy(states).sample().detach()
    sums = stream_gradients(actor, lambda: actor.policy(states), lambda policy: policy.log_prob(raw).sum())
    for stream in range(3):
        own = torch.autograd.grad(actor.policy(states).log_prob(raw)[:, stream].sum(), list(actor.parameters()))
        expected = torch.cat([each.ravel() for each in own]).sort().values
        torch.testing.assert_close(sums[stream].sort().values, expected, atol=1e-4, rtol=1e-4)


class Coin(gymnasium.Env):
    """Episodes of one step, which pay `size` times the sum of the observation and a coin's ±1. Half is foreseeable."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, size):
        self.size = size

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen, self.coin = 2.0 * self.np_random.integers(2, size=2) - 1
        return np.float32([self.seen]), {}

    def step(self, action):
        return np.float32([0]), self.size * (self.seen + self.coin), True, False, {}


for size in (1, 64):
    gymnasium.register(f"Coin{size}-v0", Coin, max_episode_steps=1, kwargs={"size": size})
SMALL = {"actor_widths": [8], "critic_widths": [8]}


def figures_after(steps, target, **flags):
    training = training_of(target, **SMALL | flags)
    while training.collector.steps < steps:
        training.learner.advance()
    return training.learner.diagnose()


@pytest.mark.parametrize(
    "flags",
    [
        {"algo": "a2c", "critic_lr": 0.03},
        {"algo": "ppo", "envs": 1, "rollout_steps": 128, "epochs": 2, "critic_lr": 0.03},
        {"algo": "sac", "warmup_steps": 64, "batch_size": 64, "lr": 0.01},
        {"algo": "replay-ac", "warmup_steps": 64, "updates_per_step": 0.1, "lr": 0.01},
        {"algo": "online", "critic_caution": 10},
    ],
    ids=lambda flags: flags["algo"],
)
def test_the_figures_are_in_the_tasks_own_units_whatever_the_learner_scales(flags, monkeypatch):
    monkeypatch.setattr(explained, "EPISODES", 256)
    small, large = (figures_after(1_024, f"Coin{size}-v0", **flags) for size in (1, 64))
    assert small.explained_variance == pytest.approx(0.5, abs=0.15)
    assert large.explained_variance == pytest.approx(small.explained_variance, abs=0.01)
    assert large.gradient_variance == pytest.approx(64**2 * small.gradient_variance, rel=0.01)


def test_standardising_hides_no_noise_and_a_run_without_a_critic_explains_nothing():
    flags = {"algo": "reinforce", "envs": 16, "baseline": "none", "critic_widths": None}
    raw, standardised = (figures_after(32, "Coin64-v0", standardise=each, **flags) for each in (False, True))
    assert raw.explained_variance is None
    assert 0.5 < standardised.gradient_variance / raw.gradient_variance < 2


def test_measuring_draws_no_random_number_from_the_run(monkeypatch):
    def weights_after(**flags):
        training = training_of("Pendulum-v1", **SMALL | flags)
        for _ in range(64):
            training.learner.advance()
            if measures:
                training.learner.diagnose()
        return training.learner.actor.head.weight.tolist()

    monkeypatch.setattr("servoloop.learn.diagnostics.rollouts.MEASURE_EVERY", 1)
    cases = [{"algo": "qprop", "control_variate": "sampled", "rollout_steps": 8}, {"algo": "sac", "warmup_steps": 64}]
    measures = True
    measured = [weights_after(envs=2, **each) for each in cases]
    monkeypatch.setattr(RolloutMonitor, "note", lambda *_: None)
    measures = False
    assert [weights_after(envs=2, **each) for each in cases] == measured


def test_a_resumed_run_logs_the_figures_of_one_that_never_stopped():
    def last_line(run):
        line = json.loads(Path(run, "metrics.jsonl").read_text().splitlines()[-1])
        return line["explained_variance"], line["gradient_variance"]

    config = quick("a2c", "envs = 4")
    workflows.train("CartPole-v1", config=config, steps=1_200, out="whole")
    workflows.train("CartPole-v1", config=config, steps=900, out="parts")
    workflows.train("CartPole-v1", steps=1_200, out="parts", resume=True)
    assert last_line("parts") == last_line("whole")
    assert None not in last_line("whole")
