"""What the report asks of a log. SQLite does the counting, so that a long log is never loaded whole."""

from typing import Any

from servoloop.core.spec import RobotSpec
from servoloop.core.spec.devices import MAIN_BUS
from servoloop.formats.log import Log, quote_column
from servoloop.formats.log_row import ACTING, Ending, Phase, servo_names


def last_acting_episode(log: Log) -> int | None:
    """The last episode that ran to its end or, failing that, in which a policy or a person acted at all."""
    query = """SELECT coalesce(max(CASE WHEN success IS NOT NULL THEN episode END), max(episode))
               FROM steps WHERE phase IN (?, ?, ?)"""
    with log.query(query, *ACTING) as cursor:
        episode: int | None = cursor.fetchone()[0]
        return episode


def lateness_counts(log: Log) -> list[tuple[float, int]]:
    """Pairs of a whole number of microseconds, and how many ticks began late by that much."""
    with log.query("SELECT max(1, round(late_us)) AS late, count(*) FROM steps GROUP BY late") as cursor:
        return cursor.fetchall()


def device_rows(log: Log, spec: RobotSpec) -> list[dict[str, Any]]:
    """Each device, its channels, and the mean and the greatest age of its readings, in ms."""
    rows = []
    for name, device in {MAIN_BUS: spec.bus, **spec.devices}.items():
        sensors = [spec.sensor_names[index] for index in spec.sensors_on(name)]
        actuators = [spec.actuator_names[index] for index in spec.actuators_on(name)]
        ages = [_aggregates(log, f"age.{sensor}", "1000 * avg({0})", "1000 * max({0})") for sensor in sensors]
        mean_ms, most_ms = (max((each[index] or 0.0 for each in ages), default=None) for index in (0, 1))
        channels = {"sensors": sensors, "actuators": actuators}
        rows.append({"name": name, "kind": device.kind, **channels, "mean_age_ms": mean_ms, "most_age_ms": most_ms})
    return rows


def servo_rows(log: Log, spec: RobotSpec) -> list[dict[str, Any]]:
    """The extremes of each servo's health, for the servos that reported any."""
    rows = []
    for name in servo_names(spec):
        row: dict[str, Any] = {}
        row["mean_load"], row["most_load"] = _aggregates(log, f"load.{name}", "avg(abs({0}))", "max(abs({0}))")
        (row["most_speed"],) = _aggregates(log, f"speed.{name}", "max(abs({0}))")
        row["least_volts"], row["most_volts"] = _aggregates(log, f"volts.{name}", "min({0})", "max({0})")
        (row["most_celsius"],) = _aggregates(log, f"celsius.{name}", "max({0})")
        if any(each is not None for each in row.values()):
            rows.append({"name": name} | row)
    return rows


def _aggregates(log: Log, column: str, *expressions: str) -> list[float | None]:
    """Of one column, which stands as {0} in each expression. They are None if the log's format lacks it."""
    if column not in log.columns():
        return [None] * len(expressions)
    with log.query(f"SELECT {', '.join(expressions).format(quote_column(column))} FROM steps") as cursor:
        return list(cursor.fetchone())


def guard_events(log: Log, spec: RobotSpec) -> dict[str, int]:
    """How often each kind of intervention happened, by its label in the report."""
    # Each SQL expression gives the number of events in one step.
    per_step = {
        "ticks missed": "max(0, tick - lag(tick, 1, tick) OVER run - 1)",
        "ticks of braking before a stop": f"phase = '{Phase.BRAKE}'",
        "episodes that left the task's range": f"ended = '{Ending.TERMINATED}'",
        "episodes cut short": f"ended = '{Ending.STOPPED}'",
    }
    is_acting = "phase IN ({})".format(", ".join(f"'{phase}'" for phase in ACTING))
    for actuator in spec.actuators:
        proposed = quote_column(f"proposed.{actuator.name}")
        applied = quote_column(f"applied.{actuator.name}")
        if actuator.pose is not None:  # The action is an offset, and the command a goal that follows it smoothly.
            lag_ticks = max(actuator.smoothing_ms / 1000 * spec.rate_hz, 1.0) - 1.0
            unsmoothed = f"{applied} + {lag_ticks!r} * ({applied} - lag({applied}, 1, {applied}) OVER run)"
            applied = f"({unsmoothed} - ({actuator.pose!r}))"
        elif actuator.mode == "position":  # The action is a speed, and the command a goal.
            applied = f"({applied} - lag({applied}) OVER run) * {spec.rate_hz!r}"
        was_changed = f"{is_acting} AND abs({proposed} - {applied}) > 1e-4"
        per_step[f"actions for {actuator.name} that the Guard changed"] = was_changed
    columns = ", ".join(f"{expression} AS c{index}" for index, expression in enumerate(per_step.values()))
    totals = ", ".join(f"total(c{index})" for index in range(len(per_step)))
    with log.query(f"SELECT {totals} FROM (SELECT {columns} FROM steps WINDOW run AS (ORDER BY step))") as cursor:
        return dict(zip(per_step, map(int, cursor.fetchone()), strict=True))
