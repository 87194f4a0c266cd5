"""`demo`: the whole path, on the emulator."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

from servoloop import workflows
from servoloop.workflows.out_folder import new_folder

WORN, WORN_OUT = "emulator:worn", "emulator:worn-out"
SCORE = ("return_mean", "return_std", "success_rate", "success_rate_interval")


def run_demo(out: str | Path | None, seed: int | None, threads: int | None) -> dict[str, Any]:
    folder = new_folder(out, "demo")
    if threads is None:
        threads = min(2, os.cpu_count() or 1)
    trained, tuned = folder / "trained.onnx", folder / "policy.onnx"

    def deploy(policy: Path, port: str, episodes: int, name: str) -> dict[str, Any]:
        result = workflows.deploy(policy, port=port, episodes=episodes, out=folder / name)
        return {key: result[key] for key in SCORE}

    _announce(1, "Train the furuta pendulum in simulation, and export it")
    workflows.train("furuta", seed=seed, threads=threads, out=folder / "train")
    workflows.export(folder / "train", out=trained)
    _announce(2, "Run it in real time, over a serial port, on a healthy emulated rig")
    healthy = deploy(trained, "emulator", 1, "healthy")
    _announce(3, "Run it on a worn rig: a heavier tip, a weaker motor, late commands")
    port = WORN
    before = deploy(trained, port, 1, "before")
    if before["success_rate"]:  # Some seeds' policies just get by there, which would leave little to show.
        _announce(3, "This policy gets by on that rig, so run it on one whose commands come later still")
        (folder / "before").rename(folder / "gets-by")
        port = WORN_OUT
        before = deploy(trained, port, 1, "before")
    _announce(4, "Fine-tune it on the worn rig")
    tuning = workflows.finetune(folder / "train", port=port, seed=seed, threads=threads, out=folder / "finetune")
    shutil.copyfile(tuning["policy"], tuned)
    _announce(5, "Run the result on the worn rig")
    after = deploy(tuned, port, 3, "after")
    report = workflows.report(
        *(folder / name for name in ("train", "before", "finetune", "after")), out=folder / "report.html"
    )
    return {
        "healthy": healthy,
        "before": before,
        "after": after,
        "port": port,
        **report,
        "outcome": tuning["outcome"],
        "robot_seconds": tuning["robot_seconds"],
        "policy": str(tuned),
        "run": str(folder),
    }


def _announce(number: int, text: str) -> None:
    print(f"\n[{number}/5] {text}", file=sys.stderr, flush=True)
