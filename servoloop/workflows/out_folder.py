"""What `--out` names: a free folder for a new run, or the run to resume."""

import os
import time
from itertools import count
from pathlib import Path

from servoloop.core.errors import InputError
from servoloop.core.target import Target
from servoloop.formats.run import Command, Run
from servoloop.system.files import require_new, require_writable


def new_folder(out: str | Path | None, label: str) -> Path:
    """`out` if it is free, or a fresh name under `runs/`."""
    if out is None:
        stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{label}"
        names = (Path("runs", stem + (f"-{number}" if number > 1 else "")) for number in count(1))
        out = next(name for name in names if not os.path.lexists(name))
        require_writable(out.parent if out.parent.is_dir() else Path())
        return out
    require_new(Path(out))
    return Path(out)


def resumable(out: str | Path | None, command: Command, target: Target | None = None) -> Run:
    """The run at `out`, if `command` may resume it."""
    if out is None:
        raise InputError("--resume needs --out, to name the run that it continues.")
    run = Run.open(Path(out))
    if run.record.command != command:
        raise InputError(f"{out} was made by `{run.record.command}`, so `{command}` cannot resume it.")
    if target and target.name != run.record.target:
        raise InputError(f'{out} trains "{run.record.target.name}", not "{target.name.name}".')
    return run
