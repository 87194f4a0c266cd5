"""Returns, baselines and advantages, as pure functions of numpy arrays of [time, env].

`next_values[t]` is the value of the state that step t really led to, also where the episode ended there. Only
termination zeroes it. No sum crosses an episode's end, and the end of the array cuts a sum short as truncation does.
"""

import numpy as np

from servoloop.core.arrays import Array, Mask


def td_errors(rewards: Array, values: Array, next_values: Array, terminated: Mask, gamma: float = 0.99) -> Array:
    """δ = r + γV(s′) − V(s)."""
    return np.asarray(rewards + gamma * np.where(terminated, 0.0, next_values) - values)


def discounted_sums(terms: Array, ended: Mask, factor: float) -> Array:
    """Σₖ factorᵏ · terms[t + k], to the end of the episode."""
    sums = np.array(terms, dtype=np.float64)
    carried = np.where(ended, 0.0, factor)
    for t in reversed(range(len(sums) - 1)):
        sums[t] += carried[t] * sums[t + 1]
    return sums


def rewards_to_go(rewards: Array, next_values: Array, terminated: Mask, truncated: Mask, gamma: float = 0.99) -> Array:
    """Gₜ = Σₖ γᵏ rₜ₊ₖ, bootstrapped only where it is cut short. With zeros for `next_values` it is pure Monte Carlo."""
    ended = _ends(terminated, truncated)
    cut_short = np.logical_and(ended, np.logical_not(terminated))
    bootstrap = np.where(cut_short, next_values, 0.0)
    return discounted_sums(rewards + gamma * bootstrap, ended, gamma)


def whole_returns(rewards: Array, next_values: Array, terminated: Mask, truncated: Mask, gamma: float = 0.99) -> Array:
    """G₀ of its episode, at every step. The array must begin where the episodes do."""
    returns = rewards_to_go(rewards, next_values, terminated, truncated, gamma)
    ended = _ends(terminated, truncated)
    for t in range(1, len(returns)):
        returns[t] = np.where(ended[t - 1], returns[t], returns[t - 1])
    return returns


def n_step_targets(
    rewards: Array, next_values: Array, terminated: Mask, truncated: Mask, gamma: float = 0.99, n: int = 3
) -> Array:
    """Σₖ₌₀ⁿ⁻¹ γᵏ rₜ₊ₖ + γⁿV(sₜ₊ₙ), with fewer steps where the episode or the array ends sooner."""
    if n < 1:
        raise ValueError(f"n must be at least 1, not {n}")
    rewards = np.asarray(rewards, dtype=np.float64)
    ended = _ends(terminated, truncated)
    targets = one_step = rewards + gamma * np.where(terminated, 0.0, next_values)
    for _ in range(min(n, len(rewards)) - 1):
        targets = np.where(ended, one_step, rewards + gamma * np.roll(targets, -1, axis=0))
    return np.asarray(targets)


def gae(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Mask,
    truncated: Mask,
    gamma: float = 0.99,
    lam: float = 0.95,
) -> Array:
    """Advantages Σₖ (γλ)ᵏ δₜ₊ₖ. Added to `values`, they are the λ-returns."""
    errors = td_errors(rewards, values, next_values, terminated, gamma)
    return discounted_sums(errors, _ends(terminated, truncated), gamma * lam)


def average_baselines(returns: Array, alive: Mask) -> Array:
    """The mean of the other rollouts' returns at the same time. Leaving one's own out keeps the gradient unbiased."""
    own = np.where(alive, returns, 0.0)
    others = alive.sum(axis=1, keepdims=True) - alive
    return np.asarray((own.sum(axis=1, keepdims=True) - own) / np.maximum(others, 1))


def discount_weights(ages: Array, gamma: float) -> Array:
    """γᵗ, the weight of step t in the exact gradient of the discounted objective."""
    return np.asarray(np.power(gamma, ages, dtype=np.float64))


def advance_trace(trace: Array, gradient: Array, gamma: float, lam: float) -> None:
    """z ← γλz + ∇, in place. The step that goes with it is along δz, and z starts each episode at zero."""
    trace *= gamma * lam
    trace += gradient


def _ends(terminated: Mask, truncated: Mask) -> Mask:
    ended = np.logical_or(terminated, truncated)
    ended[-1:] = True
    return ended
