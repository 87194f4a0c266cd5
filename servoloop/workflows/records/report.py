"""`report`: writes one offline HTML page about some runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from servoloop.formats.run import RECORD_FILE, Run
from servoloop.report.page import build_page
from servoloop.system.files import require_new, write_atomically
from servoloop.system.progress import showing_progress, stage


def run_report(folders: Sequence[str | Path], out: Path) -> dict[str, Any]:
    runs = [Run.open(Path(folder), follow=False) for folder in folders]
    require_new(out)
    write_atomically(out, page_of(runs).encode())
    return {"report": str(out)}


@showing_progress()
@stage("making the report")
def page_of(runs: Sequence[Run]) -> str:
    """A sweep brings its trials."""
    records = (record for run in runs for record in sorted(run.trials.glob(f"*/{RECORD_FILE}")))
    trials = (Run.open(record.parent, follow=False) for record in records)
    return build_page([*runs, *trials])
