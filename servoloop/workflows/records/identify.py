"""`identify`: fits the simulator to a run's recorded steps."""

import math
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from servoloop.core.twin import Twin
from servoloop.formats.log import Log
from servoloop.formats.run import Run
from servoloop.formats.twin import save_twin
from servoloop.sim.model import Model
from servoloop.sim.parameters import find_parameters
from servoloop.sysid.fit import identify
from servoloop.system.files import require_writable

NEWEST_STEPS = 100_000
UNDETERMINED = 0.8
"""A parameter that keeps this share of its prior uncertainty hardly shows in the data."""
CONFOUNDED = 0.8
"""Two parameters cannot be told apart if their errors are more correlated than this."""


def run_identify(folder: Path) -> dict[str, Any]:
    run = Run.open(folder)
    log = Log(run.log)
    robot = run.target().robot
    assert robot, "only robots have logs"
    require_writable(run.folder)
    log.require_sound()
    twin = identify(robot, log.steps(log.count() - NEWEST_STEPS))
    save_twin(twin, run.identified)
    parameters: dict[str, dict[str, Any]] = {}
    for each, std in zip(find_parameters(Model.load(robot)), np.sqrt(np.diag(twin.covariance)), strict=True):
        value = twin.values[each.name]
        uncertainty = float(std)
        if each.unit == "factor":  # It is fitted as its logarithm.
            value = math.exp(value)
            uncertainty *= value
        determined = bool(std < UNDETERMINED * each.prior)
        parameters[each.name] = {
            "value": value,
            "uncertainty": uncertainty,
            "unit": each.unit,
            "determined": determined,
        }
    errors = {"error_before": twin.error_before, "error_after": twin.error_after}
    return {"parameters": parameters, "confounded": _confounded(twin), **errors, "twin": str(run.identified)}


def _confounded(twin: Twin) -> list[list[str]]:
    """Groups of parameters that the data cannot tell apart, because their errors go together."""
    names, covariance = list(twin.values), np.array(twin.covariance)
    groups = [{index} for index in range(len(names))]
    for one, other in combinations(range(len(names)), 2):
        if covariance[one, other] ** 2 > CONFOUNDED**2 * covariance[one, one] * covariance[other, other]:
            joined = [group for group in groups if {one, other} & group]
            groups = [group for group in groups if group not in joined] + [set().union(*joined)]
    return [[names[index] for index in sorted(group)] for group in groups if len(group) > 1]
