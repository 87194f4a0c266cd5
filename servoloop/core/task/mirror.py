"""A task's left-right symmetry: how its observations, privileged inputs and actions look in a mirror."""

from dataclasses import dataclass

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.validation import suggest


@dataclass(frozen=True, eq=False)
class SignedPermutation:
    """In the mirror, value i is `sign[i]` times the value at `source[i]`."""

    source: Array
    """Integer indices, [n]."""
    sign: Array
    """1 or −1, [n]."""

    def __call__(self, values: Array) -> Array:
        """The mirror image of [..., n] values, with their dtype."""
        return np.asarray(values.take(self.source, axis=-1) * self.sign.astype(values.dtype))

    @classmethod
    def identity(cls, size: int) -> "SignedPermutation":
        return cls(np.arange(size), np.ones(size))

    def followed_by(self, other: "SignedPermutation") -> "SignedPermutation":
        """For arrays that hold this one's values and then the other's."""
        source = np.concatenate([self.source, other.source + len(self.source)]).astype(np.intp)
        return SignedPermutation(source, np.concatenate([self.sign, other.sign]))


@dataclass(frozen=True, eq=False)
class Mirror:
    """The mirror image of a step is a step that could have happened, and it earns the same reward."""

    obs: SignedPermutation
    privileged: SignedPermutation
    actions: SignedPermutation
    """Of the actions as a learner has them: within ±1, with 0 in the middle of each one's range."""


def mirror_from_names(
    images: dict[str, str], observations: tuple[str, ...], privileged: tuple[str, ...], actuators: tuple[str, ...]
) -> Mirror:
    """`images` gives a name's mirror image, after a "-" if its sign changes. A name that it leaves out is its own."""
    known = (*observations, *privileged, *actuators)
    partners: dict[str, tuple[str, int]] = {}
    for name, image in images.items():
        partner, sign = image.removeprefix("-"), -1 if image.startswith("-") else 1
        for one, other in ((name, partner), (partner, name)):
            if one not in known:
                raise ValueError(f'names "{one}", which is no observation or actuator. {suggest(one, known)}')
            if partners.setdefault(one, (other, sign)) != (other, sign):
                raise ValueError(f'gives "{one}" two different images. Remove one.')

    def permutation(names: tuple[str, ...]) -> SignedPermutation:
        pairs = [partners.get(name, (name, 1)) for name in names]
        for name, (partner, _) in zip(names, pairs, strict=True):
            if partner not in names:
                raise ValueError(f'pairs "{name}" with "{partner}", which is another kind of thing.')
        source = np.array([names.index(partner) for partner, _ in pairs], dtype=np.intp)
        return SignedPermutation(source, np.array([sign for _, sign in pairs], dtype=np.float64))

    return Mirror(permutation(observations), permutation(privileged), permutation(actuators))
