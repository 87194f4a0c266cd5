"""Each estimator against the exact gradient, through the losses that training uses."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks import exact
from benchmarks.exact import FiniteMdp, LinearQuadratic, estimate, play, sample_gradient
from servoloop.learn import losses

EPISODES = 150_000
TO_GO = {"estimator": "reward-to-go"}
either_critic = pytest.mark.parametrize("wrong", [False, True], ids=["right critic", "wrong critic"])


@pytest.fixture(scope="module", params=[FiniteMdp, LinearQuadratic])
def problem(request):
    return request.param()


@pytest.fixture(scope="module")
def rollout(problem):
    return play(problem, EPISODES)


def assert_unbiased(samples):
    assert samples.z < 4
    assert samples.bias < 0.06


def assert_biased(samples):
    assert samples.z > 15
    assert samples.bias > 0.1


def test_the_exact_values_are_those_of_play(problem, rollout):
    returns = exact.GAMMA ** np.arange(exact.HORIZON) @ rollout.rewards
    assert returns.mean() == pytest.approx(problem.objective(problem.parameters).item(), rel=0.01)


@either_critic
@pytest.mark.parametrize(
    "chosen",
    [
        {"estimator": "whole-return", "baseline": "none"},
        TO_GO | {"baseline": "none"},
        TO_GO | {"baseline": "average"},
        TO_GO | {"baseline": "state"},
        TO_GO | {"baseline": "action", "control_variate": "sampled"},
        TO_GO | {"baseline": "action", "control_variate": "linear"},
        {"estimator": "gae", "lam": 1.0},
        {"estimator": "n-step", "n_step": exact.HORIZON},
    ],
    ids=str,
)
def test_unbiased_whatever_the_critic(problem, rollout, wrong, chosen):
    assert_unbiased(estimate(problem, rollout, wrong, **chosen))


@pytest.mark.parametrize(
    "chosen", [{"estimator": "one-step"}, {"estimator": "n-step", "n_step": 2}, {"lam": 0.3}], ids=str
)
def test_bootstrapping_is_unbiased_only_with_the_right_critic(problem, rollout, chosen):
    assert_unbiased(estimate(problem, rollout, False, **chosen))
    assert estimate(problem, rollout, True, **chosen).z > 8


def test_the_bias_of_one_step_fades_as_lambda_rises(problem, rollout):
    assert_biased(estimate(problem, rollout, True, estimator="one-step"))
    biases = [estimate(problem, rollout, True, lam=lam).bias for lam in (0.0, 0.5, 0.9)]
    assert biases == sorted(biases, reverse=True)


def test_noise_falls_in_the_order_that_theory_gives(problem, rollout):
    ladder = [
        {"estimator": "whole-return", "baseline": "none"},
        TO_GO | {"baseline": "none"},
        TO_GO,
        {"estimator": "one-step"},
    ]
    noises = [estimate(problem, rollout, **chosen).noise for chosen in ladder]
    assert noises == sorted(noises, reverse=True)
    assert estimate(problem, rollout, **TO_GO, baseline="action").noise < noises[2]


def test_without_the_discount_weight_it_is_the_gradient_of_something_else(problem, rollout):
    assert_biased(estimate(problem, rollout, **TO_GO, discount_weighting=False))


@either_critic
@pytest.mark.parametrize("form", ["sampled", "linear"])
def test_the_control_variate_is_biased_without_its_second_term(problem, rollout, wrong, form):
    settings, raw = exact.settings_for(**TO_GO), torch.from_numpy(rollout.raw)
    advantages = torch.tensor(exact.advantages_for(problem, rollout, settings, wrong)).float()

    def first_term_alone(policy):
        guess, _ = losses.control_variate(policy, raw, exact.q_for(problem, rollout, wrong), form, 4)
        return (losses.score_loss(policy, raw, advantages - guess) * losses.step_weights(settings, rollout)).mean()

    assert_biased(sample_gradient(problem, rollout, first_term_alone))


def test_standardising_scales_both_terms_of_the_control_variate_alike(problem, rollout):
    samples = estimate(problem, rollout, True, **TO_GO, baseline="action", standardise=True)
    spread = exact.advantages_for(problem, rollout, exact.settings_for(**TO_GO), True).std()
    assert_unbiased(replace(samples, estimates=samples.estimates * spread))


def test_ppos_loss_starts_from_the_plain_gradient_and_stops_at_the_clip(problem, rollout):
    settings, raw = exact.settings_for(**TO_GO), torch.from_numpy(rollout.raw)
    advantages = torch.tensor(exact.advantages_for(problem, rollout, settings, True)).float()
    advantages *= losses.step_weights(settings, rollout)

    def loss(moved):
        return lambda policy: losses.clipped_loss(
            policy.log_prob(raw), policy.log_prob(raw).detach() - moved * advantages.sign(), advantages, 0.2
        )

    assert_unbiased(sample_gradient(problem, rollout, loss(0.0)))
    assert not sample_gradient(problem, rollout, loss(0.25)).estimates.any()


def test_replay_is_unbiased_with_fresh_actions_and_biased_with_the_stored_ones(problem, rollout):
    """The states are today's in both, so all of the bias is from the actions."""
    weights, q = losses.step_weights(exact.settings_for(), rollout), exact.q_for(problem, rollout, False)
    fresh = sample_gradient(
        problem, rollout, lambda policy: losses.fresh_action_loss(policy, lambda a: weights * q(a), 4)
    )
    assert_unbiased(fresh)
    states = torch.from_numpy(rollout.obs)
    stored = problem.policy(problem.parameters - 0.5, states).sample()
    advantages = weights * (q(stored) - problem.v(exact.TIMES, states))
    assert_biased(
        sample_gradient(problem, rollout, lambda policy: losses.score_loss(policy, stored, advantages).mean())
    )
