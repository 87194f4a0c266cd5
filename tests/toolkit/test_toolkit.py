import subprocess
import sys

import mujoco
import numpy as np
import pytest

from servoloop.core.history import History, Snapshot
from servoloop.toolkit import Hinge, KinematicChain, Slide, read_commands, read_speeds, read_values, wrap_angle
from tests.support.commands import ROOT
from tests.support.mechanisms import assert_moves_as_the_model

Z = (0, 0, 1)


@pytest.fixture
def h():
    """Two robots, three ticks half a second apart, three sensors and two actuators."""
    values = np.arange(18.0).reshape(2, 3, 3) ** 2
    commands = -np.arange(12.0).reshape(2, 3, 2)
    times = np.tile([0, 0.5, 1], (2, 1))
    return Snapshot.of(History(("a", "b", "c"), ("x", "y"), times, values, commands, np.zeros((2, 0))))


def test_several_readings_come_in_the_order_asked_for(h):
    assert read_values(h, ["c", "a"]).tolist() == [[64, 36], [289, 225]]
    assert read_values(h, {"b": "rad"}, ago=2).tolist() == [[1], [100]]
    assert read_speeds(h, ["c", "a"], ago=1).tolist() == [[42, 18], [150, 126]]
    assert read_commands(h, ("y", "x"), ago=1).tolist() == [[-3, -2], [-9, -8]]
    assert read_speeds(h, []).shape == (2, 0)


def test_changing_a_result_in_place_changes_no_other(h):
    read_values(h, ["a"])[:] = 0
    assert read_values(h, ["a"]).tolist() == [[36], [225]]
    pose = KinematicChain([Hinge("a", offset=(0, 0, 3), axis=Z)], tip=(2, 0, 0)).forward([[0.0]])
    for array in (pose.tip, pose.joints, pose.jacobian()):
        array[:] = 9
    assert (pose.tip.tolist(), pose.joints.tolist()) == ([[2, 0, 3]], [[[0, 0, 3]]])
    assert pose.jacobian().tolist() == [[[0], [2], [0]]]


def test_a_wrapped_angle_points_the_same_way_within_half_a_turn():
    angles = np.random.default_rng(0).uniform(-100, 100, (50, 4))
    np.testing.assert_allclose(wrap_angle(angles), np.arctan2(np.sin(angles), np.cos(angles)), atol=1e-12)
    assert wrap_angle(-3.0 - 3.0) == pytest.approx(2 * np.pi - 6)


def copied_by_hand(model):
    """The chain of a model whose bodies have one joint each, at their origins."""
    joints = []
    for joint in map(model.joint, range(model.njnt)):
        kind = Slide if joint.type[0] == int(mujoco.mjtJoint.mjJNT_SLIDE) else Hinge
        body = model.body(joint.bodyid[0])
        joints.append(kind(joint.name, offset=body.pos, quat=3 * body.quat, axis=0.5 * joint.axis))
    return KinematicChain(joints, tip=model.site("tip").pos)


@pytest.mark.parametrize("seed", range(8))
def test_a_chain_with_mujocos_figures_moves_as_mujocos_does(seed):
    rng, spec = np.random.default_rng(seed), mujoco.MjSpec()
    body = spec.worldbody
    for index in range(seed + 1):
        body = body.add_body(pos=rng.uniform(-0.3, 0.3, 3), quat=rng.normal(size=4))
        body.add_geom(size=[0.02, 0, 0])
        kind = mujoco.mjtJoint.mjJNT_SLIDE if rng.random() < 0.4 else mujoco.mjtJoint.mjJNT_HINGE
        body.add_joint(name=f"j{index}", type=kind, axis=rng.normal(size=3))
    body.add_site(name="tip", pos=rng.uniform(-0.2, 0.2, 3))
    model = spec.compile()
    assert_moves_as_the_model(copied_by_hand(model), model, "tip", rng.uniform(-7, 7, (9, seed + 1)), atol=1e-12)


def test_an_empty_batch_gives_empty_results():
    pose = KinematicChain([Hinge("a", axis=Z), Slide("b", axis=Z)]).forward(np.zeros((0, 2)))
    assert (pose.tip.shape, pose.joints.shape, pose.jacobian().shape) == ((0, 3), (0, 2, 3), (0, 3, 2))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda h: read_values(h, "abc"), r'list of names, as in \["abc"\]'),
        (lambda h: read_speeds(h, ["a", "A"]), 'no sensor "A"'),
        (lambda h: read_commands(h, ["x"], ago=3), "needs 4 ticks"),
        (lambda h: KinematicChain([]), "one or more joints"),
        (lambda h: KinematicChain(["a"]), "each a Hinge or a Slide"),
        (lambda h: KinematicChain(Hinge("a", axis=Z)), "a list of one or more joints"),
        (lambda h: KinematicChain([Hinge("a", axis=(0, 0, 0))]), 'axis of "a" must not be all zeros'),
        (lambda h: KinematicChain([Hinge("a", axis="z")]), 'axis of "a" must be 3 finite numbers'),
        (lambda h: KinematicChain([Slide("a", axis=Z, offset=(0, 1))]), 'offset of "a" must be 3 finite numbers'),
        (lambda h: KinematicChain([Slide("a", axis=Z, quat=(0, 0, 1))]), 'quat of "a" must be 4 finite numbers'),
        (lambda h: KinematicChain([Hinge("a", axis=Z)], tip=(0, 0, np.nan)), "tip must be 3 finite numbers"),
        (lambda h: KinematicChain([Hinge("a", axis=Z)]).forward(h.value("a")), r"\(batch, 1\), not \(2,\).* of a"),
    ],
)
def test_a_mistake_is_named(h, mistake, words):
    with pytest.raises((ValueError, TypeError, IndexError), match=words):
        mistake(h)


def test_the_toolkit_needs_numpy_alone():
    program = (
        "import sys, numpy; before = set(sys.modules); import servoloop.toolkit; "
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {'numpy'})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True, cwd=ROOT).split() == ["servoloop"]
