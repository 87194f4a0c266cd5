"""Lets another process end this one with a fault's exit code, even while no Python code can run in it.

A call into C that never gives up the interpreter lock stops every thread and signal handler that is written in
Python, and SIGKILL cannot choose an exit code. So the C library is given a read of a pipe to do in the background,
with `_exit` as the function to call when a byte arrives.
"""

import ctypes
import os
from contextlib import suppress
from functools import cache

from servoloop.core.errors import Fault

SIGEV_THREAD = 2

result_descriptor: int | None = None
"""Where the process that ends this one writes the JSON result in its place. The command line sets it."""


class _Notification(ctypes.Structure):
    """The start of `struct sigevent`."""

    _fields_ = (
        ("argument", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("how", ctypes.c_int),
        ("function", ctypes.c_void_p),
    )


class _Request(ctypes.Structure):
    """`struct aiocb`, with ample room for the fields that stay zero."""

    _fields_ = (
        ("descriptor", ctypes.c_int),
        ("operation", ctypes.c_int),
        ("priority", ctypes.c_int),
        ("buffer", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("notification", _Notification),
        ("unused", ctypes.c_char * 512),
    )


def exit_switch() -> int | None:
    """A descriptor to hand on: a byte written to it ends this process. None where the C library cannot do that."""
    return _switch_of(os.getpid())


@cache
def _switch_of(_pid: int) -> int | None:
    """A read cannot be called off once it has begun, so each process makes one, and keeps it."""
    with suppress(OSError, AttributeError):
        libc = ctypes.CDLL("librt.so.1")
        libc.calloc.restype = ctypes.c_void_p
        # The C library's own memory, which outlasts the interpreter's.
        request = _Request.from_address(libc.calloc(1, ctypes.sizeof(_Request)))
        request.buffer, request.size = libc.calloc(1, 1), 1
        request.notification = _Notification(Fault.exit_code, 0, SIGEV_THREAD, ctypes.cast(libc._exit, ctypes.c_void_p))
        request.descriptor, switch = os.pipe()
        if libc.aio_read(ctypes.byref(request)) == 0:
            return switch
    return None
