"""Policy evaluation: fits V for a fixed policy, and measures it against returns that it has not seen."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from servoloop.core.arrays import Array
from servoloop.core.target import Target
from servoloop.learn import estimators
from servoloop.learn.buffers.rollout import Rollout, RolloutBuffer
from servoloop.learn.machine import limit_threads
from servoloop.learn.networks.actor import value_network
from servoloop.learn.optimise import Adam
from servoloop.sim.evaluation import checked_step, make_batch

METHODS = ("monte-carlo", "bootstrap")
ROUNDS = 100
STEPS_A_ROUND = 20
BATCH = 256
N_STEP = 10


def evaluate_values(
    target: Target, act: Callable[[Array], Array], episodes: int, seed: int, gamma: float
) -> dict[str, Any]:
    """V also sees the step's age, and an episode's time limit is its end, so that every return is exact."""
    limit_threads(1)
    fitted = _play(target, act, episodes, seed)
    held_out = _play(target, act, max(2, episodes // 2), seed + (1 << 32))
    truth = _returns(held_out, gamma)[held_out.alive]
    errors = {}
    for method in METHODS:
        torch.manual_seed(seed)
        error = _fit(fitted, method, gamma)(held_out.obs[held_out.alive]) - truth
        explained = float(1 - np.mean(error**2) / truth.var()) if truth.var() else None
        errors[method] = {
            "rmse": float(np.sqrt(np.mean(error**2))),
            "bias": float(error.mean()),
            "explained": explained,
        }
    return {"value": errors, "value_gamma": gamma, "value_return_std": float(truth.std())}


def _play(target: Target, act: Callable[[Array], Array], episodes: int, seed: int) -> Rollout:
    env = make_batch(target, episodes, seed)
    buffer = RolloutBuffer()
    alive = np.ones(episodes, dtype=bool)
    while alive.any():
        obs = env.obs
        ages = np.full(episodes, len(buffer))
        actions = act(obs)
        step = checked_step(env, actions)
        state = np.column_stack([obs, ages])
        next_state = np.column_stack([step.next_obs, ages + 1])
        buffer.add(Rollout(state, actions, step.reward, next_state, step.ended, step.ended, ages, alive))
        alive = alive & ~step.ended
    return buffer.take()


def _returns(rollout: Rollout, gamma: float) -> Array:
    return estimators.discounted_sums(rollout.rewards, rollout.terminated, gamma)


def _fit(rollout: Rollout, method: str, gamma: float) -> Callable[[Array], Array]:
    """V, fitted to the rollout by one of METHODS."""
    alive = rollout.alive
    targets = _returns(rollout, gamma)
    mean, std = rollout.obs[alive].mean(axis=0), rollout.obs[alive].std(axis=0) + 1e-8
    size = float(np.sqrt(np.mean(targets[alive] ** 2))) or 1.0
    network = value_network(rollout.obs.shape[-1], [64, 64], "relu")
    optimiser = Adam("critic", network.parameters(), 0.0)

    def inputs(obs: Array) -> torch.Tensor:
        return torch.as_tensor((obs - mean) / std, dtype=torch.float32)

    @torch.no_grad()
    def value(obs: Array) -> Array:
        return np.asarray(size * network(inputs(obs)).numpy())

    states = inputs(rollout.obs[alive])
    for done in range(ROUNDS):
        if method == "bootstrap":
            ends = (rollout.terminated, rollout.truncated)
            targets = estimators.n_step_targets(rollout.rewards, value(rollout.next_obs), *ends, gamma, N_STEP)
        wanted = torch.as_tensor(targets[alive] / size, dtype=torch.float32)
        optimiser.lr = 3e-3 * (1 - done / ROUNDS)
        for rows in torch.randint(len(states), (STEPS_A_ROUND, BATCH)):
            optimiser.minimise((network(states[rows]) - wanted[rows]).square().mean())
    return value
