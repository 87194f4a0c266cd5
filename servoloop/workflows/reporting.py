"""`report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from servoloop.core.files import require_new, write_atomically
from servoloop.core.run import Run
from servoloop.report.page import build_page


def run_report(folders: Sequence[str | Path], out: Path) -> dict[str, Any]:
    runs = [Run.open(Path(folder)) for folder in folders]
    require_new(out)
    write_atomically(out, build_page(runs).encode())
    return {"report": str(out)}
