"""Target: what a policy is for, which is a robot folder or a Gymnasium environment."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from servoloop.core.env_arguments import merged_env
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.validation import Layer, Table

EnvFunction = Callable[..., Any]
"""Makes a new Gymnasium environment at each call."""


class TargetName(Table):
    """How runs and policy files refer to a target. It holds no path.

    A Gymnasium environment's name is `Env-v0`, `module:Env-v0` or `module:function`. A function that cannot be
    imported, such as a lambda, is `<function NAME>`.
    """

    kind: Literal["bundled", "folder", "gymnasium"]
    name: str


@dataclass(frozen=True)
class Target:
    name: TargetName
    robot: Robot | None
    """None for a Gymnasium environment."""
    goal: tuple[float, ...] | None = None
    """A goal that a simulated robot holds in every episode, in place of those that its task would draw."""
    env: Mapping[str, Any] = field(default_factory=dict)
    """A Gymnasium environment's keyword arguments."""
    module_folder: Path | None = None
    """Where the module in its name is imported from, if that is the user's own and not installed."""
    function: EnvFunction | None = None
    """What makes the environment, if it was given as a function and not by name."""

    @property
    def module(self) -> str:
        """The module that a Gymnasium environment's name says to import, or else an empty text."""
        return self.name.name.rpartition(":")[0]

    def with_env(self, layers: Iterable[Layer]) -> "Target":
        """With the `env` of these layers of settings added to its keyword arguments."""
        env = merged_env(layers)
        if env and self.robot:
            raise InputError(f'"env" is for a Gymnasium environment, and "{self.name.name}" is a robot.')
        return replace(self, env={**self.env, **env})


def gymnasium_target(given: str | Path | EnvFunction) -> Target:
    """Nothing is imported yet. `folder/file.py:function` is named `file:function`."""
    if callable(given):
        return _function_target(given)
    module, _, name = str(given).rpartition(":")
    if module.lower().endswith(".py"):
        file = Path(module).expanduser().absolute()
        return Target(TargetName(kind="gymnasium", name=f"{file.stem}:{name}"), None, module_folder=file.parent)
    folder = Path.cwd() if module_file(module, Path()) else None
    return Target(TargetName(kind="gymnasium", name=str(given)), None, module_folder=folder)


def module_file(module: str, folder: Path) -> Path | None:
    """The source of a module such as `package.envs`, if it lies in the folder."""
    place = folder.joinpath(*module.split("."))
    files = (place / "__init__.py", Path(f"{place}.py")) if module else ()
    return next((file for file in files if file.is_file()), None)


def _function_target(function: EnvFunction) -> Target:
    """A function or a class at the top of a module is named so that a command can find it again."""
    name = getattr(function, "__name__", type(function).__name__)
    module = sys.modules.get(getattr(function, "__module__", ""))
    file = getattr(module, "__file__", None)
    # To import a script would run it again.
    if not (module and file and module.__name__ != "__main__" and getattr(module, name, None) is function):
        return Target(TargetName(kind="gymnasium", name=f"<function {name.strip('<>')}>"), None, function=function)
    folders = () if "site-packages" in file else Path(file).absolute().parents
    folder = next((each for each in folders if module_file(module.__name__, each) == Path(file).absolute()), None)
    importable = TargetName(kind="gymnasium", name=f"{module.__name__}:{name}")
    return Target(importable, None, module_folder=folder, function=function)
