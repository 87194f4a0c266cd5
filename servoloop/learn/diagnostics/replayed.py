"""Measures the algorithms that learn from replay, with their networks as they stand."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from servoloop.core.arrays import Array
from servoloop.learn.critics.q import QCritics
from servoloop.learn.diagnostics import MOST_STREAMS, Diagnostics
from servoloop.learn.diagnostics.explained_variance import WINDOW, explained_variance, newest_returns
from servoloop.learn.diagnostics.gradient_variance import stream_gradients, variance_per_step
from servoloop.learn.losses import QFunction
from servoloop.learn.networks.actor import Actor
from servoloop.learn.networks.critic_view import CriticView
from servoloop.learn.networks.distributions import Distribution

ROWS = 512
"""Each figure is measured on so many stored steps."""

PolicyLoss = Callable[[Distribution, QFunction], Tensor]
"""The mean, over states, of the part of the actor's loss that estimates the return's gradient."""


def diagnose_replay(
    actor: Actor, view: CriticView, q: QCritics, policy_loss: PolicyLoss, gamma: float, reward_scale: float
) -> Diagnostics:
    if not (q.updates and len(q.replay)):
        return Diagnostics()
    rng = np.random.default_rng(q.replay.added)
    explained = _explained_variance(actor, view, q, gamma, reward_scale, rng)

    # Rows of a batch are drawn independently, so any grouping of them makes independent streams.
    obs = q.replay.sample(ROWS, 1, gamma, rng).obs
    states = view.normalise(obs.reshape(-1, MOST_STREAMS, obs.shape[-1]))
    sums = stream_gradients(
        actor,
        lambda: actor.policy(view.observed(states)),
        lambda policy: ROWS * policy_loss(policy, q.at(policy, states)),
    )
    return Diagnostics(explained, variance_per_step(sums, ROWS) / reward_scale**2)


@torch.no_grad()
def _explained_variance(
    actor: Actor, view: CriticView, q: QCritics, gamma: float, reward_scale: float, rng: np.random.Generator
) -> float | None:
    """Of Q at the actions that were taken."""

    def q_values(obs: Array, actions: Array | Tensor) -> Array:
        each_critic: Tensor = q.critics(view.normalise(obs), torch.as_tensor(actions, device=actor.device))
        return (each_critic.mean(0) / reward_scale).numpy(force=True)

    serials, rewards, terminated, cut = q.replay.newest(WINDOW, MOST_STREAMS)
    if (timed_out := cut & ~terminated).any():
        _, _, next_obs = q.replay.steps(serials[timed_out])
        policy = actor.policy(actor.normalise(next_obs))
        likeliest = policy.sample_with(torch.zeros(len(next_obs), actor.head.out_features, device=actor.device))
        rewards[timed_out] += gamma * q_values(next_obs, policy.encode(likeliest))
    returns = newest_returns(rewards, cut, gamma).ravel()
    (known,) = np.isfinite(returns).nonzero()
    if not len(known):
        return None
    chosen = rng.choice(known, min(ROWS, len(known)), replace=False)
    obs, actions, _ = q.replay.steps(serials.ravel()[chosen])
    return explained_variance(returns[chosen], q_values(obs, actions))
