"""The optimiser, with its guard against NaN, the choice of precision, and the bound on threads."""

import math
from collections.abc import Iterable

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from servoloop.core.arrays import State
from servoloop.core.errors import Fault


class Adam:
    """Fused Adam. It calls the kernel itself: for small networks `torch.optim`'s bookkeeping costs more than it."""

    def __init__(self, name: str, parameters: Iterable[Tensor], lr: float, max_norm: float | None = None) -> None:
        self.name, self.lr, self._max_norm = name, lr, max_norm
        self.parameters = self._stepped = list(parameters)
        self._first = [torch.zeros_like(each) for each in self.parameters]
        self._second = [torch.zeros_like(each) for each in self.parameters]
        self._steps = torch.zeros(())

    def minimise(self, loss: Tensor) -> float:
        """Take one step down `loss`, in this optimiser's parameters alone, and return its value."""
        value = loss.item()
        if not math.isfinite(value):
            raise Fault(f"the {self.name}'s loss became NaN or infinite. Try a lower learning rate.")
        gradients = [each.contiguous() for each in torch.autograd.grad(loss, self.parameters)]
        excess = None
        if self._max_norm:
            excess = (torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients))) / self._max_norm).clamp_(
                min=1
            )
        self._steps += 1
        with torch.no_grad():
            torch._fused_adam_(
                self._stepped,
                gradients,
                self._first,
                self._second,
                [],
                [self._steps] * len(gradients),
                lr=self.lr,
                beta1=0.9,
                beta2=0.999,
                weight_decay=0.0,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
                grad_scale=excess,
            )
        return value

    def redirect(self, weights: list[Tensor], state: list[Tensor]) -> None:
        """Apply the parameters' gradients to other `weights`, with other tensors in the place of those of `state`."""
        self._stepped, count = weights, len(weights)
        self._first, self._second, self._steps = state[:count], state[count:-1], state[-1]

    def state(self) -> State:
        moments = {str(index): each for index, each in enumerate(self._first + self._second)}
        return {**moments, "steps": self._steps}

    def restore(self, state: State) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(torch.as_tensor(state[name]))


def bf16_pays(width: int) -> bool:
    """Only with bf16 in the hardware, and layers wide enough that their products outweigh the casts."""
    features = torch.cpu.get_capabilities()
    return width >= 256 and bool(features.get("amx_bf16") or features.get("avx512_bf16"))


def limit_threads(threads: int) -> None:
    threadpool_limits(threads)
    torch.set_num_threads(threads)
