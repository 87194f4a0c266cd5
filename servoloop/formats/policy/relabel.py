"""Names another target in a policy file, without the onnx library, which the robot's computer lacks."""

import json
from collections.abc import Iterator

from servoloop.core.errors import InputError
from servoloop.core.target import TargetName
from servoloop.formats.policy.file import METADATA_KEY, Policy

# An ONNX file is one protobuf message: a series of fields, each of which starts with its number and its wire type.
VARINT, LENGTH_DELIMITED = 0, 2
METADATA_PROPS, KEY, VALUE = 14, 1, 2


def relabelled(policy: Policy, target: TargetName) -> Policy:
    """The same policy, as a run of `target` keeps it. Taken out of that run, it then still asks for that robot."""
    if policy.manifest.target == target:
        return policy
    try:
        data = b"".join(_relabel(*field, target) for field in _fields(policy.data))
    except ValueError as error:
        raise InputError(f"{policy.source} holds fields that no policy file has.") from error
    return Policy(data, policy.source)


def _relabel(number: int, content: bytes, whole: bytes, target: TargetName) -> bytes:
    """One field of the model. All but the manifest stay byte for byte."""
    entry = {inner: text for inner, text, _ in _fields(content)} if number == METADATA_PROPS else {}
    if entry.get(KEY) != METADATA_KEY.encode():
        return whole
    manifest = json.loads(entry[VALUE]) | {"target": target.model_dump()}
    return _field(METADATA_PROPS, _field(KEY, entry[KEY]) + _field(VALUE, json.dumps(manifest).encode()))


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each field's number, its content, and all of its bytes."""
    start = 0
    while start < len(message):
        tag, after_tag = _read_varint(message, start)
        number, wire_type = divmod(tag, 8)
        if wire_type not in (VARINT, LENGTH_DELIMITED):
            raise ValueError(f"wire type {wire_type}")
        value, content_start = _read_varint(message, after_tag)
        end = content_start + (value if wire_type == LENGTH_DELIMITED else 0)
        yield number, message[content_start:end], message[start:end]
        start = end


def _field(number: int, content: bytes) -> bytes:
    return _varint(8 * number + LENGTH_DELIMITED) + _varint(len(content)) + content


def _read_varint(message: bytes, start: int) -> tuple[int, int]:
    """The value, and where it ends. Each byte gives seven bits, lowest first, and its top bit says that more follow."""
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError("a number has no end")


def _varint(value: int) -> bytes:
    higher, lowest = divmod(value, 0x80)
    return bytes([lowest | 0x80]) + _varint(higher) if higher else bytes([lowest])
