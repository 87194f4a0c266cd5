import numpy as np
import pytest

from servoloop.core.statistics import chance_of_higher_mean, success_interval


@pytest.mark.parametrize(("freedom", "t"), [(1, 6.314), (4, 2.132), (20, 1.725)])
def test_the_chance_of_a_higher_mean_matches_students_table(freedom, t):
    noise = np.random.default_rng(0).standard_normal(freedom + 1)
    gain = t * noise.std(ddof=1) * np.sqrt(1 + 1 / len(noise))
    assert chance_of_higher_mean((noise - noise.mean() + gain).tolist(), [0.0]) == pytest.approx(0.95, abs=1e-3)


@pytest.mark.parametrize(("successes", "episodes"), [(0, 1), (3, 3), (7, 10), (96, 100)])
def test_the_ends_of_an_interval_are_the_rates_from_which_the_result_is_just_significantly_far(successes, episodes):
    for end in set(success_interval(successes, episodes)) - {0, 1}:
        z = abs(successes / episodes - end) / np.sqrt(end * (1 - end) / episodes)
        assert z == pytest.approx(1.96, abs=0.05)
    low, high = success_interval(successes, episodes)
    assert low <= successes / episodes <= high and 0 < high - low < 1
