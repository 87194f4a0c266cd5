"""Runs servoloop as a user does, and measures it from outside."""

import json
import os
import subprocess
import sys
import time


def servoloop(*arguments):
    """Returns the command's result, its wall time and its largest process's peak memory in MB."""
    began = time.monotonic()
    command = [sys.executable, "-m", "servoloop", *map(str, arguments), "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    result = json.load(process.stdout)
    return result, time.monotonic() - began, os.wait4(process.pid, 0)[2].ru_maxrss / 1024


def once(run, *arguments):
    """A command that makes `run`, unless an earlier call has. Returns its result, with `wall_s` and `peak_mb`."""
    record = run.with_suffix(".json")
    if not record.exists():
        result, wall_s, peak_mb = servoloop(*arguments, "--out", run)
        assert "error" not in result, result["error"]
        record.write_text(json.dumps(result | {"wall_s": wall_s, "peak_mb": peak_mb}))
    return json.loads(record.read_text())


def remembered(path, compute):
    """What `compute` returns, unless an earlier call has left it in that JSON file."""
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())
