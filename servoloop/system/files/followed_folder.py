"""FollowedFolder: a folder that is found again when someone renames or moves it while it is in use."""

import os
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from servoloop.system.posix import IS_POSIX

if IS_POSIX:
    import fcntl

NO_DESCRIPTOR = -1
MOST_PATH_BYTES = 1024
_BY_NAME: "weakref.WeakValueDictionary[Path, FollowedFolder]" = weakref.WeakValueDictionary()
"""The folder that each name stood for when it was last given out."""


class FollowedFolder:
    """Holds the folder open, and asks the kernel where it is once its name no longer leads to it.

    On Windows it keeps to the name. A folder that has open files cannot be renamed there.
    """

    def __init__(self, path: Path, soon: Path | None = None) -> None:
        """`soon` is the name that a draft is about to be given."""
        self._name = soon or path
        if IS_POSIX:
            self.descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            weakref.finalize(self, os.close, self.descriptor).atexit = False  # Exit handlers may still write into it.
            self._identity = os.fstat(self.descriptor)
        else:
            self.descriptor, self._identity = NO_DESCRIPTOR, path.stat()

    @classmethod
    def lately_at(cls, path: Path) -> "FollowedFolder":
        """The folder at `path` or, if there is none, a followed one that has moved since it gave out that name."""
        try:
            return cls(path)
        except FileNotFoundError:
            if moved := _BY_NAME.get(path):
                return moved
            raise

    @property
    def path(self) -> Path:
        """Where it is now. A deleted folder gets a name that leads nowhere, and never to one that took its place."""
        if IS_POSIX and not self._is_at(self._name):
            self._name = path_of(self.descriptor, self._name)
        known = _BY_NAME.get(self._name)
        if known is None or not os.path.samestat(known._identity, self._identity):
            _BY_NAME[self._name] = self
        return self._name

    @property
    def fixed_path(self) -> Path:
        """On Linux, a path that leads to the folder whatever becomes of its name. It is not for showing to people."""
        link = Path(f"/proc/self/fd/{self.descriptor}")
        return link if self._is_at(link) else self.path

    def replace(self, source_name: str, name: str) -> None:
        """Give one of its files another name, in one step, even if that is taken."""
        if IS_POSIX:
            os.replace(source_name, name, src_dir_fd=self.descriptor, dst_dir_fd=self.descriptor)
        else:
            (self.path / source_name).replace(self.path / name)

    def __reduce__(self) -> tuple[Any, ...]:
        """A descriptor means nothing to another process, which opens the folder for itself."""
        return FollowedFolder, (self.path.absolute(),)

    def _is_at(self, path: Path) -> bool:
        try:
            return os.path.samestat(path.stat(), self._identity)
        except OSError:
            return False


def path_of(descriptor: int, last_known: Path) -> Path:
    """Where an open folder is now, if the system can tell."""
    with suppress(OSError):
        if get_path := getattr(fcntl, "F_GETPATH", None):  # macOS
            return Path(os.fsdecode(fcntl.fcntl(descriptor, get_path, bytes(MOST_PATH_BYTES)).rstrip(b"\0")))
        return Path(f"/proc/self/fd/{descriptor}").readlink()
    return last_known
