"""`log`: summarises or converts a run's recorded steps."""

from pathlib import Path
from typing import Any

from servoloop.formats.episodes import summarise
from servoloop.formats.log import Log
from servoloop.formats.run import Run
from servoloop.system.files import require_new


def run_log(folder: Path, csv: str | Path | None, minari: str | None) -> dict[str, Any]:
    run = Run.open(folder)
    log = Log(run.log)
    log.require_sound()
    result = {"steps": log.count(), **summarise(log.episodes())}
    if csv is not None:
        require_new(Path(csv))
    if minari is not None and (robot := run.target().robot):
        from servoloop.workflows.records.minari_dataset import write_minari  # The robot's computer has no Gymnasium.

        result |= {"minari": minari, "minari_episodes": write_minari(log, robot, minari)}
    if csv is not None:
        log.write_csv(Path(csv))
        result["csv"] = str(csv)
    return result
