"""What earlier releases stored. Tests work on copies, since even reading a run may leave files in it."""

import json
import shutil
from pathlib import Path

FIRST = Path(__file__).parents[1] / "released" / "0.1.0"
VALUES = json.loads((FIRST / "values.json").read_text())
"""What the release itself read back from each file."""


def stored(name, copy=None):
    """A copy of one of the first release's files or folders, by default under its own name in the current folder."""
    source, copy = FIRST / name, Path(copy or Path(name).name)
    (shutil.copytree if source.is_dir() else shutil.copyfile)(source, copy)
    return copy
