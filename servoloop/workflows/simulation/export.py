"""`export`: writes a run's best policy as an ONNX file, verified against torch."""

from pathlib import Path
from typing import Any

from servoloop.core.errors import InputError
from servoloop.export import read_weights
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.learn.training.loop import Training
from servoloop.system.files import require_new, write_atomically


def run_export(folder: Path, out: Path) -> dict[str, Any]:
    run = Run.open(folder)
    require_new(out)
    training, _ = Training.load(run)
    if run.record.command == "finetune":
        # The loop, not the learner, knows which policy did best on the robot.
        best = Policy.load(run.policy)
        if training.target.robot:
            best.require(training.target.robot)
        exported = training.export(read_weights(best), best.manifest.version, best.manifest.probes)
    elif training.kept:
        exported = training.export_evaluated(training.kept)
    else:
        raise InputError(f"{folder} has evaluated no policy yet. Continue it with `train --resume`.")
    write_atomically(out, exported.data)
    return {"policy": str(out), "max_error": exported.max_error}
