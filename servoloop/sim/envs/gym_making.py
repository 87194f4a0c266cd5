"""Makes one Gymnasium environment of a target: from its id, from a module of the user's, or by a function."""

import importlib
import inspect
import pickle
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.wrappers import NormalizeObservation, TimeLimit

from servoloop.core.errors import InputError, describe
from servoloop.core.target import EnvFunction, Target, module_file
from servoloop.core.validation import suggest
from servoloop.robots import BUNDLED
from servoloop.system.notices import warn

Env = gymnasium.Env[Any, Any]

DEFAULT_EPISODE_STEPS = 10_000
"""The time limit for an environment that has none, without which an evaluation might never end."""

_imported_from: dict[str, Path] = {}
"""The folder of each top-level module that was imported for a target."""


def make_env(target: Target, render_mode: str | None = None) -> Env:
    """The environment with its own spaces and wrappers, and with a time limit."""
    name = target.name.name
    arguments = dict(target.env) | ({"render_mode": render_mode} if render_mode else {})
    if name.startswith("<") and target.function is None:
        raise InputError(
            f"the environment was made by {name} in a Python program, and no command can import that. In Python, pass "
            "the function again, as in workflows.evaluate(policy, target=function). Or move it to the top of a module, "
            "and name it as module:function."
        )
    try:
        function = target.function or _named_function(target)
        env = _call(function, arguments, name) if function else _make_registered(target, arguments)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f'cannot make the environment "{name}": {explain(error)}') from error
    is_limited = any(isinstance(layer, TimeLimit) for layer in _layers_of(env))
    return env if is_limited else TimeLimit(env, DEFAULT_EPISODE_STEPS)


class OwnReturn(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sums an episode's rewards as the environment pays them, before any wrapper has scaled or shaped them."""

    total = 0.0

    @classmethod
    def placed_in(cls, env: Env) -> "OwnReturn":
        """Under the innermost wrapper. What `make_env` returns always has one."""
        *_, innermost, own = _layers_of(env)
        assert isinstance(innermost, gymnasium.Wrapper)
        innermost.env = counter = cls(own)
        return counter

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.total = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self.total += float(result[1])
        return result


def send_target(target: Target, file: Path) -> None:
    """For a child process. The target may hold a closure, so it is pickled: `file` must be private and temporary."""
    try:
        pickled = cloudpickle.dumps(target)
    except Exception as error:
        raise InputError(f"{target.name.name} cannot be sent to another process: {describe(error)}") from error
    file.write_bytes(pickled)


def receive_target(file: Path) -> Target:
    target: Target = pickle.loads(file.read_bytes())
    return target


def warn_of_running_statistics(target: Target) -> None:
    with make_env(target) as env:
        normalises = any(isinstance(layer, NormalizeObservation) for layer in _layers_of(env))
    if normalises:
        warn(
            "NormalizeObservation starts afresh in each new environment, so the policy will be given other inputs than "
            "it learned from. Leave it out: training normalises observations, and keeps that in the policy file."
        )


def _layers_of(env: Env) -> Iterator[Env]:
    """Each wrapper from the outermost in, and then the environment itself."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def is_gymnasiums_own(env_id: str) -> bool:
    spec = gymnasium.registry.get(env_id)
    return spec is not None and str(spec.entry_point).startswith("gymnasium.envs.")


def explain(error: BaseException) -> str:
    """An error from an environment, with the last line of the user's own code that led to it."""
    ours = str(Path(__file__).parents[2])
    libraries = (ours, sys.prefix, sys.base_prefix, "<")
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(libraries)]
    own = [each for each in frames if "site-packages" not in each.filename]
    return describe(error) + (f" ({own[-1].filename}, line {own[-1].lineno})" if own else "")


def _make_registered(target: Target, arguments: dict[str, Any]) -> Env:
    name = target.name.name
    env_id = name.rpartition(":")[2]
    try:
        return gymnasium.make(env_id, **{"disable_env_checker": True} | arguments)
    except gymnasium.error.UnregisteredEnv as error:
        functions = vars(sys.modules[target.module]) if target.module else {}
        hint = suggest(env_id, [*BUNDLED, *gymnasium.registry, *functions])
        if target.module:
            problem = f'the module {target.module} registers no id "{env_id}", and has no function of that name.'
        elif name.endswith(".py"):
            problem = f"name the environment in that file too, as {name}:Env-v0 or {name}:function."
        else:
            problem = f'"{name}" is not a robot folder, a bundled robot or a Gymnasium id.'
        raise InputError(f"{problem} {hint if '?' in hint else ''}") from error
    except gymnasium.error.Error as error:
        raise InputError(f'"{name}" is not a robot folder, and Gymnasium cannot make it: {describe(error)}') from error


def _named_function(target: Target) -> EnvFunction | None:
    """Import the target's module, if it has one. None if the name after the colon is an id, to be looked up."""
    if not target.module:
        return None
    name = target.name.name.rpartition(":")[2]
    found = getattr(_import(target.module, target.module_folder), name, None)
    # `module:Grid` is the newest version of the id Grid, even where the class has that name too.
    is_an_id = any(spec.name == name and not is_gymnasiums_own(spec.id) for spec in gymnasium.registry.values())
    return found if callable(found) and not is_an_id else None


def _call(function: EnvFunction, arguments: dict[str, Any], name: str) -> Env:
    """`max_episode_steps` means what it does to `gymnasium.make`, unless the function has such a parameter."""
    parameters = inspect.signature(function).parameters
    limit = None if "max_episode_steps" in parameters else arguments.pop("max_episode_steps", None)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if "render_mode" in arguments and not (takes_any or "render_mode" in parameters):
        raise InputError(f"{name} cannot be shown: give it a parameter render_mode, to pass on to the environment.")
    env = function(**arguments)
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{name} must return one gymnasium.Env, and it returned {type(env).__name__}.")
    return TimeLimit(_without_time_limits(env), limit) if limit else env


def _without_time_limits(env: Env) -> Env:
    if isinstance(env, TimeLimit):
        return _without_time_limits(env.env)
    if isinstance(env, gymnasium.Wrapper):
        env.env = _without_time_limits(env.env)
    return env


def _import(module: str, folder: Path | None) -> ModuleType:
    """From the folder if it has the module, and else from those installed.

    The folder is searched first only while the module is imported. Then it stays last on the path, where the module's
    later imports find their neighbours, and no file of the user's can hide a library from us.
    """
    file = module_file(module, folder) if folder else None
    if folder is None or file is None:
        return _import_installed(module, folder)
    top = module.partition(".")[0]
    if loaded := sys.modules.get(module):
        if getattr(loaded, "__file__", None) and Path(str(loaded.__file__)).resolve() == file.resolve():
            return loaded
        if top not in _imported_from:
            raise InputError(f"{file} has the name of a module that is already in use. Rename the file.")
    if _imported_from.get(top, folder) != folder:  # One program, and two folders with a module of the same name.
        for each in [name for name in sys.modules if name.partition(".")[0] == top]:
            del sys.modules[each]
    _imported_from[top] = folder
    importlib.invalidate_caches()
    sys.path.insert(0, str(folder))
    try:
        return importlib.import_module(module)
    finally:
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))


def _import_installed(module: str, searched: Path | None) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):  # The module is there, and lacks something itself.
            raise
        raise InputError(f'there is no module "{module}" in {searched or Path.cwd()}, nor is one installed.') from error
