import struct

import pytest

from servoloop.emulator.board import Board
from servoloop.emulator.preset import Preset
from servoloop.hardware.link.frames import Frame, Kind, Status

WRITE = Frame(Kind.WRITE, 0, struct.pack("<h", 1000))


def arm(watchdog_ms):
    return Frame(Kind.ARM, 0, struct.pack("<H", watchdog_ms))


@pytest.fixture
def board(furuta):
    return Board(furuta, Preset())


def test_it_starts_disarmed_and_ignores_writes(board):
    assert board.answer(WRITE) is None
    assert (board.status, board.outputs) == (0, (0,))


@pytest.mark.parametrize(("asked_ms", "real_s"), [(100, 0.1), (60_000, 1.0)])
def test_only_a_write_feeds_the_watchdog(board, asked_ms, real_s):
    board.answer(arm(asked_ms))
    board.advance(0.05)
    board.answer(WRITE)
    board.advance(0.05 + real_s - 0.002)
    board.answer(Frame(Kind.READ, 1))
    assert (board.status, board.outputs) == (Status.ARMED, (1000,))
    board.advance(0.05 + real_s + 0.002)
    assert (board.status, board.outputs) == (Status.WATCHDOG, (0,))


def test_the_stop_switch_latches_and_blocks_arming_while_held(board):
    board.switch_held = True
    board.advance(0.01)
    board.answer(arm(100))
    assert board.status == Status.STOP_SWITCH
    board.switch_held = False
    board.answer(arm(100))
    assert board.status == Status.ARMED
