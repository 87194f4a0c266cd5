"""Trains on Gymnasium's toy-text tasks at the defaults, with no budget, and compares each policy with the optimum.

Both returns are exact: dynamic programming over the task's own transitions, to its time limit.

    python benchmarks/tabular.py [--seeds 0 1 2] [TASK ...]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from servoloop import workflows
from servoloop.formats.policy.file import Policy

TASKS = ("FrozenLake-v1", "Blackjack-v1", "Taxi-v4", "CliffWalking-v1")
CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
HORIZON = 200
"""For a task with no time limit."""

Act = Callable[[Any], Any]


def tabular_return(task: str, act: Act | None) -> float:
    """The expected return of a policy or, with none, of the best one that may also count its steps."""
    env: Any = gymnasium.make(task)
    table, states = env.unwrapped.P, range(env.observation_space.n)
    allowed = [list(table[state]) if act is None else [int(act(state))] for state in states]
    values = np.zeros(len(states))

    def q(state: int, action: int) -> float:
        outcomes = table[state][action]
        return sum(chance * (reward + (0 if ends else values[to])) for chance, to, reward, ends in outcomes)

    for _ in range(env.spec.max_episode_steps or HORIZON):
        values = np.array([max(q(state, action) for action in allowed[state]) for state in states])
    return float(env.unwrapped.initial_state_distrib @ values)


def blackjack_return(act: Act | None) -> float:
    """The same for Sutton and Barto's rules, in which a natural wins unless the dealer has one too."""

    def total(hard: int, has_ace: bool) -> int:
        return hard + 10 if has_ace and hard <= 11 else hard

    @cache
    def against_dealer(mine: int, hard: int, has_ace: bool) -> float:
        his = total(hard, has_ace)
        if his >= 17:
            return 1.0 if his > 21 else float(np.sign(mine - his))
        return sum(chance * against_dealer(mine, hard + card, has_ace or card == 1) for card, chance in CARDS.items())

    @cache
    def value(hard: int, has_ace: bool, shown: int, is_natural: bool = False) -> float:
        if hard > 21:
            return -1.0
        mine = total(hard, has_ace)
        dealers_natural = {1: CARDS[10], 10: CARDS[1]}.get(shown, 0.0)
        stick = 1 - dealers_natural if is_natural else against_dealer(mine, shown, shown == 1)
        hit = sum(chance * value(hard + card, has_ace or card == 1, shown) for card, chance in CARDS.items())
        return max(stick, hit) if act is None else (stick, hit)[act((mine, shown, int(mine != hard)))]

    return sum(
        CARDS[one] * CARDS[two] * CARDS[shown] * value(one + two, 1 in (one, two), shown, {one, two} == {1, 10})
        for one in CARDS
        for two in CARDS
        for shown in CARDS
    )


def exact_return(task: str, act: Act | None) -> float:
    return blackjack_return(act) if task.startswith("Blackjack") else tabular_return(task, act)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--config")
    options = parser.parse_args()
    for task in options.tasks:
        optimum = exact_return(task, None)
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                began = time.process_time()
                result = workflows.train(task, config=options.config, seed=seed, out=Path(folder, "run"))
                cpu_s = time.process_time() - began
                exact = exact_return(task, Policy.load(result["policy"]))
            print(
                f"{task}, seed {seed}: {exact:.3f} of {optimum:.3f}, reported as {result['return_mean']:.3f}, "
                f"after {result['steps']:,} steps and {cpu_s:.0f} CPU-seconds",
                flush=True,
            )


if __name__ == "__main__":
    main()
