"""A walker's life, on the duck's model with the emulator's hand, in lockstep."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from servoloop.controller import stance
from servoloop.controller.loop import Loop
from servoloop.controller.preflight.start_pose import StartPoseFault
from servoloop.core.errors import InputError
from servoloop.core.guard.overload_countdown import OverloadCountdownLimit
from servoloop.core.history import History
from servoloop.core.robot import Robot
from servoloop.emulator.direct import DirectPlant
from servoloop.emulator.preset import Preset
from servoloop.emulator.rig.hand import Doing
from servoloop.formats.log_row import Ending, Phase
from servoloop.robots import BUNDLED, find_robot
from tests.support.rigs import Bench


@pytest.fixture(scope="module")
def duck():
    """With short episodes."""
    robot = find_robot("duck")
    spec = type(robot.spec).model_validate(
        robot.spec.model_dump(exclude_unset=True) | {"episode": robot.spec.episode.model_copy(update={"seconds": 0.6})}
    )
    return replace(robot, spec=spec)


@pytest.fixture(autouse=True)
def coarse_steps(monkeypatch):
    monkeypatch.setattr("servoloop.emulator.rig.STEP_S", 0.004)


class Life:
    def __init__(self, robot, bench=None, **preset):
        """With a Bench, the robot is reached over its bus."""
        self.spec = robot.spec
        self.plant = bench.plant if bench else DirectPlant(robot, Preset(**preset))
        self.rig = bench.emulated.rig if bench else self.plant.rig
        self.hand = self.rig.hand
        self.rows, self.said = [], []
        self.each_tick = lambda: None
        self.loop = Loop(
            robot, self.plant, bench.clock if bench else self.plant, self.rows.append, lambda: self.each_tick()
        )
        self.loop.say = self.said.append

    def stand(self, _obs):
        return np.zeros((1, len(self.spec.actuators)))

    def topple(self, _obs):
        return np.where(np.char.endswith(self.spec.actuator_names, "ankle"), self.spec.high, 0.0)[None]

    def episode(self, act, ends_within_s=20, watch=None):
        return self.loop.episode(act, Phase.POLICY, 0, settle=act, ends_within_s=ends_within_s, watch=watch)

    def column(self, field, phase=None):
        return np.array([getattr(row, field) for row in self.rows if phase in (None, row.phase)])

    def leads(self):
        return np.abs(self.column("applied") - self.column("value")[:, self.spec.driven])

    def pin(self, joint):
        """From now on a hand holds the joint where it is."""
        mj = self.rig.model.mj
        position = self.rig.data.qpos[self.rig.model.qpos_index(joint)]
        before = mj.joint(joint).range.copy()
        mj.joint(joint).range = position - 1e-3, position + 1e-3
        mj.joint(joint).solref = 0.008, 1
        return lambda: setattr(mj.joint(joint), "range", before)


def test_it_goes_to_its_stance_slowly_while_held_and_starts_only_on_the_floor(duck):
    life = Life(duck, start={"left_knee": 0.7, "head_yaw": 0.4})
    doing_at_first_action = []
    episode = life.episode(lambda obs: doing_at_first_action.append(life.hand.doing) or life.stand(obs))
    assert episode.success and doing_at_first_action[0] == Doing.WATCHING
    speeds = np.abs(np.diff(life.column("applied"), axis=0)) * duck.spec.rate_hz
    assert 0.4 < speeds.max() < 0.51
    assert "waiting for its legs to reach the stance" in life.said


def test_held_still_in_the_air_it_says_so_and_gives_up_in_the_end(duck, monkeypatch):
    monkeypatch.setattr("servoloop.emulator.rig.hand.NEAR_STANCE", 0.0)
    monkeypatch.setattr(stance, "PATIENCE_S", 2.5)
    life = Life(duck)
    with pytest.raises(StartPoseFault, match="put it down on the floor"):
        life.episode(life.stand)
    assert any("put it down on the floor" in line for line in life.said)
    assert set(life.column("phase")) == {Phase.RESET}


def test_put_down_standing_with_no_hand_it_starts_and_needs_none_between_episodes(duck):
    life = Life(duck)
    life.hand.let_go()
    life.rig.hand = None
    life.rig.data.qpos[:] = life.rig.model.rest_pose()
    life.loop.goal = np.array([0.1, 0.0, 0.0])
    assert life.episode(life.stand).success and life.episode(life.stand).success
    assert life.column("goal", Phase.POLICY)[:, 0].all() and not life.column("goal", Phase.SETTLE).any()
    assert len(life.said) == 1


def test_a_fall_stops_the_legs_within_a_tick_and_it_goes_on_once_it_is_stood_up(duck):
    robot = replace(duck, spec=find_robot("duck").spec)
    life = Life(robot, Bench(robot))
    ticks = iter(range(10_000))
    shake = np.where(np.char.endswith(duck.spec.actuator_names, "hip_yaw"), 0.2, 0.0)
    assert not life.episode(lambda obs: life.topple(obs) + shake * (-1) ** (next(ticks) // 4)).success
    assert life.hand.stood_up == 0
    fall = list(life.column("ended")).index(Ending.TERMINATED)
    assert set(life.column("phase")[fall + 1 :]) == {Phase.RESET}
    goals, positions = life.column("applied"), life.column("value")[:, duck.spec.driven]
    # No goal moves, but toward its joint.
    assert (np.diff(goals, axis=0)[fall:] * (positions - goals)[fall + 1 :] >= -1e-9).all()
    assert life.leads()[-1].max() < 0.06 and life.hand.tilt() > 1
    assert np.abs(life.rig.efforts()[1]).max() < 0.4

    life.loop.episode(life.stand, Phase.POLICY, 0, watch=lambda row, _: setattr(life.loop, "leaving", True))
    assert life.hand.stood_up == 1 and life.hand.tilt() < 0.1
    assert life.rows[-1].episode == 2 and Phase.POLICY in life.column("phase")[fall + 1 :]
    assert "waiting for a hand to turn it upright" in life.said


def test_a_fallen_robots_legs_follow_whoever_sets_it_on_its_feet_and_lets_go_at_once(duck):
    life = Life(replace(duck, spec=find_robot("duck").spec))
    life.hand.let_go()
    life.rig.hand = None
    data, home = life.rig.data, life.rig.model.rest_pose()
    data.qpos[:] = home
    assert not life.episode(lambda obs: 0.6 * life.topple(obs)).success
    stand_up_at = [life.plant.now() + 1]

    def stand_up():
        if stand_up_at and life.plant.now() >= stand_up_at[0]:
            data.qpos[:], data.qvel[:] = home, 0.0
            stand_up_at.clear()

    life.each_tick = stand_up
    life.episode(life.stand, ends_within_s=4, watch=lambda row, _: setattr(life.loop, "leaving", True))
    assert Phase.POLICY in life.column("phase")[life.column("episode") == 2]


def test_a_gait_is_left_at_its_moment_nearest_to_the_stance(duck):
    life = Life(duck)
    hips = np.char.endswith(duck.spec.actuator_names, "hip_yaw") * [-1 if n < 5 else 1 for n in range(14)]
    life.episode(lambda obs: (0.2 * hips * np.sin(np.pi * life.plant.now() / 0.65) ** 2)[None])
    turns = life.column("value", Phase.SETTLE)[:, duck.spec.sensor_names.index("right_hip_yaw")]
    assert np.ptp(turns) > 0.08 and turns[-1] < turns.min() + 0.3 * np.ptp(turns)


def test_a_leg_that_is_held_on_its_way_to_the_stance_gives_way_and_is_no_fault(duck):
    life = Life(duck, start={"left_knee": 0.7})
    knee = duck.spec.actuator_names.index("left_knee")
    let_go, hard_ticks = life.pin("left_knee"), []

    def hold_for_a_while():
        hard_ticks.append(abs(life.rig.efforts()[1][knee]) > 0.7)
        if life.plant.now() > 3:
            let_go()

    life.each_tick = hold_for_a_while
    assert life.episode(life.stand).success
    assert 0 < sum(hard_ticks) / duck.spec.rate_hz < 0.8
    assert any('"left_knee" to be let go' in line for line in life.said)


def test_a_grab_in_mid_episode_ends_the_episode_and_not_the_run(duck):
    life = Life(replace(duck, spec=find_robot("duck").spec))
    knee = np.array(duck.spec.actuator_names) == "left_knee"

    def grab(row, _obs):
        if not let_go:
            let_go.append(life.pin("left_knee"))

    let_go = []
    assert not life.episode(lambda obs: (duck.spec.low * knee)[None], watch=grab).success
    let_go[0]()
    assert any("stall" in line for line in life.said) and life.leads()[-1].max() < 0.06
    life.episode(life.stand, ends_within_s=2.5)
    assert life.rows[-1].episode == 2 and life.column("phase")[-5:-1].tolist() == [Phase.SETTLE] * 3 + [Phase.RESET]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('GOAL_LIMITS = {"forward": (-1, 1)}', "GOAL_LIMITS"),
        ("GOAL_LIMITS = dict.fromkeys(GOALS, (0.1, 1))", "includes 0"),
        ("GOAL_LIMITS = dict.fromkeys(GOALS, 1)", "GOAL_LIMITS"),
        ("def waiting_for(h): return 3", "not text"),
        ("def waiting_for(h): return h.value('nothing')", "no sensor"),
    ],
)
def test_bad_steering_ranges_or_waiting_words_are_refused_on_loading(line, cause):
    folder = shutil.copytree(BUNDLED["duck"], Path("duck"))
    with (folder / "task.py").open("a") as file:
        file.write(f"\n{line}\n")
    with pytest.raises(InputError, match=cause):
        Robot.load(folder)


@pytest.mark.parametrize("has_relief", [True, False])
def test_a_knee_that_took_one_hard_step_does_not_cut_out_while_it_stands(duck, monkeypatch, has_relief):
    """Without the relief it does, which shows that the jerk starts the servo's countdown."""
    if not has_relief:
        monkeypatch.setattr("servoloop.core.guard.overload_countdown.STRAINED_SHARE", 100.0)
    life = Life(duck, bench := Bench(duck, strength={"left_knee": 0.4, "right_knee": 0.4}))
    is_knee, ticks = np.char.endswith(duck.spec.actuator_names, "knee"), iter(range(1000))
    assert life.episode(lambda _: -0.3 * is_knee[None] * (next(ticks) == 5)).success
    bench.clock.sleep_until(bench.clock.now() + 2.5)
    assert any("overloaded" in event for event in bench.board.events) != has_relief


@pytest.mark.parametrize(("drive", "is_relieved"), [(0.3, True), (0.68, True), (0.74, False)])
def test_a_knee_is_relieved_under_any_load_that_it_can_bear_and_not_when_it_is_blocked(duck, drive, is_relieved):
    """The servo trips after 2 s above 80%, and the Guard holds a blocked one at 74%."""
    limit, history = OverloadCountdownLimit(duck.spec, 1), History.empty(duck.spec, 1, 3)
    full_lead = np.array([[each.full_lead for each in duck.spec.assumed_servos]])
    limit.apply(full_lead, history)
    goals = [limit.apply(drive * full_lead, history) for _ in range(95)]
    assert any(not each.any() for each in goals) == is_relieved
