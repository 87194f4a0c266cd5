"""A Python device's own process: imports the user's file, and posts each yield of its generator for the loop."""

import importlib.util
import json
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from servoloop.core.errors import Fault, describe
from servoloop.hardware.sensors.samples import Samples
from servoloop.system.child import Parent, run_child
from servoloop.system.ipc.mailbox import Mailbox


def stream(parent: Parent, file: str, function: str, arguments_json: str, names_json: str, memory: str) -> None:
    parent.die_with_it()  # No thread can end a generator that never lets go of the interpreter.
    path = Path(file)
    mailbox, samples = Mailbox(int(memory)), Samples.empty(json.loads(names_json))
    sys.argv = [file]  # A file that parses its command line at import must not see ours.
    try:
        generator = _start(path, function, json.loads(arguments_json))
        for yielded in generator:
            samples.add(yielded, time.monotonic())
            mailbox.put(vars(samples))
            if parent.is_done:
                getattr(generator, "close", lambda: None)()  # Runs its `finally`, which may release a camera.
                return
    except BaseException as error:  # The user's code may also call sys.exit.
        raise Fault(_explain(error, path)) from error
    raise Fault(f"{path}: `{function}` returned. It must go on yielding.")


def _start(path: Path, function: str, arguments: list[str]) -> Iterator[object]:
    """Import the file as Python would run it, with its neighbours first on the path."""
    sys.path.insert(0, str(path.parent))
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not (spec and spec.loader):
        raise Fault("it is not a Python file.")
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    if not callable(getattr(module, function, None)):
        raise Fault(f"it has no function `{function}`.")
    generator = getattr(module, function)(*arguments)
    if not isinstance(generator, Iterator):
        raise Fault(f"`{function}` is not a generator. It must `yield` each dict of readings.")
    return generator


def _explain(error: BaseException, path: Path) -> str:
    """The error in one line, with the last place beside `path` that it passed through."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    cause = describe(error)
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
        cause = f"{type(error).__name__}: {error.msg}"
    own = [f"{file}, line {line}" for file, line in places if Path(file).is_relative_to(path.parent)]
    return f"{own[-1] if own else path}: {cause}"


if __name__ == "__main__":
    run_child(stream, has_duties=True)
