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
from servoloop.core.robot import Robot
from servoloop.core.spec import RobotSpec
from servoloop.core.steps import Ending, Phase, Steps, Transitions

FORMAT = 1
PART_ROWS = 50_000
APPLICATION_ID = int.from_bytes(b"SVLP")


@dataclass(frozen=True)
class Episode:
    """One that ran to its end."""

    version: int
    phase: Phase
    total_reward: float
    success: bool
    goal: tuple[float, ...] = ()
    """The goal at its last step, where the task has goals."""
    number: int = 0
    """Its number in the log."""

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


def _quoted(column: str) -> str:
    return '"{}"'.format(column.replace('"', '""'))


class LogWriter:
    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        """Start a log, or go on with the one at `path`."""
        quoted = ", ".join(map(_quoted, columns))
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
        """How many steps it holds. They are numbered from 1 without gaps, so this is cheap enough to poll."""
        with self._query("SELECT coalesce(max(step), 0) FROM steps") as cursor:
            return int(cursor.fetchone()[0])

    def steps(self, first: int = 1, most: int = -1) -> Steps:
        return self._steps("SELECT * FROM steps WHERE step >= ? ORDER BY step LIMIT ?", first, most)

    def episode_steps(self, episode: int, most: int) -> Steps:
        return self._steps("SELECT * FROM steps WHERE episode = ? ORDER BY step LIMIT ?", episode, most)

    def transitions(self, robot: Robot) -> Iterator[Transitions]:
        """All of them, in parts, so that memory stays small. The last of each part counts as cut."""
        reach = robot.spec.episode.history
        for first in range(1, self.count() + 1, PART_ROWS):
            yield self.steps(first - reach, PART_ROWS + 1 + min(reach, first - 1)).transitions(robot)

    def last_acting_episode(self) -> int | None:
        """The last that ran to its end or, failing that, in which a policy acted at all."""
        query = """SELECT coalesce(max(CASE WHEN success IS NOT NULL THEN episode END), max(episode))
                   FROM steps WHERE phase IN (?, ?)"""
        with self._query(query, Phase.POLICY, Phase.EXPLORE) as cursor:
            episode: int | None = cursor.fetchone()[0]
            return episode

    def last_episode_start(self) -> int:
        query = "SELECT coalesce(min(step), 1) FROM steps WHERE episode = (SELECT max(episode) FROM steps)"
        with self._query(query) as cursor:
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

    def episodes(self) -> list[Episode]:
        query = """SELECT totals.total_reward, steps.* FROM steps JOIN (
                       SELECT max(step) AS last_step, total(reward) AS total_reward FROM steps
                       WHERE phase IN (?, ?) GROUP BY episode HAVING max(ended) IN (?, ?)
                   ) AS totals ON step = last_step ORDER BY episode"""
        with self._query(query, Phase.POLICY, Phase.EXPLORE, Ending.TERMINATED, Ending.TRUNCATED) as cursor:
            names = [each[0] for each in cursor.description]
            last_rows = [dict(zip(names, row, strict=True)) for row in cursor]
        return [
            Episode(
                version=row["policy_version"],
                phase=Phase(row["phase"]),
                total_reward=row["total_reward"],
                success=bool(row["success"]),
                goal=tuple(value for name, value in row.items() if name.startswith("goal.")),
                number=row["episode"],
            )
            for row in last_rows
        ]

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

    def _steps(self, query: str, *values: Any) -> Steps:
        with self._query(query, *values) as cursor:
            return Steps([each[0] for each in cursor.description], cursor.fetchall())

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
