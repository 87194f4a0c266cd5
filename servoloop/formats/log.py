"""Reads a run's log: its steps, in one SQLite table that another process may still be writing."""

import csv
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from servoloop.core.errors import Fault, InputError
from servoloop.core.robot import Robot
from servoloop.formats.episodes import Episode
from servoloop.formats.log_row import Ending, Mark, Phase
from servoloop.formats.recording import Recording
from servoloop.formats.transitions import MarkedEnd, Transitions, find_transitions
from servoloop.system.files import replacing
from servoloop.system.files.followed_folder import FollowedFolder
from servoloop.system.notices import warn

FORMAT = 2
"""Format 1 lacks the columns of ages, of servos' health, of overridden actions and of marks."""
PART_ROWS, PART_NUMBERS = 50_000, 10_000_000
"""The most rows that are made into transitions at once, and the most numbers in all of their histories."""
APPLICATION_ID = int.from_bytes(b"SVLP")
CANNOT_WRITE = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)

Opened = TypeVar("Opened")


def quote_column(column: str) -> str:
    """A column's name as SQL takes it. Ours hold dots, and the names that users gave their sensors."""
    return '"{}"'.format(column.replace('"', '""'))


class Log:
    """Reads a log, also while it is being written or its folder is moved. Each call sees whole transactions only."""

    def __init__(self, path: Path) -> None:
        try:
            if not path.is_file():
                raise InputError(f"{path} is missing. Only commands that drive a robot record steps.")
            self._folder, self._name = FollowedFolder(path.parent), path.name
        except OSError as error:
            raise InputError(f"cannot read the log {path}: {error.strerror}.") from error
        self._warned = False

    @property
    def path(self) -> Path:
        return self._folder.path / self._name

    def require_sound(self) -> None:
        """Read all of it, and refuse it if any part is damaged."""
        with self.query("PRAGMA quick_check(1)") as cursor:
            if cursor.fetchone()[0] != "ok":
                raise InputError(f"the log {self.path} is cut or damaged.")

    def count(self) -> int:
        """How many steps it holds. They are numbered from 1 without gaps, so this is cheap enough to poll."""
        with self.query("SELECT coalesce(max(step), 0) FROM steps") as cursor:
            return int(cursor.fetchone()[0])

    def columns(self) -> list[str]:
        with self.query("SELECT * FROM steps LIMIT 0") as cursor:
            return [each[0] for each in cursor.description]

    def steps(self, first: int = 1, most: int = -1) -> Recording:
        """From the step numbered `first` on: `most` of them, or all."""
        return self._steps("SELECT * FROM steps WHERE step >= ? ORDER BY step LIMIT ?", first, most)

    def episode_steps(self, episode: int, most: int) -> Recording:
        """The first `most` steps of one episode. Of a long reset, it has only the end, as a third of those."""
        query = """SELECT * FROM steps WHERE episode = ?1
                   AND step >= (SELECT coalesce(min(step), 0) FROM steps WHERE episode = ?1 AND phase != ?2) - ?3 / 3
                   ORDER BY step LIMIT ?3"""
        return self._steps(query, episode, Phase.RESET, most)

    def transitions(self, robot: Robot) -> Iterator[Transitions]:
        """All of them as a person marked them, in parts, so that memory stays small. The last of each part is cut."""
        reach, ends = robot.spec.episode.history, self.marked_ends()
        numbers_per_tick = 1 + 2 * len(robot.spec.sensors) + len(robot.spec.actuators)  # Readings have ages too.
        rows = min(PART_ROWS, PART_NUMBERS // (reach * numbers_per_tick))
        for first in range(1, self.count() + 1, rows):
            part = self.steps(first - reach, rows + 1 + min(reach, first - 1))
            yield find_transitions(part, robot).marked(ends, robot.spec)

    def first_step_of(self, episode: int) -> int:
        """The episode's first step, or that of the next that has any. With none, the step to be recorded next."""
        query = """SELECT coalesce(min(step), (SELECT coalesce(max(step), 0) + 1 FROM steps))
                   FROM steps WHERE episode >= ?"""
        with self.query(query, episode) as cursor:
            return int(cursor.fetchone()[0])

    def episodes(self, first: int = 1) -> list[Episode]:
        """Those that ran to their end and were not dropped, from the episode numbered `first` on."""
        query = """SELECT episode, max(policy_version), coalesce(max(nullif(phase, ?2)), ?2), total(reward),
                   max(success), max(phase = ?2) FROM steps WHERE episode >= ?1 AND phase IN (?2, ?3, ?4)
                   GROUP BY episode HAVING max(ended) IN (?5, ?6) ORDER BY episode"""
        phases = (Phase.PERSON, Phase.POLICY, Phase.EXPLORE)
        with self.query(query, first, *phases, Ending.TERMINATED, Ending.TRUNCATED) as cursor:
            found = cursor.fetchall()
        marks = self.marks()
        episodes = [
            Episode(version, Phase(phase), total, bool(won), bool(had_help)).marked(marks.get(number))
            for number, version, phase, total, won, had_help in found
        ]
        return [each for each in episodes if not each.is_dropped]

    def marks(self) -> dict[int, Mark]:
        """By the episode's number. A person may mark an episode a little after its steps were recorded."""
        return {episode: end.mark for episode, end in self.marked_ends().items()}

    def marked_ends(self, first: int = 1) -> dict[int, MarkedEnd]:
        """The same, with the row that ends each, from the step numbered `first` on."""
        if "mark" not in self.columns():
            return {}
        with self.query("SELECT episode, mark, step FROM steps WHERE step >= ? AND mark IS NOT NULL", first) as cursor:
            return {episode: MarkedEnd(Mark(mark), row) for episode, mark, row in cursor}

    def armed_ticks(self) -> dict[int, int]:
        """For each episode begun, how many ticks the robot was armed, missed ones included."""
        query = "SELECT episode, max(tick) + 1 FROM steps WHERE phase != ? GROUP BY episode"
        with self.query(query, Phase.SHADOW) as cursor:
            return dict(cursor.fetchall())

    def last_version(self) -> int:
        with self.query("SELECT coalesce(max(policy_version), 0) FROM steps") as cursor:
            return int(cursor.fetchone()[0])

    def write_csv(self, path: Path) -> None:
        with (
            self.query("SELECT * FROM steps ORDER BY step") as cursor,
            replacing(path) as partial,
            partial.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(each[0] for each in cursor.description)
            writer.writerows(cursor)

    def _steps(self, query: str, *values: Any) -> Recording:
        with self.query(query, *values) as cursor:
            return Recording([each[0] for each in cursor.description], cursor.fetchall())

    @contextmanager
    def query(self, query: str, *values: Any) -> Iterator[sqlite3.Cursor]:
        """Run one SQL query on a connection of its own."""
        try:
            with closing(connect_following_moves(lambda: self.path, self._connect)) as database:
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
            database = _open_for_reading(path, "immutable=1")
            unclosed = True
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
        (application,) = database.execute("PRAGMA application_id").fetchone()
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if application != APPLICATION_ID or not 1 <= version <= FORMAT:
            raise InputError(f"{path} is not a servoloop log: it is damaged, or from a newer servoloop.")
        on_failure.pop_all()
    return database


def _wal_bytes(path: Path) -> int:
    try:
        return Path(f"{path.resolve()}-wal").stat().st_size
    except OSError:
        return 0


def connect_following_moves(locate: Callable[[], Path], connect: Callable[[Path], Opened]) -> Opened:
    """Connect, and do so again if that failed because the folder moved in the middle of it."""
    while True:
        path = locate()
        try:
            return connect(path)
        except (sqlite3.Error, Fault):
            if locate() == path:
                raise
