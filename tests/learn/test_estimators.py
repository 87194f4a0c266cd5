"""The estimators' identities, on rollouts with terminations and truncations anywhere."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from servoloop.learn import estimators
from servoloop.learn.algorithms.online import EligibilityTrace, OnlineSettings
from servoloop.learn.estimators import gae, n_step_targets, rewards_to_go, td_errors, whole_returns

shares = st.sampled_from([0.0, 0.3, 0.9, 1.0])


@st.composite
def rollouts(draw):
    rng, shape = np.random.default_rng(draw(st.integers(0, 9999))), (draw(st.integers(1, 12)), draw(st.integers(1, 3)))
    rewards, values, finals = rng.standard_normal((3, *shape))
    terminated, truncated = rng.random((2, *shape)) < draw(st.sampled_from([0.0, 0.15, 0.5]))
    ended = terminated | truncated
    ended[-1] = True
    next_values = np.where(ended, finals, np.roll(values, -1, axis=0))
    return SimpleNamespace(
        rewards=rewards, values=values, next_values=next_values, ends=(terminated, truncated), ended=ended, rng=rng
    )


def targets(r, gamma, n):
    return n_step_targets(r.rewards, r.next_values, *r.ends, gamma, n)


@given(rollouts(), shares, st.integers(1, 14))
def test_n_step_targets_match_their_definition(r, gamma, n):
    for (t, env), target in np.ndenumerate(targets(r, gamma, n)):
        last = next(k for k in range(t, t + n) if r.ended[k, env] or k == t + n - 1)
        expected = sum(gamma ** (k - t) * r.rewards[k, env] for k in range(t, last + 1))
        expected += 0 if r.ends[0][last, env] else gamma ** (last + 1 - t) * r.next_values[last, env]
        assert target == pytest.approx(expected)


@given(rollouts(), shares)
def test_one_step_is_delta_and_endless_steps_are_the_reward_to_go(r, gamma):
    assert_allclose(targets(r, gamma, 1) - r.values, td_errors(r.rewards, r.values, r.next_values, r.ends[0], gamma))
    assert_allclose(targets(r, gamma, 10**9), rewards_to_go(r.rewards, r.next_values, *r.ends, gamma), atol=1e-12)


@given(rollouts(), shares, shares)
def test_gae_is_the_weighted_mean_of_the_n_step_estimators(r, gamma, lam):
    mixed = sum((1 - lam) * lam ** (n - 1) * targets(r, gamma, n) for n in range(1, 13)) + lam**12 * targets(
        r, gamma, 13
    )
    assert_allclose(gae(r.rewards, r.values, r.next_values, *r.ends, gamma, lam), mixed - r.values, atol=1e-12)


@given(rollouts(), shares)
def test_the_whole_return_is_the_first_reward_to_go_of_its_episode(r, gamma):
    to_go = rewards_to_go(r.rewards, r.next_values, *r.ends, gamma)
    for (t, env), value in np.ndenumerate(whole_returns(r.rewards, r.next_values, *r.ends, gamma)):
        assert value == to_go[max((k + 1 for k in range(t) if r.ended[k, env]), default=0), env]


@given(rollouts(), shares, shares)
def test_with_frozen_weights_the_traces_steps_sum_to_gaes_gradient(r, gamma, lam):
    scores, weights = (
        r.rng.standard_normal((len(r.rewards), 3)),
        torch.zeros(3, dtype=torch.float64, requires_grad=True),
    )
    traced, total = EligibilityTrace("actor", [weights], OnlineSettings(algo="online", gamma=gamma, lam=lam), 1.0), 0
    errors = td_errors(r.rewards, r.values, r.next_values, r.ends[0], gamma)[:, 0]
    for score, error, ended in zip(scores, errors, r.ended[:, 0], strict=True):
        traced.accumulate(traced.gradient(weights @ torch.from_numpy(score)).numpy())
        total += error * traced.trace
        traced.trace *= not ended
    assert_allclose(total, gae(r.rewards, r.values, r.next_values, *r.ends, gamma, lam)[:, 0] @ scores, atol=1e-12)


def test_the_average_baseline_leaves_out_its_own_rollout_and_those_that_have_ended():
    returns, alive = np.array([[1.0, 2.0, 6.0], [4.0, 99.0, 8.0]]), np.array([[True] * 3, [True, False, True]])
    assert estimators.average_baselines(returns, alive)[alive].tolist() == [4.0, 3.5, 1.5, 8.0, 4.0]


def test_flags_may_be_numbers_and_a_dead_states_value_is_never_read():
    rewards, nexts = np.ones((2, 1), int), np.array([[np.nan], [10.0]])
    terminated, truncated = np.array([[1.0], [0.0]]), np.zeros((2, 1))
    assert n_step_targets(rewards, nexts, terminated, truncated, gamma=0.5).tolist() == [[1.0], [6.0]]
    assert gae(rewards, 0 * rewards, nexts, terminated, truncated, gamma=0.5).tolist() == [[1.0], [6.0]]
