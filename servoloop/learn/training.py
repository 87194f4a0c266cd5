"""The training loop that every algorithm shares: budgets, evaluation, the best policy and checkpoints."""

import copy
import json
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from servoloop.core.arrays import Array, State
from servoloop.core.errors import Fault, InputError, describe
from servoloop.core.files import write_atomically
from servoloop.core.run import Run
from servoloop.core.signals import StopRequest
from servoloop.core.target import Target
from servoloop.export import Exported, export_actor
from servoloop.learn.algorithms import ALGORITHMS
from servoloop.learn.checkpoint import load_checkpoint, save_checkpoint
from servoloop.learn.collector import Collector
from servoloop.learn.learner import WorkerLost
from servoloop.learn.machine import limit_threads, require_device
from servoloop.learn.saved import restore_module
from servoloop.learn.settings import Settings
from servoloop.sim.evaluation import Score, score

EVAL_SEED = 2**33
"""Added to the run's seed, so that no evaluation repeats a training episode."""
SOLVED_RATE = 0.99
CONFIRMING_EPISODES = 4
"""Success holds when it also shows in this many times the usual episodes, all new."""


class Training:
    def __init__(self, target: Target, settings: Settings, simulates: bool = True) -> None:
        """Until `close`, it may hold a second process."""
        require_device(settings.device)
        apart = settings.overlaps and simulates and settings.threads > 1
        limit_threads(settings.threads - apart)
        torch.manual_seed(settings.seed)
        self.settings = settings
        self.collector = Collector(target, settings.envs, settings.seed, simulates, apart)
        self.learner = ALGORITHMS[settings.algo].learner(settings, self.collector)
        self.seconds = 0.0
        self.solved = False
        self.listeners: list[Callable[[dict[str, Any]], None]] = []
        """Each hears every line of the metrics."""
        self.kept: State | None = None
        """The actor in policy.onnx, with its score."""
        # The best of the scheduled evaluations. The extra one at a stop may change `kept` but never this, so that a
        # resumed run makes the same choices as one that was never stopped.
        self._best: State | None = None
        self._next_eval = settings.eval_every
        self._eval_s, self._scored_steps = 0.0, 0
        self._figures: dict[str, float] = {}

    def run(self, run: Run, stop: StopRequest, show: Callable[["Training"], None]) -> None:
        """Train until the budget is spent, success holds or a signal comes, and then save."""
        started = time.monotonic() - self.seconds
        if not run.checkpoint.exists():
            save_checkpoint(run.checkpoint, self.state())
        self._drop_later_metrics(run)
        saved_at, evaluated = self.seconds, self.kept is not None
        lost = None
        try:
            while stop.number is None and not self._finished():
                evaluated = False
                self._figures |= self.learner.advance()
                if evaluated := self.collector.steps >= self._next_eval:
                    self._scheduled_evaluation(run)
                self.seconds = time.monotonic() - started
                if self.seconds - saved_at >= self.settings.checkpoint_s:
                    save_checkpoint(run.checkpoint, self.state())
                    saved_at = self.seconds
                show(self)
        except WorkerLost as error:
            lost = error
        finally:
            self.learner.close()
        if not evaluated:
            self._keep(run, _better(self._evaluate(run, may_solve=False), self._best))
        self.seconds = time.monotonic() - started
        save_checkpoint(run.checkpoint, self.state())
        if lost:
            raise lost

    def close(self) -> None:
        self.collector.close()

    @property
    def progress(self) -> float:
        """The share of the budget that is spent."""
        settings = self.settings
        steps = settings.steps or (np.inf if settings.seconds else settings.max_steps)
        return min(1.0, max(self.collector.steps / steps, (self.seconds + self._eval_s) / (settings.seconds or np.inf)))

    @property
    def target(self) -> Target:
        return self.collector.target

    @torch.no_grad()
    def act(self, obs: Array) -> Array:
        """Today's actor, without noise, in the target's units."""
        return self.collector.meaning.from_unit(self.learner.actor.greedy(obs).numpy(force=True))

    def export(self, weights: State, version: int = 0) -> Exported:
        actor = copy.deepcopy(self.learner.actor).cpu()
        restore_module(actor, weights)
        return export_actor(actor, self.target.name, self.collector.meaning, self.collector.seen, version)

    def state(self) -> State:
        return {
            "settings": self.settings.model_dump(),
            "meaning": self.collector.meaning.model_dump(),
            "simulates": self.collector.simulates,
            "learner": self.learner.state(),
            "collector": self.collector.state(),
            "torch_rng": torch.get_rng_state(),
            "seconds": self.seconds,
            "solved": self.solved,
            "kept": self.kept,
            "best": self._best,
            "next_eval": self._next_eval,
        }

    @classmethod
    def load(
        cls, run: Run, changes: dict[str, Any] | None = None, target: Target | None = None
    ) -> tuple["Training", State]:
        """Go on from a run's checkpoint, with `changes` to its settings. Also returns the checkpoint's contents.

        Unless `changes` say otherwise, it takes one core and no GPU, whatever the run had.
        """
        state = load_checkpoint(run.checkpoint)
        try:
            settings = ALGORITHMS[state["settings"]["algo"]].settings.model_validate(
                state["settings"] | {"threads": 1, "device": "cpu"} | (changes or {})
            )
            training = cls(target or run.target(), settings, state["simulates"])
            meaning = training.collector.meaning
            if difference := meaning.model_validate(state["meaning"]).difference(meaning):
                raise InputError(f"{run.checkpoint} no longer fits its target: {difference}.")
            training.learner.restore(state.pop("learner"))
            training.collector.restore(state["collector"])
            torch.set_rng_state(torch.as_tensor(state["torch_rng"]))
            training.seconds, training.solved, training.kept = state["seconds"], state["solved"], state["kept"]
            training._best, training._next_eval = state["best"], state["next_eval"]
        except (KeyError, ValueError, RuntimeError) as error:
            raise InputError(f"{run.checkpoint} does not belong to this run: {describe(error)}") from error
        return training, state

    def _finished(self) -> bool:
        return self.progress >= 1 or (self.solved and not (self.settings.steps or self.settings.seconds))

    def _scheduled_evaluation(self, run: Run) -> None:
        steps, settings = self.collector.steps, self.settings
        budgeted, self._scored_steps = bool(settings.steps or settings.seconds), 0
        candidate = self._evaluate(run, may_solve=not budgeted)
        cost = round(self._scored_steps / settings.eval_share) if budgeted else 0
        self._next_eval = steps + max(settings.eval_every, steps // 10, cost)
        self._best = _better(candidate, self._best)
        self._keep(run, self._best)

    def _evaluate(self, run: Run, may_solve: bool) -> State:
        """Score today's actor, on the same episodes as every other."""
        began, settings = time.monotonic(), self.settings
        result = self._score(settings.eval_episodes, EVAL_SEED + settings.seed)
        self._eval_s = time.monotonic() - began
        confirmed = False
        if (result.success_rate or 0) >= SOLVED_RATE and may_solve:
            episodes, seed = CONFIRMING_EPISODES * settings.eval_episodes, EVAL_SEED * 2 + self.collector.steps
            self.solved = confirmed = (self._score(episodes, seed).success_rate or 0) >= SOLVED_RATE
        returns = self.collector.returns
        line: dict[str, Any] = {
            "steps": self.collector.steps,
            "seconds": round(self.seconds, 3),
            **asdict(result),
            **self._figures,
        }
        line["training_return"] = float(np.mean(returns)) if returns else None
        _append(run, line)
        for listener in self.listeners:
            listener(line)
        weights = copy.deepcopy(self.learner.actor.state_dict())
        return {"score": asdict(result), "confirmed": confirmed, "steps": self.collector.steps, "actor": weights}

    def _score(self, episodes: int, seed: int) -> Score:
        def act(obs: Array) -> Array:
            self._scored_steps += len(obs)
            return self.act(obs)

        return score(self.target, act, episodes, seed)

    def _keep(self, run: Run, chosen: State) -> None:
        if chosen is not self.kept:
            write_atomically(run.policy, self.export(chosen["actor"]).data)
            self.kept = chosen

    def _drop_later_metrics(self, run: Run) -> None:
        """A run that was killed has metrics from after its checkpoint, and those steps are about to be taken again."""
        earlier = [line for line in run.metric_lines() if line["steps"] <= self.collector.steps]
        write_atomically(run.metrics, "".join(f"{json.dumps(line)}\n" for line in earlier).encode())


def _better(new: State, old: State | None) -> State:
    """Success ranks before return, and the newer wins a tie."""

    def rank(entry: State) -> tuple[bool, float, float]:
        return entry["confirmed"], entry["score"]["success_rate"] or 0.0, entry["score"]["return_mean"]

    return new if old is None or rank(new) >= rank(old) else old


def _append(run: Run, line: dict[str, Any]) -> None:
    try:
        with run.metrics.open("a") as file:
            file.write(json.dumps(line) + "\n")
    except OSError as error:
        raise Fault(f"cannot write {run.metrics}: {error.strerror}") from error
