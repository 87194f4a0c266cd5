"""Writes a new robot folder."""

import re
import tempfile
import unicodedata
from contextlib import ExitStack, suppress
from pathlib import Path

from servoloop.core.errors import InputError, system_cause
from servoloop.core.robot import SPEC_FILE, Robot
from servoloop.core.validation import suggest
from servoloop.formats.robot_folder import robot_files
from servoloop.hardware.buses import BUILT_IN, bus_type
from servoloop.robots import BUNDLED
from servoloop.scaffold.inference import infer
from servoloop.scaffold.inference.robot import InferredRobot
from servoloop.scaffold.reading.model_import import blaming, import_model
from servoloop.scaffold.templates import fill_template
from servoloop.scaffold.walking.files import walker_files
from servoloop.scaffold.walking.walker_model import make_walker
from servoloop.system.files import missing_parents, new_folder_draft, require_new, sync, sync_tree

TASKS = ("starter", "walk")


def copy_robot(folder: Path, robot: Robot) -> None:
    """Make `folder` a copy of a robot's own. Where a bundled one asks for `mirror = true`, its copy has false.

    A copy is made to be changed, and a mirror symmetry that a new reward breaks would teach a wrong policy unnoticed.
    """
    try:
        files = {str(name): source.read_bytes() for name, source in robot_files(robot.folder).items()}
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error
    if robot.folder in BUNDLED.values():
        files[SPEC_FILE] = re.sub(rb"(?m)^mirror = true\b", b"mirror = false", files[SPEC_FILE])
    _publish(folder, files)


def write_robot(folder: Path, model: Path, bus: str | None, floating: bool, task: str | None) -> list[str]:
    """Make `folder` a robot folder for a model file. Returns notes on what was changed or left out."""
    if bus is not None:
        bus = bus.lower()
        if bus not in BUILT_IN:
            raise InputError(f'unknown bus "{bus}". {suggest(bus, BUILT_IN)}')
    task = (task or "starter").lower()
    if task not in TASKS:
        raise InputError(f'unknown task "{task}". {suggest(task, TASKS)}')
    imported = import_model(model)
    with blaming(model):
        if task == "walk":
            files = walker_files(_robot_name(folder), make_walker(imported), bus, imported.notes)
        else:
            files = _starter_files(_robot_name(folder), infer(imported, bus, floating))
        imported.spec.compile()
        files |= {"model.xml": imported.spec.to_xml().encode(), **imported.spec.assets}
    _publish(folder, files)
    return imported.notes.lines()


def _robot_name(folder: Path) -> str:
    """The folder's name, in the letters that a robot's name may have."""
    ascii_name = unicodedata.normalize("NFKD", folder.resolve().name).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w-]+", "_", ascii_name).strip("_")[:64] or "robot"


def _starter_files(name: str, inferred: InferredRobot) -> dict[str, bytes]:
    """The contents of each file but the model's, by its name."""
    if not inferred.joints:
        raise InputError("no actuator moves a hinge or a slide, so there is no starter task for it.")
    files = ["robot.toml", "task.py"]
    if inferred.tips:
        files.append("chains.py")
    servos = bus_type(inferred.bus).has_servos
    return {file: fill_template(file, name=name, inferred=inferred, servos=servos) for file in files}


def _publish(folder: Path, files: dict[str, bytes]) -> None:
    """Nothing is left unless it is whole and the robot loads. An empty folder may be filled, even the current one."""
    new_parents = missing_parents(folder)
    try:
        if folder.is_dir() and not any(folder.iterdir()):
            _fill_empty_folder(folder, files)
        else:
            require_new(folder)
            with new_folder_draft(folder) as draft:
                _write_and_load(draft, files)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {system_cause(error)}.") from error
    finally:
        for parent in new_parents:
            with suppress(OSError):  # Only one that has stayed empty goes.
                parent.rmdir()


def _fill_empty_folder(folder: Path, files: dict[str, bytes]) -> None:
    """The folder itself must stay, since a shell may be standing in it."""
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as name, ExitStack() as on_failure:
        draft = folder / Path(name).name
        _write_and_load(draft, files)
        sync_tree(draft)
        for item in list(draft.iterdir()):
            moved = item.rename(folder / item.name)
            on_failure.callback(moved.rename, item)
        sync(folder)
        on_failure.pop_all()


def _write_and_load(draft: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_bytes(data)
    try:
        Robot.load(draft)
    except InputError as error:
        cause = str(error).replace(f"{draft}/", "")
        raise InputError(f"no robot folder can be made of this: {cause}") from error
