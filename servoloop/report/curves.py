"""The figures of training: each of a run's metrics against its steps. A group of runs has one colour in them all."""

import math
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter

from servoloop.core.arrays import Array
from servoloop.report.figures import grid, literal, png

Lines = list[dict[str, Any]]
"""One run's metrics."""
Groups = dict[str, list[Lines]]
"""Under each label, runs that differ only in their seed."""

SCORES = {"return_mean": "return", "success_rate": "success"}
REWARD_TERM = "reward."
"""How the name of a reward's term begins."""
NOT_DRAWN = ("steps", "seconds", "episodes")
MOST_PANELS = 32
LOGARITHMIC_SPAN = 100.0
"""A metric whose greatest value is this many times its least gets a logarithmic axis. So does gradient_variance."""
LEAST_EXPLAINED_VARIANCE = -1.0
"""A new critic's may be far lower, which would flatten the rest of its curve."""


def learning_curves(groups: Groups) -> str | None:
    """Thin lines for the runs, and a thick one for each group's median. None if there is no score."""
    keys = [key for key in _recorded_keys(groups) if key in SCORES]
    if not keys:
        return None
    figure, axes = grid(len(keys), 3.2)
    for panel, key in zip(axes, keys, strict=True):
        _draw(panel, groups, key)
        panel.set(xlabel="steps", ylabel=SCORES[key])
        if key == "success_rate":
            panel.set_ylim(-0.03, 1.03)
    axes[0].legend(fontsize=8)
    return png(figure)


def reward_terms(groups: Groups) -> str | None:
    """One panel for each named term of a reward. None if no run has any."""
    keys = [key for key in _recorded_keys(groups) if key.startswith(REWARD_TERM)]
    return _small_curves(groups, keys)


def learner_metrics(groups: Groups) -> str | None:
    """One panel for each other metric, whatever its name. None if there is none."""
    keys = [key for key in _recorded_keys(groups) if not key.startswith(REWARD_TERM)]
    return _small_curves(groups, [key for key in keys if key not in (*SCORES, *NOT_DRAWN)])


def _small_curves(groups: Groups, keys: list[str]) -> str | None:
    if not (keys := keys[:MOST_PANELS]):
        return None
    figure, axes = grid(len(keys), 1.8)
    for panel, key in zip(axes, keys, strict=True):
        values = _draw(panel, groups, key)
        panel.set_title(literal(key.removeprefix(REWARD_TERM)), fontsize=9)
        if key == "explained_variance":
            panel.set_ylim(max(min(values.min(), 0.0), LEAST_EXPLAINED_VARIANCE) - 0.05, 1.05)
        elif values.min() > 0 and (key == "gradient_variance" or values.max() > LOGARITHMIC_SPAN * values.min()):
            panel.set_yscale("log")
            panel.tick_params(which="minor", labelsize=8)
    figure.supxlabel("steps", fontsize=10)
    return png(figure)


def _draw(panel: Any, groups: Groups, key: str) -> Array:
    """Returns all the values that it drew."""
    drawn = []
    for colour, (label, runs) in enumerate(groups.items()):
        if not (curves := [curve for run in runs if (curve := _curve(run, key)).size]):
            continue
        for curve in curves:
            panel.plot(*curve, ".-", color=f"C{colour}", linewidth=0.8, markersize=4, alpha=0.4)
        steps = np.unique(np.concatenate([steps for steps, _ in curves]))
        median = np.median([np.interp(steps, *curve) for curve in curves], axis=0)
        seeds = f" ({len(runs)} runs)" if len(runs) > 1 else ""
        panel.plot(steps, median, "-" if len(steps) > 1 else "o", color=f"C{colour}", label=literal(label + seeds))
        drawn += [values for _, values in curves]
    panel.locator_params(axis="x", nbins=4)
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    return np.concatenate(drawn)


def _curve(run: Lines, key: str) -> Array:
    """[2, point]: steps, and values."""
    points = [(line["steps"], line[key]) for line in run if _is_number(line.get(key))]
    return np.array(points, dtype=float).reshape(-1, 2).T


def _recorded_keys(groups: Groups) -> list[str]:
    """Those that have a number in some line."""
    lines = (line for runs in groups.values() for run in runs for line in run)
    return list(dict.fromkeys(key for line in lines for key, value in line.items() if _is_number(value)))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
