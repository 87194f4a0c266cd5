"""Stores nested state in one safetensors file: arrays as tensors, all else as JSON. Nothing is pickled."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from servoloop.core.arrays import Array, State
from servoloop.core.errors import Fault, InputError, system_cause
from servoloop.system.files import replacing

FORMAT = "1"


def save_checkpoint(path: Path, state: State) -> None:
    arrays: dict[str, Array] = {}

    def outline(value: Any, place: str) -> Any:
        if isinstance(value, dict):
            return {key: outline(item, f"{place}/{key}") for key, item in value.items()}
        if isinstance(value, np.ndarray) or hasattr(value, "numpy"):  # The second core's process has no torch.
            array = value if isinstance(value, np.ndarray) else value.numpy(force=True)
            if not np.isfinite(array).all():
                raise Fault(f"{place} holds NaN or infinity, so the last good checkpoint stays.")
            arrays[place] = np.asarray(array, order="C")
            return {"$array": place}
        return value

    metadata = {"format": FORMAT, "outline": json.dumps(outline(state, ""))}
    metadata["crc32"] = _checksum(arrays)
    with replacing(path) as partial:
        try:
            save_file(arrays, partial, metadata)
        except SafetensorError as error:
            raise Fault(f"cannot write {path}: {error}") from error


def load_checkpoint(path: Path) -> State:
    """Tensors come back as numpy arrays."""
    try:
        path.open("rb").close()  # safetensors reports every cause as a missing file.
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise InputError(f"{path} is not a servoloop checkpoint, or is from a newer servoloop.")
            names = file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        if "crc32" in metadata and metadata["crc32"] != _checksum(arrays):
            raise InputError(f"{path} is damaged: its contents do not match its checksum.")
        state: State = json.loads(
            metadata["outline"], object_hook=lambda table: arrays[table["$array"]] if "$array" in table else table
        )
        return state
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing: the run has nothing to go on from.") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {system_cause(error)}.") from error
    except (SafetensorError, ValueError, KeyError) as error:
        raise InputError(f"{path} is cut or damaged.") from error


def _checksum(arrays: dict[str, Array]) -> str:
    """Zeros in place of weights, as a failing disk leaves them, would otherwise load without a word."""
    crc = 0
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"
