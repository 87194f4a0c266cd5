"""The optimiser, with its guard against NaN."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from servoloop.core.arrays import Array, State
from servoloop.core.errors import Fault
from servoloop.learn.capture import Captured


class Adam:
    """Fused Adam, in torch's functional form: for small networks an Optimizer's bookkeeping outweighs the step."""

    def __init__(self, name: str, parameters: Iterable[Tensor], lr: float, max_norm: float | None = None) -> None:
        self.name = name
        self.lr = lr
        self._max_norm = max_norm
        self.parameters = list(parameters)
        self._stepped = self._own = [each.detach() for each in self.parameters]
        self._first = [torch.zeros_like(each) for each in self.parameters]
        self._second = [torch.zeros_like(each) for each in self.parameters]
        self._steps = self.parameters[0].new_zeros(())

    def minimise(self, loss: Tensor) -> float:
        """Take one step down `loss`, in this optimiser's parameters alone, and return its value."""
        value = loss.item()
        self._step(value, [each.contiguous() for each in self._gradients(loss)])
        return value

    def captured_step(
        self, loss_and_metrics: Callable[..., Sequence[Tensor]], bf16: bool = False
    ) -> Callable[..., list[float]]:
        """A faster `minimise`, for a loss that `Captured` can replay. Any other loss runs at torch's speed.

        `loss_and_metrics` gives the loss, then any other numbers of interest. The result takes the same arguments
        as arrays, takes one step, and returns those numbers.
        """
        device = self._steps.device

        def work(*arguments: Tensor) -> Sequence[Tensor]:
            with torch.enable_grad():
                with torch.autocast(device.type, torch.bfloat16, enabled=bf16, cache_enabled=False):
                    found = loss_and_metrics(*arguments)
                return [torch.stack([each.detach() for each in found]), *self._gradients(found[0])]

        def through_torch(*arguments: Array) -> Sequence[Tensor]:
            return [each.contiguous() for each in work(*map(torch.from_numpy, arguments))]

        # onnxruntime has no bf16 products, and layers wide enough to gain from them outweigh torch's own costs.
        replay = through_torch if bf16 and device.type == "cpu" else Captured(work, device)

        def descend(*arguments: Array) -> list[float]:
            found, *gradients = replay(*arguments)
            values: list[float] = found.tolist()
            self._step(values[0], gradients)
            return values

        return descend

    def _gradients(self, loss: Tensor) -> Sequence[Tensor]:
        """And last, with a `max_norm`, what they must be divided by to keep within it."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        if not self._max_norm:
            return gradients
        joined = torch.cat([each.reshape(-1) for each in gradients], 0)
        return [*gradients, ((joined * joined).sum().sqrt() / self._max_norm).clamp(1, math.inf)]

    def _step(self, loss: float, gradients: list[Tensor]) -> None:
        if not math.isfinite(loss):
            raise Fault(f"the {self.name}'s loss became NaN or infinite. Try a lower learning rate.")
        excess = gradients.pop() if self._max_norm else None
        adam(
            self._stepped,
            gradients,
            self._first,
            self._second,
            [],
            [self._steps.clone() for _ in gradients],
            fused=True,
            lr=self.lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
            grad_scale=excess,
        )
        self._steps += 1
        self._follow_redirected()

    def shift(self, parameter: Tensor, amount: float) -> None:
        """Add `amount` to one of the parameters, outside of any step."""
        index = next(index for index, each in enumerate(self.parameters) if each is parameter)
        self._stepped[index].add_(amount)
        self._follow_redirected()

    def _follow_redirected(self) -> None:
        if self._stepped is not self._own:
            for own, stepped in zip(self._own, self._stepped, strict=True):
                own.copy_(stepped)

    def redirect(self, weights: list[Tensor], state: list[Tensor]) -> None:
        """Apply the parameters' gradients to other `weights`, with other tensors in the place of those of `state`.

        After each step the parameters take the values of those weights.
        """
        self._stepped, count = weights, len(weights)
        self._first, self._second, self._steps = state[:count], state[count:-1], state[-1]

    def state(self) -> State:
        moments = {str(index): each for index, each in enumerate(self._first + self._second)}
        return {**moments, "steps": self._steps}

    def restore(self, state: State) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(torch.as_tensor(state[name]))
