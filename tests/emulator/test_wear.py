"""Each way in which a preset changes a rig's physics, against what mechanics says of it."""

import mujoco
import numpy as np
import pytest

from servoloop.core.errors import InputError
from servoloop.emulator.preset import Preset
from servoloop.emulator.rig import Rig
from servoloop.robots import find_robot

TORQUE_PER_VOLT = 0.042 / 8.4
ARM_DRAG = 2.7e-4 + 0.042 * TORQUE_PER_VOLT
"""Furuta's damping and back-EMF."""


def rig_of(name, **fields):
    return Rig(find_robot(name), Preset.model_validate(fields))


def run(rig, commands, seconds):
    rig.drive(np.array(commands, dtype=float))
    for _ in range(round(seconds / rig.step_s)):
        rig.step()
    return rig.values()


def top_speed(volts, **fields):
    """Of furuta's arm, with no stops and a pendulum that weighs nothing."""
    rig = rig_of("furuta", mass={"pendulum": 1e-3, "arm": 0.1}, **fields)
    rig.model.mj.jnt_limited[:] = False
    run(rig, [volts], 0.6)
    return rig.data.joint("arm").qvel[0]


def test_a_body_of_another_mass_and_centre_speeds_up_as_its_inertia_says():
    rig = rig_of("furuta", mass={"arm": 0.4, "pendulum": 1e-6}, centre={"arm": [-0.0425, 0, 0]})
    run(rig, [1.0], 0.001)
    inertia = 0.4 * 0.095 * 0.085**2 / 12 + 4.6e-6
    assert rig.data.joint("arm").qvel[0] == pytest.approx(0.001 * TORQUE_PER_VOLT / inertia, rel=0.03)


def test_a_biased_encoder_reads_its_goal_while_the_joint_is_off_by_the_bias():
    rig = rig_of("so101", bias={"shoulder_pan": 0.1})
    goals = rig.values()
    assert run(rig, goals, 0.3)[0] == pytest.approx(0.1, abs=1e-3)
    assert rig.joint_positions()[0] == pytest.approx(0.0, abs=1e-3)


def test_an_imu_mounted_askew_reads_a_tilt_that_the_trunk_does_not_have():
    level, askew = rig_of("duck"), rig_of("duck", askew={"trunk": [0, 0.1, 0]}, bias={"up_y": 0.05})
    assert (askew.values() - level.values())[-3:] == pytest.approx([-np.sin(0.1), 0.05, np.cos(0.1) - 1])
    assert askew.data.sensor("floor_normal").data == pytest.approx([0, 0, 1])


def test_friction_in_one_direction_slows_only_that_direction():
    one_way = {"rubbing": {"arm": {"forward": 2e-3}}, "damping": {"arm": 2.0}}
    drag = ARM_DRAG + 2.7e-4
    assert top_speed(1.0, **one_way) == pytest.approx((TORQUE_PER_VOLT - 2e-3) / drag, rel=0.01)
    assert top_speed(-1.0, **one_way) == pytest.approx(-TORQUE_PER_VOLT / drag, rel=0.01)


def test_stiction_holds_a_joint_at_rest_and_costs_nothing_at_speed():
    sticky = {"rubbing": {"arm": {"stiction": TORQUE_PER_VOLT, "stiction_speed": 1.0}}}
    assert abs(top_speed(0.7, **sticky)) < 0.3
    assert top_speed(1.3, **sticky) == pytest.approx(1.3 * TORQUE_PER_VOLT / ARM_DRAG, rel=0.01)


def test_a_tight_spot_stops_a_joint_that_reaches_it():
    rig = rig_of("furuta", rubbing={"arm": {"tight": 0.05, "tight_at": 1.0, "tight_width": 0.1}})
    assert 0.8 < run(rig, [0.5], 1.5)[0] < 1.0


def test_a_sagging_supply_gives_a_stalled_drive_less():
    rig = rig_of("furuta", sag=0.5)
    run(rig, [5.0], 1.5)  # It rests on its stop. The share s that is left solves s = 1 − 0.5·s.
    assert rig.data.actuator_force[0] == pytest.approx(5 * TORQUE_PER_VOLT / 1.5, rel=0.02)


def test_one_servos_load_weakens_the_others_on_a_sagging_supply():
    def elbow_gain(push):
        rig = rig_of("so101", sag=0.25, friction={"shoulder_pan": 100})
        run(rig, rig.values() + np.eye(6)[0] * push, 0.4)
        return rig.model.mj.actuator("elbow_flex").gainprm[0]

    assert elbow_gain(1.0) / elbow_gain(0.0) == pytest.approx(1 / 1.25, rel=0.02)


def test_a_link_flexes_and_has_play_behind_its_encoder():
    rig = rig_of("furuta", flex={"arm": 0.1}, play={"arm": 0.04})
    rig.data.xfrc_applied[rig.model.find("body", "arm"), 5] = -2 * TORQUE_PER_VOLT
    run(rig, [2.0], 2.0)  # The motor and a hand on the link pull against each other.
    assert rig.data.joint("flex of arm").qpos[0] == pytest.approx(-2 * TORQUE_PER_VOLT / 0.1, rel=0.03)
    assert rig.data.joint("play of arm").qpos[0] == pytest.approx(-0.02, abs=0.003)


def test_a_walker_with_flexing_legs_still_starts_in_its_keyframe():
    rig = rig_of("duck", flex={"left_knee": 40, "right_hip_roll": 40}, play={"left_knee": 0.02})
    assert rig.values() == pytest.approx(rig_of("duck").values())


def test_commands_that_jitter_act_within_their_range_of_delays():
    rig = rig_of("furuta", delay_ms=5, jitter_ms=10)
    delays_ms = []
    for volts in np.linspace(0.01, 0.1, 60):
        sent_s = rig.time_s
        rig.drive(np.array([volts]))
        while rig.data.ctrl[0] != volts:
            rig.step()
        delays_ms.append(round(1000 * (rig.time_s - rig.step_s - sent_s)))
    assert 5 <= min(delays_ms) <= 6 and 14 <= max(delays_ms) <= 15


def test_a_surface_sets_the_friction_and_softness_of_its_contacts():
    def standing(**surface):
        rig = rig_of("duck", surfaces={"floor": surface})
        rig.hand.let_go()
        rig.data.qpos[2] = 0.164
        run(rig, rig.joint_positions(), 0.4)
        return rig.data

    slippery, soft, hard = standing(friction=0.3), standing(softness_ms=60), standing()
    assert slippery.contact.friction[:, 0] == pytest.approx(0.3)
    assert soft.contact.dist.mean() < 2 * hard.contact.dist.mean() < 0


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"bias": {"gyro": 0.1}}, "gyro_"),
        ({"mass": {"trunks": 2}}, 'no body "trunks"'),
        ({"surfaces": {"flor": {"friction": 0.3}}}, "floor"),
        ({"askew": {"back": [0, 0, 0.1]}}, 'site "back"'),
        ({"flex": {"base": 10}}, "hinges and slides"),
    ],
)
def test_a_preset_that_names_what_the_robot_lacks_is_refused(fields, cause):
    with pytest.raises(InputError, match=cause):
        rig_of("duck", **fields)


@pytest.mark.parametrize("spin", [35, -25])
def test_a_coasting_arm_ends_where_its_momentum_says_however_its_pendulum_spins(spin):
    """Only drag acts about the arm's axis, so momentum + drag × angle stays as it is."""
    rig = rig_of("furuta", payload_kg={"tip": 0.015}, start={"arm": 0.5, "pendulum": np.pi / 2})
    rig.data.joint("pendulum").qvel[0] = spin  # While it is level, it has no momentum about that axis.
    run(rig, [0.0], 3)
    mujoco.mj_forward(rig.model.mj, rig.data)
    momenta = np.zeros(2)
    mujoco.mj_mulM(rig.model.mj, rig.data, momenta, rig.data.qvel)
    assert rig.data.joint("arm").qpos[0] + momenta[0] / ARM_DRAG == pytest.approx(0.5, abs=0.01)


def test_an_arm_that_barely_flexes_still_coasts_stably():
    rig = rig_of("furuta", flex={"arm": 100.0}, start={"pendulum": 2.0})
    assert np.abs(run(rig, [0.0], 0.3)).max() < 2
