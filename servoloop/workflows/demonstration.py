"""`demo`: the whole path, on the emulator."""

import shutil
import sys
from pathlib import Path
from typing import Any

from servoloop.core.run import new_folder
from servoloop.workflows.deployment import run_deploy
from servoloop.workflows.finetuning import run_finetune
from servoloop.workflows.training import run_export, run_train

WORN = "emulator:worn"
SCORE = ("return_mean", "return_std", "success_rate")


def run_demo(out: str | Path | None, seed: int | None, threads: int | None) -> dict[str, Any]:
    folder, flags = new_folder(out, "demo"), {"seed": seed, "threads": threads}
    trained, tuned = folder / "trained.onnx", folder / "policy.onnx"

    def deploy(policy: Path, port: str, episodes: int, name: str) -> dict[str, Any]:
        result = run_deploy(policy, port, {"episodes": episodes}, False, None, folder / name)
        return {key: result[key] for key in SCORE}

    _announce(1, "Train the furuta pendulum in simulation, and export it")
    run_train("furuta", None, flags, folder / "train", False)
    run_export(folder / "train", trained)
    _announce(2, "Run it in real time, over a serial port, on a healthy emulated rig")
    healthy = deploy(trained, "emulator", 2, "healthy")
    _announce(3, "Run it on a worn rig: a heavier tip, a weaker motor, late commands")
    before = deploy(trained, WORN, 3, "before")
    _announce(4, "Fine-tune it on the worn rig")
    tuning = run_finetune(folder / "train", WORN, None, flags, False, folder / "finetune", False)
    shutil.copyfile(tuning["policy"], tuned)
    _announce(5, "Run the result on the worn rig")
    after = deploy(tuned, WORN, 5, "after")
    scores = {"healthy": healthy, "before": before, "after": after}
    return scores | {"robot_seconds": tuning["robot_seconds"], "policy": str(tuned), "run": str(folder)}


def _announce(number: int, text: str) -> None:
    print(f"\n[{number}/5] {text}", file=sys.stderr, flush=True)
