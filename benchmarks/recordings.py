"""Twins of real machines, scored on held-out recordings: python benchmarks/recordings.py FOLDER [SET...]

FOLDER has a folder for each machine, with `fit_*.csv`, `test_*.csv` and its nominal model in `robot/`. Without that,
it is the bundled robot of the same name, and any "qube" is `furuta`. Each machine is fitted twice, once to each half.
"""

import math
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servoloop import workflows
from servoloop.core.twin import Twin
from servoloop.formats.twin import load_twin
from servoloop.robots import find_robot

MOST_MRAD = {"sts3215": 22, "xl330": 70, "so101": 10, "qube_swing": 58, "double_pendulum": 49}
"""Over 1 s, for the published recordings that docs/reference/twins.md lists."""
LEAST_AGREEING = 0.9
LEAST_DETERMINED = 66
"""In all, if each of those is among the sets."""
FALLEN_MRAD = 1000
"""A robot that balances falls in any open-loop simulation. Which model then misses by more is chance."""
HORIZONS = ("200ms", "1s")


@dataclass(frozen=True)
class Half:
    """A fit to one half of a machine's recordings."""

    twin: Twin
    mrad: dict[str, float]
    """On the other half, by the keys of `identify --test`."""
    cpu_s: float


def fit_halves(folder: Path, scratch: Path) -> tuple[Half, Half]:
    bundled = "furuta" if folder.name.startswith("qube") else folder.name
    robot = str(folder / "robot") if (folder / "robot").is_dir() else bundled
    # No model foresees what a gripper closes on.
    grippers = {each.sensor for each in find_robot(robot).spec.actuators if each.blocked == "hold"}
    runs = [scratch / f"{folder.name}-{half}" for half in ("fit", "test")]
    for half, run in zip(("fit", "test"), runs, strict=True):
        workflows.import_(robot, *sorted(folder.glob(f"{half}_*.csv")), out=run)

    def fit(run: Path, other: Path) -> Half:
        began_s = time.process_time()
        result = workflows.identify(run, test=other)
        rows = [row for row in result["test_by_sensor"] if row["sensor"] not in grippers]
        mrad = {key: _rms_mrad(rows, key) for key in result["test"]}
        return Half(load_twin(Path(result["twin"])), mrad, time.process_time() - began_s)

    return fit(runs[0], runs[1]), fit(runs[1], runs[0])


def _rms_mrad(rows: list[dict[str, Any]], key: str) -> float:
    squares = [math.nan if row[key] is None else row[key] ** 2 for row in rows]
    return 1000 * math.sqrt(sum(squares) / len(squares))


def moved(first: Twin, second: Twin) -> tuple[list[str], list[str]]:
    """Those determined in `first` that differ by over 2σ: of the difference, and of the first fit alone."""
    own, others = first.uncertainties(), second.uncertainties()
    gaps = {name: abs(first.values[name] - second.values[name]) for name in sorted(first.determined())}
    beyond_both = [name for name, gap in gaps.items() if gap > 2 * math.hypot(own[name], others[name])]
    return beyond_both, [name for name, gap in gaps.items() if gap > 2 * own[name]]


def shortfalls(name: str, first: Half, second: Half) -> list[str]:
    found = []
    if first.mrad["twin_1s"] > MOST_MRAD.get(name, math.inf):
        found.append(f"{name}: over {MOST_MRAD[name]} mrad")
    for label, half in ((name, first), (f"{name}, halves swapped", second)):
        if not half.twin.fits:
            found.append(f"{label}: does not fit: {half.twin.cause}")
        for horizon in HORIZONS:
            nominal = half.mrad[f"nominal_{horizon}"]
            if nominal < min(half.mrad[f"twin_{horizon}"], FALLEN_MRAD):
                found.append(f"{label}: worse than the nominal model over {horizon}")
    return found


def main(root: str, *names: str) -> int:
    folders = [each for each in sorted(Path(root).glob("*/")) if any(each.glob("fit_*.csv"))]
    folders = [each for each in folders if each.name in names or not names]
    if not folders:
        print(f"{root} has no such folder with fit_*.csv in it.")
        return 2

    print("Errors in mrad, over 0.2 s / 1 s.\n")
    print("| Set | Nominal | Twin | Halves swapped | Determined | Moved by over 2σ | CPU s |\n" + "|---" * 7 + "|")
    determined, beyond_both, beyond_own, failures = 0, 0, 0, []
    for folder in folders:
        with tempfile.TemporaryDirectory() as scratch:
            first, second = fit_halves(folder, Path(scratch))
        columns = ((first, "nominal"), (first, "twin"), (second, "twin"))
        errors = [" / ".join(f"{half.mrad[f'{of}_{each}']:.1f}" for each in HORIZONS) for half, of in columns]
        of_both, of_own = moved(first.twin, second.twin)
        count = len(first.twin.determined())
        cells = [folder.name, *errors, str(count), ", ".join(of_both) or "none", f"{first.cpu_s:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
        determined, beyond_both, beyond_own = determined + count, beyond_both + len(of_both), beyond_own + len(of_own)
        failures += shortfalls(folder.name, first, second)

    print(f"\nOf {determined} determined values, {determined - beyond_both} stay within 2σ of the difference,", end=" ")
    print(f"and {determined - beyond_own} within the first fit's own 2σ.")
    if determined - beyond_both < LEAST_AGREEING * determined:
        failures.append(f"under {LEAST_AGREEING:.0%} stay within 2σ")
    if MOST_MRAD.keys() <= {each.name for each in folders} and determined < LEAST_DETERMINED:
        failures.append(f"under {LEAST_DETERMINED} are determined")
    print("\n".join(f"FAILED: {each}" for each in failures) or "Every target is met.")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
