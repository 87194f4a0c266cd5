"""The networks of the Q critics."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


class QNetworks(nn.Module):
    """Several Q networks, stacked so that each layer of all of them is one matrix product.

    The last hidden layer is divided by its root mean square, which keeps Q bounded far from the data. The layers
    before it need no such division, nor any bias but the first: without those they scale with their input, and the
    last division undoes any scale.
    """

    def __init__(self, inputs: int, widths: Sequence[int], count: int) -> None:
        super().__init__()
        self.weights = nn.ParameterList(
            torch.empty(count, fan_in, fan_out).uniform_(-1, 1) / fan_in**0.5
            for fan_in, fan_out in pairwise([inputs + 1, *widths, 1])
        )
        self.bias = nn.Parameter(torch.zeros(count, 1))

    def forward(self, normalised: Tensor, actions: Tensor) -> Tensor:
        """[critic, ...] values. `actions` may have leading axes that the observations lack."""
        shape = actions.shape[:-1]
        first, *hidden, last = self.weights
        for_bias = actions.new_ones(*shape, 1)
        x = torch.cat([normalised.expand(*shape, -1), actions, for_bias], dim=-1).flatten(0, -2)
        z = x.expand(len(first), -1, -1).bmm(first)
        for weight in hidden:
            z = z.relu().bmm(weight)
        rms: Tensor = _RootMeanSquare.apply(z)  # type: ignore[no-untyped-call]
        return (z.relu().bmm(last).squeeze(-1) / rms + self.bias).view(-1, *shape)


class _RootMeanSquare(torch.autograd.Function):
    """Over the last axis. Its gradient takes one pass over the layer, where autograd's would take four."""

    @staticmethod
    def forward(context: Any, z: Tensor) -> Tensor:
        rms = ((z * z).mean(-1) + 1e-16).sqrt()
        context.save_for_backward(z, rms)
        return rms

    @staticmethod
    def backward(context: Any, grad: Tensor) -> Tensor:
        z, rms = context.saved_tensors
        input_grad: Tensor = z * (grad / (rms * z.shape[-1])).unsqueeze(-1)
        return input_grad
