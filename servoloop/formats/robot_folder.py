"""Which files make up a robot folder, and how they are copied."""

import os
import shutil
from pathlib import Path

from servoloop.core.errors import InputError, system_cause

MAX_ROBOT_BYTES = 500_000_000
FOREIGN_FOLDER_MARKS = {"run.json", "pyvenv.cfg"}
"""A subfolder that holds one of these is a run or a virtual environment, and no part of the robot."""


def robot_files(folder: Path) -> dict[Path, Path]:
    """The files of a robot folder by their names within it, less hidden ones, environments and runs."""
    files = {}
    total_bytes = 0
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        if Path(parent) != folder and FOREIGN_FOLDER_MARKS & set(names):
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__pycache__"))]
        for name in names:
            path = Path(parent, name)
            if not name.startswith(".") and path.is_file():
                files[path.relative_to(folder)] = path
                total_bytes += path.stat().st_size
        if total_bytes > MAX_ROBOT_BYTES:
            raise InputError(f"{folder} holds over {MAX_ROBOT_BYTES:,} bytes, too much to copy into every run.")
    return files


def copy_files(files: dict[Path, Path], copy: Path) -> None:
    """Copy `files`, as `robot_files` lists them, into the folder `copy`."""
    for name, source in files.items():
        try:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy / name)
        except OSError as error:
            raise InputError(f"cannot copy {source} into {copy}: {system_cause(error)}.") from error
