"""Any ordinary space is flattened as Gymnasium does it, and any other is refused in one line."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, OneOf, Sequence, Text, Tuple

from servoloop import workflows
from servoloop.core.errors import Fault, InputError
from servoloop.core.spaces import Space
from servoloop.core.target import gymnasium_target
from servoloop.sim.envs.gym_making import DEFAULT_EPISODE_STEPS
from servoloop.sim.envs.gym_spaces import describe_space
from servoloop.sim.evaluation import make_batch, score
from tests.support.envs import NESTED, Sampled, Steady
from tests.support.training import quick


@pytest.mark.parametrize(
    "space",
    [
        Discrete(5),
        Discrete(3, start=-7),
        MultiDiscrete([[2, 3], [4, 1]], start=[[0, -1], [5, 2]]),
        MultiBinary([2, 3]),
        Box(-1, 1, ()),
        Box(0, 255, (4, 3, 2), np.uint8),
        Dict([("z", Discrete(2)), ("a", Box(-1, 1, (2,), np.float64))]),
        Dict({3: Discrete(2), 1: Discrete(4)}),
        NESTED,
    ],
    ids=str,
)
def test_observations_are_flattened_as_gymnasium_flattens_them(space):
    space.seed(0)
    values = [space.sample() for _ in range(20)]
    stored = Space.model_validate_json(describe_space(space).model_dump_json())
    expected = np.array([gymnasium.spaces.flatten(space, value) for value in values], dtype=np.float32)
    np.testing.assert_array_equal(stored.flatten(values), expected, strict=True)
    assert len(set(stored.flat_names("obs"))) == stored.flat_size == gymnasium.spaces.flatdim(space)


@pytest.mark.parametrize(
    ("role", "space", "words"),
    [
        ("observations", Text(5), "observation space: it has a Text"),
        ("observations", Dict({"a": Tuple([Sequence(Discrete(2))])}), "it has a Sequence"),
        ("observations", Graph(Box(0, 1, (2,)), None), "it has a Graph"),
        ("observations", OneOf([Discrete(2), Discrete(3)]), "it has a OneOf"),
        ("observations", Box(0, 255, (84, 84, 3), np.uint8), "21,168 numbers.*Large images"),
        ("observations", Discrete(10**9), "smaller Discrete"),
        ("actions", Tuple([Discrete(2), Box(-1, 1, (1,))]), "action space: it mixes"),
        ("actions", Box(0, 3, (2,), np.int64), "Use MultiDiscrete"),
        ("actions", Box(0, np.inf, (2,)), "finite bounds"),
    ],
)
def test_a_space_that_cannot_be_handled_is_named(role, space, words):
    with pytest.raises(InputError, match=words):
        make_batch(gymnasium_target(lambda: Sampled(**{role: space})), 1, 0)


def test_an_observation_outside_its_space_is_not_taken_for_another():
    class OffByOne(Sampled):
        def observe(self):
            return [0, -1] if self.dies_at else [self.age, 0]

    with pytest.raises(InputError, match="from 0 to 1 holds -1"):
        make_batch(gymnasium_target(lambda: OffByOne(observations=MultiDiscrete([2, 2]), dies_at=9)), 1, 0)
    env = make_batch(gymnasium_target(lambda: OffByOne(observations=MultiDiscrete([1, 2]))), 1, 0)
    with pytest.raises(Fault, match="from 0 to 0 holds 1"):
        env.step(np.zeros((1, 1)))


def stand_still(obs):
    return np.zeros((len(obs), 1))


def test_an_episode_with_no_time_limit_is_given_one():
    assert score(gymnasium_target(Steady), stand_still, 1, 0).return_mean == DEFAULT_EPISODE_STEPS
    limited = gymnasium_target(Steady).with_env([("", {"env": {"max_episode_steps": 7}})])
    assert score(limited, stand_still, 1, 0).return_mean == 7


@pytest.mark.parametrize(
    ("infos", "rate"),
    [
        ([{}, {}], None),
        ([{}, {"is_success": np.float32(1)}], 1.0),
        ([{"is_success": True}, {"is_success": False}], 0.0),
    ],
)
def test_the_last_info_says_whether_an_episode_succeeded(infos, rate):
    class Telling(Steady):
        def step(self, action):
            return *super().step(action)[:4], infos[self.age - 1]

    assert score(gymnasium_target(lambda: Telling(dies_at=2)), stand_still, 3, 0).success_rate == rate


@pytest.mark.parametrize("limit", [150, 500])
def test_a_given_time_limit_replaces_the_one_inside_a_function(limit):
    target = gymnasium_target(lambda: gymnasium.Wrapper(gymnasium.wrappers.TimeLimit(Steady(), 200)))
    limited = target.with_env([("", {"env": {"max_episode_steps": limit}})])
    assert score(limited, stand_still, 1, 0).return_mean == limit


@pytest.mark.parametrize("scale", [0.001, 100])
def test_a_reward_threshold_is_held_against_the_rewards_that_it_was_meant_for(scale):
    def push_left(obs):
        return np.zeros(len(obs), dtype=int)

    def balance(obs):
        return (obs @ [0.1, 0.5, 10, 2] > 0).astype(int)

    def make():
        return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: scale * reward)

    assert score(gymnasium_target(make), push_left, 2, 0).success_rate == 0
    balanced = score(gymnasium_target(make), balance, 2, 0)
    assert (balanced.success_rate, balanced.return_mean) == (1, pytest.approx(500 * scale))


def test_an_ending_may_be_an_array_of_one_value_but_not_of_two():
    class Comparing(Steady):
        def __init__(self, values):
            super().__init__()
            self.values, self.dt = values, np.nan

        def step(self, action):
            obs, reward, *_ = super().step(action)
            return obs, reward, np.full(self.values, self.age) > 2, False, {}

    assert score(gymnasium_target(lambda: Comparing(1)), stand_still, 3, 0).return_mean == 3
    with pytest.raises(Fault, match="failed in `obs, reward, terminated"):
        score(gymnasium_target(lambda: Comparing(2)), stand_still, 3, 0)


def test_each_environment_that_training_makes_is_closed():
    made, closed = [], []

    class Connected(Steady):
        def __init__(self):
            super().__init__(dies_at=3)
            made.append(self)

        def close(self):
            closed.append(self)

    workflows.train(Connected, config=quick("sac"), steps=96, out="run")
    assert len(made) > 16
    assert sorted(map(id, closed)) == sorted(map(id, made))


class ShortOrLong(Steady):
    """Half of its episodes last 1 step and half 9, so the mean return is 5."""

    def reset(self, *, seed=None, options=None):
        first = super().reset(seed=seed)
        self.dies_at = self.np_random.choice([1, 9])
        return first


def test_a_score_favours_no_episode_for_ending_soon():
    scores = [score(gymnasium_target(ShortOrLong), stand_still, 24, seed) for seed in range(40)]
    assert {each.episodes for each in scores} == {24}
    assert np.mean([each.return_mean for each in scores]) == pytest.approx(5, abs=0.4)


def test_short_episodes_fill_the_steps_that_an_evaluation_is_allowed():
    result = score(gymnasium_target(ShortOrLong), stand_still, 8, 0, steps=2000)
    assert result.episodes * result.return_mean == pytest.approx(2000, rel=0.03)
    assert score(gymnasium_target(lambda: Steady(dies_at=200)), stand_still, 8, 0, steps=2000).episodes == 8
