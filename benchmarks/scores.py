"""Trains through the command line, and scores the ONNX file on new episodes.

python -m benchmarks.scores TARGET... [--algos A...] [--seeds N...] [--jobs N] [-- FLAGS FOR train]
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from benchmarks.commands import servoloop


def measure(target, algo, seed, flags):
    with tempfile.TemporaryDirectory() as folder:
        chosen = ["--config" if algo.endswith(".toml") else "--algo", algo]
        trained, wall_s, peak_mb = servoloop("train", target, *chosen, "--seed", seed, "--out", f"{folder}/run", *flags)
        scored = servoloop("eval", trained["policy"], "--seed", 1000)[0]
    success = "" if scored["success_rate"] is None else f"{scored['success_rate']:.0%}"
    cells = [target, algo, seed, f"{trained['steps']:,}", f"{wall_s:.0f}", f"{peak_mb:.0f}"]
    print("|", " | ".join(map(str, [*cells, f"{scored['return_mean']:.0f}", success])), "|", flush=True)


def main():
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+")
    parser.add_argument("--algos", nargs="+", default=["sac"], help="names, or files from configs/")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args(sys.argv[1:split])
    print("| Target | Algorithm | Seed | Steps | Wall, s | Peak MB | Return | Success |", flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = product(options.targets, options.algos, options.seeds)
        list(pool.map(lambda run: measure(*run, sys.argv[split + 1 :]), runs))


if __name__ == "__main__":
    main()
