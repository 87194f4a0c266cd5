"""Asynchronous advantage actor-critic: worker processes each take a2c's step on shared weights, with no barrier.

A worker acts and works out its gradient on its own copy, which is a little old by the time the step is applied.
"""

import math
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
from servoloop.learn.learner import Metrics, WorkerLost
from servoloop.learn.machine import limit_threads
from servoloop.learn.parallel.handover import hand_over, take_over
from servoloop.learn.parallel.shared_parameters import SharedParameters
from servoloop.learn.settings import Envs
from servoloop.system.child import Child, Parent
from servoloop.system.signals import StopRequest

LOOK_EVERY_S = 0.02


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
    """The parent. It only watches: the workers do all the learning."""

    settings: A3cSettings

    def __init__(self, settings: A3cSettings, collector: Collector) -> None:
        super().__init__(settings, collector)
        self._workers: list[Child] = []
        self._cores: set[int] = set()

    def advance(self) -> Metrics:
        if not self._workers:
            self._start()
        time.sleep(LOOK_EVERY_S)
        self._commons.pull(with_moments=True)
        self.act()  # For real observations, on which to verify exports.
        self.collector.steps = int(self._commons.steps.sum())
        try:
            for worker in self._workers:
                worker.check()
        except Fault as fault:
            raise WorkerLost(f"{fault}. The checkpoint is whole: go on with --resume.") from fault
        return {}

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close(0.0)
        if self._cores:
            os.sched_setaffinity(0, self._cores)

    def _start(self) -> None:
        settings = self.settings
        if settings.workers > settings.threads and hasattr(os, "sched_setaffinity"):
            # The workers inherit it, so `threads` bounds them all. Which cores is left to chance, for other runs' sake.
            self._cores = os.sched_getaffinity(0)
            os.sched_setaffinity(0, random.sample(sorted(self._cores), min(settings.threads, len(self._cores))))
        with tempfile.TemporaryDirectory() as folder:  # The mappings outlive the file.
            hand_over(self.collector.target, Path(folder))
            Path(folder, "steps").write_text(str(self.collector.steps))
            self._commons = SharedParameters(self, settings.workers, f"{folder}/commons")
            self._commons.publish()
            self._commons.steps[0] = self.collector.steps
            for index in range(settings.workers):
                arguments = (folder, settings.model_dump_json(), str(index))
                self._workers.append(Child(f"a3c worker {index}", "servoloop.learn.parallel.a3c_worker", *arguments))
            for worker in self._workers:
                worker.wait_until_ready(StopRequest())


def work(parent: Parent, folder: str, settings_json: str, number: str) -> None:
    """A worker: copy the shared weights, play a rollout, and apply its gradient to the shared weights."""
    settings, index, target = A3cSettings.model_validate_json(settings_json), int(number), take_over(Path(folder))
    limit_threads(1)
    seed = settings.seed + ((index + 1) << 40) + int(Path(folder, "steps").read_text())
    torch.manual_seed(seed)
    learner = A2c(settings, Collector(target, settings.envs, seed))
    commons = SharedParameters(learner, settings.workers, f"{folder}/commons")
    commons.step_here()
    parent.ready()
    budget = settings.steps or (math.inf if settings.seconds else settings.max_steps)
    while parent.listen(0 if commons.steps.sum() < budget else None) is not None:
        commons.pull()
        for _ in range(settings.rollout_steps):
            learner.buffer.add(learner.act())
        learner.set_rates(int(commons.steps.sum()))
        learner.learn(learner.buffer.take())
        commons.push_scales()
        commons.steps[index] += settings.rollout_steps * settings.envs
