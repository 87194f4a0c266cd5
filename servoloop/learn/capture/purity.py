"""Stops a function at the first thing it does that no replay could repeat, before that thing has any effect."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode  # Torch documents it, and offers it only from here.

EXPOSE_VALUES = {"tolist", "numpy", "__array__", "__dlpack__"}
"""They hand a tensor's values to Python without an operation, so a tracer cannot see what becomes of them."""
DEPEND_ON_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class NotCapturable(Exception):
    """The function is sound, but must run in torch."""


class OperationWatcher(TorchDispatchMode):
    """Sees each operation that torch runs, autograd's included."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Else torch imports its compiler, which takes seconds, only to switch it off.


@contextmanager
def require_pure() -> Iterator[None]:
    """Raises NotCapturable at a random draw, a value read into Python, or a write to a tensor from outside."""
    with _PureOperations(), _HiddenValues():
        yield


def memory_of(tensor: Tensor) -> int:
    """The same for a tensor and all of its views."""
    return tensor.untyped_storage().data_ptr()


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, Tensor) else []


def written_by(operation: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """The arguments that an operation changes: the first, if its name ends in _, and any outputs given by keyword."""
    in_place = operation.overloadpacket.__name__.endswith("_")
    changed = tensors_in(args[:1]) if in_place else []
    return changed + tensors_in(list(kwargs.values()))


class _PureOperations(OperationWatcher):  # type: ignore[no-untyped-call]
    def __init__(self) -> None:
        super().__init__()
        self._made: set[int] = set()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        if torch.Tag.nondeterministic_seeded in operation.tags:
            raise NotCapturable(f"it draws at random ({name})")
        if DEPEND_ON_VALUES.intersection(operation.tags):
            raise NotCapturable(f"what it does depends on values ({name})")
        if name == "lift_fresh":
            raise NotCapturable("it makes a tensor from Python's data, which may change")
        writes_outside = any(memory_of(each) not in self._made for each in written_by(operation, args, kwargs))
        if writes_outside or "batch_norm" in name:  # Batch norm does not declare that it changes its statistics.
            raise NotCapturable(f"it changes a tensor that it did not make ({name})")
        result = operation(*args, **kwargs)
        self._made |= set(map(memory_of, tensors_in(result))) - set(map(memory_of, tensors_in(args)))
        return result


class _HiddenValues(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(function, "__name__", "")) in EXPOSE_VALUES:
            raise NotCapturable(f"it reads values into Python ({name})")
        return function(*args, **(kwargs or {}))
