"""Space: a Gymnasium space as a policy file describes it, and the way between its values and flat vectors."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from servoloop.core.arrays import Array
from servoloop.core.validation import Count, Table


class Space(Table):
    """A Dict or a Tuple has `keys` and `parts`. Any other kind is an array, whose elements are taken in C order."""

    kind: Literal["Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple"]
    shape: list[Count] = Field(default_factory=list)
    dtype: str = Field(default="float32", pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")
    choices: list[Count] = Field(default_factory=list)
    """For each element of a Discrete or a MultiDiscrete, how many values it can take."""
    start: list[int] = Field(default_factory=list)
    """And the first of those values."""
    keys: list[str | int] = Field(default_factory=list)
    """A Dict's keys, or a Tuple's indices."""
    parts: list["Space"] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        one_hots = math.prod(self.shape) if self.kind in ("Discrete", "MultiDiscrete") else 0
        is_nested = self.kind in ("Dict", "Tuple")
        if not (len(self.choices) == len(self.start) == one_hots and len(self.keys) == len(self.parts)):
            raise ValueError("its lists differ in length")
        if is_nested != bool(self.parts):
            raise ValueError("only a Dict or a Tuple has parts, and it has at least one")
        return self

    @model_serializer(mode="wrap")
    def _only_its_own_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        own = ("keys", "parts") if self.parts else ("shape", "dtype", *(("choices", "start") if self.choices else ()))
        return {key: value for key, value in dump(self).items() if key in ("kind", *own)}

    @property
    def leaves(self) -> list["Space"]:
        """The arrays in it, in order."""
        return [leaf for part in self.parts for leaf in part.leaves] if self.parts else [self]

    @property
    def size(self) -> int:
        """How many elements it has. As an action, each is one of the policy's outputs."""
        return sum(math.prod(leaf.shape) for leaf in self.leaves)

    @property
    def flat_size(self) -> int:
        """How many numbers `flatten` makes of one value."""
        return sum(sum(leaf.choices) or leaf.size for leaf in self.leaves)

    def element_names(self, name: str) -> list[str]:
        """One for each element, such as `obs.goal[2]`."""
        if self.parts:
            names = [f"{name}.{key}" if self.kind == "Dict" else f"{name}[{key}]" for key in self.keys]
            return [each for own, part in zip(names, self.parts, strict=True) for each in part.element_names(own)]
        return [f"{name}{list(index) if index else ''}" for index in np.ndindex(*self.shape)]

    def flat_names(self, name: str) -> list[str]:
        """One for each number that `flatten` makes. `obs.cell=3` is 1 where that element is 3, and else 0."""
        suffixes: list[list[str]] = []
        for leaf in self.leaves:
            ranges = [range(start, start + count) for start, count in zip(leaf.start, leaf.choices, strict=True)]
            suffixes += [[f"={value}" for value in values] for values in ranges] or [[""]] * leaf.size
        return [element + each for element, own in zip(self.element_names(name), suffixes, strict=True) for each in own]

    def flatten(self, values: Sequence[Any]) -> Array:
        """Some observations as float32 [len(values), flat_size], each as `gymnasium.spaces.flatten` has it.

        Parts follow each other, and each element of a Discrete or a MultiDiscrete becomes a one-hot vector.
        """
        if self.parts:
            parts = zip(self.keys, self.parts, strict=True)
            return np.concatenate([part.flatten([value[key] for value in values]) for key, part in parts], axis=1)
        elements = np.array(values, dtype=np.int64 if self.choices else np.float32).reshape(len(values), -1)
        if elements.shape[1] != math.prod(self.shape):
            raise ValueError(f"a {self.kind} of the shape {tuple(self.shape)} holds {elements.shape[1]} numbers")
        return self._one_hot(elements) if self.choices else elements

    def unflatten_action(self, elements: Array) -> Any:
        """One action of the space, from its [size] elements. These are the values themselves, and not one-hot."""
        if not self.parts:
            array = elements.astype(self.dtype).reshape(self.shape)
            return array[()] if self.kind == "Discrete" else array  # A scalar can serve as a key.
        pieces = np.split(elements, np.cumsum([part.size for part in self.parts])[:-1])
        values = [part.unflatten_action(piece) for part, piece in zip(self.parts, pieces, strict=True)]
        return dict(zip(self.keys, values, strict=True)) if self.kind == "Dict" else tuple(values)

    def _one_hot(self, elements: Array) -> Array:
        choices = np.array(self.choices)
        indices = elements - self.start
        is_outside = (indices < 0) | (indices >= choices)
        if is_outside.any():
            row, element = np.argwhere(is_outside)[0]
            first, last = self.start[element], self.start[element] + self.choices[element] - 1
            raise ValueError(f"a {self.kind} from {first} to {last} holds {elements[row, element]}")
        ends = choices.cumsum()
        flat = np.zeros((len(elements), ends[-1]), dtype=np.float32)
        flat[np.arange(len(elements))[:, None], ends - choices + indices] = 1.0
        return flat
