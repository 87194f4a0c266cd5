"""The command line: options in, results out."""

import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from types import FrameType
from typing import Any

from servoloop import workflows
from servoloop.cli.options import parse
from servoloop.cli.output import as_text, stdout_to_stderr
from servoloop.core.errors import Fault, InputError, Interrupted, ServoloopError, describe
from servoloop.core.signals import ENDING

OWN_OUTPUT = (workflows.emulate, workflows.agent)
"""These write to standard output themselves, while they run."""
FELL_SHORT = 4
"""The exit code of a command that ended safely, without reaching its aim."""


class _Signalled(BaseException):
    """Raised wherever a command does not defer signals itself. No `except Exception` can swallow it."""


def _raise(number: int, _frame: FrameType | None) -> None:
    raise _Signalled(number)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    # Thread pools start at one thread, before numpy is imported. `--threads` widens them.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    for number in ENDING:
        signal.signal(number, _raise)
    result: dict[str, Any] = {}
    failure: ServoloopError | None = None
    announces = False
    try:
        call = parse(arguments)
        announces = call.func in OWN_OUTPUT
        with nullcontext() if announces else stdout_to_stderr():
            result = call()
    except ServoloopError as error:
        failure = error
    except _Signalled as signalled:
        failure = Interrupted(signalled.args[0])
    except Exception as error:
        if os.environ.get("SERVOLOOP_TRACEBACK"):
            raise
        failure = Fault(f"unexpected {describe(error)} (set SERVOLOOP_TRACEBACK=1 to see where)")
    for number in ENDING:
        signal.signal(number, signal.SIG_IGN)
    if failure:
        result = failure.result | {"error": str(failure)}
        if isinstance(failure, Fault):
            result["fault"] = str(failure)
        _write(2, f"{'' if isinstance(failure, Interrupted) else 'error: '}{failure}\n")
    if "--json" not in arguments:
        _write(1, as_text(_achieved(failure) if failure else result))
    elif not announces or (failure and failure.exit_code == 2):
        _write(1, json.dumps(result) + "\n")
    if failure:
        return failure.exit_code
    return FELL_SHORT if _fell_short(result) else 0


def _achieved(failure: ServoloopError) -> dict[str, Any]:
    """What is left to show of a command that ended early, once standard error has said why."""
    if isinstance(failure, InputError) and not failure.result.get("run"):
        return {}
    return {key: value for key, value in failure.result.items() if key not in ("error", "fault")}


def _fell_short(result: dict[str, Any]) -> bool:
    return result.get("outcome") in ("unproven", "failed") or result.get("fits") is False


def _write(descriptor: int, text: str) -> None:
    with suppress(OSError):  # After SIGHUP there is no terminal left to write to.
        os.write(descriptor, text.encode(errors="backslashreplace"))
