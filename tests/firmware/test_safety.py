"""The board has the last word: each promise, observed at the H-bridge's pins."""

import random

import pytest

from servoloop.hardware.link.frames import Frame, Kind, Status
from tests.firmware.uno import BOOT_S, FLOATING, LAYOUT

CAP = 13652
STEP_V = 12 / 400
LET_GO = (FLOATING,) * 3


@pytest.fixture
def driving(uno):
    uno.arm(1000)
    uno.write(8192)
    assert uno.pins.volts == 3
    return uno


def ignores_a_write(uno):
    before = uno.pins
    uno.write(8192)
    uno.run(0.01)
    return uno.pins is before


def stays_off(uno):
    return uno.pins.is_off and ignores_a_write(uno)


def stays_braking(uno):
    return uno.pins.is_braking and ignores_a_write(uno)


def test_the_bridge_is_off_at_every_instruction_from_power_on_until_it_is_armed(uno):
    assert stays_off(uno)
    assert uno.history[0][1:] == LET_GO
    assert uno.pins[1:] == (0, 0, 0)
    assert all(pins.is_off for pins in uno.history)
    assert uno.read()[1:] == (0, 0, 0, 0)


def test_a_reset_while_driving_lets_go_of_the_pins_and_comes_back_disarmed(driving):
    seen = len(driving.history)
    driving.reset()
    driving.run(BOOT_S)
    assert driving.history[seen][1:] == LET_GO
    assert stays_off(driving)
    assert all(pins.is_off for pins in driving.history[seen:])
    assert driving.read().status == 0


def test_disarm_shorts_the_motor_and_arm_starts_from_zero(driving):
    assert driving.arm().output == 0
    assert driving.pins[1:] == (1, 0, 0)
    driving.write(-8192)
    assert driving.ask(Kind.DISARM).status == 0
    assert stays_braking(driving)


def test_a_disarm_before_any_arming_leaves_the_bridge_off(uno):
    assert uno.ask(Kind.DISARM).status == 0
    assert all(pins.is_off for pins in uno.history)


def test_the_pins_follow_the_output_up_to_five_volts_and_never_pass_it(uno):
    uno.arm()
    near = [sign * (CAP + offset) for offset in range(-2, 4) for sign in (1, -1)]
    for asked in [*range(-32768, 32767, 257), *near, 32767, -32768, 1, -1, 0]:
        uno.write(asked)
        capped = min(max(asked, -CAP), CAP)
        assert uno.read().output == capped
        assert uno.pins.volts == pytest.approx(12 * capped / 32767, abs=1.01 * STEP_V)
    assert 5 - STEP_V < max(pins.volts for pins in uno.history) <= 5
    assert -5 <= min(pins.volts for pins in uno.history) < STEP_V - 5
    assert not any(pins.in1 > 0 and pins.in2 > 0 for pins in uno.history)


@pytest.mark.parametrize(("asked_ms", "ms"), [(5, 5), (100, 100), (65535, 1000)])
def test_the_watchdog_shorts_the_motor_on_time_and_only_arm_undoes_that(uno, asked_ms, ms):
    uno.arm(asked_ms)
    uno.write(-8192)
    began = uno.pins
    uno.run(ms / 1000 + 0.01)
    assert began.volts == -3
    assert ms - 0.05 < 1000 * (uno.pins.since_s - began.since_s) < ms + 1.1
    assert stays_braking(uno)
    assert uno.ask(Kind.DISARM).status == Status.WATCHDOG
    assert uno.arm().status == Status.ARMED
    uno.write(8192)
    assert uno.pins.volts == 3


def test_writes_that_come_in_time_keep_the_bridge_on(uno):
    uno.arm(100)
    uno.write(8192)
    began = uno.pins
    for _ in range(10):
        uno.run(0.098)
        uno.write(8192)
    assert (uno.pins, began.volts, uno.resets) == (began, 3, 0)


@pytest.mark.parametrize(
    "traffic",
    [
        Frame(Kind.READ, 1).encode(),
        Frame(Kind.HELLO, 1).encode(),
        Frame(Kind.WRITE, 1, b"\x01").encode(),
        Frame(Kind.WRITE, 1, LAYOUT.write.pack(0x2121)).encode().replace(b"\x21", b"\x22", 1),
        random.Random(0).randbytes(20_000),
    ],
    ids=["read", "hello", "short write", "damaged write", "noise"],
)
def test_a_flood_of_anything_but_writes_neither_feeds_the_watchdog_nor_delays_it(uno, traffic):
    uno.arm(50)
    uno.write(8192)
    began = uno.pins
    uno.talk((traffic * 2000)[:7000])
    assert uno.pins.is_braking
    assert 0.0499 < uno.pins.since_s - began.since_s < 0.052
    assert uno.resets == 0


@pytest.mark.parametrize("held_s", [2e-6, 0.01])
def test_the_stop_switch_shorts_the_motor_within_microseconds_and_latches(driving, held_s):
    pressed_s, seen = driving.time_s, len(driving.history)
    driving.set_switch(pressed=True)
    driving.run(held_s)
    driving.set_switch(pressed=False)
    driving.run(0.001)
    assert driving.history[seen].since_s - pressed_s < 15e-6
    assert all(pins.is_braking for pins in driving.history[seen:])
    assert stays_braking(driving)
    assert driving.read().status == Status.STOP_SWITCH
    assert driving.arm().status == Status.ARMED
    assert all(pins.is_braking for pins in driving.history[seen:])
    driving.write(8192)
    assert driving.pins.volts == 3


def test_no_moment_of_a_write_can_undo_the_stop_switch(uno):
    for delay_us in range(300):
        assert uno.arm().status == Status.ARMED
        uno.send(Frame(Kind.WRITE, 0, LAYOUT.write.pack(8192)).encode())
        uno.run(delay_us * 1e-6)
        uno.set_switch(pressed=True)
        uno.run(20e-6)
        assert uno.pins.is_braking
        seen = len(uno.history)
        uno.run(500e-6)
        assert len(uno.history) == seen
        uno.set_switch(pressed=False)
        uno.run(100e-6)


def test_it_will_not_arm_while_the_switch_is_held_or_its_wire_is_cut(unpowered):
    unpowered.set_switch(pressed=True)
    unpowered.run(BOOT_S)
    assert unpowered.arm().status == Status.STOP_SWITCH
    assert stays_off(unpowered)
    assert all(pins.is_off for pins in unpowered.history)


def test_the_switch_latches_while_disarmed(uno):
    for pressed in (True, False):
        uno.set_switch(pressed)
        uno.run(1e-4)
    assert uno.read().status == Status.STOP_SWITCH


@pytest.mark.parametrize("interrupts", [True, False])
def test_the_chips_own_watchdog_ends_the_drive_of_a_hung_sketch(driving, interrupts):
    hung_s, seen = driving.time_s, len(driving.history)
    driving.hang(interrupts)
    driving.run(0.2)
    assert driving.history[seen][1:] == LET_GO
    assert 0.025 < driving.history[seen].since_s - hung_s < 0.035
    assert stays_off(driving)
    assert all(pins.is_off for pins in driving.history[seen:])
    assert (driving.resets, driving.read().status) == (1, 0)


def test_the_stop_switch_works_in_a_hung_sketch(driving):
    driving.hang(interrupts=True)
    driving.set_switch(pressed=True)
    driving.run(15e-6)
    assert (driving.pins.is_braking, driving.resets) == (True, 0)
