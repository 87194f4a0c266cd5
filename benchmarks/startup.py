"""How soon `train Pendulum-v1` takes its first step, against the time that importing torch takes.

python -m benchmarks.startup [--pairs N]

Both are timed from outside, from the start of their process, and by turns. CPU time is the steadier on a busy machine.
"""

import argparse
import compileall
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import servoloop

STAMP = "import time; open('stamp', 'w').write(f'{time.time()} {time.process_time()}')"
STAMPING_PENDULUM = f"""
from gymnasium.envs.classic_control.pendulum import PendulumEnv

def first_step(env, action, step=PendulumEnv.step):
    {STAMP}
    PendulumEnv.step = step
    return step(env, action)

PendulumEnv.step = first_step
"""
IMPORT_TORCH = ("-c", f"import torch; {STAMP}")
TRAIN = ("-m", "servoloop", "train", "stamping:Pendulum-v1", "--steps", "16")


class Times(NamedTuple):
    """In seconds: until the stamp, and until the process has gone."""

    wall: float
    cpu: float
    wall_to_exit: float
    cpu_to_exit: float


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(arguments: tuple[str, ...]) -> Times:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "stamping.py").write_text(STAMPING_PENDULUM)
        environment = os.environ | {"PYTHONPATH": str(Path(servoloop.__file__).parents[1]), "OMP_NUM_THREADS": "1"}
        began, cpu_before = time.time(), children_cpu_s()
        subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True, capture_output=True)
        ended = time.time()
        stamped, cpu_s = map(float, Path(folder, "stamp").read_text().split())
    return Times(stamped - began, cpu_s, ended - began, children_cpu_s() - cpu_before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=7)
    count = parser.parse_args().pairs
    compileall.compile_dir(Path(servoloop.__file__).parent, quiet=1)  # As pip does.
    pairs = [(timed(IMPORT_TORCH), timed(TRAIN)) for _ in range(count)]
    print("| Medians | `import torch`, s | `train`, s | Ratio (range) |\n|---|---|---|---|")
    for name in Times._fields:
        torch_s, train_s = ([getattr(times, name) for times in side] for side in zip(*pairs, strict=True))
        ratios = [ours / theirs for ours, theirs in zip(train_s, torch_s, strict=True)]
        spread = f"{median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})"
        print(f"| {name} | {median(torch_s):.2f} | {median(train_s):.2f} | {spread} |")


if __name__ == "__main__":
    main()
