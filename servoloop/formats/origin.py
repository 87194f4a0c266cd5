"""Origin: the user's folder that a run's robot or Gymnasium module came from, and what it held at the time."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from servoloop.core.robot import SPEC_FILE
from servoloop.core.validation import Table
from servoloop.system.files import write_atomically

ORIGIN_FILE = "origin.json"
SOURCE_SUFFIXES = (".toml", ".py", ".json", ".xml")
"""A new file of another kind, such as an exported policy or a report, is no change to the robot."""


class Origin(Table):
    format: Literal[1] = 1
    folder: str
    from_run: str
    """The same folder relative to the run, which finds it after both were moved or copied together."""
    sha256: dict[str, str]
    """Of each file, by its name within the folder."""

    @classmethod
    def of(cls, folder: Path, files: Mapping[Path, Path]) -> "Origin":
        """`files` are the folder's, by their names within it."""
        place = str(folder.resolve())
        return cls(
            folder=place, from_run=place, sha256={name.as_posix(): _sha256(path) for name, path in files.items()}
        )

    @classmethod
    def load(cls, run: Path) -> "Origin | None":
        """With `folder` where it is today. None if the run has no sound record of one: a run needs none to work."""
        try:
            origin = cls.model_validate(json.loads((run / ORIGIN_FILE).read_bytes()))
            beside = (run / origin.from_run).resolve()
            main_file = SPEC_FILE if SPEC_FILE in origin.sha256 else min(origin.sha256)
            return origin.model_copy(update={"folder": str(beside)}) if (beside / main_file).is_file() else origin
        except (OSError, ValueError):
            return None

    def save(self, run: Path) -> None:
        placed = self.model_dump() | {"from_run": os.path.relpath(self.folder, run.resolve())}
        write_atomically(run / ORIGIN_FILE, json.dumps(placed, indent=2).encode())

    def changes(self, files: Mapping[Path, Path]) -> list[str]:
        """The names that have been edited, removed or added, given the folder's files as they are today."""
        today = {name.as_posix(): path for name, path in files.items()}
        edited = [name for name, then in self.sha256.items() if name not in today or _sha256(today[name]) != then]
        added = [name for name in today if name not in self.sha256 and name.endswith(SOURCE_SUFFIXES)]
        return sorted(edited + added)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
