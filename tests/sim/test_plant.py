from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from servoloop.core.errors import Fault
from servoloop.core.robot import Robot
from servoloop.core.spec.simulation import Randomise, Simulation
from servoloop.core.target import gymnasium_target
from servoloop.emulator.preset import Preset, load_preset
from servoloop.emulator.rig import Rig
from servoloop.sim.envs.gym_batch import GymBatch
from servoloop.sim.envs.robot_batch import RobotBatch
from servoloop.sim.plant import MujocoPlant
from tests.support.commands import edit
from tests.support.envs import PREFIX

VOLTS = np.repeat([2.0, -2.0, 2.0, 0.0, 0.0], 10)
REFERENCE = np.transpose([[0.545, 0.596, 1.190, 1.723, 1.930], [-0.344, 0.554, -0.399, -0.341, 0.749]])


def closed_form(tip_kg=0.0, motor=1.0, friction=0.0, delay_s=0.0, dead_band=0.0, spring=0.0, cogging=0.0):
    """The angles every 0.2 s under VOLTS, from Lagrange's equations."""
    arm, length, dt = 0.085, 0.129, 5e-5
    base = 0.095 * arm**2 / 3 + 4.6e-6 + (0.024 + tip_kg) * arm**2
    inertia, moment = (0.024 / 3 + tip_kg) * length**2, (0.024 / 2 + tip_kg) * length
    a = p = da = dp = 0.0
    angles = []
    for step in range(1, 20_001):
        since = (step - 0.5) * dt - delay_s
        volts = VOLTS[int(since * 50)] if since >= 0 else 0.0
        sin, cos = np.sin(p), np.cos(p)
        torque = motor * 0.042 * (volts - np.sign(volts) * dead_band - 0.042 * da) / 8.4
        torque += cogging * np.sin(12 * a) - 2.7e-4 * da - friction * np.sign(da) - spring * a
        f = torque - 2 * inertia * sin * cos * da * dp + moment * arm * sin * dp**2
        g = inertia * sin * cos * da**2 - 5e-5 * dp - moment * 9.81 * sin
        own, shared = base + inertia * sin**2, moment * arm * cos
        determinant = own * inertia - shared**2
        da, dp = da + dt * (inertia * f - shared * g) / determinant, dp + dt * (own * g - shared * f) / determinant
        a, p = a + dt * da, p + dt * dp
        if step % 4000 == 0:
            angles.append((a, p))
    return np.array(angles)


def simulate(robot, **randomise):
    spec = robot.spec.model_copy(update={"simulation": Simulation(randomise=Randomise(**randomise))})
    plant = MujocoPlant(replace(robot, spec=spec), 1, np.random.default_rng(0))
    plant.reset(np.ones(1, bool), np.zeros(1, bool))
    plant.arm()
    return np.array([plant.write(np.array([[volts]])) or plant.read().values[0] for volts in VOLTS])[9::10]


def emulate(robot, preset):
    rig, angles = Rig(robot, preset), []
    for volts in VOLTS:
        rig.drive(np.array([volts]))
        for _ in range(20):
            rig.step()
        angles.append(rig.values())
    return np.array(angles)[9::10]


def test_the_model_matches_the_reference_trajectory(furuta):
    np.testing.assert_allclose(closed_form(), REFERENCE, atol=0.002)
    np.testing.assert_allclose(simulate(furuta), REFERENCE, atol=0.03)
    np.testing.assert_allclose(emulate(furuta, Preset()), REFERENCE, atol=0.03)


@pytest.mark.parametrize("delay_ms", [7.0, 45.0])
def test_delay_is_simulated_also_past_one_tick(furuta, delay_ms):
    expected = closed_form(delay_s=delay_ms / 1000)
    assert np.abs(expected - REFERENCE).max() > 0.03
    np.testing.assert_allclose(simulate(furuta, delay_ms=(delay_ms, delay_ms)), expected, atol=0.015)


def test_the_worn_preset_matches_closed_form_dynamics(furuta):
    expected = closed_form(0.012, motor=0.7, friction=6e-4, delay_s=0.026, dead_band=0.4, spring=1e-3, cogging=3e-4)
    np.testing.assert_allclose(emulate(furuta, load_preset(furuta, "worn")), expected, atol=0.02)


def test_each_robot_of_a_batch_has_parameters_of_its_own(folder):
    edit(folder / "robot.toml", "\ndelay = ", "\n# delay = ")  # One build adds a delay of its own to `delay_ms`.
    state = RobotBatch(Robot.load(folder), 200, seed=0).plant.state()
    for values, low, high in [(state["body_mass"][:, 2] / 0.024, 0.85, 1.15), (state["delay_s"] * 100, 0, 1)]:
        assert low <= values.min() < low + 0.05
        assert high - 0.05 < values.max() <= high


def test_a_disarmed_plant_ignores_commands(furuta):
    plant = MujocoPlant(furuta, 1, np.random.default_rng(0))
    plant.write(np.array([[5.0]]))
    assert not plant.read().counts.any()


def test_a_diverging_model_is_a_fault_and_leaves_no_file(folder):
    edit(folder / "model.xml", 'gainprm="0.005"', 'gainprm="1e12"')
    with pytest.raises(Fault, match="diverged"):
        RobotBatch(Robot.load(folder), 2, seed=0).step(np.ones((2, 1)))
    assert list(Path().iterdir()) == [Path(folder.name)]


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_the_gymnasium_view_passes_the_checker_and_times_out_by_truncation():
    env = gymnasium.make("servoloop.sim:servoloop/furuta-v0")
    check_env(env.unwrapped, skip_render_check=True)
    env.reset(seed=1)
    ends = [env.step(np.zeros(1, np.float32))[2:4] for _ in range(300)]
    assert ends == [(False, False)] * 299 + [(False, True)]


def test_no_step_of_a_gymnasium_batch_spans_a_reset():
    env = GymBatch(gymnasium_target(f"{PREFIX}Counting-v0"), 1, seed=0)
    pairs = [(env.obs[0, 0], env.step(np.zeros((1, 1))).next_obs[0, 0]) for _ in range(5)]
    assert pairs == [(0, 1), (1, 2), (2, 3), (0, 1), (1, 2)]
