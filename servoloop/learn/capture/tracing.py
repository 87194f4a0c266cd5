"""Writes down, as an ONNX graph, the operations that torch runs for a function."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from servoloop.export.graph import IR_VERSION, OPSET
from servoloop.learn.capture.translation import translate

CONSTANT = {"zeros", "ones_like", "zeros_like", "new_zeros", "new_ones", "scalar_tensor", "arange"}
"""Their results depend on no tensor's values."""


def trace(function: Callable[[], Sequence[Tensor]]) -> tuple[onnx.ModelProto, dict[str, Tensor], dict[str, Tensor]]:
    """The graph, the tensors that it reads, and new ones for it to write, each under its name in the graph."""
    with _Tracer() as tracer:
        results = function()
    written = {tracer.add("Identity", each): torch.empty(each.shape, dtype=each.dtype) for each in results}
    inputs, outputs = (
        [helper.make_tensor_value_info(name, _kind(each), each.shape) for name, each in tensors.items()]
        for tensors in (tracer.read, written)
    )
    graph = helper.make_graph(tracer.nodes, "captured", inputs, outputs, tracer.constants)
    return (
        helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)]),
        tracer.read,
        written,
    )


class _Tracer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.read: dict[str, Tensor] = {}
        self._names: dict[Hashable, str] = {}
        self._calls: list[tuple[Any, ...]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Else torch imports its compiler, which takes seconds, only to switch it off.

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        self._calls.append((args, result))  # Kept alive, so that no later tensor gets the same memory.
        name, results = operation.overloadpacket.__name__, result if isinstance(result, tuple) else (result,)
        if name in CONSTANT:
            self._names[_place(result)] = self.constant(result)
        elif name != "detach":
            names = translate(self, name, result, *args, **(kwargs or {}))
            if name.endswith("_") and _memory(result) in map(_memory, self.read.values()):
                raise NotImplementedError(f"a captured function cannot change a tensor that it did not make ({name})")
            for each, found in zip(results, [names] if isinstance(names, str) else names, strict=False):
                self._names[_place(each)] = found
        return result

    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Inputs are names, tensors, numbers or lists of integers. Returns the output's name, or a list of them."""
        given = [self._name(each) for each in inputs]
        names = [f"{operator}_{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(operator, given, names, **attributes))
        return names if outputs > 1 else names[0]

    def constant(self, value: Tensor) -> str:
        self.constants.append(numpy_helper.from_array(value.numpy(), f"constant_{len(self.constants)}"))
        return str(self.constants[-1].name)

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if not isinstance(value, Tensor):
            return self.constant(torch.tensor(value, dtype=torch.int64 if isinstance(value, list) else torch.float32))
        if _place(value) not in self._names:
            assert value.is_contiguous(), "the graph reads memory in order"
            self._names[_place(value)] = name = f"read_{len(self.read)}"
            self.read[name] = value.detach()
        return self._names[_place(value)]


def _place(tensor: Tensor) -> Hashable:
    """Autograd hands tensors back in new objects, so they are known by their memory."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _kind(tensor: Tensor) -> int:
    return helper.np_dtype_to_tensor_dtype(tensor.numpy().dtype)
