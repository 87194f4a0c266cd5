"""Races servoloop against Stable-Baselines3 and SBX: time to a return, steps a second, and peak memory.

python -m benchmarks.training FOLDER [--sbx PYTHON] [--parts race recipe long]

SBX needs an environment of its own, with `sbx-rl` and `gymnasium[mujoco]`: give its interpreter as --sbx. The runs
take one thread, one after another. All of it takes about two and a half hours.
Runs that FOLDER already holds are not repeated.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.commands import once, servoloop
from servoloop.formats.run import Run
from servoloop.learn.algorithms.ppo import PpoSettings
from servoloop.learn.algorithms.sac import SacSettings
from servoloop.learn.off_policy import FULL_LR

SB3, SBX = "stable_baselines3", "sbx"
CHEETAH = "HalfCheetah-v5"
SEEDS = (0, 1, 2)
RACES = [(SB3, CHEETAH, 1200), (SBX, CHEETAH, 600), (SB3, "Hopper-v5", 1200), (SB3, "Walker2d-v5", 1200)]
DEFAULTS = {SB3: {"learning_starts": 10_000}, SBX: {}}
"""The first is all that the RL Baselines3 Zoo changes for these tasks."""
OUR_SECONDS = 54
"""With start-up, that is within a minute."""
LONG = {CHEETAH: 1, "Hopper-v5": 1, "Walker2d-v5": 1, "Ant-v5": 2}
"""With the cores that each gets."""
LONG_SECONDS = 590
SECONDS = {(SB3, "SAC"): 60, (SBX, "SAC"): 60, (SB3, "PPO"): 24, (SBX, "PPO"): 60}
"""Long enough that compiling is over by half time."""
HALVES = ("--points", 2, "--every", 2_048)
"""The rate is then over a whole number of rollouts."""
NEARLY = 0.95
"""The mark is Stable-Baselines3's best return. A peer's clock stops at this share of it, ours only at all of it."""
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def our_recipe(library, algo):
    """As far as the peer allows. Stable-Baselines3 cannot normalise its critics, or update the actor less often."""
    if algo == "PPO":
        ours = PpoSettings(algo="ppo")
        return {"learning_rate": ours.lr, "n_steps": ours.rollout_steps, "batch_size": ours.batch_size}, ours.envs
    ours = SacSettings(algo="sac")
    settings = {
        "learning_rate": FULL_LR,
        "tau": ours.tau,
        "batch_size": ours.batch_size,
        "learning_starts": ours.warmup_steps,
        "gradient_steps": round(ours.envs * ours.updates_per_step),
        "ent_coef": f"auto_{ours.alpha}",
        "target_entropy": 6 * ours.target_entropy,
        "policy_kwargs": {"net_arch": {"pi": ours.actor_widths, "qf": ours.critic_widths}},
    }
    if library == SBX:
        settings["policy_delay"], settings["policy_kwargs"]["layer_norm"] = ours.actor_every, True
    return settings, ours.envs


class Runs:
    def __init__(self, folder, sbx):
        self.folder, self.pythons = folder, {SB3: sys.executable} | ({SBX: sbx} if sbx else {})

    def lines(self, name, *command):
        """The JSON lines that a command prints, on one core."""
        path, core = self.folder / f"{name}.jsonl", max(os.sched_getaffinity(0))
        if not path.exists():
            pinned = ["taskset", "-c", *map(str, (core, *command))]
            path.write_bytes(subprocess.check_output(pinned, env=os.environ | ONE_THREAD, stderr=subprocess.DEVNULL))
        return [json.loads(line) for line in path.read_text().splitlines()]

    def peer(self, name, library, algo, task, settings, *flags):
        script = Path(__file__).with_name("peer.py")
        arguments = (library, algo, task, "--settings", json.dumps(settings), *flags)
        return self.lines(name, self.pythons[library], script, *arguments)

    def ours(self, task, seed, seconds=OUR_SECONDS, threads=1):
        """By wall time, start-up and evaluations included. The last point is the policy file's, on new episodes."""
        run = self.folder / f"ours-{task}-{seconds}s-seed{seed}"
        result = once(run, "train", task, "--seed", seed, "--seconds", seconds, "--threads", threads)
        start_up, scored = result["wall_s"] - result["seconds"], run.with_suffix(".eval")
        if not scored.exists():
            scored.write_text(json.dumps(servoloop("eval", run / "policy.onnx", "--seed", 1000)[0]))
        curve = [(start_up + line["seconds"], line["return_mean"]) for line in Run.open(run).metric_lines()[:-1]]
        final = json.loads(scored.read_text())["return_mean"]
        return result | {"curve": [*curve, (result["wall_s"], final)], "return": final}


def spread(values):
    return f"{np.median(values):,.0f} ({min(values):,.0f}–{max(values):,.0f})"


def steady_rate(curve):
    """Steps a second over the second half, when warming up and compiling are over."""
    first, last = curve[len(curve) // 2 - 1], curve[-1]
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])


def race(runs):
    print("| Task | Mark | Peer | Its time, s | Ours, s | Sooner by | Ours in a minute | Peak MB |")
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels, marks = dict(zip(LONG, figure.subplots(1, 3), strict=False)), {}
    for library, task, seconds in (each for each in RACES if each[0] in runs.pythons):
        curve = runs.peer(f"{library}-{task}", library, "SAC", task, DEFAULTS[library], "--seconds", seconds)
        mark = marks.setdefault(task, max(point["return"] for point in curve))
        theirs = next((point["seconds"] for point in curve if point["return"] >= NEARLY * mark), None)
        ours, over = [runs.ours(task, seed) for seed in SEEDS], "" if theirs else "over "
        times = [next((at for at, value in each["curve"] if value >= mark), np.inf) for each in ours]
        print(
            f"| {task} | {mark:,.0f} | {library}, {steady_rate(curve):.0f} steps/s | {over}{theirs or seconds:,.0f} "
            f"| {spread(times)} | {over}{(theirs or seconds) / np.median(times):.0f}× "
            f"| {spread([each['return'] for each in ours])} in {max(each['wall_s'] for each in ours):.0f} s "
            f"| {max(each['peak_mb'] for each in ours):.0f} against {curve[-1]['peak_mb']:.0f} |"
        )
        panel, colour = panels[task], "C1" if library == SB3 else "C2"
        for each in ours if library == SB3 else ():
            panel.plot(*zip(*each["curve"], strict=True), "C0.-", label="servoloop" if each is ours[0] else None)
        panel.plot([each["seconds"] for each in curve], [each["return"] for each in curve], colour, label=library)
        panel.set(xscale="log", xlabel="seconds", title=task)
    panels[CHEETAH].set_ylabel("return")
    panels[CHEETAH].legend(loc="upper right", fontsize=8)
    figure.savefig(runs.folder / "training.png", dpi=90)


def recipe(runs):
    print("| Algorithm | Library | Steps a second | Ours is faster by | Return at the end | Peak MB |")
    for algo in ("SAC", "PPO"):
        rates, curves = [], {library: [] for library in runs.pythons}
        for seed in SEEDS:  # Taking turns, so that the machine's moods fall on all alike.
            ours = (sys.executable, "-m", "benchmarks.update", "--rate", algo.lower(), "--seed", seed)
            rates.append(runs.lines(f"rate-{algo}-seed{seed}", *ours)[0]["rate"])
            for library, found in curves.items():
                settings, envs = our_recipe(library, algo)
                flags = ("--envs", envs, "--normalise", "--seed", seed, "--seconds", SECONDS[library, algo], *HALVES)
                found.append(runs.peer(f"recipe-{algo}-{library}-seed{seed}", library, algo, CHEETAH, settings, *flags))
        print(f"| {algo} | servoloop | {spread(rates)} | | | |")
        for library, found in curves.items():
            theirs = [steady_rate(each) for each in found]
            print(
                f"| {algo} | {library} | {spread(theirs)} | {np.median(np.divide(rates, theirs)):.2f}× "
                f"| {spread([each[-1]['return'] for each in found])} | {found[0][-1]['peak_mb']:.0f} |"
            )
    for library in runs.pythons:
        curve = runs.peer(
            f"default-PPO-{library}", library, "PPO", CHEETAH, {}, "--seconds", SECONDS[library, "PPO"], *HALVES
        )
        print(f"| PPO at its defaults | {library} | {steady_rate(curve):,.0f} | | {curve[-1]['return']:,.0f} | |")


def long(runs):
    print("| Task | Cores | Wall, s | Steps | Return | Peak MB |")
    for task, threads in LONG.items():
        run = runs.ours(task, 0, LONG_SECONDS, threads)
        print(
            f"| {task} | {threads} | {run['wall_s']:.0f} | {run['steps']:,} | {run['return']:,.0f} "
            f"| {run['peak_mb']:.0f} |"
        )


def main():
    parts = {"race": race, "recipe": recipe, "long": long}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sbx", metavar="PYTHON")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    for name in options.parts:
        parts[name](Runs(options.folder, options.sbx))


if __name__ == "__main__":
    main()
