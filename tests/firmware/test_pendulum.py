"""The real host, through the compiled sketch, on the MuJoCo pendulum."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from servoloop.controller.loop import Loop
from servoloop.core.plant import PlantFault
from servoloop.emulator.board import Board
from servoloop.emulator.line import Line, Lockstep
from servoloop.emulator.preset import LinkFaults, Preset
from servoloop.emulator.server import PtyServer
from servoloop.formats.log_row import Phase
from servoloop.hardware.link.plant import LinkPlant
from servoloop.system.realtime import real_time_priority
from tests.firmware.pendulum import Pendulum


@pytest.fixture
def pendulum(unpowered, furuta):
    return Pendulum(unpowered, furuta)


def test_an_exported_policy_swings_up_and_balances_with_deploy_over_a_pty(cli, trained, pendulum):
    exported = trained / "policy.onnx"
    server, unplugged = PtyServer(pendulum), threading.Event()

    def serve():
        with real_time_priority():
            server.serve(unplugged.is_set)

    with ThreadPoolExecutor() as pool:
        serving = pool.submit(serve)
        try:
            code, result, stderr = cli.run("deploy", exported, "--port", server.port, "--episodes", 1, "--yes")
        finally:
            unplugged.set()
        serving.result()
    assert code == 0, stderr
    assert (result["episodes"], result["success_rate"]) == (1, 1.0)
    assert pendulum.longest_upright_s > 2
    assert pendulum.rig.hardest_strike == 0
    uno = pendulum.uno
    assert uno.pins.is_braking
    # Neither watchdog fired, and not one edge of the whole run was lost.
    uno.run(0.002)
    counts = (pendulum.rig.values() / pendulum.per_count).round().tolist()
    assert (uno.resets, *uno.read()[1:4]) == (0, 0, *counts)


@pytest.mark.parametrize(
    ("upset", "cause"),
    [
        (lambda uno: uno.set_switch(pressed=True), "stop switch"),
        (lambda uno: uno.reset(), "Did it reset"),
        (lambda uno: uno.hang(interrupts=False), "Did it reset"),
    ],
    ids=["stop switch", "reset", "hang"],
)
def test_the_host_names_what_stopped_the_board_and_does_not_arm_it_again(furuta, policy, pendulum, upset, cause):
    uno, clock, rows, upset_s = pendulum.uno, Lockstep(pendulum), [], []

    def each_tick():
        if not upset_s and rows and rows[-1].phase == Phase.POLICY and abs(uno.pins.volts) > 1:
            upset_s.append(uno.time_s)
            upset(uno)

    loop = Loop(furuta, LinkPlant(furuta.spec, clock, clock), clock, rows.append, each_tick)
    with pytest.raises(PlantFault, match=cause):
        loop.episode(policy.act, Phase.POLICY, 0)
    clock.sleep_until(clock.now() + 0.2)
    assert uno.pins.is_braking if cause == "stop switch" else uno.pins.is_off
    assert uno.pins.since_s < upset_s[0] + 0.04


@pytest.mark.parametrize("stop", ["never armed", "disarm", "watchdog", "stop switch", "reset"])
def test_a_stopped_arm_coasts_as_far_in_the_emulator_as_on_the_firmware(furuta, pendulum, stop):
    board, uno, travels = Board(furuta, Preset()), pendulum.uno, []
    upsets = {
        "stop switch": (lambda: uno.set_switch(pressed=True), board.press_stop_switch),
        "reset": (uno.reset, board.reboot),
    }
    for line, upset in zip((pendulum, Line(board, LinkFaults())), upsets.get(stop, (None, None)), strict=True):
        clock, rig = Lockstep(line), line.board.rig
        plant = LinkPlant(furuta.spec, clock, clock)
        if stop != "never armed":
            plant.arm()
        if stop == "disarm":
            plant.disarm()
        if upset:
            upset()
        clock.sleep_until(clock.now() + 0.15)
        rig.data.qvel[0] = 2.0
        clock.sleep_until(clock.now() + 1)
        travels.append(rig.data.qpos[0])
    # The first-order solution, with the arm's damping alone or with the shorted motor's too.
    rate = (2.7e-4 + 2.1e-4 * (stop not in ("never armed", "reset"))) / 4.07e-4
    assert travels[0] == pytest.approx(2 / rate * (1 - np.exp(-rate)), rel=0.06)
    assert travels[1] == pytest.approx(travels[0], rel=0.01)
