"""FollowedFolder: a folder that is found again when someone renames or moves it while it is in use."""

import fcntl
import os
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

_BY_NAME: "weakref.WeakValueDictionary[Path, FollowedFolder]" = weakref.WeakValueDictionary()
"""The folder that each name stood for when it was last given out."""


class FollowedFolder:
    """Holds the folder open, and asks the kernel where it is once its name no longer leads to it."""

    def __init__(self, path: Path, soon: Path | None = None) -> None:
        """`soon` is the name that a draft is about to be given."""
        self.descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        weakref.finalize(self, os.close, self.descriptor).atexit = False  # Exit handlers may still write into it.
        self._name, self._identity = soon or path, os.fstat(self.descriptor)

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
        if not self._is_at(self._name):
            with suppress(OSError):
                self._name = path_of(self.descriptor)
        known = _BY_NAME.get(self._name)
        if known is None or not os.path.samestat(known._identity, self._identity):
            _BY_NAME[self._name] = self
        return self._name

    @property
    def fixed_path(self) -> Path:
        """On Linux, a path that leads to the folder whatever becomes of its name. It is not for showing to people."""
        link = Path(f"/proc/self/fd/{self.descriptor}")
        return link if self._is_at(link) else self.path

    def __reduce__(self) -> tuple[Any, ...]:
        """A descriptor means nothing to another process, which opens the folder for itself."""
        return FollowedFolder, (self.path.absolute(),)

    def _is_at(self, path: Path) -> bool:
        try:
            return os.path.samestat(path.stat(), self._identity)
        except OSError:
            return False


def path_of(descriptor: int) -> Path:
    """Where an open folder is now."""
    if sys.platform == "darwin":
        return Path(os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")))
    return Path(f"/proc/self/fd/{descriptor}").readlink()
