"""`import`: makes a run of outside recordings."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.spec.actuator import Actuator
from servoloop.datasets.csv_file import read_csv
from servoloop.datasets.lerobot.reader import read_lerobot
from servoloop.datasets.lerobot.scales import Units
from servoloop.datasets.resample import resample
from servoloop.datasets.source import SourceEpisode
from servoloop.datasets.steps import ImportedEpisode, complete
from servoloop.datasets.units import in_si_units
from servoloop.formats.log_row import columns
from servoloop.formats.log_writer import LogWriter
from servoloop.formats.run import LOG_FILE, Run
from servoloop.robots import find_robot, find_target
from servoloop.system.notices import warn
from servoloop.system.progress import counted, showing_progress, stage
from servoloop.workflows.out_folder import new_folder

NOTED_SHARE = 0.05
"""Of the steps. If more than this are beyond an actuator's limit, the user is told."""


@showing_progress()
@stage("importing")
def run_import(
    name: str | Path,
    sources: Sequence[str | Path],
    calibration: str | Path | None,
    units: str | None,
    chosen: str | None,
    out: str | Path | None,
) -> dict[str, Any]:
    """Every source is read and checked before anything is written."""
    target = find_target(name)
    robot = target.robot or find_robot(name)
    options = {"calibration": None if calibration is None else str(calibration), "units": units, "episodes": chosen}
    paths = [Path(each).expanduser() for each in sources]
    _check_sources(paths, options)
    calibration_file = None if calibration is None else Path(calibration).expanduser()
    stated_units = None if units is None else Units.parse(units)
    wanted = None if chosen is None else _parse_episodes(chosen)

    read: list[SourceEpisode] = []
    found_units = []
    for path in counted(paths, "reading source"):
        if path.is_dir():
            dataset = read_lerobot(path, robot, calibration_file, stated_units, wanted)
            read += dataset.episodes
            found_units.append(str(dataset.units))
        else:
            read.append(read_csv(path, robot))
    episodes = [
        complete(resample(in_si_units(each, robot), robot.spec), robot, each.success)
        for each in counted(read, "converting episode")
    ]

    settings = {"sources": [str(each) for each in sources], **options}
    run = Run.create(new_folder(out, "import"), "import", target, settings, partial(_write_log, episodes, robot))
    _warn_of_limits(episodes, robot)
    result = {"run": str(run.folder), **_summary(episodes, robot), "units": list(dict.fromkeys(found_units))}
    if any(np.isnan(each.goals).all(axis=0).any() for each in read):
        result["goals"] = "chosen in hindsight"
    run.keep_result(result)
    return result


def _check_sources(paths: Sequence[Path], dataset_options: dict[str, str | None]) -> None:
    if not paths:
        raise InputError("there is nothing to import. Name a CSV file or a LeRobot dataset's folder.")
    if absent := [path for path in paths if not path.exists()]:
        raise InputError(f"{absent[0]} does not exist. Name a CSV file, or the folder of a downloaded LeRobot dataset.")
    given = [name for name, value in dataset_options.items() if value is not None]
    if given and not any(path.is_dir() for path in paths):
        raise InputError(f"--{given[0]} is for LeRobot datasets. A CSV file is one episode, in SI units.")


def _parse_episodes(text: str) -> list[range]:
    """From text such as "0-5,8"."""
    parts = [re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part) for part in text.split(",")]
    stretches = [range(int(part[1]), int(part[2] or part[1]) + 1) if part else range(0) for part in parts]
    if not all(stretches):
        raise InputError(f'--episodes takes numbers and ranges, such as 0-5,8, and not "{text}".')
    return stretches


def _write_log(episodes: Sequence[ImportedEpisode], robot: Robot, folder: Path) -> None:
    writer = LogWriter(folder / LOG_FILE, columns(robot))
    try:
        for number, episode in enumerate(counted(episodes, "writing episode"), 1):
            writer.append([row.cells() for row in episode.rows(robot.spec, number)])
    finally:
        writer.close()


def _summary(episodes: Sequence[ImportedEpisode], robot: Robot) -> dict[str, Any]:
    steps = sum(len(each.ticked.ticks) for each in episodes)
    is_missing = np.any([np.isnan(each.ticked.values[0]) for each in episodes], axis=0)
    return {
        "episodes": len(episodes),
        "demonstrations": sum(bool(each.by_person.any()) for each in episodes),
        "steps": steps,
        "seconds": steps / robot.spec.rate_hz,
        "gaps": sum(int((np.diff(each.ticked.ticks) > 1).sum()) for each in episodes),
        "missing_sensors": [robot.spec.sensor_names[index] for index in np.flatnonzero(is_missing)],
    }


def _warn_of_limits(episodes: Sequence[ImportedEpisode], robot: Robot) -> None:
    shares = np.concatenate([each.is_beyond_limits for each in episodes]).mean(axis=0)
    beyond = [
        f"{actuator.name} in {share:.0%} of the steps ({_limiting_key(actuator)})"
        for actuator, share in zip(robot.spec.actuators, shares, strict=True)
        if share > NOTED_SHARE
    ]
    if beyond:
        warn(
            f"the recording asks for more than robot.toml lets a policy: {', '.join(beyond)}. A twin is fitted to the "
            "commands as they were, but a policy can learn those steps only as far as its limits allow."
        )


def _limiting_key(actuator: Actuator) -> str:
    if actuator.mode == "drive":
        return "min and max"
    return "max_offset" if actuator.max_offset else "max_speed"
