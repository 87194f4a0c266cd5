"""What the compiled sketch says on its serial port, and what it counts."""

import random

import pytest

from servoloop.hardware.link.frames import Frame, FrameDecoder, Kind, Status
from tests.firmware.uno import BOOT_S, LAYOUT

HELLO = bytes.fromhex("02 01 03 3E 2E 00")
INFO = bytes.fromhex("02 81 0C 01 02 01 66 75 72 75 74 61 DF 91 00")
ARM = bytes.fromhex("04 03 01 64 03 C2 EF 00")
READ = bytes.fromhex("05 02 02 2F 5B 00")
STATE = bytes.fromhex("06 82 02 40 42 0F 06 01 9C FF FF FF 02 04 01 01 04 20 9D 3F 00")
WRITE = bytes.fromhex("07 05 03 AB CA 57 D8 00")
DISARM = bytes.fromhex("05 04 04 4F 91 00")


def frames(data):
    return FrameDecoder(LAYOUT).feed(data)


def test_the_published_vectors(uno):
    assert uno.talk(HELLO) == INFO
    uno.turn(0, -100, 0.05)
    uno.turn(1, 1024, 0.05)
    uno.run(0.05)
    assert [reply[:2] for reply in frames(uno.talk(ARM))] == [(Kind.STATE, 1)]
    uno.write(8192)
    # Only the clock can differ from the published STATE.
    answer, (published,) = uno.talk(READ), frames(STATE)
    assert answer == published._replace(body=frames(answer)[0].body[:4] + published.body[4:]).encode()
    assert uno.talk(WRITE) == b""
    assert uno.pins.volts == pytest.approx(-5, abs=0.03)
    assert [reply[:2] for reply in frames(uno.talk(DISARM))] == [(Kind.STATE, 4)]
    assert uno.pins.is_braking


def test_it_never_speaks_first_and_keeps_the_robot_files_baud_rate_and_true_time(uno, furuta):
    assert uno.baud == furuta.spec.bus.baud
    began_s, began = uno.time_s, uno.read()
    uno.run_until(began_s + 0.5)
    assert uno.take() == b""
    assert uno.read().micros - began.micros == pytest.approx(500_000, abs=30)


def test_a_read_is_answered_in_under_a_millisecond(uno):
    began_s, answer = uno.time_s, b""
    uno.send(READ)
    while not answer.endswith(b"\0") and uno.time_s < began_s + 0.001:
        uno.run(5e-6)
        answer += uno.take()
    assert len(frames(answer)) == 1


def test_a_frame_may_be_split_anywhere(uno):
    for cut in range(1, len(HELLO)):
        assert uno.talk(HELLO[:cut]) == b""
        assert uno.talk(HELLO[cut:]) == INFO


@pytest.mark.parametrize("frame", [ARM, WRITE, DISARM], ids=["arm", "write", "disarm"])
def test_no_flipped_bit_is_obeyed(uno, frame):
    uno.arm(1000)
    uno.write(8192)
    before = uno.pins
    for bit in range(8 * len(frame)):
        damaged = (int.from_bytes(frame) ^ 1 << bit).to_bytes(len(frame))
        assert uno.talk(damaged + b"\0" + HELLO) == INFO
    assert (uno.pins, before.volts) == (before, 3)


@pytest.mark.parametrize(
    "frame",
    [Frame(0x42, 1), Frame(Kind.STATE, 1), Frame(Kind.READ, 1, b"x"), Frame(Kind.ARM, 1), Frame(Kind.ARM, 1, b"xyz")],
)
def test_an_unknown_type_or_a_wrong_length_is_dropped(uno, frame):
    assert uno.talk(frame.encode()) == b""
    assert uno.read().status == 0


def test_it_recovers_by_the_next_whole_frame_after_noise(uno):
    chance = random.Random(0)
    for size in [*range(40), 249, 250, 255, 256, 257, 600]:
        for noise in (chance.randbytes(size), b"\xff" * size):
            assert uno.talk(noise + b"\0") == b""
            assert uno.talk(HELLO) == INFO
    assert uno.resets == 0
    assert all(pins.is_off for pins in uno.history)


def test_no_edge_is_lost_while_the_link_is_busy(uno):
    """Both encoders at up to 40,000 edges a second, which is 120 rad/s."""
    chance, counts = random.Random(0), [0, 0]
    uno.arm()
    for moves in [(2000, -2000), (-2000, 1999), *[chance.sample(range(-2000, 2001), 2) for _ in range(12)]]:
        began, counts = counts, [count + move for count, move in zip(counts, moves, strict=True)]
        began_s = uno.time_s
        for encoder, count in enumerate(counts):
            uno.turn(encoder, count, 0.05)
        while uno.time_s < began_s + 0.05:
            uno.write(8192)
            uno.send(READ)
            share = (uno.time_s - began_s) / 0.05
            uno.run(0.002)
            (reply,) = frames(uno.take())
            for seen, start, move in zip(LAYOUT.state.unpack(reply.body)[2:4], began, moves, strict=True):
                assert seen == pytest.approx(start + min(share, 1) * move, abs=30)
        assert uno.read()[1:4] == (Status.ARMED, *counts)


def test_an_edge_at_any_moment_of_a_read_never_tears_the_count(uno):
    """Between 0 and -1 all four bytes change."""
    for step in range(1, 1200):
        uno.turn(0, -(step % 2), within_s=step * 0.5e-6)
        assert uno.read().arm in (0, -1)


def test_counts_run_past_sixteen_bits(uno):
    uno.turn(0, -70_000, 1.4)
    uno.run(1.401)
    assert uno.read()[2:4] == (-70_000, 0)


@pytest.mark.parametrize("phase", range(4))
def test_counting_starts_from_wherever_the_encoders_stand(unpowered, phase):
    for encoder in (0, 1):
        unpowered.turn(encoder, phase, 1e-5)
    unpowered.run(BOOT_S)
    unpowered.turn(0, phase + 1, 1e-4)
    unpowered.turn(1, phase - 1, 1e-4)
    unpowered.run(1e-3)
    assert unpowered.read()[2:4] == (1, -1)
