"""The commands, as Python functions. Each takes its command's options and returns its JSON result.

They raise InputError, Fault or Interrupted from `servoloop.core.errors`, with the result so far as `.result`.
Each imports what it needs when it is called, so that `deploy` never loads torch and `--help` loads nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from servoloop.system.garbage import quick_imports
from servoloop.system.posix import require_posix

Result = dict[str, Any]
Out = Annotated[str | Path | None, "a new folder for the run (default: a fresh one under runs/)"]
Config = Annotated[str | Path | None, "a TOML file of settings"]
Ports = str | Sequence[str] | Mapping[str, str]
Port = Annotated[
    Ports, "a serial port, `emulator` or `emulator:PRESET`. Repeat it as NAME=PORT for each further device"
]
PolicyFile = Annotated[str | Path, "a policy file, such as RUN/policy.onnx"]
PolicyTarget = Annotated[str | Path | None, "the robot folder, if it cannot be found from the policy"]
Calibration = Annotated[str | Path | None, "a calibration file, from `calibrate`, LeRobot or a duck's own runtime"]
ENV_HELP = "a Gymnasium id, or MODULE:ID, MODULE:FUNCTION or FILE.py:FUNCTION for your own"
TARGET_HELP = f"a bundled robot, a robot folder or {ENV_HELP}"
TargetName = Annotated[str | Path | Callable[..., Any], TARGET_HELP]
EvalTarget = Annotated[
    str | Path | Callable[..., Any] | None, f"if it cannot be found from the policy: the robot folder or {ENV_HELP}"
]
Env = Annotated[
    str | Sequence[str] | Mapping[str, Any] | None, "KEY=VALUE: an argument of a Gymnasium environment. Repeat it"
]
RobotName = Annotated[str | Path, "a bundled robot or a robot folder"]
Via = Annotated[str | None, 'a command that reaches the robot\'s computer, such as "ssh pi@robot"']
Resume = Annotated[bool, "continue the run that --out names"]
Seed = Annotated[int | None, "the random seed (default: 0)"]
Device = Annotated[str | None, "where the networks learn: cpu (the default) or cuda"]
Goal = Annotated[str | Sequence[float] | None, "hold this goal in every episode, as in --goal=0.1,0,-0.5"]
LEADER_HELP = "a leader arm's serial port, `emulator` or `emulator:SCRIPT.py`"
Leader = Annotated[str | None, f"{LEADER_HELP}, with which a person may take over at any moment"]
LeaderCalibration = Annotated[str | Path | None, "the leader's calibration file (default: what its servos hold)"]
CubeSize = Annotated[float | None, "the side of the cube (default: 30)"]
Yes = Annotated[bool, "the robot is clear and at its start pose: arm without asking"]


def demo(
    *,
    out: Out = None,
    seed: Seed = None,
    threads: Annotated[int | None, "the most cores to learn on (default: 2)"] = None,
) -> Result:
    """Train the furuta pendulum, deploy it, see it fail on a worn rig, and fine-tune it there."""
    require_posix("`demo`")
    from servoloop.workflows.robot.demo import run_demo

    return run_demo(out, seed, threads)


def train(
    target: TargetName,
    /,
    *,
    algo: Annotated[
        str | None, "sac (the default), ppo (for discrete actions), reinforce, a2c, a3c, online, replay-ac or qprop"
    ] = None,
    config: Config = None,
    env: Env = None,
    seed: Seed = None,
    steps: Annotated[int | None, "stop after this many steps"] = None,
    seconds: Annotated[float | None, "stop after this much wall time, start-up aside"] = None,
    threads: Annotated[int | None, "the most cores to use (default: all for a robot, and 1 for a Gymnasium id)"] = None,
    device: Device = None,
    twin: Annotated[str | Path | None, "train about the robot that `identify` or `finetune` fitted in this run"] = None,
    data: Annotated[Sequence[str | Path], "runs with demonstrations or other recorded steps, to learn from too"] = (),
    tensorboard: Annotated[bool, "also write the metrics for TensorBoard, in RUN/tensorboard"] = False,
    out: Out = None,
    resume: Resume = False,
) -> Result:
    """Learn in simulation, and leave RUN/policy.onnx. With no budget, stop when success holds or learning ends."""
    with quick_imports():
        from servoloop.core.env_arguments import parse_env_flag
        from servoloop.workflows.simulation.train import run_train

    flags = {"algo": algo, "seed": seed, "steps": steps, "seconds": seconds, "threads": threads, "device": device}
    lists = {"data": [str(each) for each in data] or None, "env": parse_env_flag(env)}
    return run_train(target, config, flags | lists, out, resume, twin, tensorboard)


def sweep(
    target: TargetName,
    /,
    *,
    config: Annotated[str | Path | None, "a TOML file of seeds and settings"] = None,
    address: Annotated[str | None, "join the Ray cluster at HOST:PORT, or `auto` (default: train here)"] = None,
    threads: Annotated[int | None, "the most cores, on this computer (default: all)"] = None,
    out: Out = None,
    resume: Resume = False,
) -> Result:
    """Train many seeds and settings, stop the weak ones early, and leave the best policy and a report."""
    from servoloop.workflows.sweeping.sweep import run_sweep

    return run_sweep(target, config, address, threads, out, resume)


def export(
    run: Annotated[str | Path, "a run of train or finetune"], /, *, out: Annotated[str | Path, "a new .onnx file"]
) -> Result:
    """Write a run's best policy as an ONNX file, and verify it against torch."""
    with quick_imports():
        from servoloop.workflows.simulation.export import run_export

    return run_export(Path(run), Path(out))


def evaluate(
    policy: PolicyFile,
    /,
    *,
    episodes: Annotated[int | None, "how many (default: 100 for a robot, 10 for a Gymnasium id)"] = None,
    seed: Seed = None,
    view: Annotated[
        bool, "watch it in real time, push the robot and change its goal, until --episodes or the window ends"
    ] = False,
    gif: Annotated[str | Path | None, "also film one episode, into this new file"] = None,
    robustness: Annotated[bool, "also vary mass, friction, motor, delay and noise, and find the margins"] = False,
    value: Annotated[
        bool, "also fit the policy's V, by Monte Carlo and by bootstrapping, and report the errors"
    ] = False,
    gamma: Annotated[float | None, "the discount for --value (default: 0.99)"] = None,
    goal: Goal = None,
    target: EvalTarget = None,
    env: Env = None,
    twin: Annotated[str | Path | None, "score it on the robot that `identify` or `finetune` fitted in this run"] = None,
) -> Result:
    """Score a policy file in simulation."""
    from servoloop.core.env_arguments import parse_env_flag
    from servoloop.workflows.simulation.evaluate import run_eval

    return run_eval(
        Path(policy),
        {"episodes": episodes, "seed": seed, "robustness": robustness, "value": value, "gamma": gamma, "view": view},
        gif,
        target,
        goal,
        twin,
        parse_env_flag(env),
    )


def emulate(
    robot: RobotName,
    /,
    *,
    preset: Annotated[str | None, "a rig from the robot's presets.toml"] = None,
    damage: Annotated[float | None, "the share of frames to damage, each way"] = None,
    seed: Seed = None,
    leader: Annotated[str | None, "also serve a leader arm: `emulator`, or the SCRIPT.py that moves it"] = None,
    json: bool = False,
) -> Result:
    """Serve the robot's wire protocol on a pseudo-terminal until stopped, and print the port first."""
    require_posix("`emulate`")
    from servoloop.workflows.simulation.emulate import run_emulate

    run_emulate(robot, preset, damage, seed, leader, json)


def record(
    robot: RobotName,
    /,
    *,
    port: Port,
    leader: Annotated[str, LEADER_HELP],
    episodes: Annotated[
        int | None, "stop once this many are kept (default: when you press X, or 10 with no terminal)"
    ] = None,
    episode_seconds: Annotated[
        float | None, "the longest that an episode lasts (default: as in the robot file)"
    ] = None,
    seed: Annotated[int | None, "the random seed of the task's goals (default: a fresh one)"] = None,
    calibration: Calibration = None,
    leader_calibration: LeaderCalibration = None,
    yes: Yes = False,
    out: Out = None,
) -> Result:
    """Drive the robot from a leader arm, and record demonstrations."""
    require_posix("`record`")
    from servoloop.workflows.robot.record import run_record
    from servoloop.workflows.session.port import Connection

    connection = Connection(port, yes, calibration, None, str(leader), leader_calibration)
    return run_record(robot, connection, {"episodes": episodes, "episode_seconds": episode_seconds, "seed": seed}, out)


def deploy(
    policy: PolicyFile,
    /,
    *,
    port: Port,
    episodes: Annotated[int | None, "stop after this many (default: 10, unless --seconds is given)"] = None,
    seconds: Annotated[float | None, "stop acting after this long, and bring the robot to rest"] = None,
    goal: Goal = None,
    gamepad: Annotated[str | Path | None, "steer with this one (default: the first /dev/input/js*)"] = None,
    random_goals: Annotated[bool, "follow the goals that the task draws, where you would otherwise steer"] = False,
    learn: Annotated[bool, "keep learning, and adapt if the robot changes"] = False,
    leader: Leader = None,
    leader_calibration: LeaderCalibration = None,
    via: Via = None,
    view: Annotated[bool, "mirror the robot in MuJoCo's viewer"] = False,
    shadow: Annotated[bool, "read and infer, but never arm"] = False,
    rate: Annotated[float | None, "ticks a second, with --shadow only"] = None,
    calibration: Calibration = None,
    yes: Yes = False,
    target: PolicyTarget = None,
    out: Out = None,
) -> Result:
    """Run a policy on a robot in real time, and record every step."""
    require_posix("`deploy`")
    from servoloop.workflows.robot.deploy import run_deploy
    from servoloop.workflows.session.port import Connection

    flags = {"episodes": episodes, "seconds": seconds, "learn": learn, "shadow": shadow, "rate": rate, "view": view}
    steering = {"gamepad": None if gamepad is None else str(gamepad), "random_goals": random_goals}
    connection = Connection(port, yes, calibration, via, leader and str(leader), leader_calibration)
    return run_deploy(Path(policy), connection, flags | steering, target, out, goal)


def finetune(
    run: Annotated[str | Path, "a run of train or finetune to start from, or a robot, to learn from scratch"],
    /,
    *,
    port: Port,
    algo: Annotated[str | None, "sac (the default), or online, which keeps no replay"] = None,
    robot_seconds: Annotated[float | None, "the cap on all time spent armed (default: 360)"] = None,
    data: Annotated[Sequence[str | Path], "earlier runs on this robot, whose steps are learned from too"] = (),
    target: Annotated[str | Path | None, "a robot folder, with an edited reward, in place of the run's copy"] = None,
    leader: Leader = None,
    leader_calibration: LeaderCalibration = None,
    via: Via = None,
    config: Config = None,
    seed: Seed = None,
    threads: Annotated[int | None, "the most cores to learn on (default: all with a twin, and else 1)"] = None,
    device: Device = None,
    calibration: Calibration = None,
    yes: Yes = False,
    out: Out = None,
    resume: Resume = False,
) -> Result:
    """Go on learning on the robot, and leave the best policy as policy.onnx in a new run."""
    require_posix("`finetune`")
    from servoloop.core.validation import user_layers
    from servoloop.workflows.robot.finetune import run_finetune
    from servoloop.workflows.robot.finetune_inputs import check_inputs
    from servoloop.workflows.session.port import Connection

    flags = {"algo": algo, "robot_seconds": robot_seconds, "seed": seed, "threads": threads, "device": device}
    layers = user_layers(config, flags | {"data": [str(each) for each in data] or None})
    connection = Connection(port, yes, calibration, via, leader and str(leader), leader_calibration)
    return run_finetune(check_inputs(run, layers, target, out, resume), connection)


def import_(
    robot: RobotName,
    /,
    *sources: Annotated[str | Path, "CSV files, each of one episode, or folders of LeRobot datasets"],
    calibration: Annotated[str | Path | None, "the calibration file of the arm that recorded a LeRobot dataset"] = None,
    units: Annotated[
        str | None, "a dataset's: normalised, degrees or si (default: worked out from its numbers)"
    ] = None,
    episodes: Annotated[str | None, "only these of a dataset's episodes, as in 0-5,8"] = None,
    out: Out = None,
) -> Result:
    """Make a run of outside recordings, for `identify`, `report` and --data."""
    from servoloop.workflows.records.importing import run_import

    return run_import(robot, sources, calibration, units, episodes, out)


def log(
    run: Annotated[str | Path, "a run of deploy or finetune"],
    /,
    *,
    csv: Annotated[str | Path | None, "also write every step into this new file"] = None,
    minari: Annotated[str | None, "also write the episodes as a Minari dataset with this new id"] = None,
    lerobot: Annotated[str | Path | None, "also write the episodes as a LeRobot dataset, in this new folder"] = None,
    calibration: Annotated[str | Path | None, "LeRobot's calibration file, to write that dataset in its units"] = None,
    units: Annotated[
        str | None, "of that dataset: si, or with --calibration degrees (the default) or normalised"
    ] = None,
) -> Result:
    """Summarise or convert a run's recorded steps, resets included."""
    from servoloop.workflows.records.log import run_log

    return run_log(Path(run), csv, minari, lerobot, calibration, units)


def identify(
    run: Annotated[str | Path, "a run with recorded steps"],
    /,
    *,
    test: Annotated[str | Path | None, "another run of the same robot, on which to score the twin"] = None,
    csv: Annotated[str | Path | None, "write the twin's simulation of each of that run's episodes to this file"] = None,
) -> Result:
    """Fit the simulator to a run's recorded steps, and leave the fit as RUN/identified.json."""
    from servoloop.workflows.records.identify import run_identify

    return run_identify(Path(run), test, csv)


def doctor(
    robot: RobotName,
    /,
    *,
    port: Annotated[Ports | None, "as for deploy (default: look at each USB serial port)"] = None,
    calibration: Calibration = None,
) -> Result:
    """Find the robot, measure its link, and name the fix for each problem. Nothing moves."""
    require_posix("`doctor`")
    from servoloop.workflows.robot.doctor import run_doctor

    return run_doctor(robot, port, calibration)


def calibrate(
    robot: RobotName,
    /,
    *,
    port: Port,
    out: Annotated[str | Path | None, "the new calibration file (default: calibration.json)"] = None,
    yes: Yes = False,
) -> Result:
    """Guide the user through ids, zeros, signs and ranges, and write a calibration file."""
    require_posix("`calibrate`")
    from servoloop.workflows.robot.calibrate import run_calibrate

    return run_calibrate(robot, port, out, yes)


def tags(*, out: Annotated[str | Path, "a new .pdf file"], cube_mm: CubeSize = None) -> Result:
    """Write the sheet of tags to print and fold around a cube, so that a webcam can track it."""
    from servoloop.workflows.robot.tags import run_tags

    return run_tags(Path(out), cube_mm)


def calibrate_camera(
    robot: RobotName,
    /,
    *,
    port: Annotated[Ports, "the arm's serial port"],
    calibration: Calibration = None,
    camera: Annotated[str | int | None, "the webcam's number or path (default: 0)"] = None,
    resolution: Annotated[str | None, "of its pictures (default: 640x480)"] = None,
    cube_mm: CubeSize = None,
    intrinsics: Annotated[
        str | Sequence[float] | None, "FX,FY,CX,CY and any of K1,K2,P1,P2,K3, as in OpenCV (default: measure them)"
    ] = None,
) -> Result:
    """Find where the webcam stands, while you lead the limp arm about with the tagged cube in its jaws."""
    require_posix("`calibrate-camera`")
    from servoloop.workflows.robot.calibrate_camera import run_calibrate_camera

    return run_calibrate_camera(robot, port, calibration, camera, resolution, cube_mm, intrinsics)


def init(
    folder: Annotated[str | Path, "the new robot folder"],
    /,
    *,
    model: Annotated[str | Path | None, "an MJCF or URDF file"] = None,
    bus: Annotated[str | None, "link, feetech or dynamixel (default: feetech for servo arms, else link)"] = None,
    like: Annotated[str | Path | None, "copy this robot instead"] = None,
    floating: Annotated[bool, "give the model a free base and a floor"] = False,
    task: Annotated[str | None, "walk, for a legged robot (default: a starter task that moves each joint)"] = None,
) -> Result:
    """Start a robot folder, from a model or from another robot."""
    from servoloop.workflows.simulation.init import run_init

    return run_init(Path(folder), model, bus, like, floating, task)


def check(robot: RobotName, /) -> Result:
    """Find the mistakes in a robot folder, with no hardware."""
    from servoloop.workflows.simulation.check import run_check

    return run_check(robot)


def report(
    *runs: Annotated[str | Path, "one run or several"], out: Annotated[str | Path, "a new .html file"]
) -> Result:
    """Write one offline HTML page about some runs."""
    from servoloop.workflows.records.report import run_report

    return run_report(runs, Path(out))


def agent() -> Result:
    """The robot's end of --via, which starts it. It speaks on its standard streams."""
    require_posix("`agent`")
    from servoloop.workflows.robot.agent import run_agent

    return run_agent()
