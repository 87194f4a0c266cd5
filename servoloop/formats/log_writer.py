"""Writes a run's log, so that it survives a kill or a power cut and can be read meanwhile."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from servoloop.core.errors import Fault
from servoloop.formats.log import APPLICATION_ID, FORMAT, Log, connect_following_moves, quote_column
from servoloop.system.files import write_atomically
from servoloop.system.files.followed_folder import FollowedFolder

CHECKPOINT_EVERY_S = 0.3
WAL_PAGES = 1_000
START_PATIENCE_S = 30.0
"""A closed log can be taken up again only between its readers' queries."""
CLOSE_PATIENCE_S = 1.0


class LogWriter:
    """Each `append` is on the disk when it returns, so that a power cut takes none of it back.

    New rows go to SQLite's write-ahead log (the `-wal` file), where no reader can hold them up. They are copied into
    the main file every CHECKPOINT_EVERY_S, so that this alone is nearly whole at any time.
    """

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        """Start a log, or go on with the one at `path`."""
        quoted = ", ".join(map(quote_column, columns))
        self._folder, self._name = FollowedFolder(path.parent), path.name
        self._insert = f"INSERT INTO steps ({quoted}) VALUES ({', '.join('?' * len(columns))})"
        self._main_is_behind = True
        self._checkpoint_at = 0.0
        if path.exists():
            Log(path).require_sound()
        else:
            with closing(sqlite3.connect(":memory:")) as new:
                new.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                new.execute(f"PRAGMA user_version = {FORMAT}")
                new.execute(f"CREATE TABLE steps (step INTEGER PRIMARY KEY, {quoted})")
                write_atomically(self._path, new.serialize())
        self._connect()
        self._add_missing_columns(columns)

    def append(self, rows: Sequence[Sequence[Any]]) -> None:
        """Call it now and then even with no rows, so that the last ones reach the main file."""
        if not self._opened_at.exists() or self._opened_at != self._path:
            self._disconnect()
            self._connect()
        with self._database:
            self._database.executemany(self._insert, rows)
        self._main_is_behind = self._main_is_behind or bool(rows)
        if self._main_is_behind and time.monotonic() >= self._checkpoint_at:
            self._checkpoint()

    def mark(self, episode: int, mark: str | None) -> None:
        """Store a person's mark on the step that ended a recent episode."""
        last_step = "SELECT step FROM steps WHERE episode = ?1 AND ended IS NOT NULL ORDER BY step DESC LIMIT 1"
        with self._database:
            self._database.execute(f"UPDATE steps SET mark = ?2 WHERE step = ({last_step})", (episode, mark))
        self._main_is_behind = True

    def close(self) -> None:
        """Go back to one plain file, which opens from a read-only folder. That fails, harmlessly, under a reader."""
        self.append([])
        self._snapshot.close()
        give_up_at = time.monotonic() + CLOSE_PATIENCE_S
        with closing(self._database):
            self._database.execute("PRAGMA busy_timeout = 0")
            while time.monotonic() < give_up_at:
                with suppress(sqlite3.OperationalError):
                    self._database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                    self._database.execute("PRAGMA journal_mode = DELETE")
                    return
                time.sleep(0.02)

    @property
    def _path(self) -> Path:
        return self._folder.path / self._name

    def _connect(self) -> None:
        """SQLite finds its other files by name, so a log whose folder has moved is opened again."""

        def connect(path: Path) -> None:
            if not path.exists():
                raise Fault(f"{path} is gone: it was deleted, or moved to another disk, while steps were recorded")
            address = f"{path.resolve().as_uri()}?mode=rw"
            with ExitStack() as on_failure:
                database = on_failure.enter_context(closing(sqlite3.connect(address, START_PATIENCE_S, uri=True)))
                database.execute("PRAGMA journal_mode = WAL")
                database.execute("PRAGMA synchronous = FULL")
                database.execute("PRAGMA fullfsync = ON")  # macOS needs this too.
                database.execute(f"PRAGMA user_version = {FORMAT}")  # A write, so that the -wal file is never empty.
                snapshot = on_failure.enter_context(closing(sqlite3.connect(address, START_PATIENCE_S, uri=True)))
                snapshot.execute("PRAGMA user_version").fetchall()  # Only a read opens all of the files.
                on_failure.pop_all()
            self._database = database
            self._snapshot = snapshot
            self._opened_at = path

        connect_following_moves(lambda: self._path, connect)

    def _add_missing_columns(self, columns: Sequence[str]) -> None:
        """A log of an earlier format gains them, and its old rows leave them empty."""
        present = {name.lower() for _, name, *_ in self._database.execute("PRAGMA table_info(steps)").fetchall()}
        with self._database:
            self._database.execute("BEGIN")
            for column in columns:
                if column.lower() not in present:
                    self._database.execute(f"ALTER TABLE steps ADD COLUMN {quote_column(column)}")

    def _disconnect(self) -> None:
        self._snapshot.close()
        self._database.close()

    def _checkpoint(self) -> None:
        """Copy new rows into the main file, as far as readers allow, without waiting for any.

        After a full checkpoint SQLite would start the -wal file afresh, and a copy of the two files, taken one after
        the other, would not match. An open snapshot prevents that, until the file has grown to WAL_PAGES.
        """
        self._snapshot.rollback()
        self._snapshot.execute("BEGIN")
        self._snapshot.execute("SELECT max(step) FROM steps").fetchall()
        ((_, pages, copied),) = self._database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        if pages >= WAL_PAGES:
            self._snapshot.rollback()
        self._main_is_behind = copied < pages
        self._checkpoint_at = time.monotonic() + CHECKPOINT_EVERY_S
