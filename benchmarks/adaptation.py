"""Compares four ways to a policy for worn furuta rigs, drawn at random, with physics that the twin lacks.

python -m benchmarks.adaptation FOLDER [--rigs N] [--replay-rigs N] [--wide-steps N] [--jobs N | --lockstep]
    [--corners | --unmodelled]

Every rig has cogging. With --unmodelled they also have a flexing arm, play, stiction, friction that depends on
direction and place, a sagging supply and delay that jitters. Only those on which the frozen policy fails are kept.

Fine-tuning runs in real time, through the command line, or with --lockstep in this process on one thread. Each result
is then scored on ten more episodes, in lockstep. What FOLDER already holds is not repeated.
"""

import argparse
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.commands import once, remembered
from benchmarks.emulated import score
from benchmarks.lockstep import finetune_in_lockstep
from benchmarks.worn_pendulums import CORNERS, draw_presets, draw_unmodelled_presets
from servoloop.core.robot import Robot
from servoloop.emulator.preset import load_preset
from servoloop.formats.log import Log
from servoloop.robots import BUNDLED

EPISODES = 10
REPLAY = {"twin": False, "robot_seconds": 360}
DRAWN_RIGS = 100
WIDE_STEPS = 660_000
"""About two minutes of training."""
WIDE = """
[simulation.randomise]
mass = 0.15
motor = 0.15
damping = 0.15
delay_ms = [0, 35]
friction = { arm = [0, 1.5e-3] }
zero_error = { pendulum = 0.01 }

[simulation.randomise.builds.any]
mass.arm = [0.33, 1.2]
mass.pendulum = [0.9, 1.7]
centre_z.pendulum = [-0.026, 0]
spread.pendulum = [1, 1.4]
motor.motor = [0.5, 1.5]
dead_band.motor = [0, 0.5]
damping.arm = [0.35, 1.2]
damping.pendulum = [0.15, 1.2]
spring.arm = [0, 3e-3]

"""
"""Wider than the bundled robot's ranges, for the wear of the rigs here: up to 15 g at the pendulum's tip."""


def prepare(folder, name, presets, wide_steps):
    """Train a robot folder that holds the rigs' presets: as it is bundled, or with wide ranges."""
    robot = folder / f"{name}-robot"
    if not robot.exists():
        shutil.copytree(BUNDLED["furuta"], robot)
        (robot / "presets.toml").write_text(presets)
        if name == "wide":
            path = robot / "robot.toml"
            text, replaced = re.subn(r"(?s)\n\[simulation\.randomise\].*?(?=\[train\])", WIDE, path.read_text())
            assert replaced == 1, "the robot file's ranges were not found"
            path.write_text(text)
    once(folder / name, "train", robot, *(["--steps", wide_steps] if name == "wide" else []))


def scored(folder, robot, method, rig, policy):
    return remembered(folder / f"{method}{rig}-score.json", lambda: score(robot, f"rig{rig}", policy, EPISODES))


def failing_rigs(folder, robot, count):
    """The first so many of the drawn rigs on which the frozen policy succeeds in under half of its episodes."""
    policy = folder / "frozen/policy.onnx"
    failing = (rig for rig in range(DRAWN_RIGS) if scored(folder, robot, "frozen", rig, policy)["success_rate"] < 0.5)
    rigs = list(islice(failing, count))
    if not rigs:
        raise SystemExit(f"The frozen policy fails on none of {DRAWN_RIGS} rigs.")
    print(f"The frozen policy fails on {len(rigs)} of the first {rigs[-1] + 1} rigs.", flush=True)
    return rigs


def finetune(folder, robot, method, rig, lockstep):
    """In lockstep, `wall_s` is the learner's CPU time."""
    run = folder / f"{method}{rig}"
    if not lockstep:
        flags = ["--config", folder / "replay.toml"] if method == "replay" else []
        return once(run, "finetune", folder / "frozen", "--port", f"emulator:rig{rig}", *flags)
    preset, settings = load_preset(robot, f"rig{rig}"), REPLAY if method == "replay" else {}
    result = remembered(
        run.with_suffix(".json"), lambda: finetune_in_lockstep(folder / "frozen", preset, run, **settings)
    )
    return result | {"run": run, "wall_s": result["learner_cpu_s"]}


def furthest_swing(run):
    """Of the arm, at any time while a run had the robot. Its stops are at 2.7 rad."""
    return float(np.abs(Log(Path(run, "log.sqlite")).steps().group("value", ["arm"])).max())


def draw_curves(results, path):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    for colour, (method, rigs) in enumerate(results.items()):
        if method in ("frozen", "wide"):
            axes.axhline(
                np.mean([each["return_mean"] for each in rigs]), color=f"C{colour}", ls="--", label=f"{method}, mean"
            )
            continue
        for rig, result in enumerate(rigs):
            log = Log(Path(result["run"], "log.sqlite"))
            returns, seconds = (
                [each.total_reward for each in log.episodes()],
                np.cumsum(list(log.armed_ticks().values())) / 50,
            )
            axes.plot(seconds[: len(returns)], returns, ".-", color=f"C{colour}", lw=0.8, label=None if rig else method)
    axes.set(xlabel="robot-seconds", ylabel="return of each episode")
    axes.legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rigs", type=int, default=10)
    parser.add_argument("--replay-rigs", type=int, default=10)
    parser.add_argument("--wide-steps", type=int, default=WIDE_STEPS)
    ways = parser.add_mutually_exclusive_group()
    ways.add_argument("--jobs", type=int, default=1)
    ways.add_argument("--lockstep", action="store_true", help="needs no quiet machine")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--unmodelled", action="store_true", help="take rigs with much that no twin can express")
    kinds.add_argument("--corners", action="store_true", help="take the eight corners of the ranges instead")
    options = parser.parse_args()
    folder, count = options.folder, len(CORNERS) if options.corners else min(options.rigs, DRAWN_RIGS)
    if options.unmodelled:
        presets = draw_unmodelled_presets(DRAWN_RIGS)
    else:
        presets = draw_presets(count if options.corners else DRAWN_RIGS, options.corners)
    folder.mkdir(exist_ok=True)
    (folder / "replay.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in REPLAY.items()))

    def tune(method, rig):
        return finetune(folder, robot, method, rig, options.lockstep)

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda name: prepare(folder, name, presets, options.wide_steps), ("frozen", "wide")))
        robot = Robot.load(folder / "frozen-robot")
        rigs = failing_rigs(folder, robot, count) if options.unmodelled else range(count)
        chosen = {"default": rigs, "replay": rigs[: options.replay_rigs]}
        tuned = {method: list(pool.map(tune, [method] * len(each), each)) for method, each in chosen.items() if each}
    idle = {"robot_seconds": 0, "wall_s": 0}
    untuned = {name: [idle | {"policy": folder / name / "policy.onnx"}] * len(rigs) for name in ("frozen", "wide")}
    results = {
        method: [run | scored(folder, robot, method, rig, run["policy"]) for rig, run in zip(rigs, runs, strict=False)]
        for method, runs in (untuned | tuned).items()
    }
    print("| Method | Rigs at 90% | Mean success | Mean return | Robot-s, median and most | Wall s | Hardest strike |")
    for method, runs in results.items():
        got = {key: np.array([each[key] for each in runs]) for key in (*idle, "success_rate", "return_mean", "strike")}
        costs = " | ".join(f"{np.median(got[key]):.0f}, {got[key].max():.0f}" for key in idle)
        print(
            f"| {method} | {(got['success_rate'] >= 0.9).sum()} of {len(runs)} | {got['success_rate'].mean():.0%} "
            f"| {got['return_mean'].mean():.0f} | {costs} | {got['strike'].max():.1f} |"
        )
    for method, runs in results.items():
        rates = ", ".join(f"rig{rig} {each['success_rate']:.0%}" for rig, each in zip(rigs, runs, strict=False))
        print(f"{method}: {rates}, with {sum(each['faults'] for each in runs)} faults.")
    for method, runs in tuned.items():
        print(f"While {method} learned, the arm went to {max(furthest_swing(each['run']) for each in runs):.2f} rad.")
    (folder / "results.json").write_text(json.dumps(results, default=str, indent=1))
    draw_curves(results, folder / "adaptation.png")


if __name__ == "__main__":
    main()
