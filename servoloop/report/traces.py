"""The figures of one episode's readings and commands, with the simulator's replays over them.

A servo's goal shares its joint's panel, and a sensor's axes share one. Many panels are grouped, limb by limb.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np

from servoloop.core.robot import Robot
from servoloop.core.spec import RobotSpec
from servoloop.core.spec.actuator import Actuator
from servoloop.core.spec.sensor import Sensor
from servoloop.formats.recording import Recording
from servoloop.report.figures import literal, panels, png
from servoloop.sim.model import Model
from servoloop.sysid.prediction import Replayed

MOST_UNGROUPED = 4
"""Up to so many panels make one figure."""
REPLAY_COLOURS = {"model": "C3", "twin": "C2"}
COMMAND_COLOURS = {"proposed": "C1", "applied": "C0"}
AXIS_COLOURS = ("C4", "C5", "C9", "C8")


@dataclass
class Trace:
    """What one panel shows."""

    name: str
    unit: str
    joint: str | None
    sensors: list[Sensor] = field(default_factory=list)
    actuator: Actuator | None = None


def trace_figures(robot: Robot, recording: Recording, replays: dict[str, Replayed]) -> dict[str, str]:
    """By heading, which is empty if there is one figure. A channel that was never recorded is left out."""
    groups = group_traces(robot, recorded_traces(robot.spec, recording))
    return {heading: _figure(traces, recording, replays) for heading, traces in groups.items()}


def recorded_traces(spec: RobotSpec, recording: Recording) -> list[Trace]:
    def has(column: str) -> bool:
        return bool(np.isfinite(recording.column(column).astype(float)).any())

    by_source: dict[tuple[str | None, str], Trace] = {}
    for sensor in (each for each in spec.sensors if has(f"value.{each.name}")):
        joint = None if sensor.source else sensor.name
        trace = by_source.setdefault((joint, sensor.source or ""), Trace(sensor.name, sensor.unit, joint))
        trace.sensors.append(sensor)
        if sensor.source and len(trace.sensors) > 1:
            trace.name = sensor.source
    traces = list(by_source.values())
    for actuator in (each for each in spec.actuators if has(f"applied.{each.name}")):
        reading = by_source.get((actuator.sensor, ""))
        if actuator.mode == "position" and reading and not reading.actuator:
            reading.actuator = actuator
        else:
            traces.append(Trace(f"{actuator.name}: command", actuator.unit, actuator.sensor, actuator=actuator))
    return traces


def group_traces(robot: Robot, traces: list[Trace]) -> dict[str, list[Trace]]:
    if len(traces) <= MOST_UNGROUPED:
        return {"": traces} if traces else {}
    limbs = _limbs(Model.load(robot)) if robot.has_model else {}
    groups = defaultdict(list)
    for trace in traces:
        if trace.joint or trace.actuator:
            other = "Other joints" if limbs else "Joints"
            groups[limbs.get(trace.joint or trace.name.rpartition(":")[0], other)].append(trace)
        else:
            groups["Other sensors"].append(trace)
    return dict(groups) if len(groups) > 1 else {"": traces}


def _limbs(model: Model) -> dict[str, str]:
    """A heading for each joint of a limb, which is a chain of two joints or more that does not branch.

    A servo's name gives its joint's heading too, since a joint with no encoder has no other in the robot file.
    """
    mj = model.mj
    joints = np.flatnonzero(mj.jnt_type != int(mujoco.mjtJoint.mjJNT_FREE)).tolist()
    parents = {joint: int(mj.dof_jntid[dof]) for joint in joints if (dof := mj.dof_parentid[mj.jnt_dofadr[joint]]) >= 0}
    children = Counter(parents.values())
    chains: dict[int, list[str]] = {}
    for joint in joints:  # MuJoCo lists a parent before its children.
        parent = parents.get(joint, -1)
        chains[joint] = chains[parent] if parent in chains and children[parent] == 1 else []
        chains[joint].append(mj.joint(joint).name)
    headings = {joint: f"From {chain[0]} to {chain[-1]}" for joint, chain in chains.items() if len(chain) > 1}
    servos = zip(model.servo_actuators(), model.servo_joints(), strict=True)
    by_servo = {mj.actuator(servo).name: headings[joint] for servo, joint in servos if joint in headings}
    return by_servo | {mj.joint(joint).name: heading for joint, heading in headings.items()}


def _figure(traces: list[Trace], recording: Recording, replays: dict[str, Replayed]) -> str:
    figure, axes = panels(len(traces), 1, 1.3)
    shared: dict[str, Any] = {}
    for panel, trace in zip(axes, traces, strict=True):
        shared |= _draw(panel, trace, recording, replays)
        unit = "" if trace.unit == "1" else f", {trace.unit}"
        panel.set_title(literal(trace.name + unit), fontsize=9, loc="left")
    if shared:
        figure.legend(shared.values(), shared, fontsize=8, ncols=len(shared), loc="outside upper right", frameon=False)
    axes[-1].set_xlabel("seconds", fontsize=9)
    return png(figure)


def _draw(panel: Any, trace: Trace, recording: Recording, replays: dict[str, Replayed]) -> dict[str, Any]:
    """Returns its lines for the figure's legend, by label. A sensor with several axes has a legend of its own."""
    times = recording.column("time_s").astype(float)
    start_s, lines = times[0], {}

    def plot(column: str, colour: str, width: float, **options: Any) -> Any:
        values = recording.column(column).astype(float)
        return panel.plot(times - start_s, values, colour, linewidth=width, **options)[0]

    if actuator := trace.actuator:
        # A servo's action is a speed or an offset, and its command a goal, so they cannot share an axis.
        for kind in ["applied"] if actuator.mode == "position" else ["proposed", "applied"]:
            lines[f"{kind} command"] = plot(f"{kind}.{actuator.name}", COMMAND_COLOURS[kind], 0.9)
    for index, sensor in enumerate(trace.sensors):
        if len(trace.sensors) > 1:
            plot(f"value.{sensor.name}", AXIS_COLOURS[index % len(AXIS_COLOURS)], 1.3, label=literal(sensor.name))
        else:
            lines["robot"] = plot(f"value.{sensor.name}", "k", 1.3)
        for label, replayed in replays.items():
            if sensor.name in replayed.values:
                simulated = replayed.times - start_s, replayed.values[sensor.name]
                (lines[label],) = panel.plot(*simulated, REPLAY_COLOURS[label], linewidth=0.8)
    if len(trace.sensors) > 1:
        panel.legend(fontsize=7, ncols=len(trace.sensors), loc="lower right", bbox_to_anchor=(1, 0.9), frameon=False)
    return lines
