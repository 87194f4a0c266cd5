"""Where the time of a SAC update goes, and how it and memory grow with replay. One thread, by CPU time.

python -m benchmarks.update [TASK]
python -m benchmarks.update [TASK] --rate ALGO [--seed N]     only steps a second, with no evaluations, as JSON
"""

import argparse
import json
import re
import time
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import torch

from servoloop.learn.algorithms import resolve_settings
from servoloop.learn.optimise import Adam
from servoloop.learn.training.loop import Training
from servoloop.robots import find_target

PRODUCTS = ("MatMul", "FusedMatMul", "Gemm", "FusedGemm")
ROWS = (100_000, 1_000_000)
ROUNDS, UPDATES = 40, 20


def learner_for(task, **flags):
    target = find_target(task)
    return Training(target, resolve_settings(target, None, flags)).learner


def rate(task, algo, seed, seconds=15):
    learner = learner_for(task, algo=algo, seed=seed)
    while learner.collector.steps < 6_144:
        learner.advance()
    first, began = learner.collector.steps, time.process_time()
    while time.process_time() - began < seconds or learner.collector.steps % 2_048:
        learner.advance()
    return (learner.collector.steps - first) / (time.process_time() - began)


def timed(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def update(learner):
    for _ in range(UPDATES // 2):
        learner.update(learner.sample(2))


def operations(learner):
    """The multiplications and additions in an update's matrix products, on average."""
    batch, critics = learner.settings.batch_size, [each.numel() for each in learner.q.critics.weights]
    actor = [each.numel() for each in learner.actor.parameters() if each.ndim == 2]
    critic_step = sum(actor) + 4 * sum(critics) - critics[0]
    actor_step = 3 * sum(actor) - actor[0] + 2 * sum(critics)
    return 2 * batch * (critic_step + actor_step / learner.settings.actor_every)


def resident_mb():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def fill(learner, rows):
    """Returns the memory that it took, in MB."""
    replay, before = learner.q.replay, resident_mb()
    sample, never = replay.sample(1_600, 1, 1.0, learner.q.rng), np.zeros(1_600, dtype=bool)
    while len(replay) < rows:
        replay.add(*sample[:4], never, never)
    return resident_mb() - before


def warmed(task):
    learner = learner_for(task, warmup_steps=1_000)
    while learner.q.updates < 20:
        learner.advance()
    return learner


def shares_within_the_graphs(task):
    """By onnxruntime's own profile. A node that takes under 5 µs is mostly the profiler's time, so this errs low."""
    sessions, make = [], onnxruntime.InferenceSession

    def profiled(model, options, providers):
        options.enable_profiling = True
        sessions.append(make(model, options, providers))
        return sessions[-1]

    with mock.patch.object(onnxruntime, "InferenceSession", profiled):
        learner = warmed(task)
    for _ in range(5):
        update(learner)
    spent = defaultdict(float)
    for index, path in enumerate([Path(each.end_profiling()) for each in sessions]):
        for event in json.loads(path.read_text()) if index else ():  # The first graph only acts.
            if event["cat"] == "Node":
                spent[event["args"]["op_name"] in PRODUCTS] += event["dur"]
        path.unlink()
    return spent[True] / sum(spent.values())


def breakdown(task):
    small, large = warmed(task), warmed(task)
    grown = [fill(small, ROWS[0]), fill(large, ROWS[0]), fill(large, ROWS[1])][2]
    square, parts = torch.randn(512, 512), defaultdict(float)

    def clocked(name, function):
        def call(*arguments, **options):
            began = time.perf_counter()
            result = function(*arguments, **options)
            parts[name] += time.perf_counter() - began
            return result

        return call

    # Everything takes turns, so that a busy neighbour slows each alike.
    products = {"torch": lambda: square @ square, "numpy": lambda: square.numpy() @ square.numpy()}
    works = {"small": lambda: update(small), "large": lambda: update(large), **products}
    times = np.array([[timed(work) for work in works.values()] for _ in range(ROUNDS)])
    each_s, _, *product_s = np.median(times, axis=0) / (UPDATES, UPDATES, 1, 1)
    peak, reached = 2 * 512**3 / min(product_s) / 1e9, operations(small) / each_s / 1e9
    print(f"An update: {each_s * 1e3:.2f} ms, {reached:.0f} GFLOPS, {reached / peak:.0%} of a peak of {peak:.0f}")
    row_bytes = sum(column.nbytes for column in large.q.replay.state().values() if np.ndim(column)) / ROWS[1]
    print(f"With ten times the replay: {np.median(times[:, 1] / times[:, 0]):.2f} times the cost, and")
    print(f"  {grown:.0f} MB more memory, for {(ROWS[1] - ROWS[0]) * row_bytes / 1e6:.0f} MB more rows")

    session = onnxruntime.InferenceSession
    with (
        mock.patch.object(session, "run_with_iobinding", clocked("graphs", session.run_with_iobinding)),
        mock.patch.object(Adam, "_step", clocked("Adam and targets", Adam._step)),
        mock.patch.object(small.q, "update_targets", clocked("Adam and targets", small.q.update_targets)),
        mock.patch.object(small.q, "sample", clocked("drawing from replay", small.q.sample)),
    ):
        for _ in range(ROUNDS):
            clocked("all", update)(small)
    whole, graphs, share = parts.pop("all"), parts.pop("graphs"), shares_within_the_graphs(task)
    parts = {"matrix products": graphs * share, "other arithmetic": graphs * (1 - share), **parts}
    for name, spent in (parts | {"noise, copies and Python": whole - sum(parts.values())}).items():
        print(f"| {name} | {spent / whole:.0%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", default="HalfCheetah-v5")
    parser.add_argument("--rate", metavar="ALGO")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.rate:
        print(json.dumps({"rate": rate(options.task, options.rate, options.seed)}))
    else:
        breakdown(options.task)


if __name__ == "__main__":
    main()
