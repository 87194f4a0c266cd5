"""Saves and restores an object whose state is some of its attributes."""

from typing import Any, ClassVar

import numpy as np
import torch

from servoloop.core.arrays import State


def restore_module(module: torch.nn.Module, state: State) -> None:
    module.load_state_dict({name: torch.as_tensor(value) for name, value in state.items()})


class Saved:
    """An object whose state is the attributes that `saved` names. Arrays and tensors are restored in place."""

    saved: tuple[str, ...] = ()
    stored_as: ClassVar[dict[str, str]] = {}
    """The key in a checkpoint, for each attribute whose key is not its name."""
    optional: tuple[str, ...] = ()
    """The attributes that a checkpoint may lack. They then stay as they were made."""

    def state(self) -> State:
        return {self.stored_as.get(name, name): _state_of(getattr(self, name)) for name in self.saved}

    def restore(self, state: State) -> None:
        for name in self.saved:
            key, part = self.stored_as.get(name, name), getattr(self, name)
            has_state = not isinstance(part, Saved) or part.saved  # One with none may be missing from a checkpoint.
            if has_state and (key in state or name not in self.optional):
                setattr(self, name, _restored(part, state[key]))


def _state_of(part: Any) -> Any:
    match part:
        case dict():
            return {name: _state_of(item) for name, item in part.items()}
        case torch.nn.Module():
            return part.state_dict()
        case np.random.Generator():
            return part.bit_generator.state
    return part.state() if hasattr(part, "restore") else part


def _restored(part: Any, state: Any) -> Any:
    match part:
        case None | int() | float():
            return state
        case dict():
            return {name: _restored(item, state[name]) for name, item in part.items()}
        case torch.nn.Module():
            restore_module(part, state)
        case np.random.Generator():
            part.bit_generator.state = state
        case torch.Tensor():
            part.data.copy_(torch.as_tensor(state))
        case np.ndarray():
            part[...] = state
        case _:
            part.restore(state)
    return part
