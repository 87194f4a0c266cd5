"""Asynchronous advantage actor-critic: worker processes each take a2c's step on shared weights, with no barrier.

Each worker copies the shared weights, plays a short rollout, and differentiates a2c's losses on its own copy:

    advantage   Âₜ = Σₖ (γλ)ᵏ δₜ₊ₖ, where δₜ = rₜ + γV(sₜ₊₁) − V(sₜ)
    actor loss  −log π(aₜ|sₜ)·Âₜ − β·H(π(·|sₜ))
    value loss  (V(sₜ) − yₜ)², where yₜ = V(sₜ) + Âₜ is held fixed

It applies those gradients to the shared weights, which other workers may have moved in the meantime.
"""

import json
import os
import random
import tempfile
import time
from pathlib import Path
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator

from servoloop.core.errors import Fault
from servoloop.core.validation import Count, Threads
from servoloop.learn.algorithms.a2c import A2c, A2cSettings
from servoloop.learn.collector import Collector
from servoloop.learn.diagnostics import Diagnostics
from servoloop.learn.learner import Metrics, WorkerLost
from servoloop.learn.machine import limit_threads
from servoloop.learn.parallel.handover import hand_over, take_over
from servoloop.learn.parallel.shared_parameters import SharedParameters
from servoloop.learn.settings import Envs
from servoloop.system.child import Child, Parent
from servoloop.system.signals import StopRequest

POLL_EVERY_S = 0.02
REPORT_EVERY_S = 0.25


class A3cSettings(A2cSettings):
    workers: Annotated[Count, Field(le=64)] = 2
    threads: Threads = 2
    envs: Envs = 8
    """For each worker."""

    @model_validator(mode="after")
    def _on_the_cpu(self) -> Self:
        if self.device != "cpu":
            raise ValueError("a3c's workers share their weights in the CPU's memory. For a GPU, use a2c.")
        return self


class A3c(A2c):
    """Each worker has one, whose optimisers step the shared weights. In the parent, `advance` watches the workers."""

    settings: A3cSettings

    def __init__(self, settings: A3cSettings, collector: Collector) -> None:
        super().__init__(settings, collector)
        self._workers: list[Child] = []
        self._cores: set[int] = set()
        self._reported = Diagnostics()
        """The newest from any worker."""

    def advance(self) -> Metrics:
        time.sleep(POLL_EVERY_S)
        self._shared_parameters.pull(with_moments=True)
        self._shared_parameters.lr_share[0] = self.lr_share
        self.act()  # For real observations, on which to verify exports.
        self.collector.steps = int(self._shared_parameters.steps.sum())
        try:
            for worker in self._workers:
                for line in worker.hear():
                    self._reported = Diagnostics(*json.loads(line))
                worker.check()
        except Fault as fault:
            raise WorkerLost(f"{fault}. The checkpoint is whole: go on with --resume.") from fault
        return {}

    def diagnose(self) -> Diagnostics:
        return self._reported

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close(0.0)
        if self._cores:
            os.sched_setaffinity(0, self._cores)

    def start(self) -> None:
        settings = self.settings
        if settings.workers > settings.threads and hasattr(os, "sched_setaffinity"):
            # The workers inherit it, so `threads` bounds them all. Which cores is left to chance, for other runs' sake.
            self._cores = os.sched_getaffinity(0)
            os.sched_setaffinity(0, random.sample(sorted(self._cores), min(settings.threads, len(self._cores))))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # The mappings outlive the file.
            hand_over(self.collector.target, Path(folder))
            Path(folder, "steps").write_text(str(self.collector.steps))
            self._shared_parameters = SharedParameters(self, settings.workers, f"{folder}/parameters")
            self._shared_parameters.publish()
            self._shared_parameters.steps[0] = self.collector.steps
            for index in range(settings.workers):
                arguments = (folder, settings.model_dump_json(), str(index))
                self._workers.append(Child(f"a3c worker {index}", "servoloop.learn.parallel.a3c_worker", *arguments))
            for worker in self._workers:
                worker.wait_until_ready(StopRequest())


def work(parent: Parent, folder: str, settings_json: str, number: str) -> None:
    """A worker: copy the shared weights, play a rollout, and apply its gradient to the shared weights."""
    settings = A3cSettings.model_validate_json(settings_json)
    index = int(number)
    target = take_over(Path(folder))
    limit_threads(1)
    steps_at_start = int(Path(folder, "steps").read_text())
    seed = settings.seed + ((index + 1) << 40) + steps_at_start  # Each worker, and each resumed run, has its own.
    torch.manual_seed(seed)
    learner = A3c(settings, Collector(target, settings, seed))
    shared = SharedParameters(learner, settings.workers, f"{folder}/parameters")
    shared.redirect_optimisers()
    parent.ready()
    report_at = 0.0
    # Once the budget is spent, the worker waits for the parent to end it.
    while parent.listen(0 if shared.steps.sum() < settings.step_budget else None) is not None:
        shared.pull()
        for _ in range(settings.rollout_steps):
            learner.buffer.add(learner.act())
        learner.lr_share = float(shared.lr_share)
        learner.set_rates(int(shared.steps.sum()))
        learner.learn(learner.buffer.take())
        shared.push_scales()
        if time.monotonic() >= report_at and learner.monitor.variances.added:
            parent.say(json.dumps(learner.monitor.diagnose()))
            report_at = time.monotonic() + REPORT_EVERY_S
        shared.steps[index] += settings.rollout_steps * settings.envs
