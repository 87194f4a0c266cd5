"""The gradient's variance for one step, summed over the actor's parameters. That of N steps' mean is this over N.

Steps of one episode share their future rewards, so their gradients are correlated, and the spread between single steps
would understate the noise of long returns. So each stream of steps, such as an environment's, has its gradients summed,
and the spread is taken between streams, which are independent.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from servoloop.core.arrays import Array
from servoloop.learn.networks.distributions import Distribution, Gaussian
from servoloop.learn.saved import Saved

SLICE_STEPS = 32
"""Where there is only one environment, slices of its steps stand in for streams. They are at least so long."""
MEASURE_EVERY = 3_072
"""The fewest steps from one measurement to the next."""
AVERAGED = 4


def variance_per_step(sums: Tensor, steps: int) -> float:
    """`sums` is [stream, parameter]: each stream's gradient, summed over its steps. They have `steps` in all."""
    streams = len(sums)
    squared_deviations = (sums - sums.mean(0)).square().sum().item()
    return squared_deviations / (streams - 1) * streams / steps


@torch.enable_grad()
def stream_gradients(
    actor: nn.Module, policy_at_states: Callable[[], Distribution], loss: Callable[[Distribution], Tensor]
) -> Tensor:
    """[stream, parameter]: each stream's part of the gradient of `loss`. The states are [time, stream, inputs].

    One backward pass gives them all, since a linear layer's gradient is a sum, over steps, of the gradient at its
    output times its input. The actor's only other parameter is a standard deviation that no state changes.
    """
    layers: list[tuple[nn.Linear, Tensor]] = []
    outputs: list[Tensor] = []

    def note(layer: nn.Linear, arguments: tuple[Tensor], output: Tensor) -> None:
        layers.append((layer, arguments[0].detach()))
        outputs.append(output)

    hooks = [layer.register_forward_hook(note) for layer in actor.modules() if isinstance(layer, nn.Linear)]
    try:
        policy = policy_at_states()
    finally:
        for hook in hooks:
            hook.remove()
    if isinstance(policy, Gaussian) and policy.log_std.shape != policy.mean.shape:
        policy = replace(policy, log_std=policy.log_std.expand_as(policy.mean))
        outputs.append(policy.log_std)

    with torch.random.fork_rng(devices=[]):  # A loss may draw actions, which is always done on the CPU.
        at_outputs = torch.autograd.grad(loss(policy), outputs, materialize_grads=True)
    pieces = [of_std.sum(0) for of_std in at_outputs[len(layers) :]]
    for (layer, layer_input), at_output in zip(layers, at_outputs, strict=False):
        pieces.append(torch.einsum("tso,tsi->soi", at_output, layer_input).flatten(1))
        if layer.bias is not None:
            pieces.append(at_output.sum(0))
    return torch.cat(pieces, dim=1)


class RecentVariances(Saved):
    """The last AVERAGED measurements. One alone is too noisy."""

    saved = ("ring", "added")

    def __init__(self) -> None:
        self.ring: Array = np.zeros(AVERAGED)
        self.added = 0

    def add(self, variance: float) -> None:
        if np.isfinite(variance):  # Or the checkpoint would be refused.
            self.ring[self.added % AVERAGED] = variance
            self.added += 1

    def mean(self) -> float | None:
        return float(self.ring[: self.added].mean()) if self.added else None
