"""Names another target in a policy file, and leaves all else in it as it is."""

import json

from servoloop.core.errors import InputError
from servoloop.core.target import TargetName
from servoloop.formats.policy.file import METADATA_KEY, Policy
from servoloop.formats.policy.onnx_messages import METADATA_NAME, METADATA_TEXT, MODEL_METADATA, metadata
from servoloop.formats.policy.protobuf import StoredField, read_fields


def relabelled(policy: Policy, target: TargetName) -> Policy:
    """The same policy, as a run of `target` keeps it. Taken out of that run, it then still asks for that robot."""
    if policy.manifest.target == target:
        return policy
    try:
        data = b"".join(_relabel(field, target) for field in read_fields(policy.data))
    except ValueError as error:
        raise InputError(f"{policy.source} holds fields that no policy file has.") from error
    return Policy(data, policy.source)


def _relabel(field: StoredField, target: TargetName) -> bytes:
    """One field of the model. All but the manifest stay byte for byte."""
    entry = {each.number: each.content for each in read_fields(field.content)} if field.number == MODEL_METADATA else {}
    if entry.get(METADATA_NAME) != METADATA_KEY.encode():
        return field.whole
    manifest = json.loads(entry[METADATA_TEXT]) | {"target": target.model_dump()}
    return metadata(METADATA_KEY, json.dumps(manifest))
