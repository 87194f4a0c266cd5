"""Run: the folder that a command leaves behind."""

import fcntl
import json
import os
import platform
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from servoloop.core.errors import Fault, InputError
from servoloop.core.files import require_new, write_atomically
from servoloop.core.robot import Robot
from servoloop.core.target import Target, TargetName
from servoloop.core.twin import Twin
from servoloop.core.validation import Table

RECORD_FILE = "run.json"
TWIN_FILE = "twin.json"
LOCK_PATIENCE_S = 10.0
"""Time for the learner of a killed command to save and end."""
MAX_ROBOT_BYTES = 500_000_000
LIBRARIES = ("servoloop", "numpy", "onnxruntime", "torch", "mujoco", "gymnasium")

Command = Literal["train", "deploy", "finetune", "sweep"]


class Record(Table):
    format: Literal[1] = 1
    command: Command
    target: TargetName
    settings: dict[str, Any]
    versions: dict[str, str]


@dataclass(frozen=True)
class Run:
    folder: Path
    record: Record

    @classmethod
    def create(cls, folder: Path, command: Command, target: Target, settings: dict[str, Any]) -> "Run":
        require_new(folder)
        files = robot_files(target.robot.folder) if target.robot else {}
        record = Record(command=command, target=target.name, settings=settings, versions=_versions())
        draft = cls(folder.with_name(f".{folder.name}.{os.getpid()}.partial"), record)
        try:
            draft.folder.mkdir()
            copy_files(files, draft.folder / "robot")
            if target.robot and target.robot.twin and command != "deploy":
                target.robot.twin.save(draft.twin)
            draft.with_settings(settings)
            draft.folder.rename(folder)  # So that no kill leaves a folder that is neither free nor a run.
        except OSError as error:
            raise InputError(f"cannot make the run {folder}: {error.strerror}.") from error
        finally:
            shutil.rmtree(draft.folder, ignore_errors=True)
        return cls(folder, record)

    @classmethod
    def open(cls, folder: Path) -> "Run":
        try:
            return cls(folder, Record.model_validate_json((folder / RECORD_FILE).read_bytes()))
        except OSError as error:
            raise InputError(f"{folder} is not a run: cannot read its {RECORD_FILE} ({error.strerror}).") from error
        except ValidationError as error:
            raise InputError(f"{folder / RECORD_FILE} is damaged, or from a newer servoloop.") from error

    def with_settings(self, settings: dict[str, Any]) -> "Run":
        record = self.record.model_copy(update={"settings": settings})
        write_atomically(self.folder / RECORD_FILE, record.model_dump_json(indent=2).encode())
        return Run(self.folder, record)

    def target(self) -> Target:
        """The run's target. For a robot, this runs the run's own copy of `task.py`."""
        name = self.record.target
        if name.kind == "gymnasium":
            return Target(name, None)
        twin = Twin.load(self.twin) if self.twin.exists() else None
        return Target(name, replace(Robot.load(self.folder / "robot"), twin=twin))

    def keep_result(self, result: dict[str, Any]) -> None:
        """For reports. On a full disk it is let go: the command's own result says more."""
        with suppress(Fault):
            write_atomically(self.folder / "result.json", json.dumps(result, indent=2).encode())

    def result(self) -> dict[str, Any]:
        """Empty for a run that was killed."""
        path = self.folder / "result.json"
        return dict(json.loads(path.read_text())) if path.exists() else {}

    def metric_lines(self) -> list[dict[str, Any]]:
        """Less a last line that a crash cut short."""
        text = self.metrics.read_text() if self.metrics.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    @contextmanager
    def locked(self) -> Iterator[int]:
        """Keep a second command from writing to this run. A helper that inherits the descriptor holds the lock too."""
        descriptor, give_up_at = os.open(self.folder, os.O_RDONLY), time.monotonic() + LOCK_PATIENCE_S
        try:
            while not _lock(descriptor):
                if time.monotonic() > give_up_at:
                    raise InputError(f"{self.folder} is in use by another command.")
                time.sleep(0.05)
            yield descriptor
        finally:
            os.close(descriptor)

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
        return self.folder / "log.sqlite"


def new_folder(out: str | Path | None, label: str) -> Path:
    """`out` if it is free, or a fresh name under `runs/`."""
    if out is None:
        stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{label}"
        names = (Path("runs", stem + (f"-{number}" if number > 1 else "")) for number in count(1))
        return next(name for name in names if not name.exists())
    require_new(Path(out))
    return Path(out)


def resumable(out: str | Path | None, command: Command, target: Target | None = None) -> Run:
    if out is None:
        raise InputError("--resume needs --out, to name the run that it continues.")
    run = Run.open(Path(out))
    if run.record.command != command:
        raise InputError(f"{out} was made by `{run.record.command}`, so `{command}` cannot resume it.")
    if target and target.name != run.record.target:
        raise InputError(f'{out} trains "{run.record.target.name}", not "{target.name.name}".')
    return run


def copy_files(files: dict[Path, Path], copy: Path) -> None:
    for name, source in files.items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy / name)


def robot_files(folder: Path) -> dict[Path, Path]:
    """The files of a robot folder by their names within it, less hidden ones, environments and runs."""
    files, size = {}, 0
    for parent, folders, names in os.walk(folder, followlinks=True):
        if Path(parent) != folder and {RECORD_FILE, "pyvenv.cfg"} & set(names):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if path.is_file():
                files[path.relative_to(folder)] = path
                size += path.stat().st_size
        if size > MAX_ROBOT_BYTES:
            raise InputError(f"{folder} holds over {MAX_ROBOT_BYTES:,} bytes, too much to copy into every run.")
    return files


def _lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _versions() -> dict[str, str]:
    found = {name: each.version for name in LIBRARIES for each in metadata.distributions(name=name)}
    return {"python": platform.python_version(), **found}
