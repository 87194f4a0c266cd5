"""What the report asks of a log. SQLite does the counting, so that a long log is never loaded whole."""

from servoloop.core.spec import RobotSpec
from servoloop.formats.log import Log, quote_column
from servoloop.formats.log_row import Ending, Phase


def last_acting_episode(log: Log) -> int | None:
    """The last episode that ran to its end or, failing that, in which a policy acted at all."""
    query = """SELECT coalesce(max(CASE WHEN success IS NOT NULL THEN episode END), max(episode))
               FROM steps WHERE phase IN (?, ?)"""
    with log.query(query, Phase.POLICY, Phase.EXPLORE) as cursor:
        episode: int | None = cursor.fetchone()[0]
        return episode


def lateness_counts(log: Log) -> list[tuple[float, int]]:
    """Pairs of a whole number of microseconds, and how many ticks began late by that much."""
    with log.query("SELECT max(1, round(late_us)) AS late, count(*) FROM steps GROUP BY late") as cursor:
        return cursor.fetchall()


def guard_events(log: Log, spec: RobotSpec) -> dict[str, int]:
    """How often each kind of intervention happened, by its label in the report."""
    # Each SQL expression gives the number of events in one step.
    per_step = {
        "ticks missed": "max(0, tick - lag(tick, 1, tick) OVER run - 1)",
        "ticks of braking before a stop": f"phase = '{Phase.BRAKE}'",
        "episodes that left the task's range": f"ended = '{Ending.TERMINATED}'",
        "episodes cut short": f"ended = '{Ending.STOPPED}'",
    }
    is_acting = f"phase IN ('{Phase.POLICY}', '{Phase.EXPLORE}')"
    for actuator in spec.actuators:
        proposed = quote_column(f"proposed.{actuator.name}")
        applied = quote_column(f"applied.{actuator.name}")
        if actuator.mode == "position":  # The action is a speed, and the command a goal.
            applied = f"({applied} - lag({applied}) OVER run) * {spec.rate_hz!r}"
        was_changed = f"{is_acting} AND abs({proposed} - {applied}) > 1e-4"
        per_step[f"actions for {actuator.name} that the Guard changed"] = was_changed
    columns = ", ".join(f"{expression} AS c{index}" for index, expression in enumerate(per_step.values()))
    totals = ", ".join(f"total(c{index})" for index in range(len(per_step)))
    with log.query(f"SELECT {totals} FROM (SELECT {columns} FROM steps WINDOW run AS (ORDER BY step))") as cursor:
        return dict(zip(per_step, map(int, cursor.fetchone()), strict=True))
