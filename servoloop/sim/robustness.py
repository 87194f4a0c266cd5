"""How a policy's success falls as the robot departs from its model, in one respect at a time."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.core.robot import Stress
from servoloop.core.target import Target
from servoloop.sim.evaluation import score
from servoloop.system.progress import counted, stage

LEVELS = {
    "mass": (0.5, 0.75, 1.0, 1.25, 1.5, 2.0),
    "friction": (0.0, 0.5, 1.0, 2.0, 4.0),
    "motor": (0.4, 0.6, 0.8, 1.0, 1.5, 2.0),
    "delay_ms": (0.0, 10.0, 20.0, 30.0, 40.0, 60.0),
    "noise": (0.0, 1.0, 2.0, 4.0, 8.0),
}
PASS_RATE = 0.9


@stage("measuring robustness")
def measure_robustness(target: Target, act: Callable[[Array], Array], episodes: int, seed: int) -> dict[str, Any]:
    """A margin is the unbroken range, about no change, in which nine episodes in ten succeed."""
    if target.robot is None:
        raise InputError(f'--robustness is for robots, and "{target.name.name}" is a Gymnasium id.')
    tables, margins = {}, {}
    for name, levels in counted(LEVELS.items()):
        stressed = (replace(target, robot=replace(target.robot, stress=Stress(**{name: level}))) for level in levels)
        scores = [score(each, act, episodes, seed) for each in stressed]
        tables[name] = {f"{level:g}": asdict(each) for level, each in zip(levels, scores, strict=True)}
        failing = [level for level, each in zip(levels, scores, strict=True) if (each.success_rate or 0) < PASS_RATE]
        margins[name] = _margin(levels, failing, nominal=getattr(Stress(), name))
    return {"robustness": tables, "margins": margins}


def _margin(levels: tuple[float, ...], failing: list[float], nominal: float) -> list[float] | None:
    """The lowest and the highest level that can be reached from `nominal` without meeting a failing one."""
    reached = []
    for level in levels:
        low, high = sorted((level, nominal))
        if not any(low <= each <= high for each in failing):
            reached.append(level)
    return [reached[0], reached[-1]] if reached else None
