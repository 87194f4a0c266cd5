"""Writes down, as an ONNX graph, the operations that torch runs for a function."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from servoloop.formats.policy import onnx_messages
from servoloop.learn.capture.purity import NotCapturable, OperationWatcher, memory_of, require_pure, written_by
from servoloop.learn.capture.translation import translate

CONSTANT = {"zeros", "ones_like", "zeros_like", "new_zeros", "new_ones", "scalar_tensor", "arange"}
"""Their results depend on no tensor's values."""


def trace(function: Callable[[], Sequence[Tensor]]) -> tuple[bytes, dict[str, Tensor], dict[str, Tensor]]:
    """The graph, the tensors that it reads, and new ones for it to write, each under its name in the graph."""
    with _Tracer() as tracer, require_pure():
        results = function()
    written = {tracer.add("Identity", each): torch.empty(each.shape, dtype=each.dtype) for each in results}
    inputs, outputs = (
        [onnx_messages.value_info(name, each.numpy().dtype, each.shape) for name, each in tensors.items()]
        for tensors in (tracer.read, written)
    )
    return onnx_messages.model("captured", tracer.nodes, inputs, outputs, tracer.constants), tracer.read, written


class _Tracer(OperationWatcher):  # type: ignore[no-untyped-call]
    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[bytes] = []
        self.constants: list[bytes] = []
        self.read: dict[str, Tensor] = {}
        self._names: defaultdict[int, dict[Hashable, str]] = defaultdict(dict)
        """For each block of memory, the names of its views."""
        self._changed: set[int] = set()
        """The blocks that were written to in place."""
        self._calls: list[tuple[Any, ...]] = []

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        if torch.Tag.inplace_view in operation.tags and name != "detach_":
            raise NotCapturable(f"it changes a tensor's shape in place ({name})")
        result = operation(*args, **kwargs)
        self._calls.append((args, result))  # Kept alive, so that no later tensor gets the same memory.
        if name in ("detach", "detach_"):
            return result
        names = self.constant(result) if name in CONSTANT else translate(self, name, result, *args, **kwargs)
        # A graph's values never change, so a write makes a new one, and leaves that memory's other views behind.
        for memory in map(memory_of, written_by(operation, args, kwargs)):
            self._names[memory].clear()
            self._changed.add(memory)
        results = result if isinstance(result, tuple) else (result,)
        for each, found in zip(results, [names] if isinstance(names, str) else names, strict=False):
            self._names[memory_of(each)][_place(each)] = found
        return result

    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Inputs are names, tensors, numbers or lists of integers. Returns the output's name, or a list of them."""
        given = [self._name(each) for each in inputs]
        names = [f"{operator}_{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(onnx_messages.node(operator, given, names, **attributes))
        return names if outputs > 1 else names[0]

    def constant(self, value: Tensor) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(onnx_messages.tensor(name, value.numpy()))
        return name

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if not isinstance(value, Tensor):
            return self.constant(torch.tensor(value, dtype=torch.int64 if isinstance(value, list) else torch.float32))
        views = self._names[memory_of(value)]
        if _place(value) not in views:
            if memory_of(value) in self._changed:
                raise NotCapturable("it writes to a tensor through one view, and reads it through another")
            if not value.is_contiguous():
                raise NotCapturable("it reads a tensor that is not in order in memory")
            views[_place(value)] = name = f"read_{len(self.read)}"
            self.read[name] = value.detach()
        return views[_place(value)]


def _place(tensor: Tensor) -> Hashable:
    """Autograd hands tensors back in new objects, so they are known by their memory."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
