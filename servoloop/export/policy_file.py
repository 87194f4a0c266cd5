"""Writes an actor as a self-checking policy file, verified against torch, and reads the weights back."""

from dataclasses import dataclass

import numpy as np
import torch

from servoloop.core.arrays import Array
from servoloop.core.errors import Fault, InputError
from servoloop.core.signature import PolicySignature
from servoloop.core.target import Target
from servoloop.export.graph import Exportable, build_model
from servoloop.formats.policy.file import METADATA_KEY, Manifest, Policy, format_for
from servoloop.formats.policy.onnx_messages import metadata, read_constants
from servoloop.formats.policy.probes import Probes

EXAMPLES = 8
TOLERANCE = 1e-4
"""Of half an action's range. Rounding in float32 gives about a hundredth of this."""


@dataclass(frozen=True)
class Exported:
    data: bytes
    max_error: float
    """The largest difference between the file's actions and torch's, in the target's units."""


def export_actor(
    actor: Exportable,
    target: Target,
    signature: PolicySignature,
    obs: Array,
    version: int = 0,
    probes: Probes | None = None,
) -> Exported:
    """`obs` are [batch, n] real observations, on which the file must agree with the actor. A robot's has `probes`."""
    with torch.no_grad():
        expected = signature.from_unit(actor.greedy(torch.as_tensor(obs)).numpy())
    if not all(value.isfinite().all() for value in actor.state_dict().values()):
        raise Fault("the actor's weights hold NaN or infinity")
    return seal(build_model(actor, signature), target, signature, obs, expected, version, probes)


def seal(
    model: bytes,
    target: Target,
    signature: PolicySignature,
    obs: Array,
    expected: Array,
    version: int = 0,
    probes: Probes | None = None,
) -> Exported:
    """Give a graph its manifest, and require that it answers `obs` with the `expected` actions."""
    picked = np.linspace(0, len(obs) - 1, EXAMPLES).astype(int)
    manifest = Manifest(
        format=format_for(signature, target.env, probes),
        target=target.name,
        env=dict(target.env),
        version=version,
        meaning=signature,
        fingerprint=signature.fingerprint(),
        example_obs=obs[picked].tolist(),
        example_actions=expected[picked].reshape(EXAMPLES, -1).astype(float).tolist(),
        probes=probes,
    )
    absent = {key for key in ("probes", "env") if not getattr(manifest, key)}
    data = model + metadata(METADATA_KEY, manifest.model_dump_json(by_alias=True, exclude=absent))
    try:
        errors = np.abs(Policy(data, "the exported policy").act(obs) - expected)
    except InputError as error:
        raise Fault(str(error)) from error
    if not (errors <= TOLERANCE * (np.array(signature.high) - signature.low) / 2).all():
        raise Fault(f"the exported policy differs from the trained one by {errors.max():.3g}")
    return Exported(data, float(errors.max()))


def read_weights(policy: Policy) -> dict[str, torch.Tensor]:
    """The state dict of the actor that a policy file was made from."""
    stored = read_constants(policy.data)
    return {name: torch.tensor(value) for name, value in stored.items() if not name.startswith("constant_")}
