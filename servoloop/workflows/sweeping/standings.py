"""What each trial scored in each round, and the ranking of settings that follows from it."""

import json
import math
import statistics
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from servoloop.core.errors import InputError
from servoloop.system.files import write_atomically
from servoloop.system.files.followed_folder import FollowedFolder
from servoloop.workflows.sweeping.plan import Plan
from servoloop.workflows.sweeping.worker import TrialResult


class _Scored(BaseModel):
    steps: int
    return_mean: float
    success_rate: float | None
    explained_variance: float | None = None
    gradient_variance: float | None = None


class _Failed(BaseModel):
    error: str


_STORED = TypeAdapter(dict[str, list[_Scored | _Failed]])


class Standings:
    """Settings are known by their place in `plan.choices`. They go on or stop with all their seeds together: to stop a
    setting's unlucky seeds alone would flatter it."""

    def __init__(self, plan: Plan, path: Path) -> None:
        self._plan, self._folder, self._name = plan, FollowedFolder(path.parent), path.name
        self._results: dict[str, list[TrialResult]] = {}
        if self._path.exists():
            try:
                self._results = json.loads(self._path.read_bytes())
                _STORED.validate_python(self._results)
            except OSError as error:
                raise InputError(f"cannot read {self._path}: {error.strerror}.") from error
            except ValueError as error:
                raise InputError(f"{self._path} is cut or damaged, so the sweep cannot go on.") from error

    @property
    def _path(self) -> Path:
        return self._folder.path / self._name

    def record(self, name: str, trial_result: TrialResult) -> None:
        self._results.setdefault(name, []).append(trial_result)
        write_atomically(self._path, json.dumps(self._results).encode())

    def of(self, choice: int, seed: int) -> list[TrialResult]:
        return self._results.get(trial_name(choice, seed), [])

    def choices_in_round(self, round_index: int) -> list[int]:
        """The settings that train in a round, once those before it are complete: the better half of the last round's.

        Any that tie with the last of those go on too, as all do while no trial has begun to learn.
        """
        if round_index == 0:
            return list(range(len(self._plan.choices)))
        last_round = round_index - 1
        earlier = self.ranked(self.choices_in_round(last_round), last_round)
        half = math.ceil(len(earlier) / 2)
        cut_off = self._merit(earlier[half - 1], last_round)
        return earlier[:half] + [choice for choice in earlier[half:] if self._merit(choice, last_round) == cut_off]

    def is_due(self, choice: int, seed: int, round_index: int) -> bool:
        results = self.of(choice, seed)
        return len(results) <= round_index and not any("error" in each for each in results)

    def ranked(self, choices: list[int], round_index: int) -> list[int]:
        """Best first."""
        return sorted(choices, key=lambda choice: self._merit(choice, round_index), reverse=True)

    def _merit(self, choice: int, round_index: int) -> tuple[int, float, float]:
        """The fewest failures count first, then the median success, and then the median return."""
        completed = self.completed(choice, round_index)
        return len(completed), median(completed, "success_rate") or 0.0, median(completed, "return_mean") or 0.0

    def completed(self, choice: int, round_index: int) -> dict[int, TrialResult]:
        """By seed, the results of the trials that got through a round."""
        found = ((seed, self.of(choice, seed)[round_index : round_index + 1]) for seed in self._plan.seeds)
        return {seed: each[0] for seed, each in found if each and "error" not in each[0]}

    def final_order(self, rounds: int) -> list[tuple[int, int]]:
        """Each setting with its last round, best first. One that failed late falls behind those that never did."""
        order: dict[int, int] = {}
        for round_index in reversed(range(rounds)):
            for choice in self.ranked(self.choices_in_round(round_index), round_index):
                order.setdefault(choice, round_index)
        return sorted(order.items(), key=lambda each: -len(self.completed(*each)))


def trial_name(choice: int, seed: int) -> str:
    return f"{choice:03}-seed{seed}"


def median(results: dict[int, TrialResult], key: str) -> float | None:
    values = [each[key] for each in results.values() if each.get(key) is not None]
    return float(statistics.median(values)) if values else None
