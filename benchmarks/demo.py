"""Runs `servoloop demo` on several seeds, and scores each adapted policy on further episodes of the worn rig.

python -m benchmarks.demo FOLDER [--seeds N...] [--episodes N]

The demos run in real time, one after another. The further episodes run in lockstep, after the last demo. Runs that
FOLDER already holds are not repeated.
"""

import argparse
from pathlib import Path

from benchmarks.commands import once
from benchmarks.emulated import score
from servoloop.robots import find_robot


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    parser.add_argument("--episodes", type=int, default=100)
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    demos = {seed: once(options.folder / f"seed{seed}", "demo", "--seed", seed) for seed in options.seeds}
    print("| Seed | Rig | Wall s | Outcome | Robot-s | Before | After | Further successes on worn | Return |")
    for seed, demo in demos.items():
        further = score(find_robot("furuta"), "worn", demo["policy"], options.episodes)
        successes = round(further["success_rate"] * options.episodes)
        print(
            f"| {seed} | {demo['port']} | {demo['wall_s']:.0f} | {demo['outcome']} | {demo['robot_seconds']:.0f} "
            f"| {demo['before']['success_rate']:.0%} | {demo['after']['success_rate']:.0%} "
            f"| {successes} of {options.episodes} | {further['return_mean']:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
