import re
import shlex
import shutil
import struct
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.formats.policy.file import Policy
from servoloop.sim.envs.robot_batch import RobotBatch
from tests.support.commands import ROOT, edit
from tests.support.rigs import Bench

ASSETS = Path(gymnasium.__file__).parent / "envs/mujoco/assets"
INERTIAL = """<inertial><origin xyz="0 0 0.05"/><mass value="0.1"/>
    <inertia ixx="1e-4" iyy="1e-4" izz="1e-5" ixy="0" ixz="0" iyz="0"/></inertial>"""
URDF = f"""<robot name="arm">
  <link name="base"/>
  <link name="carriage">{INERTIAL}
    <collision><geometry><mesh filename="package://arm/meshes/part.stl"/></geometry></collision></link>
  <link name="boom">{INERTIAL}
    <collision><geometry><mesh filename="package://arm/meshes/lost.stl"/></geometry></collision></link>
  <link name="flap">{INERTIAL}</link>
  <joint name="rail" type="prismatic"><parent link="base"/><child link="carriage"/><axis xyz="1 0 0"/>
    <limit lower="-0.2" upper="0.2" effort="10" velocity="1"/></joint>
  <joint name='lift "é" {{{{1}}}}' type="revolute"><parent link="carriage"/><child link="boom"/><axis xyz="0 1 0"/>
    <limit lower="-1" upper="1" effort="2" velocity="1"/></joint>
  <joint name="loose" type="continuous"><parent link="boom"/><child link="flap"/><origin xyz="0 0 0.1"/></joint>
</robot>"""
LIFT = 'lift "é" {{1}}'


@pytest.fixture
def urdf():
    corners = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]) / 50
    faces = [
        bytes(12) + corners[list(face)].tobytes() + bytes(2) for face in [(0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3)]
    ]
    for folder in ("meshes", "urdf"):
        Path("my files é/arm", folder).mkdir(parents=True)
    Path("my files é/arm/meshes/part.stl").write_bytes(bytes(80) + struct.pack("<I", 4) + b"".join(faces))
    path = Path("my files é/arm/urdf/arm.urdf")
    path.write_text(URDF)
    return path


def assert_works(folder):
    """With no edits: it checks, trains, and plays a whole episode on the emulator."""
    assert workflows.check(folder)["problems"] == []
    Path("quick.toml").write_text("eval_episodes = 2")
    policy = Policy.load(Path(workflows.train(folder, steps=32, config="quick.toml")["policy"]))
    assert Bench(Robot.load(Path(folder))).episode(policy.act) is not None


@pytest.mark.parametrize("name", ["inverted_pendulum", "inverted_double_pendulum", "reacher", "pusher_v5"])
def test_gymnasiums_fixed_base_models_work_unedited(name):
    workflows.init("robot", model=ASSETS / f"{name}.xml")
    assert_works("robot")
    sensors = Robot.load(Path("robot")).spec.sensor_names
    assert not [each for each in sensors if each.startswith(("target", "obj", "goal"))]


@pytest.mark.parametrize(("bus", "sensors"), [(None, ("rail", LIFT)), ("link", ("rail", LIFT, "loose"))])
def test_a_urdf_gets_actuators_and_its_meshes_are_found_or_dropped(urdf, bus, sensors):
    notes = workflows.init("my robot é", model=urdf, bus=bus)["notes"]
    shutil.rmtree("my files é")
    spec = Robot.load(Path("my robot é")).spec
    assert (spec.sensor_names, spec.actuator_names) == (sensors, ("rail", LIFT))
    assert spec.sensors[0].unit == "m"
    assert "dropped 1 meshes" in notes[0]
    assert mujoco.MjModel.from_xml_path("my robot é/model.xml").body("boom").mass == 0.1
    assert [path.name for path in Path("my robot é/assets").iterdir()] == ["part.stl"]
    assert_works("my robot é")


def test_a_gimbal_with_an_overlapping_base_a_mimic_and_a_range_far_from_zero_works():
    box = '<collision><geometry><box size="0.1 0.1 0.1"/></geometry></collision>'
    links = "".join(f'<link name="{name}">{INERTIAL}{box * (name in "ab")}</link>' for name in "abcd")
    joints = "".join(
        f'<joint name="{name}" type="revolute"><parent link="{parent}"/><child link="{child}"/><axis xyz="0 0 1"/>'
        f'<limit lower="{low}" upper="{high}" effort="2" velocity="1"/>{more}</joint>'
        for name, parent, child, low, high, more in [
            ("yaw", "a", "b", 3.3, 5.2, ""),
            ("wrist.roll", "b", "c", -1, 1, ""),
            ("twin", "b", "d", -1, 1, '<mimic joint="wrist.roll"/>'),
        ]
    )
    Path("gimbal.urdf").write_text(f'<robot name="gimbal">{links}{joints}</robot>')
    assert "left passive: twin" in " ".join(workflows.init("robot", model="gimbal.urdf")["notes"])
    assert Robot.load(Path("robot")).spec.actuator_names == ("yaw", "wrist.roll")
    assert_works("robot")


@pytest.mark.parametrize("actuator", ['position gear="2"', 'position gear="-1"', 'intvelocity actrange="-1 1"'])
def test_a_geared_or_filtered_servo_goes_to_its_goal(actuator):
    body = '<body><joint name="j" range="-60 60" damping="1"/><geom size="0.1"/></body>'
    Path("m.xml").write_text(
        f'<mujoco><worldbody>{body}</worldbody><actuator><{actuator} joint="j" kp="20"/></actuator></mujoco>'
    )
    workflows.init("robot", model="m.xml")
    env = RobotBatch(Robot.load(Path("robot")), 1, seed=0)
    for tick in range(80):
        env.step(np.full((1, 1), float(tick < 30)))
    assert env.stepper.history.command("j") > 0.5
    assert env.stepper.history.value("j") == pytest.approx(env.stepper.history.command("j"), abs=0.01)


def test_a_model_outside_its_folder_is_refused_before_training(folder):
    (folder / "model.xml").rename("outside.xml")
    edit(folder / "robot.toml", '"model.xml"', '"../outside.xml"')
    with pytest.raises(InputError, match="files from outside"):
        workflows.train(folder)


def test_a_bom_and_crlf_give_the_same_folder(urdf):
    workflows.init("clean/robot", model=urdf)
    urdf.write_text(URDF, encoding="utf-8-sig", newline="\r\n")
    workflows.init("saved/robot", model=urdf)
    for name in ("robot.toml", "task.py", "model.xml"):
        assert Path("clean/robot", name).read_text() == Path("saved/robot", name).read_text()


def test_includes_are_folded_in_and_a_backward_motor_is_turned_round():
    Path("part.xml").write_text(
        '<mujoco><body><joint/><geom size="0.1"/></body></mujoco>'.replace("<joint", '<joint name="j"')
    )
    Path("main.xml").write_text(
        '<mujoco><worldbody><include file="part.xml"/></worldbody>'
        '<actuator><motor joint="j" gear="-2"/></actuator></mujoco>'
    )
    assert "turned round" in workflows.init("robot", model="main.xml")["notes"][0]
    Path("part.xml").unlink()
    assert workflows.check("robot") == {"sensors": ["j"], "actuators": ["j"], "problems": []}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<mujoco>\n<worldbody>\n</mujoco>", "line 3"),
        ('<mujoco>\n<worldbody>\n<geom sise="1"/></worldbody></mujoco>', "line 3"),
        ("<html/>", "neither MJCF nor URDF"),
        ('<mujoco><worldbody><geom size="1"/></worldbody></mujoco>', "nothing to drive"),
        (f"<mujoco><worldbody>{'<body><joint/></body>' * 201}</worldbody></mujoco>", "limit of 200 joints"),
        ("<mujoco>" + " " * 20_000_000, "limit of 20,000,000 bytes"),
        (
            '<mujoco><asset><mesh file="a.stl"/></asset><worldbody><body name="b"><joint/><geom type="mesh" mesh="a"/>'
            "</body></worldbody></mujoco>",
            "takes its mass from it",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_model_is_refused_and_leaves_no_folder(text, words):
    Path("model.xml").write_text(text)
    with pytest.raises(InputError, match=rf"model\.xml.*{words}"):
        workflows.init("robot", model="model.xml")
    assert not Path("robot").exists()


@pytest.mark.parametrize("name", ["furuta", "so101"])
def test_like_copies_a_bundled_robot_which_passes_its_check(name):
    workflows.init("mine", like=name)
    assert workflows.check("mine")["problems"] == []
    with pytest.raises(InputError, match="already exists"):
        workflows.init("mine", like=name)


def test_a_copy_of_furuta_does_not_take_its_task_to_be_alike_on_both_sides():
    workflows.init("mine", like="furuta")
    assert Robot.load(Path("mine")).spec.train["sac"]["mirror"] is False


@pytest.mark.parametrize(
    ("like", "file", "old", "new", "words"),
    [
        ("furuta", "model.xml", 'joint name="pendulum"', 'joint name="pendulm"', 'no joint "pendulum". Did you mean'),
        (
            "furuta",
            "robot.toml",
            'unit = "rad"\ncounts_per_turn = 2048',
            'unit = "m"\nper_count = 1',
            'Set "unit" to "rad"',
        ),
        (
            "furuta",
            "robot.toml",
            "stops = [-2.7, 2.7]",
            "stops = [-2.7, 3]",
            'allows 3, .* stops at 2.7. Lower "travel.stops"',
        ),
        ("so101", "robot.toml", "max = 1.59", "max = 2.1", '"elbow_flex" allows 2.1, .* stops at 1.69. Lower "max"'),
        ("furuta", "robot.toml", "baud = 1_000_000", "baud = 9600", '"rate_hz" is 50, .* 22 Hz at most'),
        ("furuta", "robot.toml", "tau = 0.1", "taw = 0.1", r'\[train.sac\]: unknown key "taw"'),
        ("furuta", "model.xml", 'gainprm="0.005"', 'gainprm="1e12"', "diverged.*Lower the timestep"),
        ("furuta", "model.xml", 'gainprm="0.005"', 'gainprm="-0.005"', "lowers its reading"),
        ("furuta", "task.py", "up**3 * centred * slow * smooth", "0 * up + 1", "`reward` is always 1"),
        ("furuta", "task.py", "up**3 * centred", "np.log(up > 1e-3) * centred", "`reward` returned NaN or infinity"),
        ("furuta", "robot.toml", 'kind = "link"', 'kind = "lnk"', 'Did you mean "link"'),
        ("furuta", "robot.toml", "arm = [-0.3, 0.3]", "arm = [0, 30]", '"simulation.start" allows 30'),
        ("furuta", "model.xml", 'damping="2.7e-4"', 'damping="99"', "hardly moves its joint"),
        ("furuta", "task.py", '"pendulum_cos": "1"', '"pendulum_cos": 1', "both in quotes"),
        ("furuta", "task.py", "swing < 0.2", "swing < 0", "`ready` is never true"),
        ("so101", "task.py", "np.sin(bearing), height]", "np.sin(bearing)]", "`draw_goals` returned the shape"),
        ("furuta", "task.py", "> ARM_RANGE", ">= 0", "`ended` is true at the start"),
    ],
)
def test_check_gives_the_file_the_key_and_the_fix(like, file, old, new, words):
    workflows.init("mine", like=like)
    edit(Path("mine", file), old, new)
    with pytest.raises(InputError, match=words) as raised:
        workflows.check("mine")
    assert len(raised.value.result["problems"]) == 1
    assert re.search(r"\w\.(toml|xml|py)", str(raised.value))


def follow_the_guide(cli, until):
    """Do what the page says, up to the command that begins with `until`."""
    shutil.copytree(ROOT / "examples", "examples")
    page = (ROOT / "docs/guides/your-own-robot.md").read_text()
    blocks = re.findall(r"(?:`(\S+)` with:\n\n)?```(\w+)\n(.*?)```", page, re.S)
    for file, language, text in blocks:
        for line in re.findall(r"^\$ (.*)", text, re.M) if language == "console" else ():
            if line.startswith(until):
                return
            assert cli.run(*shlex.split(line)[1:]).code == 0
        if file:
            Path(file).write_text(text)


def test_the_guides_balancer_stands(cli):
    follow_the_guide(cli, until="servoloop deploy")
    bench, policy = Bench(Robot.load(Path("balancer"))), Policy.load(Path("runs/balancer/policy.onnx"))
    assert [bench.episode(policy.act).success for _ in range(3)] == [True] * 3
    assert not bench.episode(lambda obs: np.full((1, 2), 0.5)).success


def test_a_sensor_has_its_noise_bias_and_delay(folder):
    edit(folder / "model.xml", "</mujoco>", '<sensor><jointvel name="speed" joint="arm"/></sensor></mujoco>')
    extras = {"clean": "", "late": "delay_ms = 40", "noisy": "noise = 0.5", "biased": "bias = 0.3"}
    with (folder / "robot.toml").open("a") as file:
        for name, extra in extras.items():
            file.write(
                f'\n[[sensors]]\nname = "{name}"\nsource = "speed"\nunit = "rad/s"\nper_count = 0.001\n{extra}\n'
            )
    env, seen = RobotBatch(Robot.load(folder), 100, seed=0), []
    for _ in range(8):
        env.step(np.ones((100, 1)))
        seen.append([env.stepper.history.value(name).copy() for name in extras])
    clean, late, noisy, biased = np.swapaxes(seen, 0, 1)
    np.testing.assert_allclose(clean[-1], env.plant.physics.batch.qvel[:, 0], atol=0.001)
    np.testing.assert_array_equal(late[2:], clean[:-2])
    assert (noisy - clean).std() == pytest.approx(0.5, rel=0.1)
    assert np.ptp(biased - clean, axis=0).max() < 0.002
    assert 0.28 < np.abs(biased - clean).max() <= 0.301
