"""The training loop that every algorithm shares: it learns until the budget is spent, and can be resumed."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch

from servoloop.core.arrays import Array, State
from servoloop.core.errors import InputError, describe
from servoloop.core.target import Target
from servoloop.formats.data.copies import data_logs
from servoloop.formats.data.steps import data_steps
from servoloop.formats.run import Run
from servoloop.formats.transitions import Transitions
from servoloop.learn.algorithms import ALGORITHMS, make_learner
from servoloop.learn.algorithms.sac import SacSettings
from servoloop.learn.algorithms.sac_with_data import SacWithData
from servoloop.learn.collector import Collector
from servoloop.learn.learner import WorkerLost
from servoloop.learn.machine import limit_threads, require_device
from servoloop.learn.parallel.cores import share_cores
from servoloop.learn.settings import Settings
from servoloop.learn.teacher import teach
from servoloop.learn.training.checkpoint import load_checkpoint, save_checkpoint
from servoloop.learn.training.evaluations import Evaluations
from servoloop.learn.training.metrics import append_line, drop_lines_after, metrics_line
from servoloop.learn.training.policy_files import PolicyFiles, probes_of
from servoloop.system.signals import StopRequest

TEACHER_SEED = 2**32
"""Added to the run's seed, so that a scripted teacher repeats no training episode."""


class Training:
    def __init__(self, target: Target, settings: Settings, simulates: bool = True) -> None:
        """Until `close`, it may hold a second process."""
        require_device(settings.device)
        self._cores = cores = share_cores(settings, simulates)
        limit_threads(cores.torch_threads)
        torch.manual_seed(settings.seed)
        self.settings = settings
        target = replace(target, env=settings.env)
        self.collector = Collector(
            target, settings, settings.seed, simulates, cores.simulates_apart, cores.physics_threads
        )
        self.learner = make_learner(settings, self.collector)
        self.policies = PolicyFiles(self.learner, self.collector)
        self.evaluations = Evaluations(settings, self.collector, self.policies)
        self.seconds = 0.0
        self.listeners: list[Callable[[dict[str, Any]], None]] = []
        """Each is called with every line of the metrics."""
        self._metrics: dict[str, float] = {}

    def run(self, run: Run, stop: StopRequest, show: Callable[["Training"], None]) -> None:
        """Train until the budget is spent, success holds or a signal comes, and then save."""
        started = time.monotonic() - self.seconds
        if not run.checkpoint.exists():
            save_checkpoint(run.checkpoint, self.state())
        self.take_data(run)
        logged = drop_lines_after(run, self.collector.steps)
        self.evaluations.last = self.evaluations.last or logged  # An early checkpoint does not hold it.
        self.policies.mend(run)
        saved_at = self.seconds
        lost = None
        try:
            if isinstance(self.learner, SacWithData) and self.collector.simulates and not self.policies.kept:
                self.seconds = time.monotonic() - started
                self._record(run, self.evaluations.scheduled())  # So that nothing worse than the imitator is kept.
                save_checkpoint(run.checkpoint, self.state())
                show(self)
            if not self._finished():
                before_start = time.monotonic()
                self.learner.start()
                started += time.monotonic() - before_start
            with self.side_thread():
                while stop.number is None and not self._finished():
                    if self.settings.anneal_lr:
                        self.learner.lr_share = 1 - self.progress
                    self._metrics |= self.learner.advance()
                    if self.evaluations.is_due:
                        self._record(run, self.evaluations.scheduled())
                    self.seconds = time.monotonic() - started
                    if self.seconds - saved_at >= self.settings.checkpoint_s:
                        save_checkpoint(run.checkpoint, self.state())
                        saved_at = self.seconds
                    show(self)
        except WorkerLost as error:
            lost = error
        finally:
            self.learner.close()
        self._choose_policy(run, was_stopped=stop.number is not None)
        self.seconds = time.monotonic() - started
        save_checkpoint(run.checkpoint, self.state())
        self.policies.mend(run)
        show(self)
        if lost:
            raise lost

    def take_data(self, run: Run) -> None:
        """Give the learner the run's copies of its `data`, or else its teacher's steps. A new actor imitates them."""
        if isinstance(self.learner, SacWithData):
            self.learner.take(self._data(run, self.learner.settings))

    @contextmanager
    def side_thread(self) -> Iterator[None]:
        """Lends the learner a second thread, if there is a core for it."""
        with ThreadPoolExecutor(1) if self._cores.has_side_thread else nullcontext() as thread:
            self.learner.side_thread = thread
            try:
                yield
            finally:
                self.learner.side_thread = None

    def close(self) -> None:
        self.collector.close()

    @property
    def progress(self) -> float:
        """The share of the budget that is spent."""
        settings = self.settings
        of_steps = self.collector.steps / settings.step_budget
        # The time for the last evaluation is set aside.
        of_time = (self.seconds + self.evaluations.duration_s) / settings.seconds if settings.seconds else 0.0
        return min(1.0, max(of_steps, of_time))

    @property
    def has_levelled_off(self) -> bool:
        """Whether a run with no budget has stopped improving."""
        return self.evaluations.levelled_off and not self.settings.has_budget

    @property
    def target(self) -> Target:
        return self.collector.target

    def act(self, obs: Array) -> Array:
        """The current actor, without noise, in the target's units."""
        return self.policies.acting()(obs)

    def state(self) -> State:
        return {
            "settings": self.settings.model_dump(),
            "meaning": self.collector.signature.model_dump(),
            "simulates": self.collector.simulates,
            "privileged": self.collector.privileged,
            "learner": self.learner.state(),
            "collector": self.collector.state(),
            "torch_rng": torch.get_rng_state(),
            "seconds": self.seconds,
            "kept": self.policies.kept,
            **self.evaluations.state(),
        }

    @classmethod
    def load(
        cls, run: Run, changes: dict[str, Any] | None = None, target: Target | None = None
    ) -> tuple["Training", State]:
        """Go on from a run's checkpoint, with `changes` to its settings. Also returns the checkpoint's contents.

        Unless `changes` say otherwise, it takes one core and no GPU, whatever the run had. If they take away the
        privileged inputs that its critics had, it keeps only its settings, and its networks are new.
        """
        state = load_checkpoint(run.checkpoint)
        try:
            settings = ALGORITHMS[state["settings"]["algo"]].settings.model_validate(
                state["settings"] | {"threads": 1, "device": "cpu"} | (changes or {})
            )
            training = cls(target or run.target(), settings, state["simulates"])
            signature = training.collector.signature
            difference = signature.model_validate(state["meaning"]).difference(signature)
            if not difference and training.target.robot and (probes := probes_of(state["kept"])):
                difference = probes.difference(training.target.robot)
            if difference:
                raise InputError(f"{run.checkpoint} no longer fits its target: {difference}.")
            if state.get("privileged") and not settings.privileged:
                return training, state
            _require_same_privileged(run, state.get("privileged", {}), training.collector.privileged)
            training.learner.restore(state.pop("learner"))
            training.collector.restore(state["collector"])
            torch.set_rng_state(torch.as_tensor(state["torch_rng"]))
            training.seconds = state["seconds"]
            training.policies.kept = state["kept"]
            training.evaluations.restore(state)
        except (KeyError, ValueError, RuntimeError) as error:
            raise InputError(f"{run.checkpoint} does not belong to this run: {describe(error)}") from error
        return training, state

    def _data(self, run: Run, settings: SacSettings) -> Iterator[Transitions]:
        robot = self.target.robot
        assert robot, "only robots have demonstrations"
        parts: Iterable[Transitions]
        if settings.data:
            parts = data_steps(data_logs(run, settings.data), robot, imitates_policies=True)
        else:
            parts = [teach(robot, settings.teacher, settings.teacher_episodes, TEACHER_SEED + settings.seed)]
        for steps in parts:
            self.policies.note_real(steps.history)
            if not self.collector.simulates:
                self.collector.note_real(steps.obs)
            yield steps

    @property
    def _rate_is_zero(self) -> bool:
        return self.settings.anneal_lr and self.progress >= 1

    def _finished(self) -> bool:
        if isinstance(self.learner, SacWithData) and self.learner.settings.imitation_only:
            return True
        return self.progress >= 1 or self.has_levelled_off or (self.evaluations.solved and not self.settings.has_budget)

    def _record(self, run: Run, best: State) -> None:
        """Log the evaluation that has just been made, and keep the `best` snapshot."""
        assert self.evaluations.last
        learning = self._metrics | self.learner.diagnose().finite()
        line = metrics_line(self.evaluations.last, self.seconds, learning, self.collector)
        append_line(run, line)
        for listener in self.listeners:
            listener(line)
        self.policies.keep(run, best)

    def _choose_policy(self, run: Run, was_stopped: bool) -> None:
        """When learning ends, the newest actor gets its chance to be kept."""
        policies, last = self.policies, self.evaluations.last
        if not self.collector.simulates:
            policies.keep(run, policies.snapshot({"score": {}, "steps": 0, "confirmed": False}))
        elif not (policies.kept and last and last["steps"] == self.collector.steps):
            self._record(run, self.evaluations.at_stop())
        if policies.kept and self.collector.simulates and self._finished() and not was_stopped:
            policies.keep(run, self.evaluations.play_off(policies.kept, rate_is_zero=self._rate_is_zero))


def _require_same_privileged(run: Run, stored: dict[str, str], current: dict[str, str]) -> None:
    def listed(inputs: dict[str, str]) -> str:
        return ", ".join(f"{name} [{unit}]" for name, unit in inputs.items()) or "none"

    if list(stored.items()) != list(current.items()):
        raise InputError(
            f"{run.checkpoint} no longer fits its task: its critics learned with the privileged inputs "
            f"{listed(stored)}, but the task has {listed(current)}. Change them back, or train anew. The run's policy "
            "is not affected."
        )
