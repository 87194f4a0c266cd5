"""Moves run folders between the sweep and its trials, as bytes."""

from collections.abc import Mapping
from pathlib import Path

from servoloop.formats.origin import ORIGIN_FILE, Origin
from servoloop.formats.run import RECORD_FILE, ROBOT_FOLDER, Run
from servoloop.system.files import write_atomically

Files = Mapping[str, bytes]


class TrialStore:
    """Keeps the trials' run folders, in the sweep's own."""

    def __init__(self, sweep: Run) -> None:
        self._sweep = sweep

    def robot(self) -> Files:
        return read_folder(self._sweep.folder / ROBOT_FOLDER)

    def fetch(self, name: str) -> Files:
        run = self._sweep.trials / name
        return read_folder(run) if (run / RECORD_FILE).exists() else {}

    def keep(self, name: str, files: Files) -> None:
        """A trial has its target from the sweep, and so its origin too."""
        write_folder(self._sweep.trials / name, {key: data for key, data in files.items() if key != ORIGIN_FILE})
        if origin := Origin.load(self._sweep.folder):
            origin.save(self._sweep.trials / name)


def read_folder(folder: Path) -> Files:
    """In the order of their names, so the metrics and the policy are no older than the checkpoint."""
    paths = sorted(folder.rglob("[!.]*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def write_folder(folder: Path, files: Files) -> None:
    """The record comes last: until it is there, the folder is not a run."""
    for name in sorted(files, key=lambda name: name == RECORD_FILE):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, files[name])
