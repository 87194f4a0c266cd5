"""The standard streams: output is kept for the result, and a stream that is closed or broken stops no work."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO


class _Forgiving(io.FileIO):
    """Drops what cannot be written, as when the reader of a pipe has gone."""

    def write(self, data: Any, /) -> int:
        with suppress(OSError):
            return super().write(data) or len(data)
        return len(data)


@contextmanager
def forgiving_streams() -> Iterator[None]:
    """A closed stream is opened on /dev/null. Otherwise the next file, or the robot's port, would take its number."""
    for descriptor in (0, 1, 2):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)  # It gets the lowest free number, which is this.
    stdout, stderr = _forgiving(1, sys.stdout), _forgiving(2, sys.stderr)
    try:
        with redirect_stdout(stdout), redirect_stderr(stderr):
            yield
    finally:
        stdout.flush()
        stderr.flush()


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Whatever a task, an environment or a C library prints is progress, not the result."""
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(real, 1)
        os.close(real)


def write_all(descriptor: int, text: str) -> None:
    data = text.encode(errors="backslashreplace")
    while data:
        data = data[os.write(descriptor, data) :]


def _forgiving(descriptor: int, like: TextIO | None) -> TextIO:
    buffer = io.BufferedWriter(_Forgiving(descriptor, "w", closefd=False))
    encoding = like.encoding if like else "utf-8"
    return io.TextIOWrapper(buffer, encoding, errors="backslashreplace", line_buffering=True)
