"""Races servoloop's SAC against Stable-Baselines3's, SBX's and RLtools', on tasks that had no part in its tuning.

python -m benchmarks.training FOLDER --peers PYTHON [--libraries NAME...] [--cap S] [--parts PART...]

PYTHON is the interpreter of an environment with `sbx-rl`, `rltools[mkl]` and `gymnasium[mujoco]`, and RLtools needs a
C++ compiler. Runs take one core, one after another, and those that FOLDER already holds are not repeated.

race     the time to a mark, for each library at its defaults: 75 minutes
seeds    whether all of five seeds of ours learn HalfCheetah within a minute: five minutes
rules    our steps to the race's marks, with each default that adapts to the task held fixed in turn: ten minutes
inputs   the same for the defaults that adapt to many inputs, by the return on Humanoid: twenty minutes
recipe   steps a second, where the peers get our settings: twenty minutes
long     our returns through a million steps on the tasks that the defaults were tuned on: 45 minutes
"""

import argparse
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
from matplotlib.figure import Figure

from benchmarks.commands import once, servoloop
from servoloop.formats.run import Run
from servoloop.learn.algorithms.ppo import PpoSettings
from servoloop.learn.algorithms.sac import SacSettings
from servoloop.learn.off_policy import BASE_LR

OURS, SB3, SBX, RLTOOLS = LIBRARIES = "servoloop", "stable_baselines3", "sbx", "rltools"
SEEDS = (0, 1, 2)
RACES = {"InvertedPendulum-v5": 10, "InvertedDoublePendulum-v5": 10, "Reacher-v5": 50}
"""With the episodes of an evaluation. These are all of Gymnasium's MuJoCo tasks that have a `reward_threshold` and had
no part in tuning, but for Pusher, whose threshold of 0 no policy can reach, and Swimmer, whose threshold needs a
longer horizon than any library's default."""
MARK_SHARE = 0.95
"""A mark lies this far from the return of random actions to the task's threshold."""
CAP_S = 400
FIXED = ({}, {"n_step": 1}, {"n_step": 3}, {"short_episodes": False})
WIDE, WIDE_S = "Humanoid-v5", 120
"""The race's tasks have too few inputs to lower the learning rate, and no contact forces. This one has both."""
FIXED_IF_WIDE = ({}, {"lr": BASE_LR}, {"quiet_flicker": False})

CHEETAH, CHEETAH_MARK, CHEETAH_S = "HalfCheetah-v5", 4_500, 60
CHEETAH_SEEDS = (200, 201, 202, 203, 204)
"""None of them was used in tuning."""

LONG = (CHEETAH, "Hopper-v5", "Walker2d-v5", "Ant-v5")
LONG_STEPS = 1_000_000
RECIPE_SECONDS = {(SB3, "SAC"): 60, (SBX, "SAC"): 60, (SB3, "PPO"): 24, (SBX, "PPO"): 60}
"""Long enough that compiling is over by half time."""
ROLLOUT = 2_048
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Runs:
    def __init__(self, folder, libraries, peers_python, cap_s):
        self.folder, self.libraries, self.cap_s = folder.resolve(), libraries, cap_s
        self.pythons = {library: sys.executable if library == OURS else peers_python for library in libraries}
        self.warmed = set()

    def output(self, *command):
        """The JSON lines that a command prints, on one core. RLtools keeps what it compiles under TMPDIR."""
        pinned = ["taskset", "-c", *map(str, (max(os.sched_getaffinity(0)), *command))]
        variables = os.environ | ONE_THREAD | {"TMPDIR": str(self.folder), "PYTHONDONTWRITEBYTECODE": ""}
        done = subprocess.run(pinned, env=variables, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]

    def held(self, name):
        path = self.folder / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def keep(self, name, lines):
        (self.folder / f"{name}.json").write_text(json.dumps(lines))
        return lines

    def train(self, library, algo, task, *flags):
        """A learning curve. A library's first run is thrown away, so that none is timed with cold caches."""
        command = (self.pythons[library], Path(__file__).with_name("peer.py"), library, algo, task, *flags)
        if library not in self.warmed and library != RLTOOLS:  # Compiling does the same for it.
            self.output(*command, "--seconds", 0)
            self.warmed.add(library)
        return self.output(*command)

    def to_mark(self, library, task, seed, mark, cap_s, *flags, fixed=None):
        """The curve of a run that stops at the mark or the cap. One that a lower cap stopped is made again."""
        fixed = fixed or {}
        name = f"{library}-{task}-seed{seed}" + "".join(f"-{key}={value}" for key, value in fixed.items())
        curve = self.held(name)
        is_final = curve and (curve[-1]["return"] >= mark or curve[-1]["seconds"] >= cap_s)
        if is_final or library not in self.libraries:
            return curve
        flags = ("--seed", seed, "--mark", mark, "--seconds", cap_s, "--settings", json.dumps(fixed), *flags)
        return self.keep(name, self.train(library, "SAC", task, *flags))


class Time(NamedTuple):
    """Of a run. A capped run ranks after any that reached its mark."""

    is_capped: bool
    seconds: float

    @classmethod
    def of(cls, curve, mark):
        return cls(curve[-1]["return"] < mark, curve[-1]["seconds"])

    def __str__(self):
        return f"over {self.seconds:.0f}" if self.is_capped else f"{self.seconds:.1f}"

    def sooner_than(self, peer):
        if self.is_capped and peer.is_capped:
            return "not known"
        bound = "over " if peer.is_capped else "under " if self.is_capped else ""
        return f"{bound}{peer.seconds / self.seconds:.1f}×"


def mark_of(task, episodes=100):
    env = gymnasium.make(task)
    env.action_space.seed(0)
    total = 0.0
    for seed in range(episodes):
        env.reset(seed=seed)
        ended = False
        while not ended:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total += float(reward)
            ended = terminated or truncated
    at_random = total / episodes
    return round(at_random + MARK_SHARE * (env.spec.reward_threshold - at_random), 1)


def race(runs):
    """Our median seed and our worst are both held against a peer's median."""
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    print("| Task | Mark | Library | Seconds, by seed | Our median is sooner by | Our worst | Peak MB | Compiler, s |")
    for (task, episodes), panel in zip(RACES.items(), figure.subplots(1, len(RACES)), strict=True):
        mark, curves = mark_of(task), {library: [] for library in LIBRARIES}
        for seed in SEEDS:  # Taking turns, so that the machine's moods fall on all alike.
            for library, found in curves.items():
                found.append(runs.to_mark(library, task, seed, mark, runs.cap_s, "--episodes", episodes))
        curves = {library: found for library, found in curves.items() if all(found)}
        times = {library: sorted(Time.of(curve, mark) for curve in found) for library, found in curves.items()}
        for library, found in curves.items():
            median = times[library][len(SEEDS) // 2]
            ours = times.get(OURS) if library != OURS else None
            ratios = [ours[rank].sooner_than(median) if ours else "" for rank in (len(SEEDS) // 2, -1)]
            peak_mb, compiler_s = (max(curve[-1][key] for curve in found) for key in ("peak_mb", "compiler_s"))
            print(
                f"| {task} | {mark:,} | {library} | {', '.join(map(str, times[library]))} | {' | '.join(ratios)} "
                f"| {peak_mb:.0f} | {compiler_s:.0f} |",
                flush=True,
            )
            for curve in found:
                points = [(point["seconds"], point["return"]) for point in curve]
                label = library if curve is found[0] else None
                panel.plot(*zip(*points, strict=True), f"C{LIBRARIES.index(library)}", linewidth=1, label=label)
        panel.axhline(mark, color="grey", linestyle=":")
        panel.set(xscale="log", xlabel="seconds", title=task)
    figure.axes[0].set_ylabel("return")
    figure.axes[-1].legend(loc="lower right", fontsize=8)
    figure.savefig(runs.folder / "training.png", dpi=90)


def seeds(runs):
    print(f"| Seed | Seconds to {CHEETAH_MARK:,} | Steps | Return |")
    for seed in CHEETAH_SEEDS:
        curve = runs.to_mark(OURS, CHEETAH, seed, CHEETAH_MARK, CHEETAH_S, "--gap", 5, "--episodes", 5)
        last = curve[-1]
        print(f"| {seed} | {Time.of(curve, CHEETAH_MARK)} | {last['steps']:,} | {last['return']:,.0f} |", flush=True)


def rules(runs):
    print("| Task | Held fixed | Thousands of steps to the mark, by seed |")
    for task, episodes in RACES.items():
        mark = mark_of(task)
        for fixed in FIXED:
            flags = (mark, runs.cap_s, "--episodes", episodes)
            ends = [runs.to_mark(OURS, task, seed, *flags, fixed=fixed)[-1] for seed in SEEDS]
            ends.sort(key=lambda end: end["steps"])
            steps = [f"{'over ' if end['return'] < mark else ''}{end['steps'] / 1000:.0f}" for end in ends]
            print(f"| {task} | {fixed or 'none'} | {', '.join(steps)} |", flush=True)


def inputs(runs):
    print(f"| Held fixed | Mean return on {WIDE} in the second half of {WIDE_S} s, by seed |")
    for fixed in FIXED_IF_WIDE:
        curves = [runs.to_mark(OURS, WIDE, seed, math.inf, WIDE_S, "--gap", 10, fixed=fixed) for seed in SEEDS]
        late = [np.mean([point["return"] for point in curve if point["seconds"] > WIDE_S / 2]) for curve in curves]
        print(f"| {fixed or 'none'} | {', '.join(f'{mean:,.0f}' for mean in sorted(late))} |", flush=True)


def our_recipe(library, algo):
    """As far as the peer allows. Stable-Baselines3 cannot normalise its critics, or update the actor less often."""
    if algo == "PPO":
        ours = PpoSettings(algo="ppo")
        return {"learning_rate": ours.lr, "n_steps": ours.rollout_steps, "batch_size": ours.batch_size}, ours.envs
    ours = SacSettings(algo="sac")
    settings = {
        "learning_rate": BASE_LR,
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


def spread(values):
    return f"{np.median(values):,.0f} ({min(values):,.0f}–{max(values):,.0f})"


def steady_run(runs, name, library, algo, *flags):
    """Its steps a second over the second half, when warming up and compiling are over, and its last return."""
    seconds = RECIPE_SECONDS[library, algo]
    halves = ("--seconds", seconds, "--gap", seconds / 2, "--every", ROLLOUT)
    first, last = runs.held(name) or runs.keep(name, runs.train(library, algo, CHEETAH, *halves, *flags))
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"]), last["return"]


def recipe(runs):
    peers = [library for library in (SB3, SBX) if library in runs.libraries]
    print("| Algorithm | Library | Steps a second | Ours is faster by | Return at the end |")
    for algo in ("SAC", "PPO"):
        rates, results = [], {library: [] for library in peers}
        for seed in SEEDS:
            name = f"rate-{algo}-seed{seed}"
            ours = (sys.executable, "-m", "benchmarks.update", "--rate", algo.lower(), "--seed", seed)
            rates.append((runs.held(name) or runs.keep(name, runs.output(*ours)))[0]["rate"])
            for library, found in results.items():
                settings, envs = our_recipe(library, algo)
                flags = ("--settings", json.dumps(settings), "--envs", envs, "--normalise", "--seed", seed)
                found.append(steady_run(runs, f"recipe-{algo}-{library}-seed{seed}", library, algo, *flags))
        print(f"| {algo} | servoloop | {spread(rates)} | | |")
        for library, found in results.items():
            theirs, returns = zip(*found, strict=True)
            faster_by = np.median(np.divide(rates, theirs))
            print(f"| {algo} | {library} | {spread(theirs)} | {faster_by:.2f}× | {spread(returns)} |")
    for library in peers:
        rate, last_return = steady_run(runs, f"default-PPO-{library}", library, "PPO")
        print(f"| PPO at its defaults | {library} | {rate:,.0f} | | {last_return:,.0f} |")


def long(runs):
    """By wall time, on one thread. The return is the policy file's, on new episodes."""
    print("| Task | Wall, s | Return | Evaluations in the second half | Peak MB |")
    for task in LONG:
        run = runs.folder / f"long-{task}"
        result = once(run, "train", task, "--steps", LONG_STEPS)
        scored = servoloop("eval", run / "policy.onnx", "--seed", 1000)[0]
        late = [line["return_mean"] for line in Run.open(run).metric_lines() if line["steps"] > LONG_STEPS / 2]
        print(
            f"| {task} | {result['wall_s']:.0f} | {scored['return_mean']:,.0f} | {spread(late)} "
            f"| {result['peak_mb']:.0f} |",
            flush=True,
        )


def main():
    parts = {"race": race, "seeds": seeds, "rules": rules, "inputs": inputs, "recipe": recipe, "long": long}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", metavar="PYTHON", help="without it, only servoloop runs")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, help="run only these")
    parser.add_argument("--cap", type=float, default=CAP_S, metavar="S", help="for each run of the race")
    parser.add_argument("--parts", nargs="+", choices=parts, default=["race"])
    options = parser.parse_args()
    libraries = options.libraries or (LIBRARIES if options.peers else [OURS])
    if set(libraries) - {OURS} and not options.peers:
        parser.error("a peer needs --peers")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.parts:
        parts[name](Runs(options.folder, libraries, options.peers, options.cap))


if __name__ == "__main__":
    main()
