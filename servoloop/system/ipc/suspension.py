"""SuspensionWatch: tells whether another process is suspended, as by Ctrl-Z or a debugger."""

import os
import subprocess

from servoloop.core.errors import Fault
from servoloop.system.child import Child, Parent, run_child
from servoloop.system.signals import StopRequest

STOPPED = "T"
"""The letter of that state, in /proc and in `ps` alike."""
ASK_EVERY_S = 0.05
PS_PATIENCE_S = 5.0


class SuspensionWatch:
    """Linux tells at once, through /proc. Elsewhere `ps` does, which is too slow for a tick, so a child asks it."""

    def __init__(self, pid: int) -> None:
        """Raises an InputError if this system has neither way."""
        self._asker: Child | None = None
        self._state = ""
        try:
            self._stat = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        except OSError:
            self._asker = Child("watch on the program", __name__, str(pid))
            self._state = self._asker.wait_until_ready(StopRequest())

    def is_suspended(self) -> bool:
        """Never waits. Raises a Fault if it can no longer tell."""
        if self._asker:
            *_, self._state = self._state, *self._asker.hear()
            self._asker.check()
            return self._state == STOPPED
        try:
            stat = os.pread(self._stat, 256, 0)  # As in "1234 (python) T ...".
        except ProcessLookupError:
            return False
        _, _, after_name = stat.rpartition(b") ")
        return after_name.startswith(STOPPED.encode())


def _state_of(pid: str) -> str:
    """Its letter, or nothing once the process has gone."""
    try:
        listed = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True, timeout=PS_PATIENCE_S)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return listed.stdout.strip()[:1]


def _ask(parent: Parent, pid: str) -> None:
    """Runs in the child, and says each new state."""
    if not (state := _state_of(pid)):
        raise Fault("neither /proc nor `ps` tells whether your program is suspended, so it may not drive a robot.")
    parent.ready(state)
    while parent.listen(ASK_EVERY_S) is not None:
        earlier, state = state, _state_of(pid)
        if not state:
            raise Fault("`ps` no longer lists the program")
        if STOPPED in (earlier, state) and state != earlier:
            parent.say(state)


if __name__ == "__main__":
    run_child(_ask)
