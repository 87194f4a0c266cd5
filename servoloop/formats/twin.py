"""The twin file: a Twin as JSON."""

from pathlib import Path

from pydantic import ValidationError

from servoloop.core.errors import InputError
from servoloop.core.twin import Twin
from servoloop.system.files import write_atomically


def save_twin(twin: Twin, path: Path) -> None:
    write_atomically(path, twin.model_dump_json(indent=1).encode())


def load_twin(path: Path) -> Twin:
    try:
        return Twin.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the twin {path}: {error.strerror}. `identify` makes one.") from error
    except ValidationError as error:
        raise InputError(f"{path} is not a twin: it is damaged, or from a newer servoloop.") from error
