"""Writes files so that a reader, or a crash, sees the whole of one or none of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from servoloop.core.errors import Fault, InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which takes the place of `path` if the block ends well."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise Fault(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


def require_new(path: Path) -> None:
    """Refuse an output path that is taken, and make its folder."""
    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and nothing is ever overwritten. Choose another name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder for {path}: {error.strerror}") from error
