"""Tells whether two tasks have the same source: `task.py`, and the files beside it that it uses."""

import ast
import re
from pathlib import Path

from servoloop.core.task import Task
from servoloop.formats.robot_folder import robot_files


def same_source(one: Task, other: Task) -> bool:
    """Files that neither task imports or names, such as notes and unrelated scripts, do not count."""
    folders = [robot_files(task.path.parent) for task in (one, other)]
    used = _used_files(one, folders[0]) | _used_files(other, folders[1])
    first, second = ({name: files[name].read_bytes() for name in used if name in files} for files in folders)
    return first == second


def _used_files(task: Task, files: dict[Path, Path]) -> set[Path]:
    """Those imported so far, and those that they name, since an import inside a function may be yet to run."""
    used: set[Path] = set()
    found = {name for name in task.imported_files if name in files}
    while new := found - used:
        used |= new
        names = {word for name in new if name.suffix == ".py" for word in _names_in(files[name])}
        found = {name for name in files if _is_named(name, names)}
    return used


def _is_named(file: Path, names: set[str]) -> bool:
    if file.suffix != ".py":
        return file.name in names
    return (file.parent.name if file.stem == "__init__" else file.stem) in names


def _names_in(source: Path) -> set[str]:
    """The parts of each imported name, and of each string, which may name a module or a data file."""
    try:
        nodes = list(ast.walk(ast.parse(source.read_bytes())))
    except (SyntaxError, ValueError):
        return set()
    texts = [node.name for node in nodes if isinstance(node, ast.alias)]
    texts += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    texts += [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return {part for text in texts for part in (*text.split("/"), *re.split(r"[./]", text))}
