"""Keeps a second command out of a folder. The lock goes with its process, however that ends."""

import os
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from servoloop.core.errors import InputError
from servoloop.system.files.followed_folder import NO_DESCRIPTOR
from servoloop.system.posix import IS_POSIX

if IS_POSIX:
    import fcntl
else:
    import sqlite3

RETRY_S = 0.05
LOCK_FILE = ".lock"


def lock_folder(folder: Path, patience_s: float, until: ExitStack) -> int:
    """Lock it until that stack unwinds. Returns its descriptor: a child that inherits that holds the lock too."""
    if IS_POSIX:
        descriptor = os.open(folder, os.O_RDONLY)
        until.callback(os.close, descriptor)
        is_locked = _lock_descriptor(descriptor, patience_s)
    else:
        descriptor = NO_DESCRIPTOR
        is_locked = _lock_file(folder / LOCK_FILE, patience_s, until)
    if not is_locked:
        raise InputError(f"{folder} is in use by another command.")
    return descriptor


def _lock_descriptor(descriptor: int, patience_s: float) -> bool:
    give_up_at = time.monotonic() + patience_s
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() > give_up_at:
            return False
        time.sleep(RETRY_S)


def _lock_file(path: Path, patience_s: float, until: ExitStack) -> bool:
    """Windows cannot lock a folder. SQLite knows how to lock a file on any system."""
    database = until.enter_context(closing(sqlite3.connect(path, timeout=patience_s)))
    with suppress(sqlite3.OperationalError):
        database.execute("PRAGMA journal_mode = OFF")
        database.execute("BEGIN EXCLUSIVE")
        return True
    return False
