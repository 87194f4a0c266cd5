"""Writes a walker's robot file and task. They are the duck's, with this robot's figures in place of the duck's own."""

import ast
import math
import re
import tomllib
from typing import Any

from servoloop.core.spec.episode import LONGEST_HISTORY
from servoloop.hardware.buses import bus_type
from servoloop.robots import BUNDLED
from servoloop.scaffold.inference.ranges import servo_range
from servoloop.scaffold.inference.robot import Entry
from servoloop.scaffold.inference.sensors import encoder
from servoloop.scaffold.joints import HINGE, joint_of
from servoloop.scaffold.notes import Notes
from servoloop.scaffold.templates import fill_template, quoted
from servoloop.scaffold.walking.gait import BIPED
from servoloop.scaffold.walking.walker_model import STANCE, WalkerModel, opposite

DUCK = BUNDLED["duck"]
HELD_OFFSET_RAD, HELD_OFFSET_M = 0.02, 0.001
SMOOTHING_MS = 40
LEAST_LEAD_RAD = 0.5
MARGIN_RAD = 0.02
FALLEN_SHARE = 0.6
"""Of the trunk's height when it stands."""
HOBBY_PULSE_US, HOBBY_HALF_TURN_RAD = [500, 2500], 1.571
ZERO_ERROR_RAD = 0.02

Table = tuple[str, str, Entry]
"""A header of the robot file, a comment to go above it, and its keys."""


def walker_files(name: str, walker: WalkerModel, bus: str | None, notes: Notes) -> dict[str, bytes]:
    """The contents of each file but the model's, by its name."""
    if bus is None:
        bus = "feetech"
        notes.add("the bus is taken to be feetech, with ids in the model's order. --bus chooses another.")
    has_feedback = bus_type(bus).has_servos
    if not has_feedback:
        notes.add('the servos are taken to be hobby servos that report nothing. Check each "pulse" in robot.toml.')
    notes.add("before the real robot can walk, fill in imu.py.")
    duck = tomllib.loads((DUCK / "robot.toml").read_text("utf-8"))
    tables = _robot_tables(walker, bus, duck, has_feedback)
    return {
        "robot.toml": fill_template("walking/robot.toml", name=name, top={"rate_hz": duck["rate_hz"]}, tables=tables),
        "task.py": _task(walker, has_feedback).encode(),
        "imu.py": fill_template("walking/imu.py", imu_rate_hz=duck["devices"]["imu"]["rate_hz"]),
    }


def _robot_tables(walker: WalkerModel, bus: str, duck: dict[str, Any], has_feedback: bool) -> list[Table]:
    model = walker.model
    bus_table: Entry = {"kind": bus, "baud": 1_000_000, "watchdog_ms": 100, "stop": "hold"}
    if has_feedback:
        bus_table["settings"] = {"acceleration": 0}
    servos = [_servo(walker, index, has_feedback) for index in range(model.nactuator)]
    sensors = [encoder(model.joint(each["name"]), each) for each in servos if has_feedback]
    sensors += [each for each in duck["sensors"] if each.get("device") == "imu"]
    cycle_ticks = min(round(duck["rate_hz"] / walker.gait.clock_hz), LONGEST_HISTORY)
    episode_comment = "Success is a matter of the whole episode's mean velocity. `history` is one cycle of the gait."
    servo_comment = "Servos. An action is a goal's offset from `pose`. Those outside the legs hardly move."
    return [
        ("[bus]", "", bus_table),
        ("[devices.imu]", "", duck["devices"]["imu"]),
        ("[episode]", episode_comment, duck["episode"] | {"history": cycle_ticks}),
        *(("[[sensors]]", "", each) for each in sensors),
        *(("[[actuators]]", "" if index else servo_comment, each) for index, each in enumerate(servos)),
        *_simulation_tables(walker, duck["simulation"], has_feedback),
        *_nested("train", duck["train"]),
        *_nested("finetune", duck["finetune"]),
    ]


def _servo(walker: WalkerModel, index: int, has_feedback: bool) -> Entry:
    joint = joint_of(walker.model, index)
    is_hinge = joint.type[0] == HINGE
    pose = (walker.legs | walker.held)[joint.name]
    low, high = servo_range(walker.model, index, about=pose)
    margin = min(MARGIN_RAD, (high - low) / 20)
    low, high = min(low + margin, pose), max(high - margin, pose)
    held_offset = HELD_OFFSET_RAD if is_hinge else HELD_OFFSET_M
    max_offset = walker.gait.max_offset if joint.name in walker.legs else held_offset
    entry: Entry = {"name": joint.name, "mode": "position", "unit": "rad" if is_hinge else "m"}
    if has_feedback:
        # A joint that stands still under its load must not look as if it had stalled.
        lead = max(LEAST_LEAD_RAD, max_offset, 3 * abs(walker.sag.get(joint.name, 0.0)))
        entry |= {"sensor": joint.name, "id": index + 1, "max_lead": lead}
    else:
        middle = 0.0 if abs(pose) + max_offset < HOBBY_HALF_TURN_RAD else round(pose, 2)
        ends = [middle - HOBBY_HALF_TURN_RAD, middle + HOBBY_HALF_TURN_RAD]
        low, high = max(low, ends[0]), min(high, ends[1])
        entry["pulse"] = {"us": HOBBY_PULSE_US, "at": ends}
    limits = {"min": low, "max": high, "pose": pose, "max_offset": max_offset, "smoothing_ms": SMOOTHING_MS}
    return (
        entry | {key: round(value, 3) for key, value in limits.items()} | {"max_speed": walker.max_speeds[joint.name]}
    )


def _simulation_tables(walker: WalkerModel, duck: dict[str, Any], has_feedback: bool) -> list[Table]:
    """The duck's, with its lengths and speeds scaled."""
    length = walker.gait.leg_m / BIPED.leg_m
    speed = math.sqrt(length)
    base = walker.base_joint
    height = float(walker.model.key(STANCE).qpos[walker.model.joint(base).qposadr[0] + 2])
    (shove,) = duck["shoves"].values()
    simulation = {
        "keyframe": STANCE,
        "new_goal_every_s": duck["new_goal_every_s"],
        "shoves": {base: shove | {"speed": speed * shove["speed"]}},
    }
    start = {f"{base}.z": [height, height + 0.02 * walker.gait.leg_m]}
    start |= {f"{base}.{turn}": [-0.02, 0.02] for turn in ("roll", "pitch")}
    start_speed = {f"{base}.{axis}": [speed * end for end in duck["start_speed"][f"base.{axis}"]] for axis in "xy"}
    randomise = {key: value for key, value in duck["randomise"].items() if not isinstance(value, dict)}
    randomise["centre"] = {walker.trunk: length * max(duck["randomise"]["centre"].values())}
    tables: list[Table] = [
        ("[simulation]", "", simulation),
        ("[simulation.start]", "", start),
        ("[simulation.start_speed]", "", start_speed),
        ("[simulation.randomise]", "How much one healthy robot, or floor, differs from another.", randomise),
    ]
    if has_feedback:
        tables.append(("[simulation.randomise.zero_error]", "", dict.fromkeys(walker.legs, ZERO_ERROR_RAD)))
    if not walker.has_small_servos:
        comment = "Its motors are no hobby servos, so they are simulated as the model has them."
        tables.append(("[simulation.servos]", comment, {"kind": "ideal"}))
    return tables


def _nested(name: str, table: dict[str, Any]) -> list[Table]:
    own = {key: value for key, value in table.items() if not isinstance(value, dict)}
    inner = [each for key, value in table.items() if key not in own for each in _nested(f"{name}.{key}", value)]
    return [(f"[{name}]", "", own), *inner]


def _task(walker: WalkerModel, has_feedback: bool) -> str:
    gait = walker.gait
    feet = "".join(
        f"        Foot({quoted(foot.name)}, phase={foot.phase}, x={foot.x:.4f}, y={foot.y:.4f}),\n"
        for foot in walker.feet
    )
    arguments = {
        "stance": "LEGS",
        "other_poses": "HEAD",
        "feet": f"(\n{feet}    )",
        "clock_hz": f"{gait.clock_hz:.3g}",
        "step_height": f"{gait.step_height:.3g}",
        "top_speeds": f"({', '.join(f'{each:.2g}' for each in gait.top_speeds)})",
    }
    arguments |= {"sag": _as_dict(_rounded(walker.sag), "    ")} if has_feedback else {"has_feedback": "False"}
    mirror = None
    if walker.mirror is not None:
        images = {name: image for name, image in walker.mirror.items() if name <= image.removeprefix("-")}
        pairs = {foot.name: opposite(foot.name) for foot in walker.feet if "left" in foot.name}
        mirror = _as_call("WALKER.mirror", {"joints": _as_dict(images, "    "), "feet": _as_dict(pairs, "    ")})
    values = {
        "LEGS": _as_dict(_rounded(walker.legs)),
        "HEAD": _as_dict(_rounded(walker.held)),
        "WALKER": _as_call("Walker", arguments),
        "WITHIN_M_S, WITHIN_RAD_S": ", ".join(f"{each:.2g}" for each in gait.within),
        "FALLEN_HEIGHT": f"{walker.trunk_height - (1 - FALLEN_SHARE) * min(walker.trunk_height, gait.leg_m):.3g}",
        "AIM": "(1.0, 1.0, 1.0)",
        "MAX_OFFSET": f"{round(gait.max_offset, 3)}",
        "MIRROR": mirror,
    }
    source = re.sub(r"\bduck\b", "robot", (DUCK / "task.py").read_text("utf-8"))
    return _with_values(source, values)


def _with_values(source: str, values: dict[str, str | None]) -> str:
    """Python source with other values in these top-level assignments. None removes one."""
    lines = source.splitlines(keepends=True)
    for node in reversed(ast.parse(source).body):
        name = ast.unparse(node.targets[0]).strip("()") if isinstance(node, ast.Assign) else None
        if name in values:
            lines[node.lineno - 1 : node.end_lineno] = [f"{name} = {values[name]}\n"] * (values[name] is not None)
    return "".join(lines)


def _rounded(angles: dict[str, float]) -> dict[str, float]:
    return {name: round(angle, 3) + 0.0 for name, angle in angles.items()}  # Adding zero turns -0.0 into 0.0.


def _as_dict(items: dict[str, Any], indent: str = "") -> str:
    rows = "".join(f"{indent}    {quoted(key)}: {quoted(value)},\n" for key, value in items.items())
    return f"{{\n{rows}{indent}}}" if items else "{}"


def _as_call(function: str, arguments: dict[str, str]) -> str:
    rows = "".join(f"    {key}={value},\n" for key, value in arguments.items())
    return f"{function}(\n{rows})"
