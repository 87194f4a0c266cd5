"""`identify`: fits the simulator to a run's recorded steps, and scores the twin on another run."""

import csv
from pathlib import Path
from typing import Any

from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.spec import RobotSpec
from servoloop.core.twin import Twin
from servoloop.formats.log import Log
from servoloop.formats.recording import Recording
from servoloop.formats.run import Run
from servoloop.formats.twin import save_twin
from servoloop.sim.model import Model
from servoloop.sysid.findings import confounded, estimates, findings
from servoloop.sysid.fit import identify
from servoloop.sysid.prediction import prediction_errors
from servoloop.sysid.whole_episodes import simulate_episodes, simulated_rows
from servoloop.system.files import replacing, require_new, require_writable
from servoloop.system.progress import showing_progress, stage

NEWEST_STEPS = 100_000
HORIZONS_S = {"200ms": 0.2, "1s": 1.0}


@showing_progress()
def run_identify(folder: Path, test: str | Path | None = None, csv_file: str | Path | None = None) -> dict[str, Any]:
    if csv_file is not None and test is None:
        raise InputError("--csv holds the twin's simulation of another run. Name that run with --test.")
    run, robot, log = _open(folder)
    require_writable(run.folder)
    test_steps = None if test is None else _steps_to_test_on(Path(test), robot.spec)
    if csv_file is not None:
        require_new(Path(csv_file))

    twin = identify(robot, log.steps(log.count() - NEWEST_STEPS))
    save_twin(twin, run.identified)
    parameters = {
        each.name: {
            "value": each.value,
            "uncertainty": each.uncertainty,
            "unit": each.unit,
            "determined": each.determined,
        }
        for each in estimates(robot, twin)
    }
    result = {
        "fits": twin.fits,
        "cause": twin.cause,
        "findings": findings(robot, twin),
        "parameters": parameters,
        "confounded": confounded(twin),
        "error_before": twin.error_before,
        "error_after": twin.error_after,
        "twin": str(run.identified),
    }
    if test_steps is not None:
        model = Model.load(robot)
        result |= _scores(model, twin, test_steps)
        if csv_file is not None:
            _write_episodes(Path(csv_file), model, twin, test_steps)
            result["csv"] = str(csv_file)
    return result


def _open(folder: Path) -> tuple[Run, Robot, Log]:
    run = Run.open(folder)
    log = Log(run.log)
    robot = run.target().robot
    assert robot, "only robots have logs"
    log.require_sound()
    return run, robot, log


def _steps_to_test_on(folder: Path, fitted: RobotSpec) -> Recording:
    _, robot, log = _open(folder)
    theirs, ours = _identity(robot.spec), _identity(fitted)
    for what in ours:
        if theirs[what] != ours[what]:
            raise InputError(
                f"{folder} is a run of another robot: it has the {what} {theirs[what]}, and not {ours[what]}. "
                "Give --test a run of the robot that the twin is fitted to."
            )
    steps = log.steps()
    if not simulated_rows(fitted, steps).size:
        raise InputError(f"{folder} has no step in which the robot was driven, so there is nothing to test on.")
    return steps


def _identity(spec: RobotSpec) -> dict[str, str]:
    """What two runs must share, for the twin of one to be scored on the other."""
    return {
        "name": f'"{spec.name}"',
        "sensors": ", ".join(sorted(f"{each.name} ({each.unit})" for each in spec.sensors)),
        "actuators": ", ".join(sorted(f"{each.name} ({each.unit})" for each in spec.actuators)),
        "rate": f"{spec.rate_hz:.10g} Hz",
    }


@stage("testing the twin")
def _scores(model: Model, twin: Twin, recording: Recording) -> dict[str, Any]:
    """Root mean square errors. One is None if no unbroken stretch is as long as its horizon."""
    spec = model.robot.spec
    overall: dict[str, float | None] = {}
    rows: list[dict[str, Any]] = [{"sensor": spec.sensors[i].name, "unit": spec.sensors[i].unit} for i in spec.encoders]
    for horizon, horizon_s in HORIZONS_S.items():
        for label, predictor in (("nominal", None), ("twin", twin)):
            errors = prediction_errors(model, predictor, recording, horizon_s)
            overall[f"{label}_{horizon}"] = errors.overall if errors else None
            for index, row in enumerate(rows):
                row[f"{label}_{horizon}"] = float(errors.by_encoder[index]) if errors else None
    return {"test": overall, "test_by_sensor": rows}


@stage("simulating the test's episodes")
def _write_episodes(path: Path, model: Model, twin: Twin, recording: Recording) -> None:
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["episode", "time_s", *(f"value.{name}" for name in model.robot.spec.sensor_names)])
        for episode in simulate_episodes(model, twin, recording):
            rows = zip(episode.times.tolist(), episode.values.tolist(), strict=True)
            writer.writerows([episode.number, time_s, *values] for time_s, values in rows)
