"""Moves run folders between the sweep and its trials, as bytes."""

from collections.abc import Mapping
from pathlib import Path

from servoloop.formats.origin import ORIGIN_FILE, Origin
from servoloop.formats.run import RECORD_FILE, Run
from servoloop.system.files import write_atomically

Files = Mapping[str, bytes]


class TrialStore:
    """Keeps the trials' run folders. It is a Ray actor, on the node where the sweep was started."""

    def __init__(self, sweep: Run) -> None:
        self._sweep = sweep

    def robot(self) -> Files:
        return read_folder(self._sweep.folder / "robot")

    def fetch(self, name: str) -> Files:
        run = self._sweep.trials / name
        return _less_origin(read_folder(run)) if (run / RECORD_FILE).exists() else {}

    def keep(self, name: str, files: Files) -> None:
        """A trial has its robot from the sweep, and so its origin too."""
        write_folder(self._sweep.trials / name, _less_origin(files))
        if origin := Origin.load(self._sweep.folder):
            origin.save(self._sweep.trials / name)


def _less_origin(files: Files) -> Files:
    return {name: data for name, data in files.items() if name != ORIGIN_FILE}


def read_folder(folder: Path) -> Files:
    """In the order of their names, so the metrics and the policy are no older than the checkpoint."""
    paths = sorted(folder.rglob("[!.]*"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.is_file()}


def write_folder(folder: Path, files: Files) -> None:
    """The record comes last: until it is there, the folder is not a run."""
    for name in sorted(files, key=lambda name: name == RECORD_FILE):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, files[name])
