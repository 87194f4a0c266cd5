"""`log`."""

from pathlib import Path
from typing import Any

from servoloop.controller.log import Log, summarise
from servoloop.core.files import require_new
from servoloop.core.run import Run


def run_log(folder: Path, csv: str | Path | None) -> dict[str, Any]:
    log = Log(Run.open(folder).log)
    result = {"steps": log.count(), **summarise(log.episodes())}
    if csv is not None:
        require_new(Path(csv))
        log.write_csv(Path(csv))
        result["csv"] = str(csv)
    return result
