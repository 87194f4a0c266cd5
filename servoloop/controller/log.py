"""The log: a run's steps in SQLite, written by one process while others read."""

import csv
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from servoloop.core.errors import InputError
from servoloop.core.files import replacing
from servoloop.core.steps import Ending, Phase, Steps

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"SVLP")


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
    return {
        "episodes": len(episodes),
        "return_mean": fmean(returns) if episodes else None,
        "return_std": pstdev(returns) if episodes else None,
        "success_rate": fmean(each.success for each in episodes) if episodes else None,
    }


class LogWriter:
    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        """Start a log, or go on with the one at `path`."""
        quoted = ", ".join('"{}"'.format(name.replace('"', '""')) for name in columns)
        if not path.exists():
            with replacing(path) as partial, closing(sqlite3.connect(partial)) as new:
                new.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                new.execute(f"PRAGMA user_version = {FORMAT}")
                new.execute(f"CREATE TABLE steps (step INTEGER PRIMARY KEY, {quoted})")
        self._database = sqlite3.connect(path)
        self._database.execute("PRAGMA journal_mode = WAL")
        self._database.execute("PRAGMA synchronous = NORMAL")
        self._insert = f"INSERT INTO steps ({quoted}) VALUES ({', '.join('?' * len(columns))})"

    def append(self, rows: Sequence[Sequence[Any]]) -> None:
        with self._database:
            self._database.executemany(self._insert, rows)

    def close(self) -> None:
        # Back to one plain file, which opens from a read-only folder. That fails, harmlessly, while it has a reader.
        with closing(self._database), suppress(sqlite3.OperationalError):
            self._database.execute("PRAGMA busy_timeout = 0")
            self._database.execute("PRAGMA journal_mode = DELETE")


class Log:
    """Reads a log, also while it is being written. Each call sees whole transactions only."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise InputError(f"{path} is missing. Only `deploy` and `finetune` record steps.")

    def count(self) -> int:
        with self._query("SELECT count(*) FROM steps") as cursor:
            return int(cursor.fetchone()[0])

    def steps(self, first: int = 1) -> Steps:
        with self._query("SELECT * FROM steps WHERE step >= ? ORDER BY step", first) as cursor:
            return Steps([each[0] for each in cursor.description], cursor.fetchall())

    def episodes(self) -> list[Episode]:
        query = """SELECT max(policy_version), max(phase), total(reward), max(success) FROM steps
                   WHERE phase IN (?, ?) GROUP BY episode HAVING max(ended) IN (?, ?) ORDER BY episode"""
        with self._query(query, Phase.POLICY, Phase.EXPLORE, Ending.TERMINATED, Ending.TRUNCATED) as cursor:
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

    @contextmanager
    def _query(self, query: str, *values: Any) -> Iterator[sqlite3.Cursor]:
        try:
            with closing(sqlite3.connect(f"{self.path.resolve().as_uri()}?mode=ro", uri=True)) as database:
                marks = [
                    database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
                ]
                if marks != [APPLICATION_ID, FORMAT]:
                    raise InputError(f"{self.path} is not a servoloop log, or is from a newer servoloop.")
                yield database.execute(query, values)
        except sqlite3.Error as error:
            raise InputError(f"cannot read the log {self.path}: {error}.") from error
