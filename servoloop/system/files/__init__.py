"""Writes files so that a reader, a crash or a power cut sees the whole of one or none of it."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from servoloop.core.errors import Fault, InputError
from servoloop.system.files.followed_folder import FollowedFolder
from servoloop.system.posix import IS_POSIX


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which takes the place of `path` if the block ends well.

    The folder may be renamed meanwhile.
    """
    try:
        folder = FollowedFolder.lately_at(path.parent)
        partial_name = draft_name(path.name)
        try:
            (folder.fixed_path / partial_name).unlink(missing_ok=True)  # A killed command may have left one.
            yield folder.fixed_path / partial_name
            sync(folder.fixed_path / partial_name)
            folder.replace(partial_name, path.name)
            sync(folder.fixed_path)
        finally:
            with suppress(OSError):
                (folder.fixed_path / partial_name).unlink()
    except OSError as error:
        raise Fault(f"cannot write {path}: {error.strerror or error}") from error


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


@contextmanager
def new_folder_draft(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder to fill, which becomes `folder` if the block ends well. Otherwise nothing is left."""
    draft = folder.with_name(draft_name(f"{os.getpid()}.{folder.name}"))
    try:
        draft.mkdir()
        yield draft
        sync_tree(draft)
        draft.rename(folder)
        sync(folder.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def draft_name(name: str) -> str:
    """Hidden, and short enough for any file system, however long `name` is."""
    return f".{name[:60]}.partial"


def sync(path: Path) -> None:
    """Wait until a file's contents, or the names in a folder, are on the disk."""
    if not IS_POSIX and (path.is_dir() or not os.access(path, os.W_OK)):
        return  # Windows syncs only a file, and only one that is open for writing.
    descriptor = os.open(path, os.O_RDONLY if IS_POSIX else os.O_RDWR)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        sync(path)


def require_new(path: Path) -> None:
    """Refuse an output path that is taken or cannot be written, before any work is done. Make its folder."""
    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and nothing is ever overwritten. Choose another name.")
    try:
        made = missing_parents(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        for folder in made:
            sync(folder.parent)
    except OSError as error:
        raise InputError(f"cannot make the folder for {path}: {error.strerror}") from error
    try:
        with suppress(FileNotFoundError):
            path.lstat()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from error
    require_writable(path.parent)


def require_writable(folder: Path) -> None:
    """Tries it, since permissions tell nothing of a read-only disk."""
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write into the folder {folder.absolute()}: {error.strerror}.") from error


def missing_parents(path: Path) -> list[Path]:
    """The folders above `path` that do not exist, innermost first."""
    return [folder for folder in path.parents if not os.path.lexists(folder)]
