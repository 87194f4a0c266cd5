"""Runs servoloop as a user does, in processes of its own."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]


def child_environment():
    """With IMITATE set to macos or windows, Python processes lack what that system lacks."""
    imitation = [ROOT / "tests/support/systems" / system] if (system := os.environ.get("IMITATE")) else []
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*imitation, ROOT]))}


class Finished(NamedTuple):
    code: int
    result: dict
    stderr: str


class Commands:
    def __init__(self):
        self._started = []

    def start(self, *arguments, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [sys.executable, "-m", "servoloop", *map(str, arguments), "--json"]
        self._started.append(subprocess.Popen(command, text=True, env=child_environment(), **options))
        return self._started[-1]

    def finish(self, process):
        stdout, stderr = process.communicate(timeout=280)
        assert "Traceback" not in (stderr or "")
        return Finished(process.returncode, json.loads(stdout), stderr)

    def run(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def refusal(self, *arguments):
        """The one line with which a command refuses bad input."""
        code, result, stderr = self.run(*arguments)
        assert (code, stderr) == (2, f"error: {result.get('error')}\n")
        return stderr

    def kill_all(self):
        for process in self._started:
            with process:
                process.kill()


def wait_for(condition, within_s=40):
    deadline = time.monotonic() + within_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
    return value


def child_of(process, word):
    """The pid of the child whose command line holds `word`."""
    pids = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return next((int(pid) for pid in pids if word in Path(f"/proc/{pid}/cmdline").read_text()), None)


def sockets_of(pid):
    """As the kernel names them. The process may close a file, or end, while they are listed."""
    found = set()
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                found.add(str(link.readlink()))
    return {each for each in found if each.startswith("socket")}


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
