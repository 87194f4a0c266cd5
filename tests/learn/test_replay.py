import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from servoloop.learn.algorithms.sac import SacSettings
from servoloop.learn.buffers.replay import Batch, Replay
from servoloop.learn.networks.actor import Actor
from servoloop.learn.networks.normalise import RunningMoments
from servoloop.learn.optimise import Adam


@given(seed=st.integers(0, 999), rounds=st.integers(1, 30), envs=st.integers(1, 3), n=st.integers(1, 5))
def test_n_step_rows_stop_at_every_end_also_once_the_ring_has_wrapped(seed, rounds, envs, n):
    rng = np.random.default_rng(seed)
    rewards, (died, cut) = rng.random((rounds, envs)), rng.random((2, rounds, envs)) < 0.2
    replay = Replay(12 * envs, envs, 2, 1)
    for t in range(rounds):
        place = np.array([(t, env) for env in range(envs)])
        replay.add(place, np.zeros((envs, 1)), rewards[t], place + np.array([1, 0]), died[t], cut[t])
    for obs, _, reward, next_obs, discount in zip(*replay.sample(40, n, 0.9, rng), strict=True):
        first, env = obs.astype(int).tolist()
        last = first
        while not (died[last, env] or cut[last, env] or last == rounds - 1 or last == first + n - 1):
            last += 1
        assert first >= rounds - 12
        assert reward == pytest.approx(sum(0.9 ** (t - first) * rewards[t, env] for t in range(first, last + 1)), 1e-5)
        assert next_obs.tolist() == [last + 1, env]
        assert discount == pytest.approx(0 if died[last, env] else 0.9 ** (last - first + 1))


@pytest.mark.parametrize("rounds_at_once", [1, 3, 6])
def test_n_step_rows_stop_where_a_stream_jumps_though_nobody_cut_it(rounds_at_once):
    """Stream 0 is replaced after its third step, as when a twin is fitted anew. Stream 1 goes on."""
    obs = np.array([[0, 100], [1, 101], [2, 102], [50, 103], [51, 104], [52, 105]]).reshape(-1, 1)
    replay, never = Replay(12, 2, 1, 1), np.zeros(2 * rounds_at_once, dtype=bool)
    for part in np.split(obs, 6 // rounds_at_once):
        replay.add(part, 0 * part, np.ones(len(part)), part + 1, never, never)
    rows = replay.sample(200, 3, 1.0, np.random.default_rng(0))
    reached = dict(zip(rows.obs[:, 0].tolist(), rows.next_obs[:, 0].tolist(), strict=True))
    assert [reached[start] for start in (0, 1, 2, 50, 101, 102)] == [3, 3, 3, 53, 104, 105]
    np.testing.assert_array_equal(rows.reward, (rows.next_obs - rows.obs)[:, 0])


def test_mixed_rows_give_every_batch_the_same_share():
    def rows(values):
        column = np.array(values)
        return Batch(column[:, None], column[:, None], column, column[:, None], column)

    mixed = Batch.mixed([rows([1, 2]), rows([10, 20, 30, 40])], batches=2)
    assert all(column.ravel().tolist() == [1, 10, 20, 2, 30, 40] for column in mixed)


def test_running_moments_match_numpy():
    data, moments = np.random.default_rng(0).normal(1e4, 3, (100, 2)), RunningMoments(2)
    for part in np.split(data, [1, 8, 60]):
        moments.update(part)
    np.testing.assert_allclose([moments.mean, moments.variance], [data.mean(axis=0), data.var(axis=0)])


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("max_norm", [None, 3.0])
def test_adam_matches_torchs(max_norm, captured):
    def loss(weights, x):
        return (x @ weights).tanh().square().sum()

    ours, theirs = (torch.linspace(-1, 1, 6).reshape(2, 3).requires_grad_() for _ in range(2))
    optimiser, reference = Adam("test", [ours], 0.1, max_norm), torch.optim.Adam([theirs], 0.1)
    descend = optimiser.captured_step(lambda x: [loss(ours, x)])
    for x in torch.randn(20, 5, 2, generator=torch.Generator().manual_seed(0)):
        value = descend(x.numpy())[0] if captured else optimiser.minimise(loss(ours, x))
        assert value == pytest.approx(loss(theirs, x).item(), abs=1e-4)
        reference.zero_grad()
        loss(theirs, x).backward()
        torch.nn.utils.clip_grad_norm_(theirs, max_norm or np.inf)
        reference.step()
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_adam_stores_each_parameters_moments_as_torchs_would_be():
    ours, theirs = ([torch.ones(2, 3, requires_grad=True), torch.ones(3, requires_grad=True)] for _ in range(2))
    optimiser, reference = Adam("test", ours, 0.1), torch.optim.Adam(theirs, 0.1)
    for x in torch.randn(5, 2, generator=torch.Generator().manual_seed(0)):
        optimiser.minimise((x @ ours[0] + ours[1]).square().sum())
        reference.zero_grad()
        (x @ theirs[0] + theirs[1]).square().sum().backward()
        reference.step()
    moments = [reference.state[each][kind] for kind in ("exp_avg", "exp_avg_sq") for each in theirs]
    torch.testing.assert_close(optimiser.state(), dict(zip("0123", moments, strict=True), steps=torch.tensor(5.0)))


def test_the_actors_log_prob_matches_torchs(furuta):
    torch.manual_seed(0)
    actor, obs = Actor(furuta.signature(), SacSettings(algo="sac")), torch.randn(50, 7)
    action, log_prob = actor.policy(obs).squashed_sample(torch.randn(50, 1))
    features = actor.body(obs)
    exact = TransformedDistribution(Normal(actor.head(features), actor.log_spread(features).exp()), TanhTransform())
    torch.testing.assert_close(log_prob, exact.log_prob(action).sum(-1), atol=2e-3, rtol=0)
