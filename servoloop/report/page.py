"""Gathers what runs hold into the page."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2

from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.twin import Twin
from servoloop.formats.episodes import Episode, summarise
from servoloop.formats.log import Log
from servoloop.formats.log_row import Phase
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.formats.twin import load_twin
from servoloop.report import curves, plots
from servoloop.report.figures import embed
from servoloop.report.fit import fit_section, miss_rows
from servoloop.report.queries import device_rows, guard_events, last_acting_episode, lateness_counts, servo_rows
from servoloop.report.traces import trace_figures
from servoloop.sim.film import film_policy, film_recording
from servoloop.sysid.prediction import replay_recording
from servoloop.system.progress import counted

MOST_DETAILED = 6
"""Runs past this many are in the tables and the curves only, which keeps the page small."""
FILM_BYTES = 5_000_000
BASE64_GROWTH = 4 / 3
MOST_VERSIONS = 50
TRACE_STEPS = 1_500
BUDGET_KEYS = {"seed", "steps", "seconds", "threads", "device"}


def build_page(runs: Sequence[Run]) -> str:
    """One HTML page for these runs, with its figures and films inside it."""
    episodes = {str(run.folder): _episodes(run) for run in runs if run.log.exists()}
    groups = _curve_groups(runs)
    # Robots' own runs come first, and of the trained ones a single film is enough.
    recorded = [run for run in runs if run.log.exists()]
    trained = [run for run in runs if run.policy.exists()]
    detailed = recorded or trained[:1]
    sections = []
    film_bytes_left = FILM_BYTES
    for run in counted(detailed[-MOST_DETAILED:], "run"):
        sections.append(_run_section(run, film_bytes_left))
        film_bytes_left -= len(sections[-1].get("film", ""))
    imported = {str(run.folder) for run in runs if run.record.command == "import"}
    played = {name: each for name, each in episodes.items() if each and name not in imported}
    summaries = {name: summarise(each) for name, each in episodes.items()}
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    templates.filters["figure"] = _figure
    return templates.get_template("page.html.j2").render(
        rows=[_table_row(run, summaries.get(str(run.folder), {})) for run in runs],
        rankings={str(run.folder): ranking for run in runs if (ranking := run.result().get("ranking"))},
        curves=curves.learning_curves(groups),
        has_seeds=any(len(alike) > 1 for alike in groups.values()),
        terms=curves.reward_terms(groups),
        metrics=curves.learner_metrics(groups),
        returns=plots.episode_returns(played) if played else None,
        has_explored=any(each.phase == Phase.EXPLORE for own in played.values() for each in own),
        had_people=any(each.had_help or each.phase == Phase.PERSON for own in played.values() for each in own),
        sections=sections,
    )


def _figure(value: Any, form: str = ".1f") -> str:
    """A table's cell. A list is of names."""
    if isinstance(value, list):
        return ", ".join(value) or "–"
    return "–" if value is None else format(value, form)


def _episodes(run: Run) -> list[Episode]:
    log = Log(run.log)
    log.require_sound()
    return log.episodes()


def _table_row(run: Run, summary: dict[str, Any]) -> dict[str, Any]:
    blank = dict.fromkeys(("steps", "episodes", "return_mean", "success_rate", "error"))
    described = {"name": str(run.folder), "command": run.record.command, "target": run.record.target.name}
    return blank | run.result() | summary | described | {"settings": run.record.settings}


def _curve_groups(runs: Sequence[Run]) -> curves.Groups:
    """The metrics of runs that differ only in BUDGET_KEYS, under a label that says what sets each group apart."""
    by_settings = defaultdict(list)
    for run in runs:
        if lines := run.metric_lines():
            alike = {key: value for key, value in run.record.settings.items() if key not in BUDGET_KEYS}
            by_settings[run.record.target.name, json.dumps(alike, sort_keys=True)].append(lines)
    settings = [json.loads(text) for _, text in by_settings]
    groups = {}
    for ((target, _), alike_runs), own in zip(by_settings.items(), settings, strict=True):
        peers = [other for other in settings if other["algo"] == own["algo"]]
        differing = [f"{key}={value}" for key, value in own.items() if any(other.get(key) != value for other in peers)]
        groups[", ".join([target, own["algo"], *differing])] = alike_runs
    return groups


def _run_section(run: Run, film_bytes_left: int) -> dict[str, Any]:
    section: dict[str, Any] = {"name": str(run.folder), "recorded": run.log.exists(), "result": run.result()}
    target = run.target()
    log = Log(run.log) if run.log.exists() else None
    last_episode = last_acting_episode(log) if log else None
    if log and target.robot and log.count():
        section |= _log_figures(run, target.robot, log, last_episode)
    if target.robot and run.fit.exists() and target.robot.has_model:
        section["fit"] = fit_section(target.robot, load_twin(run.fit))
    with tempfile.TemporaryDirectory() as folder:
        film = Path(folder, "film.gif")
        try:
            if log and target.robot and target.robot.has_model and last_episode:
                film_recording(target.robot, log.path, last_episode, film)
            elif not log:
                film_policy(Policy.load(run.policy).with_own_env(target), run.policy, 0, film)
        except InputError as error:
            section["no_film"] = str(error)
        if film.exists() and film.stat().st_size * BASE64_GROWTH < film_bytes_left:
            section["film"] = embed(film.read_bytes(), "gif")
    return section


def _log_figures(run: Run, robot: Robot, log: Log, last_episode: int | None) -> dict[str, Any]:
    recording = log.episode_steps(last_episode, TRACE_STEPS) if last_episode else log.steps(most=TRACE_STEPS)
    section: dict[str, Any] = {
        "devices": device_rows(log, robot.spec) if robot.spec.devices else [],
        "servos": servo_rows(log, robot.spec),
        "health": plots.servo_health(robot, recording),
    }
    if run.record.command != "import":  # No loop, Guard or policy of ours made those steps.
        by_version = defaultdict(list)
        for episode in log.episodes():
            by_version[episode.version, episode.phase].append(episode)
        versions = [{"version": v, "phase": phase, **summarise(each)} for (v, phase), each in by_version.items()]
        section["versions"] = versions[-MOST_VERSIONS:]
        section["judges_by_simulator"] = robot.task.judges_by_simulator
        section["timing"] = plots.lateness(lateness_counts(log))
        section["guard"] = {event: count for event, count in guard_events(log, robot.spec).items() if count}
        section["terms"] = plots.episode_terms(robot, recording)
    replays = {}
    if last_episode and robot.has_model:
        twins: dict[str, Twin | None] = {"model": None}
        if run.fit.exists():
            twins["twin"] = load_twin(run.fit)
        replays = {label: replay_recording(replace(robot, twin=twin), recording) for label, twin in twins.items()}
    section["misses"] = miss_rows(robot.spec, recording, replays) if "twin" in replays else []
    return section | {"traces": trace_figures(robot, recording, replays), "replayed": bool(replays)}
