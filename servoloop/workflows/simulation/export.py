"""`export`: writes a run's best policy as an ONNX file, verified against torch."""

from pathlib import Path
from typing import Any

from servoloop.core.errors import InputError, describe
from servoloop.core.signature import PolicySignature
from servoloop.core.target import Target
from servoloop.export import Exported, export_actor, read_weights
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.learn.algorithms import ALGORITHMS
from servoloop.learn.networks.actor import Actor
from servoloop.learn.saved import restore_module
from servoloop.learn.training.checkpoint import load_checkpoint
from servoloop.learn.training.loop import Training
from servoloop.system.files import require_new, write_atomically


def run_export(folder: Path, out: Path) -> dict[str, Any]:
    run = Run.open(folder)
    if run.record.command == "sweep":
        raise InputError(f"{folder} is a sweep. Export a run in {run.trials}, such as its `best`.")
    require_new(out)
    exported = _exported(run)
    if exported is None:
        raise InputError(f"{folder} has evaluated no policy yet. Continue it with `train --resume`.")
    write_atomically(out, exported.data)
    return {"policy": str(out), "max_error": exported.max_error}


def _exported(run: Run) -> Exported | None:
    if run.record.target.kind == "gymnasium":
        return _from_checkpoint_alone(run)
    training, _ = Training.load(run)
    policies = training.policies
    if run.record.command != "finetune":
        return policies.export_snapshot(policies.kept) if policies.kept else None
    # The loop, not the learner, knows which policy did best on the robot.
    best = Policy.load(run.policy)
    if training.target.robot:
        best.require(training.target.robot)
    return policies.export(read_weights(best), best.manifest.version, best.manifest.probes)


def _from_checkpoint_alone(run: Run) -> Exported | None:
    """It makes no environment, so it serves where that was a lambda, or is not installed."""
    state = load_checkpoint(run.checkpoint)
    try:
        kept = state["kept"]
        if kept is None:
            return None
        settings = ALGORITHMS[state["settings"]["algo"]].settings.model_validate(state["settings"])
        signature = PolicySignature.model_validate(state["meaning"])
        actor = Actor(signature, settings)
        restore_module(actor, kept["actor"])
        seen = kept["seen"] if "seen" in kept else state["collector"]["seen"]  # An early checkpoint's.
    except (KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"{run.checkpoint} does not belong to this run: {describe(error)}") from error
    return export_actor(actor, Target(run.record.target, None, env=settings.env), signature, seen)
