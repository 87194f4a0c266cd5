"""Run: the folder that a command leaves behind."""

import json
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from servoloop.core.errors import Fault, InputError, system_cause
from servoloop.core.robot import SPEC_FILE, Robot
from servoloop.core.target import Target, TargetName, gymnasium_target, module_file
from servoloop.core.validation import Table
from servoloop.formats.origin import Origin
from servoloop.formats.robot_folder import copy_files, robot_files
from servoloop.formats.run_figures import parse_metrics, parse_result
from servoloop.formats.twin import load_twin, save_twin
from servoloop.system.files import new_folder_draft, require_new, require_writable, write_atomically
from servoloop.system.files.followed_folder import FollowedFolder, path_of
from servoloop.system.files.lock import lock_folder
from servoloop.system.notices import warn

RECORD_FILE = "run.json"
ROBOT_FOLDER = "robot"
LOG_FILE = "log.sqlite"
TWIN_FILE = "twin.json"
MOST_CHANGES_NAMED = 10
LOCK_PATIENCE_S = 10.0
"""Time for the learner of a killed command to save and end."""
LIBRARIES = ("servoloop", "numpy", "onnxruntime", "torch", "mujoco", "gymnasium")

Command = Literal["train", "deploy", "finetune", "sweep", "import", "record"]


class Record(Table):
    """What `run.json` holds."""

    format: Literal[1] = 1
    command: Command
    target: TargetName
    settings: dict[str, Any]
    versions: dict[str, str]


@dataclass(frozen=True)
class _RunsRobot(Robot):
    """A run's copy of a robot. Its model is read again and again, so its folder moves with the run."""

    home: FollowedFolder = field(kw_only=True)

    @property  # type: ignore[misc]
    def folder(self) -> Path:
        return self.home.path / ROBOT_FOLDER

    @folder.setter
    def folder(self, _: Path) -> None:
        """The dataclass sets each field once, as it is made."""


@dataclass(frozen=True)
class Run:
    """Its paths follow the folder when that is renamed or moved, so ask for one when it is needed, and keep none."""

    home: FollowedFolder | Path
    record: Record
    _warned: set[str] = field(default_factory=set, compare=False, repr=False)

    @classmethod
    def create(
        cls,
        folder: Path,
        command: Command,
        target: Target,
        settings: dict[str, Any],
        add_files: Callable[[Path], None] | None = None,
    ) -> "Run":
        """The folder appears whole, so that no kill leaves one that is neither free nor a run.

        `add_files` writes whatever else must be there from the start, into the folder that it is given.
        """
        require_new(folder)
        record = Record(command=command, target=target.name, settings=settings, versions=_versions())
        try:
            files = robot_files(target.robot.folder) if target.robot else {}
            with new_folder_draft(folder) as draft:
                home = FollowedFolder(draft, soon=folder)
                copy_files(files, draft / ROBOT_FOLDER)
                if origin := _origin_of(target, files):
                    origin.save(draft)
                if target.robot and target.robot.twin and command != "deploy":
                    save_twin(target.robot.twin, draft / TWIN_FILE)
                if add_files:
                    add_files(draft)
                write_atomically(draft / RECORD_FILE, record.model_dump_json(indent=2).encode())
        except (OSError, Fault) as error:
            raise InputError(f"cannot make the run {folder}: {system_cause(error)}.") from error
        return cls(home, record)

    @classmethod
    def open(cls, folder: Path, follow: bool = True) -> "Run":
        """To `follow` the folder takes a file descriptor, which a reader of very many runs cannot spare."""
        try:
            record = Record.model_validate_json((folder / RECORD_FILE).read_bytes())
            return cls(FollowedFolder(folder) if follow else folder, record)
        except OSError as error:
            raise InputError(f"{folder} is not a run: cannot read its {RECORD_FILE} ({error.strerror}).") from error
        except ValidationError as error:
            raise InputError(f"{folder / RECORD_FILE} is damaged, or from a newer servoloop.") from error

    @classmethod
    def inherit(cls, descriptor: int, folder: Path) -> "Run":
        """In a child process, the run whose lock its parent has shared. `folder` may go stale as the child starts."""
        return cls.open(path_of(descriptor, folder))

    @property
    def folder(self) -> Path:
        return self.home if isinstance(self.home, Path) else self.home.path

    @property
    def fixed_folder(self) -> Path:
        """For a library that keeps the path that it is given. It holds in this process only, and is not for showing."""
        return self.home if isinstance(self.home, Path) else self.home.fixed_path

    def with_settings(self, settings: dict[str, Any]) -> "Run":
        record = self.record.model_copy(update={"settings": settings})
        write_atomically(self.folder / RECORD_FILE, record.model_dump_json(indent=2).encode())
        return replace(self, record=record)

    def target(self, quietly: bool = False) -> Target:
        """The run's target. For a robot, this runs the run's own copy of `task.py`.

        It warns if the user's folder has been edited since the copy was taken. Ask `quietly` only to compare with it.
        """
        name = self.record.target
        if name.kind == "gymnasium":
            return self._gymnasium_target(quietly)
        twin = load_twin(self.twin) if self.twin.exists() else None
        robot = replace(Robot.load(self.folder / ROBOT_FOLDER), twin=twin)
        if not quietly:
            self._warn_of_edits()
        if isinstance(self.home, FollowedFolder):
            parts = {each.name: getattr(robot, each.name) for each in fields(robot) if each.init}
            robot = _RunsRobot(**parts, home=self.home)
        return Target(name, robot)

    def keep_result(self, result: dict[str, Any]) -> None:
        """For reports. On a full disk it is let go: the command's own result says more."""
        try:
            write_atomically(self.folder / "result.json", json.dumps(result, indent=2).encode())
        except Fault as fault:
            warn(str(fault))

    def result(self) -> dict[str, Any]:
        """Empty for a run that was killed, and for one whose result cannot be read."""
        path = self.folder / "result.json"
        if not os.path.lexists(path):
            return {}
        with suppress(OSError, ValueError):
            return parse_result(path.read_bytes())
        self._warn(f"{path} is cut, damaged or unreadable, and is left out.")
        return {}

    def metric_lines(self) -> list[dict[str, Any]]:
        """The sound ones."""
        try:
            data = self.metrics.read_bytes() if self.metrics.exists() else b""
        except OSError as error:
            raise InputError(f"cannot read {self.metrics}: {error.strerror}.") from error
        lines, is_damaged = parse_metrics(data)
        if is_damaged:
            self._warn(f"{self.metrics} has damaged lines, which are left out.")
        return lines

    @contextmanager
    def locked(self) -> Iterator[int]:
        """Keep a second command from writing to this run. A child that inherits the descriptor holds the lock too."""
        require_writable(self.folder)
        with ExitStack() as stack:
            yield lock_folder(self.folder, LOCK_PATIENCE_S, until=stack)

    @property
    def policy(self) -> Path:
        return self.folder / "policy.onnx"

    @property
    def candidate(self) -> Path:
        return self.folder / "candidate.onnx"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def twin(self) -> Path:
        """The twin in which the run learned."""
        return self.folder / TWIN_FILE

    @property
    def identified(self) -> Path:
        return self.folder / "identified.json"

    @property
    def fit(self) -> Path:
        """That of `identify`, or else the run's own twin. It may not exist."""
        return self.identified if self.identified.exists() else self.twin

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.jsonl"

    @property
    def trials(self) -> Path:
        """Where a sweep keeps its trials' runs."""
        return self.folder / "trials"

    @property
    def log(self) -> Path:
        return self.folder / LOG_FILE

    @property
    def data(self) -> Path:
        """Where it keeps its copies of the logs that `--data` named."""
        return self.folder / "data"

    def _gymnasium_target(self, quietly: bool) -> Target:
        """The user's module is looked for where the run found it, and then in the current folder."""
        target = replace(gymnasium_target(self.record.target.name), env=self.record.settings.get("env", {}))
        origin = Origin.load(self.folder)
        file = module_file(target.module, Path(origin.folder)) if origin else None
        if origin is None or file is None:
            return target
        with suppress(OSError):
            if not quietly and origin.changes({file.relative_to(origin.folder): file}):
                self._warn(f"{file} has changed since the run began. This command uses it as it is today.")
        return replace(target, module_folder=Path(origin.folder))

    def _warn_of_edits(self) -> None:
        origin = Origin.load(self.folder)
        if origin is None or not os.path.lexists(Path(origin.folder, SPEC_FILE)):
            return
        try:
            changed = origin.changes(robot_files(Path(origin.folder)))
        except (OSError, InputError):  # The run needs nothing from there.
            return
        if changed:
            names = ", ".join(changed[:MOST_CHANGES_NAMED])
            if len(changed) > MOST_CHANGES_NAMED:
                names += " and more"
            self._warn(
                f"the robot folder {origin.folder} has changed since the run copied it: {names}. This command uses the "
                "run's copy. To use the edits, give that folder as --target to deploy, eval or a new finetune, or "
                "train anew."
            )

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)


def _origin_of(target: Target, files: dict[Path, Path]) -> Origin | None:
    """A copy of another run's copy has that run's origin. A bundled robot has none, since nobody edits it."""
    if target.module_folder and (file := module_file(target.module, target.module_folder)):
        return Origin.of(target.module_folder, {file.relative_to(target.module_folder): file})
    if target.robot is None or target.name.kind != "folder":
        return None
    folder = target.robot.folder.resolve()
    if folder.name == ROBOT_FOLDER and (folder.parent / RECORD_FILE).exists():
        return Origin.load(folder.parent)
    return Origin.of(folder, files)


def _versions() -> dict[str, str]:
    found = {name: each.version for name in LIBRARIES for each in metadata.distributions(name=name)}
    return {"python": platform.python_version(), **found}
