"""Runs with logs, made in lockstep."""

from pathlib import Path

from servoloop.core.target import Target, TargetName
from servoloop.formats.log_row import columns
from servoloop.formats.log_writer import LogWriter
from servoloop.formats.run import Run


def recorded(bench, folder, command="deploy", settings=None):
    """A run that holds what a Bench has done."""
    target = Target(TargetName(kind="folder", name=bench.robot.spec.name), bench.robot)
    run = Run.create(Path(folder), command, target, settings or {})
    writer = LogWriter(run.log, columns(bench.robot))
    writer.append([row.cells() for row in bench.rows])
    writer.close()
    return run
