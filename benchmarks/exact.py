"""Two problems whose true policy gradient and values are known, and the estimators' samples of that gradient.

Each episode gets a copy of the policy's parameters, so that one backward pass through the losses that training uses
gives every episode's own estimate.
"""

from dataclasses import dataclass

import numpy as np
import torch

from servoloop.learn.buffers.rollout import Rollout
from servoloop.learn.estimator_settings import EstimatorSettings
from servoloop.learn.losses import estimate_advantages, policy_gradient_loss
from servoloop.learn.networks.distributions import Categorical, Gaussian

HORIZON = 6
GAMMA = 0.9
TIMES = torch.arange(HORIZON)[:, None]


class FiniteMdp:
    """Three states and two actions, with a softmax policy. Values come from backward induction."""

    name = "finite MDP"

    def __init__(self):
        rng = np.random.default_rng(4)
        self.moves = torch.tensor(rng.dirichlet([0.4] * 3, (3, 2)), dtype=torch.float32)
        self.rewards = torch.tensor([[1.0, 1.5], [0.5, 0.0], [3.0, 2.0]])
        self.parameters = torch.tensor([0.3, -0.5, 0.6])
        self._v, self._q = self._solve(self.parameters)

    def objective(self, parameters):
        return self._solve(parameters)[0][0].mean()

    def policy(self, parameters, states):
        lean = parameters.expand(*states.shape, -1).gather(-1, states[..., None])
        return Categorical(torch.cat([0 * lean, lean], dim=-1).log_softmax(-1))

    def begin(self, episodes):
        return torch.randint(3, (episodes,))

    def step(self, states, actions):
        return torch.multinomial(self.moves[states, actions], 1)[:, 0], self.rewards[states, actions]

    def v(self, times, states, wrong=False):
        return self._v[times, states] + wrong * torch.tensor([2.0, -1.0, -2.0])[states]

    def q(self, times, states, actions, wrong=False):
        return (
            self._q[times, states, actions]
            + wrong * torch.tensor([[1.0, -1.0], [0.0, 2.0], [1.0, 0.0]])[states, actions]
        )

    def _solve(self, parameters):
        chances = self.policy(parameters, torch.arange(3)).log_probs.exp()
        v, q = [torch.zeros(3)], []
        for _ in range(HORIZON):
            q.insert(0, self.rewards + GAMMA * self.moves @ v[0])
            v.insert(0, (chances * q[0]).sum(-1))
        return torch.stack(v), torch.stack(q)


class LinearQuadratic:
    """x′ = A·x + B·u and r = −x² − COST·u², with u ~ N(gain·x, std²). V is −P·x² − c, by a Riccati recursion."""

    name = "linear-quadratic"
    A, B, COST = 0.9, 0.5, 0.2

    def __init__(self):
        self.parameters = torch.tensor([-0.3, -0.7])  # The gain, and the logarithm of the std.
        self._p, self._c = self._solve(self.parameters)

    def objective(self, parameters):
        p, c = self._solve(parameters)
        return -p[0] / 3 - c[0]  # x starts uniform within ±1.

    def policy(self, parameters, states):
        return Gaussian((parameters[..., 0] * states)[..., None], parameters[..., 1:])

    def begin(self, episodes):
        return 2 * torch.rand(episodes) - 1

    def step(self, states, actions):
        return self.A * states + self.B * actions[..., 0], -(states**2) - self.COST * actions[..., 0] ** 2

    def v(self, times, states, wrong=False):
        return -self._p[times] * states**2 - self._c[times] + wrong * (1.5 * states**2 - 0.5)

    def q(self, times, states, actions, wrong=False):
        after, reward = self.step(states, actions)
        return reward + GAMMA * self.v(times + 1, after) + wrong * (states - actions[..., 0]) * actions[..., 0]

    def _solve(self, parameters):
        gain, variance = parameters[0], (2 * parameters[1]).exp()
        p, c = [torch.zeros(())], [torch.zeros(())]
        for _ in range(HORIZON):
            c.insert(0, variance * (self.COST + GAMMA * p[0] * self.B**2) + GAMMA * c[0])
            p.insert(0, 1 + self.COST * gain**2 + GAMMA * p[0] * (self.A + self.B * gain) ** 2)
        return torch.stack(p), torch.stack(c)


def true_gradient(problem):
    parameters = problem.parameters.clone().requires_grad_()
    return torch.autograd.grad(problem.objective(parameters), parameters)[0].numpy()


def play(problem, episodes, seed=0, parameters=None):
    """Whole episodes, by the problem's policy or by other `parameters`."""
    torch.manual_seed(seed)
    states, steps = problem.begin(episodes), []
    for _ in range(HORIZON):
        actions = problem.policy(problem.parameters if parameters is None else parameters, states).sample()
        after, rewards = problem.step(states, actions)
        steps.append((states, actions, rewards, after))
        states = after
    ages = np.broadcast_to(TIMES.numpy(), (HORIZON, episodes))
    columns = (torch.stack(column).numpy() for column in zip(*steps, strict=True))
    return Rollout(*columns, ages == HORIZON - 1, ages < 0, ages, ages >= 0)


@dataclass(frozen=True)
class Samples:
    """[episode, parameter] estimates of a gradient, beside the true one."""

    estimates: np.ndarray
    truth: np.ndarray

    @property
    def bias(self):
        """As a share of the true gradient's length."""
        return float(np.linalg.norm(self.estimates.mean(axis=0) - self.truth) / np.linalg.norm(self.truth))

    @property
    def noise(self):
        """The standard deviation of one episode's estimate, as the same share."""
        return float(np.linalg.norm(self.estimates.std(axis=0)) / np.linalg.norm(self.truth))

    @property
    def z(self):
        """The largest miss, in standard errors. Chance alone keeps it under about 4."""
        error = self.estimates.std(axis=0) / np.sqrt(len(self.estimates))
        return float(np.max(np.abs(self.estimates.mean(axis=0) - self.truth) / error))


def sample_gradient(problem, rollout, loss):
    """`loss(policy)` is a mean over [time, episode], as in training."""
    copies = problem.parameters.repeat(rollout.rewards.shape[1], 1).requires_grad_()
    (gradient,) = torch.autograd.grad(loss(problem.policy(copies, torch.from_numpy(rollout.obs))), copies)
    return Samples(-gradient.double().numpy() * rollout.rewards.size, true_gradient(problem))


def settings_for(**chosen):
    """Set for the exact gradient of the discounted objective."""
    weighted = chosen.get("estimator") != "whole-return"
    return EstimatorSettings(**{"gamma": GAMMA, "standardise": False, "discount_weighting": weighted} | chosen)


def advantages_for(problem, rollout, settings, wrong):
    values = problem.v(TIMES, torch.from_numpy(rollout.obs), wrong).numpy()
    return estimate_advantages(
        settings, rollout, values, problem.v(TIMES + 1, torch.from_numpy(rollout.next_obs), wrong).numpy()
    )


def q_for(problem, rollout, wrong):
    return lambda actions: problem.q(TIMES, torch.from_numpy(rollout.obs), actions, wrong)


def estimate(problem, rollout, wrong=False, **chosen):
    """Samples of the estimator that training would use with the `chosen` settings, with a right or a wrong critic."""
    settings = settings_for(**chosen)
    advantages = advantages_for(problem, rollout, settings, wrong)
    q = q_for(problem, rollout, wrong) if settings.baseline == "action" else None
    return sample_gradient(
        problem, rollout, lambda policy: policy_gradient_loss(settings, policy, rollout, advantages, q)
    )
