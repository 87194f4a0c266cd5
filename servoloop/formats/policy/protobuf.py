"""Protobuf's wire format, in which ONNX files are stored.

A message is a series of fields. Each starts with its number and its wire type, and may hold another message.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

VARINT, LENGTH_DELIMITED, FLOAT32 = 0, 2, 5
WIRE_TYPES = 8


class StoredField(NamedTuple):
    number: int
    integer: int
    """A whole number's value, or else the length of `content`."""
    content: bytes
    whole: bytes
    """All of its bytes, from its number on."""


def field(number: int, *values: int | float | str | bytes) -> bytes:
    """One field for each value. A message is given as its bytes."""
    return b"".join(_one_field(number, value) for value in values)


def read_fields(message: bytes) -> Iterator[StoredField]:
    """Raises ValueError if it holds anything but whole numbers, text, bytes and messages."""
    start = 0
    while start < len(message):
        tag, after_tag = _read_varint(message, start)
        number, wire_type = divmod(tag, WIRE_TYPES)
        if wire_type not in (VARINT, LENGTH_DELIMITED):
            raise ValueError(f"wire type {wire_type}")
        integer, content_start = _read_varint(message, after_tag)
        end = content_start + (integer if wire_type == LENGTH_DELIMITED else 0)
        yield StoredField(number, integer, message[content_start:end], message[start:end])
        start = end


def _one_field(number: int, value: int | float | str | bytes) -> bytes:
    if isinstance(value, float):
        return _varint(WIRE_TYPES * number + FLOAT32) + struct.pack("<f", value)
    if isinstance(value, int):
        return _varint(WIRE_TYPES * number + VARINT) + _varint(value % 2**64)  # Two's complement, if negative.
    content = value.encode() if isinstance(value, str) else value
    return _varint(WIRE_TYPES * number + LENGTH_DELIMITED) + _varint(len(content)) + content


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
