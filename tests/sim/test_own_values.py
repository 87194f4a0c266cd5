"""What a user's own environment and its arguments may hold."""

from datetime import date

import numpy as np
import pytest

from servoloop.core.env_arguments import parse_env_flag
from servoloop.core.target import gymnasium_target
from servoloop.sim.envs.gym_batch import GymBatch
from tests.support.envs import Steady


def test_an_argument_may_be_written_as_in_python():
    given = ["noise=.5", "shape=(3,4)", "walls=[True, None]", "map_name=8x8", "slippery=FALSE", "mode=human", "tag="]
    assert list(parse_env_flag(given).values()) == [0.5, (3, 4), [True, None], "8x8", False, "human", ""]


@pytest.mark.parametrize(("dt", "rate_hz"), [(0.25, 4.0), (date(2020, 1, 1), None), (np.ones(3), None), (None, None)])
def test_a_dt_that_is_no_number_gives_no_rate(dt, rate_hz):
    assert GymBatch(gymnasium_target(type("Market", (Steady,), {"dt": dt})), 1, 0).signature.rate_hz == rate_hz


def step_saying(verdict):
    class Judged(Steady):
        def step(self, action):
            return self.observe(), 0.0, True, False, {"is_success": verdict}

    return GymBatch(gymnasium_target(Judged), 1, 0).step(np.zeros((1, 1)))


def test_only_true_counts_as_a_success_and_what_is_neither_is_named(capsys):
    assert [step_saying(each).success[0] for each in (True, np.float32(1), np.array([False]), 0)] == [1, 1, 0, 0]
    assert not capsys.readouterr().err
    for verdict in ("False", np.nan, 0.3, np.array([True, False])):
        assert not step_saying(verdict).success[0]
        assert "is_success" in capsys.readouterr().err
