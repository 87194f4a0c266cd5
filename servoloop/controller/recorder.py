"""The recorder: a process that takes rows from the loop through a pipe, so that the loop never waits for a disk."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from servoloop.formats.log_row import LogRow, Mark
from servoloop.formats.log_writer import CHECKPOINT_EVERY_S, LogWriter
from servoloop.system.child import Child, ChildFailed, Parent, run_child
from servoloop.system.files.followed_folder import FollowedFolder, path_of
from servoloop.system.posix import IS_POSIX

if IS_POSIX:
    import fcntl

PIPE_BYTES = 1 << 20
COMMIT_EVERY_S = 0.1
CLOSE_S = 30.0


class Recorder:
    """The loop's end. Rows wait in the pipe and nowhere else, so those of a killed loop are still written."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        folder = FollowedFolder(path.parent)  # Its name could go stale while the child starts.
        arguments = (str(folder.descriptor), path, json.dumps(list(columns)))
        self.child = Child("recorder", __name__, *arguments, shares=(folder.descriptor,))
        with suppress(OSError, AttributeError):  # Only Linux lets a pipe be widened.
            fcntl.fcntl(self.child.input, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self._refused = False

    def record(self, row: LogRow) -> None:
        """Never waits and never raises, so that it is safe during a stop. `check` tells of trouble."""
        if not self._refused:
            self._refused = not self.child.send(json.dumps(row.cells()))

    def mark(self, episode: int, mark: Mark | None) -> None:
        """Change the mark on that episode's last row, if the row has been recorded already."""
        if not self._refused:
            self._refused = not self.child.send(json.dumps({"episode": episode, "mark": mark}))

    def check(self) -> None:
        self.child.check()
        if self._refused:
            raise ChildFailed("the recorder takes no more steps: it has died, or its disk has stalled", self.child.name)

    def close(self) -> None:
        """Wait until every row is in the log."""
        self.child.close(CLOSE_S)


def record(parent: Parent, folder_descriptor: str, path: str, columns: str) -> None:
    folder = path_of(int(folder_descriptor), Path(path).parent)
    log = LogWriter(folder / Path(path).name, json.loads(columns))
    parent.ready()
    while (lines := parent.listen(CHECKPOINT_EVERY_S)) is not None:
        messages = [json.loads(line) for line in lines]
        log.append([each for each in messages if isinstance(each, list)])
        for marking in (each for each in messages if isinstance(each, dict)):
            log.mark(**marking)
        time.sleep(COMMIT_EVERY_S)
    log.close()


if __name__ == "__main__":
    run_child(record)
