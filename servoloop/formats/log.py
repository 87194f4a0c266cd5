"""The log: a run's steps in SQLite, written by one process while others read."""

import csv
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any, TypeVar

from servoloop.core.errors import Fault, InputError
from servoloop.core.robot import Robot
from servoloop.core.spec import RobotSpec
from servoloop.core.statistics import success_interval
from servoloop.formats.log_row import Ending, Phase
from servoloop.formats.recording import Recording
from servoloop.formats.transitions import Transitions, find_transitions
from servoloop.system.files import replacing, write_atomically
from servoloop.system.followed_folder import FollowedFolder
from servoloop.system.notices import warn

FORMAT = 1
PART_ROWS = 50_000
APPLICATION_ID = int.from_bytes(b"SVLP")
CHECKPOINT_EVERY_S = 0.3
WAL_PAGES = 1_000
START_PATIENCE_S = 30.0
"""A closed log can be taken up again only between its readers' queries."""
CLOSE_PATIENCE_S = 1.0
CANNOT_WRITE = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)

Opened = TypeVar("Opened")


@dataclass(frozen=True)
class Episode:
    """One that ran to its end."""

    version: int
    phase: Phase
    total_reward: float
    success: bool

    def __str__(self) -> str:
        return f"return {self.total_reward:.1f}, {'success' if self.success else 'failure'}"


def summarise(episodes: Sequence[Episode]) -> dict[str, Any]:
    returns = [each.total_reward for each in episodes]
    successes = sum(each.success for each in episodes)
    return {
        "episodes": len(episodes),
        "return_mean": fmean(returns) if episodes else None,
        "return_std": pstdev(returns) if episodes else None,
        "success_rate": successes / len(episodes) if episodes else None,
        "success_rate_interval": success_interval(successes, len(episodes)),
    }


def _quoted(column: str) -> str:
    return '"{}"'.format(column.replace('"', '""'))


class LogWriter:
    """Each `append` is on the disk when it returns, so that a power cut takes none of it back.

    New rows go to SQLite's write-ahead log (the `-wal` file), where no reader can hold them up. They are copied into
    the main file every CHECKPOINT_EVERY_S, so that this alone is nearly whole at any time.
    """

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        """Start a log, or go on with the one at `path`."""
        quoted = ", ".join(map(_quoted, columns))
        self._folder, self._name = FollowedFolder(path.parent), path.name
        self._insert = f"INSERT INTO steps ({quoted}) VALUES ({', '.join('?' * len(columns))})"
        self._main_is_behind, self._checkpoint_at = True, 0.0
        if path.exists():
            Log(path).require_sound()
        else:
            with closing(sqlite3.connect(":memory:")) as new:
                new.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                new.execute(f"PRAGMA user_version = {FORMAT}")
                new.execute(f"CREATE TABLE steps (step INTEGER PRIMARY KEY, {quoted})")
                write_atomically(self._path, new.serialize())
        self._connect()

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
            self._database, self._snapshot, self._opened_at = database, snapshot, path

        _wherever_it_is(lambda: self._path, connect)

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
        self._main_is_behind, self._checkpoint_at = copied < pages, time.monotonic() + CHECKPOINT_EVERY_S


class Log:
    """Reads a log, also while it is being written or its folder is moved. Each call sees whole transactions only."""

    def __init__(self, path: Path) -> None:
        try:
            if not path.is_file():
                raise InputError(f"{path} is missing. Only `deploy` and `finetune` record steps.")
            self._folder, self._name = FollowedFolder(path.parent), path.name
        except OSError as error:
            raise InputError(f"cannot read the log {path}: {error.strerror}.") from error
        self._warned = False

    @property
    def path(self) -> Path:
        return self._folder.path / self._name

    def require_sound(self) -> None:
        """Read all of it, and refuse it if any part is damaged."""
        with self._query("PRAGMA quick_check(1)") as cursor:
            if cursor.fetchone()[0] != "ok":
                raise InputError(f"the log {self.path} is cut or damaged.")

    def count(self) -> int:
        """How many steps it holds. They are numbered from 1 without gaps, so this is cheap enough to poll."""
        with self._query("SELECT coalesce(max(step), 0) FROM steps") as cursor:
            return int(cursor.fetchone()[0])

    def steps(self, first: int = 1, most: int = -1) -> Recording:
        return self._steps("SELECT * FROM steps WHERE step >= ? ORDER BY step LIMIT ?", first, most)

    def episode_steps(self, episode: int, most: int) -> Recording:
        return self._steps("SELECT * FROM steps WHERE episode = ? ORDER BY step LIMIT ?", episode, most)

    def transitions(self, robot: Robot) -> Iterator[Transitions]:
        """All of them, in parts, so that memory stays small. The last of each part counts as cut."""
        reach = robot.spec.episode.history
        for first in range(1, self.count() + 1, PART_ROWS):
            yield find_transitions(self.steps(first - reach, PART_ROWS + 1 + min(reach, first - 1)), robot)

    def last_acting_episode(self) -> int | None:
        """The last that ran to its end or, failing that, in which a policy acted at all."""
        query = """SELECT coalesce(max(CASE WHEN success IS NOT NULL THEN episode END), max(episode))
                   FROM steps WHERE phase IN (?, ?)"""
        with self._query(query, Phase.POLICY, Phase.EXPLORE) as cursor:
            episode: int | None = cursor.fetchone()[0]
            return episode

    def first_step_of(self, episode: int) -> int:
        """Or of the next episode that has any. With none, the step that will be recorded next."""
        query = """SELECT coalesce(min(step), (SELECT coalesce(max(step), 0) + 1 FROM steps))
                   FROM steps WHERE episode >= ?"""
        with self._query(query, episode) as cursor:
            return int(cursor.fetchone()[0])

    def lateness(self) -> list[tuple[float, int]]:
        """How many ticks began late by each whole number of microseconds."""
        with self._query("SELECT max(1, round(late_us)) AS late, count(*) FROM steps GROUP BY late") as cursor:
            return cursor.fetchall()

    def guard_events(self, spec: RobotSpec) -> dict[str, int]:
        counts = {
            "ticks missed": "max(0, tick - lag(tick, 1, tick) OVER run - 1)",
            "ticks of braking before a stop": f"phase = '{Phase.BRAKE}'",
            "episodes that left the task's range": f"ended = '{Ending.TERMINATED}'",
            "episodes cut short": f"ended = '{Ending.STOPPED}'",
        }
        for actuator in spec.actuators:
            asked, got = _quoted(f"proposed.{actuator.name}"), _quoted(f"applied.{actuator.name}")
            if actuator.mode == "position":
                got = f"({got} - lag({got}) OVER run) * {spec.rate_hz!r}"
            acting = f"phase IN ('{Phase.POLICY}', '{Phase.EXPLORE}')"
            counts[f"actions for {actuator.name} that the Guard changed"] = f"{acting} AND abs({asked} - {got}) > 1e-4"
        each = ", ".join(f"{count} AS c{index}" for index, count in enumerate(counts.values()))
        totals = ", ".join(f"total(c{index})" for index in range(len(counts)))
        with self._query(f"SELECT {totals} FROM (SELECT {each} FROM steps WINDOW run AS (ORDER BY step))") as cursor:
            return dict(zip(counts, map(int, cursor.fetchone()), strict=True))

    def episodes(self, first: int = 1) -> list[Episode]:
        query = """SELECT max(policy_version), max(phase), total(reward), max(success) FROM steps
                   WHERE episode >= ? AND phase IN (?, ?) GROUP BY episode HAVING max(ended) IN (?, ?)
                   ORDER BY episode"""
        with self._query(query, first, Phase.POLICY, Phase.EXPLORE, Ending.TERMINATED, Ending.TRUNCATED) as cursor:
            return [Episode(version, Phase(phase), total, bool(won)) for version, phase, total, won in cursor]

    def armed_ticks(self) -> dict[int, int]:
        """For each episode begun, how many ticks the robot was armed, missed ones included."""
        query = "SELECT episode, max(tick) + 1 FROM steps WHERE phase != ? GROUP BY episode"
        with self._query(query, Phase.SHADOW) as cursor:
            return dict(cursor.fetchall())

    def last_version(self) -> int:
        with self._query("SELECT coalesce(max(policy_version), 0) FROM steps") as cursor:
            return int(cursor.fetchone()[0])

    def write_csv(self, path: Path) -> None:
        with (
            self._query("SELECT * FROM steps ORDER BY step") as cursor,
            replacing(path) as partial,
            partial.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(each[0] for each in cursor.description)
            writer.writerows(cursor)

    def _steps(self, query: str, *values: Any) -> Recording:
        with self._query(query, *values) as cursor:
            return Recording([each[0] for each in cursor.description], cursor.fetchall())

    @contextmanager
    def _query(self, query: str, *values: Any) -> Iterator[sqlite3.Cursor]:
        try:
            with closing(_wherever_it_is(lambda: self.path, self._connect)) as database:
                yield database.execute(query, values)
        except sqlite3.Error as error:
            raise InputError(f"cannot read the log {self.path}: {error}.") from error

    def _connect(self, path: Path) -> sqlite3.Connection:
        try:
            database = _open_for_reading(path, "mode=ro")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF not in CANNOT_WRITE or not path.is_file():
                raise
            # Reading a log that was never closed takes scratch files beside it, which a read-only folder refuses.
            if _wal_bytes(path):
                raise sqlite3.OperationalError(f"{error}. Copy the run to a folder that you can write") from error
            database, unclosed = _open_for_reading(path, "immutable=1"), True
        else:
            unclosed = database.execute("PRAGMA journal_mode").fetchone()[0] == "wal"
        if unclosed and not _wal_bytes(path) and path.exists() and not self._warned:
            self._warned = True
            warn(
                f"{path} was copied from a live or killed run without {path.name}-wal, so its newest steps may be "
                "missing. Copy both files to have them all."
            )
        return database


def _open_for_reading(path: Path, options: str) -> sqlite3.Connection:
    with ExitStack() as on_failure:
        database = on_failure.enter_context(closing(sqlite3.connect(f"{path.resolve().as_uri()}?{options}", uri=True)))
        database.execute("BEGIN")  # The first read opens every file, and this keeps them for the query.
        marks = [database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")]
        if marks != [APPLICATION_ID, FORMAT]:
            raise InputError(f"{path} is not a servoloop log: it is damaged, or from a newer servoloop.")
        on_failure.pop_all()
    return database


def _wal_bytes(path: Path) -> int:
    try:
        return Path(f"{path.resolve()}-wal").stat().st_size
    except OSError:
        return 0


def _wherever_it_is(locate: Callable[[], Path], connect: Callable[[Path], Opened]) -> Opened:
    """Connect, and do so again if that failed because the folder moved in the middle of it."""
    while True:
        path = locate()
        try:
            return connect(path)
        except (sqlite3.Error, Fault):
            if locate() == path:
                raise
