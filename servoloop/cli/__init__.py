"""The command line: options in, results out."""

import errno
import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from types import FrameType
from typing import Any, NoReturn

from servoloop import workflows
from servoloop.cli.options import parse
from servoloop.cli.output import as_text
from servoloop.core.errors import Fault, InputError, Interrupted, ServoloopError, describe
from servoloop.system.garbage import spare_last_collections
from servoloop.system.ipc import hard_exit
from servoloop.system.notices import each_warning_once
from servoloop.system.signals import ENDING
from servoloop.system.streams import forgiving_streams, stdout_to_stderr, write_all

OWN_OUTPUT = (workflows.emulate, workflows.agent)
"""These write to standard output themselves, while they run."""
FELL_SHORT = 4
"""The exit code of a command that ended safely, without reaching its aim."""
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
BAD_PATH = (
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ENOENT,
    errno.EEXIST,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.ENAMETOOLONG,
    errno.ELOOP,
)


class _Signalled(BaseException):
    """Raised wherever a command does not defer signals itself. No `except Exception` can swallow it."""


def _raise(number: int, _frame: FrameType | None) -> None:
    raise _Signalled(number)


def run() -> NoReturn:
    """The `servoloop` program."""
    exit_code = main()
    spare_last_collections()
    sys.exit(exit_code)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    # Thread pools start at one thread, before numpy is imported. `--threads` widens them.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    for number in ENDING:
        signal.signal(number, _raise)
    result: dict[str, Any] = {}
    failure: ServoloopError | None = None
    has_own_output = False
    try:
        with forgiving_streams(), each_warning_once():
            call = parse(arguments)
            has_own_output = call.func in OWN_OUTPUT
            if "--json" in arguments and not has_own_output:
                hard_exit.result_descriptor = os.dup(1)
            with nullcontext() if has_own_output else stdout_to_stderr():
                result = call()
    except ServoloopError as error:
        failure = error
    except _Signalled as signalled:
        failure = Interrupted(signalled.args[0])
    except Exception as error:
        if os.environ.get("SERVOLOOP_TRACEBACK"):
            raise
        failure = _explained(error)
    for number in ENDING:
        signal.signal(number, signal.SIG_IGN)
    if failure:
        result = failure.result | {"error": str(failure)}
        if isinstance(failure, Fault):
            result["fault"] = str(failure)
        _tell(str(failure) if isinstance(failure, Interrupted) else f"error: {failure}")
    if "--json" not in arguments:
        shown = _show(as_text(_achieved(failure) if failure else result))
    elif has_own_output and not isinstance(failure, InputError):
        shown = True
    else:
        shown = _show(json.dumps(result) + "\n")
    if failure:
        return failure.exit_code
    if not shown:
        return Fault.exit_code
    return FELL_SHORT if _fell_short(result) else 0


def _explained(error: Exception) -> ServoloopError:
    """A file that the system refuses is no defect of ours. Once armed, a command raises only Faults."""
    if isinstance(error, OSError) and error.strerror and (error.filename or error.errno in NO_ROOM):
        message = f"{error.filename}: {error.strerror}." if error.filename else f"cannot write: {error.strerror}."
        return InputError(message) if error.errno in BAD_PATH else Fault(message)
    return Fault(f"unexpected {describe(error)} (set SERVOLOOP_TRACEBACK=1 to see where)")


def _achieved(failure: ServoloopError) -> dict[str, Any]:
    """What is left to show of a command that ended early, once standard error has said why."""
    if isinstance(failure, InputError) and not failure.result.get("run"):
        return {}
    return {key: value for key, value in failure.result.items() if key not in ("error", "fault")}


def _fell_short(result: dict[str, Any]) -> bool:
    return result.get("outcome") in ("unproven", "failed") or result.get("fits") is False


def _show(text: str) -> bool:
    """False if the result was lost. It is not if nobody listens, as after SIGHUP or behind `| head`."""
    try:
        write_all(1, text)
    except OSError as error:
        if error.errno in NO_ROOM:
            _tell(f"error: cannot write the result to standard output: {error.strerror}.")
            return False
    return True


def _tell(line: str) -> None:
    with suppress(OSError):
        write_all(2, f"{line}\n")
