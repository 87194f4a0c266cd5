"""`init` writes the kinematic chain to each tip that a task can work out from its encoders."""

import re
import runpy
from pathlib import Path

import mujoco
import numpy as np
import pytest

from servoloop import workflows
from servoloop.core.robot import Robot
from servoloop.robots import BUNDLED
from servoloop.sim.envs.robot_batch import RobotBatch
from tests.support.commands import ROOT
from tests.support.mechanisms import assert_moves_as_the_model, random_mechanism

BALL = '<geom size="0.02" pos="0.1 0 0" contype="0"/>'


def chains_of(text, file="model.xml", bus=None):
    Path(file).write_text(text)
    workflows.init("robot", model=file, bus=bus)
    return runpy.run_path("robot/chains.py")["CHAINS"]


def mjcf(bodies, driven):
    motors = "".join(f'<motor joint="{name}"/>' for name in driven)
    return f"<mujoco><worldbody>{bodies}</worldbody><actuator>{motors}</actuator></mujoco>"


@pytest.mark.parametrize("seed", range(8))
def test_a_chain_moves_as_the_model_with_rotated_bodies_and_joints_that_have_a_pos_and_a_ref(seed):
    rng = np.random.default_rng(seed)
    spec = random_mechanism(rng, bodies=seed + 1)
    spec.compile()
    chain = chains_of(spec.to_xml())["tip"]
    model = mujoco.MjModel.from_xml_path("model.xml")
    assert_moves_as_the_model(chain, model, "tip", rng.uniform(-3, 3, (9, model.njnt)), atol=5e-6)


@pytest.mark.parametrize(
    ("bus", "expected"),
    [
        ("link", {"mark": ("a",), "left": ("a", "b"), "right": ("a", "passive")}),
        ("feetech", {"mark": ("a",), "left": ("a", "b")}),
    ],
)
def test_only_tips_whose_joints_all_have_encoders_get_a_chain(bus, expected):
    bodies = f"""<site name="fixed"/><body name="loose"><joint name="unseen"/>{BALL}</body>
        <body><joint name="a"/>{BALL}<site name="mark"/>
          <body name="left"><joint name="b"/>{BALL}</body>
          <body name="right"><joint name="passive"/>{BALL}</body>
          <body name="swivel"><joint type="ball"/>{BALL}</body></body>"""
    chains = chains_of(mjcf(bodies, "ab"), bus=bus)
    assert {name: chain.names for name, chain in chains.items()} == expected
    np.testing.assert_allclose(chains["left"].forward([[0, np.pi / 2]]).tip, [[0, 0.1, 0]], atol=1e-9)


def test_a_robot_with_a_free_base_gets_no_chains():
    workflows.init("robot", model=ROOT / "examples/balancer.xml")
    assert sorted(path.name for path in Path("robot").iterdir()) == ["model.xml", "robot.toml", "task.py"]
    assert "chains" not in Path("robot/task.py").read_text()


def test_a_urdfs_tool_frame_is_a_tip_even_if_it_holds_all_the_mass():
    inertial = '<inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial>'
    urdf = f"""<robot name="arm"><link name="base"/><link name="boom"/><link name="flange"/>
      <link name="tool">{inertial}</link>
      <joint name="pan" type="continuous"><parent link="base"/><child link="boom"/><axis xyz="0 0 1"/></joint>
      <joint name="bolt" type="fixed"><parent link="boom"/><child link="flange"/><origin xyz="0.2 0 0"/></joint>
      <joint name="clamp" type="fixed"><parent link="flange"/><child link="tool"/><origin xyz="0 0 0.1"/></joint>
    </robot>"""
    chain = chains_of(urdf, file="arm.urdf")["tool"]
    np.testing.assert_allclose(chain.forward([[np.pi / 2]]).tip, [[0, 0.2, 0.1]], atol=1e-9)


def test_names_stay_text_and_a_body_named_like_a_site_keeps_its_chain():
    name = 'é """ {{1}} \\n\n# )'
    written = name.replace('"', "&quot;").replace("\n", "&#10;")
    bodies = f"""<body><joint name="it's &quot;j&quot;"/>{BALL}<site name="{written}"/>
        <body name="{written}" pos="0 0 1"/></body>"""
    chains = chains_of(mjcf(bodies, ["it's &quot;j&quot;"]))
    assert list(chains) == [name, f"{name}_body"]
    assert chains[name].names == ('it\'s "j"',)


def test_the_manuals_example_turns_joint_goals_into_points():
    workflows.init("arm", model=BUNDLED["so101"] / "model.xml")
    (example,) = re.findall(r"```python\n(from chains.*?)```", (ROOT / "docs/reference/tasks.md").read_text(), re.S)
    with Path("arm/task.py").open("a") as task:
        task.write(example)
    robot = Robot.load(Path("arm"))
    history = RobotBatch(robot, 1, seed=0).stepper.history
    model = mujoco.MjModel.from_xml_path("arm/model.xml")
    data = mujoco.MjData(model)
    data.qpos[:] = history.values[0, -1]
    mujoco.mj_kinematics(model, data)
    for miss, on_target in ((0.019, True), (0.021, False)):
        history.goal[:] = data.site("tip").xpos + np.array([0, miss, 0])
        np.testing.assert_allclose(robot.task.observe(history)[0, -3:], [0, 10 * miss, 0], atol=1e-5)
        assert robot.task.on_target(history).tolist() == [on_target]
