"""A sudden stop leaves the arm so that it coasts clear of its stops, whatever the pendulum is doing."""

from contextlib import suppress

import mujoco
import numpy as np
import pytest

from servoloop.controller.stopping.momentum import estimate_momentum
from servoloop.core.errors import Interrupted
from tests.support.rigs import Bench

RIGS = {
    "healthy": {},
    "strong and late": {"motor": 1.5, "delay_ms": 30.0},
    "heavy, strong and late": {"motor": 1.5, "delay_ms": 30.0, "payload_kg": {"tip": 0.015}},
    "heavy, weak and late": {"motor": 0.7, "delay_ms": 30.0, "payload_kg": {"tip": 0.015}},
}


def spin(obs):
    return np.array([[-5 * np.sign(obs[0, 4] * obs[0, 1] + 1e-9)]])


def interrupt():
    raise Interrupted(2)


@pytest.mark.parametrize("rig", RIGS)
def test_no_stop_while_the_pendulum_spins_strikes_hard(furuta, rig):
    strikes, seconds = [], []
    for tick in (110, 125, 140, 155, 170, 189, 207, 215):
        bench = Bench(furuta, **RIGS[rig])
        bench.at(tick, interrupt)
        with pytest.raises(Interrupted):
            bench.episode(spin)
        seconds.append(bench.clock.now() - bench.acted_s)
        bench.clock.sleep_until(bench.clock.now() + 3.5)
        strikes.append(bench.board.rig.hardest_strike)
    assert max(strikes) <= 2
    assert max(seconds) <= (0.18 if rig == "healthy" else 0.55)


@pytest.mark.parametrize("tip_kg", [0.001, 0.015])
def test_the_estimated_momentum_is_mujocos_though_the_robot_file_has_another_sway(furuta, tip_kg):
    bench, errors = Bench(furuta, payload_kg={"tip": tip_kg}), []
    rig, inertia_at_rest = bench.board.rig, 4.07e-4 + tip_kg * 0.085**2

    def compare():
        if bench.loop.ticks.ticker.tick > 70:
            momenta = np.zeros(2)
            mujoco.mj_mulM(rig.model.mj, rig.data, momenta, rig.data.qvel)
            errors.append(
                estimate_momentum(furuta.spec, 0, bench.loop.ticks.trace).speed - momenta[0] / inertia_at_rest
            )
        if len(errors) == 100:
            interrupt()

    bench.each_tick = compare
    with suppress(Interrupted):
        bench.episode(spin)
    assert len(errors) == 100
    assert np.sqrt(np.mean(np.square(errors))) < 0.4
