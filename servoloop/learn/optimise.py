"""The optimiser, with its guard against NaN, and the choice of precision."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from servoloop.core.arrays import State
from servoloop.core.errors import Fault


class Adam:
    """Fused Adam. It calls the kernel itself: for small networks `torch.optim`'s bookkeeping costs more than it."""

    def __init__(self, name: str, parameters: Iterable[Tensor], lr: float) -> None:
        self.name, self.lr = name, lr
        self._parameters = list(parameters)
        self._first = [torch.zeros_like(each) for each in self._parameters]
        self._second = [torch.zeros_like(each) for each in self._parameters]
        self._steps = torch.zeros(())

    def minimise(self, loss: Tensor) -> float:
        """Take one step down `loss`, in this optimiser's parameters alone, and return its value."""
        value = loss.item()
        if not math.isfinite(value):
            raise Fault(f"the {self.name}'s loss became NaN or infinite. Try a lower learning rate.")
        gradients = [each.contiguous() for each in torch.autograd.grad(loss, self._parameters)]
        self._steps += 1
        with torch.no_grad():
            torch._fused_adam_(
                self._parameters,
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
            )
        return value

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
