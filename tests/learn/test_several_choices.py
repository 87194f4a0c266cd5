"""The distribution over several discrete actions, against torch's own and against exact sums."""

from itertools import product

import torch

from servoloop.learn.losses import control_variate
from servoloop.learn.networks.distributions import ChoiceTable, MultiCategorical

CHOICES = [3, 1, 2]
EVERY = torch.tensor(list(product(*map(range, CHOICES))))


def policy_and_scores():
    scores = torch.randn(sum(CHOICES), generator=torch.Generator().manual_seed(0)).requires_grad_()
    return MultiCategorical.of(scores.expand(len(EVERY), -1), ChoiceTable(CHOICES)), scores


def test_it_is_a_product_of_independent_choices():
    policy, scores = policy_and_scores()
    peers = [torch.distributions.Categorical(logits=each) for each in scores.split(CHOICES)]
    expected = sum(peer.log_prob(EVERY[:, index]) for index, peer in enumerate(peers))
    torch.testing.assert_close(policy.log_prob(EVERY), expected)
    torch.testing.assert_close(policy.entropy()[0], sum(peer.entropy() for peer in peers))
    torch.manual_seed(0)
    shares = (policy.sample(5000).reshape(-1, 1, 3) == EVERY).all(-1).float().mean(0)
    torch.testing.assert_close(shares, expected.exp().detach(), atol=0.01, rtol=0)


def test_its_control_variate_adds_no_bias_and_is_exact_for_a_q_that_is_a_sum():
    policy, scores = policy_and_scores()
    chances = policy.log_prob(EVERY).exp().detach()

    def entangled(raw):
        return (raw[..., 0] * raw[..., 2] + raw[..., 0] ** 2).float()

    predicted, expected = control_variate(policy, EVERY, entangled, "linear", 0)
    (removed,) = torch.autograd.grad((chances * predicted * policy.log_prob(EVERY)).sum(), scores, retain_graph=True)
    (put_back,) = torch.autograd.grad(expected[0], scores)
    assert removed.abs().max() > 0.1
    torch.testing.assert_close(removed, put_back)

    def summed(raw):
        return (raw[..., 0] ** 2 - 3 * raw[..., 2]).float()

    predicted, _ = control_variate(policy, EVERY, summed, "linear", 0)
    torch.testing.assert_close(predicted, summed(EVERY) - chances @ summed(EVERY))
