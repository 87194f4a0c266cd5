"""The actor's losses. Each has the gradient −E[∇log π(a|s) · Â], for its own Â; training and the proofs share them."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from servoloop.core.arrays import Array
from servoloop.learn import estimators
from servoloop.learn.buffers.rollout import Rollout
from servoloop.learn.estimator_settings import EstimatorSettings
from servoloop.learn.networks.distributions import Categorical, Distribution, Gaussian

SATURATED = 2.5
"""Beyond this, tanh is within 1.4% of its limit."""

QFunction = Callable[[Tensor], Tensor]
"""Q at the states in hand, of raw actions that may have one more leading axis."""


def estimate_returns(
    kind: str, settings: EstimatorSettings, rollout: Rollout, values: Array, next_values: Array
) -> Array:
    """The returns that an estimator or a value target stands on."""
    ends = (rollout.terminated, rollout.truncated, settings.gamma)
    match kind:
        case "whole-return":
            return estimators.whole_returns(rollout.rewards, next_values, *ends)
        case "reward-to-go" | "monte-carlo":
            return estimators.rewards_to_go(rollout.rewards, next_values, *ends)
        case "one-step" | "n-step":
            n = settings.n_step if kind == "n-step" else 1
            return estimators.n_step_targets(rollout.rewards, next_values, *ends, n)
    return np.asarray(values + estimators.gae(rollout.rewards, values, next_values, *ends, settings.lam))


def estimate_advantages(settings: EstimatorSettings, rollout: Rollout, values: Array, next_values: Array) -> Array:
    """The return less the part of the baseline that does not depend on the action."""
    returns = estimate_returns(settings.estimator, settings, rollout, values, next_values)
    if settings.baseline == "average":
        return np.asarray(returns - estimators.average_baselines(returns, rollout.alive))
    return returns if settings.baseline == "none" else returns - values


def advantages_and_targets(
    settings: EstimatorSettings, rollout: Rollout, values: Array, next_values: Array
) -> tuple[Array, Array]:
    """The advantages, and the targets for V. All are [time, env]. A V that the settings never fit counts as zero."""
    if not settings.needs_values:
        values, next_values = np.zeros_like(values), np.zeros_like(next_values)
    targets = estimate_returns(settings.value_target, settings, rollout, values, next_values)
    if (settings.estimator, settings.value_target, settings.baseline) == ("gae", "lambda", "state"):
        return targets - values, targets  # The default. Both stand on the λ-return, so it is computed once.
    return estimate_advantages(settings, rollout, values, next_values), targets


def step_weights(settings: EstimatorSettings, rollout: Rollout) -> Tensor:
    """[time, env]: 1, or γᵗ with `discount_weighting`, and 0 for padding."""
    weights = estimators.discount_weights(rollout.ages, settings.gamma if settings.discount_weighting else 1.0)
    return torch.as_tensor(np.where(rollout.alive, weights, 0.0), dtype=torch.float32)


def score_loss(policy: Distribution, raw: Tensor, advantages: Tensor) -> Tensor:
    """For each step, −log π(a|s) · Â."""
    return -policy.log_prob(raw) * advantages.detach()


def control_variate(policy: Distribution, raw: Tensor, q: QFunction, form: str, samples: int) -> tuple[Tensor, Tensor]:
    """An estimate of each action's advantage, to take from Â, and the term whose gradient puts its mean effect back."""
    if isinstance(policy, Categorical):
        with torch.no_grad():
            q_of_each = q(policy.every_action()).movedim(0, -1)
        taken = (policy.encode(raw) * q_of_each).sum(-1)
        expected = (policy.log_probs.exp() * q_of_each).sum(-1)
    elif form == "sampled":
        taken = q(raw)
        expected = q(policy.sample(samples)).mean(0)
    else:
        # Q-Prop: Q to first order about the mean, in the variable before the squash.
        mean = policy.mean.detach().requires_grad_()
        (grad,) = torch.autograd.grad(q(mean).sum(), mean)
        taken = (grad * raw).sum(-1)
        expected = (grad * policy.mean).sum(-1)
    return (taken - expected).detach(), expected


def policy_gradient_loss(
    settings: EstimatorSettings, policy: Distribution, rollout: Rollout, advantages: Array, q: QFunction | None = None
) -> Tensor:
    """The mean over [time, env], for a policy over the rollout's states. With `q`, it is used as a control variate."""
    raw = torch.as_tensor(rollout.raw, device=policy.device)
    alive = torch.as_tensor(rollout.alive)
    residual = torch.as_tensor(advantages, dtype=torch.float32, device=policy.device)
    shift, scale = standardiser(residual[alive]) if settings.standardise else (0.0, 1.0)
    expected_q = torch.zeros(())
    if q is not None:
        predicted, expected_q = control_variate(policy, raw, q, settings.control_variate, settings.action_samples)
        residual = residual - predicted
    # Both terms take the same scale, or they would no longer cancel.
    losses = (score_loss(policy, raw, residual - shift) - expected_q) * scale
    return (losses * step_weights(settings, rollout).to(losses)).mean()


def clipped_loss(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's −min(ρÂ, clip(ρ)Â). At the old policy, its gradient is the plain policy gradient."""
    ratio = (log_probs - old_log_probs).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages).mean()


def fresh_action_loss(policy: Distribution, q: QFunction, samples: int, standardise: bool = False) -> Tensor:
    """For states from replay: fresh actions from the policy, each with the mean Q of the others as its baseline."""
    with torch.no_grad():
        raw = policy.sample(samples)
        values = q(raw)
        mean_of_others = (values.sum(0) - values) / (samples - 1)
        advantages = values - mean_of_others
    if standardise:
        _, scale = standardiser(advantages)
        advantages = advantages * scale
    return score_loss(policy, raw, advantages).mean()


def saturation_loss(policy: Distribution) -> Tensor:
    """Far into the squash no action differs from its neighbours, and a mean that drifts there never comes back."""
    if isinstance(policy, Gaussian):
        return (policy.mean.abs() - SATURATED).relu().square().mean()
    return torch.zeros((), device=policy.device)


def standardiser(advantages: Tensor) -> tuple[float, float]:
    """The shift and the scale that give zero mean and unit variance."""
    return advantages.mean().item(), 1 / (advantages.std(correction=0).item() + 1e-8)
