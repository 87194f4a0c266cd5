"""The process that trains a worker's trials, each as `train` would."""

import json
import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from servoloop.core.errors import Fault
from servoloop.formats.run import Run
from servoloop.system.child import Killed, Parent, run_child
from servoloop.workflows.sweeping.worker import (
    DIAGNOSTICS,
    ORDER_FILE,
    RUN_FOLDER,
    SCORES,
    TARGET_FOLDER,
    TrainOrder,
    TrialResult,
)


def serve(parent: Parent) -> None:
    """Each line from the parent names a Job's folder, and is answered with the trial's result."""
    with Path(os.devnull).open("wb") as nowhere:
        for descriptor in (1, 2):  # Several trials' progress would be a jumble.
            os.dup2(nowhere.fileno(), descriptor)
    folders: SimpleQueue[Path] = SimpleQueue()
    threading.Thread(target=_listen, args=(parent, folders), daemon=True).start()
    parent.ready()
    while True:
        parent.say(json.dumps(_train(folders.get())))


def _listen(parent: Parent, folders: SimpleQueue[Path]) -> None:
    """Ends the process as soon as its parent goes, since nobody is then left to store the trial."""
    folder = None
    while (lines := parent.listen(None)) is not None:
        for line in lines:
            folder = Path(json.loads(line))
            folders.put(folder)
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _train(folder: Path) -> TrialResult:
    from servoloop.workflows.simulation.train import run_train  # Seconds of work, during which the parent may go.

    order, run = TrainOrder(**json.loads((folder / ORDER_FILE).read_bytes())), folder / RUN_FOLDER
    with suppress(OSError):
        os.chdir(order.working_folder)
    try:
        result = run_train(order.target or folder / TARGET_FOLDER, None, order.flags, run, resume=run.exists())
    except Fault as error:
        if isinstance(error, Killed) or error.__cause__:
            raise  # Not the settings' doing, but the machine's or the task's, so it is tried again.
        return {"error": str(error)}
    lines = Run.open(run, follow=False).metric_lines()
    last_line = lines[-1] if lines else {}
    return {key: result[key] for key in SCORES} | {key: last_line.get(key) for key in DIAGNOSTICS}


if __name__ == "__main__":
    run_child(serve, has_duties=True)
