"""The figures of a robot's run: its episodes, its twin, its servos and its loop."""

from collections.abc import Sequence

import numpy as np

from servoloop.core.plant import HEALTH
from servoloop.core.robot import Robot
from servoloop.formats.episodes import Episode
from servoloop.formats.log_row import Phase, servo_names
from servoloop.formats.recording import Recording
from servoloop.formats.transitions import recorded_terms
from servoloop.report.figures import grid, literal, panels, png
from servoloop.sysid.findings import Estimate

MOST_TERMS = 32
MOST_DIFFERENCES = 20
HEALTH_LABELS = {"load": "load, share of full", "speed": "speed, rad/s", "volts": "supply, V", "celsius": "°C"}
LINE_STYLES = ("-", "--", ":")
"""For when the ten colours run out."""


def episode_returns(runs: dict[str, list[Episode]]) -> str:
    """Filled marks are successes, triangles are episodes that explored, and squares those in which a person acted."""
    figure, (panel,) = panels(1, 1, 2.8)
    first = 1
    for colour, (label, episodes) in enumerate(runs.items()):
        places = first + np.arange(len(episodes))
        returns = np.array([each.total_reward for each in episodes])
        panel.plot(places, returns, color=f"C{colour}", linewidth=1, label=literal(label))
        fills = np.array([f"C{colour}" if each.success else "white" for each in episodes])
        phases = [Phase.PERSON if each.had_help else each.phase for each in episodes]
        for phase, marker in ((Phase.POLICY, "o"), (Phase.EXPLORE, "^"), (Phase.PERSON, "s")):
            shown = np.array([each == phase for each in phases])
            panel.scatter(
                places[shown], returns[shown], c=fills[shown], marker=marker, edgecolors=f"C{colour}", zorder=3
            )
        first += len(episodes)
    panel.set(xlabel="episode", ylabel="return")
    panel.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    panel.legend(fontsize=8)
    return png(figure)


def differences(estimates: Sequence[Estimate]) -> str | None:
    """The determined parameters that differ most from the model, each in its own priors. None if none is determined."""
    ranked = sorted((each for each in estimates if each.determined), key=lambda each: each.significance, reverse=True)
    shown = ranked[:MOST_DIFFERENCES]
    if not shown:
        return None
    figure, (panel,) = panels(1, 1, 0.5 + 0.2 * len(shown))
    panel.axvspan(-1, 1, color="0.93")
    panel.axvline(0, color="0.5", linewidth=0.8)
    for row, each in enumerate(shown):
        colour = "C1" if each.differs else "0.45"
        panel.errorbar(each.difference / each.prior, row, xerr=2 * each.std / each.prior, fmt="o", color=colour, ms=4)
    panel.set_yticks(range(len(shown)), [literal(f"{each.name}   {each.in_figures()}") for each in shown], fontsize=8)
    panel.set(xlabel="difference from the model, in standard deviations of what was expected", ylim=(len(shown), -1))
    return png(figure)


def episode_terms(robot: Robot, recording: Recording) -> str | None:
    """One panel for each named term of the reward on the robot, against time. None if it has none."""
    times, terms = recorded_terms(recording, robot)
    names = list(terms)[:MOST_TERMS]
    if not names:
        return None
    figure, axes = grid(len(names), 1.8)
    for panel, name in zip(axes, names, strict=True):
        panel.plot(times - recording.column("time_s")[0], terms[name], linewidth=0.9)
        panel.set_title(literal(name), fontsize=9)
    figure.supxlabel("seconds", fontsize=10)
    return png(figure)


def servo_health(robot: Robot, recording: Recording) -> str | None:
    """One panel for each figure that the servos reported, with a line for each servo. None if none changed."""
    names = servo_names(robot.spec)
    figures = {figure: recording.optional_group(figure, names) for figure in HEALTH}
    reported = {figure: values for figure, values in figures.items() if len(np.unique(values[np.isfinite(values)])) > 1}
    if not reported:
        return None
    times = recording.column("time_s").astype(float)
    figure, axes = panels(len(reported), 1, 1.6)
    for panel, (name, values) in zip(axes, reported.items(), strict=True):
        for index, column in enumerate(values.T):
            style = LINE_STYLES[index // 10 % len(LINE_STYLES)]
            panel.plot(times - times[0], column, style, color=f"C{index}", linewidth=0.9)
        panel.set_ylabel(HEALTH_LABELS[name], fontsize=8)
    figure.legend(axes[0].lines, [literal(name) for name in names], fontsize=7, ncols=7, loc="outside upper center")
    axes[-1].set_xlabel("seconds")
    return png(figure)


def lateness(counts: Sequence[tuple[float, int]]) -> str:
    """A histogram, from pairs of microseconds and numbers of ticks."""
    figure, (panel,) = panels(1, 1, 2.2)
    values, weights = np.array(counts).T
    panel.hist(values, np.geomspace(1, max(1e4, values.max() * 1.1), 50), weights=weights, log=True)
    panel.set(xscale="log", xlabel="how late a tick began, µs", ylabel="ticks")
    return png(figure)
