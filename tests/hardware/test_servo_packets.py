import pytest
from hypothesis import given
from hypothesis import strategies as st

from servoloop.hardware.servos.dynamixel import DYNAMIXEL
from servoloop.hardware.servos.feetech import FEETECH
from servoloop.hardware.servos.protocol import Instruction, Packet, PacketDecoder

both = pytest.mark.parametrize("protocol", [FEETECH, DYNAMIXEL], ids=lambda each: each.name)
AWKWARD = st.lists(st.sampled_from([b"\xff", b"\xff\xff", b"\xff\xff\xfd", b"\xfd", b"\0"]) | st.binary(max_size=3))
NOISE = AWKWARD.map(b"".join)
PACKETS = st.builds(Packet, st.integers(0, 252), st.integers(0, 63), NOISE.map(lambda data: data[:60]), st.just(True))


@pytest.mark.parametrize(
    ("protocol", "packet", "vector"),
    [
        (FEETECH, Packet(1, Instruction.PING), "FF FF 01 02 01 FB"),
        (FEETECH, Packet(1, Instruction.READ, bytes([56, 2])), "FF FF 01 04 02 38 02 BE"),
        (FEETECH, Packet(1, 0, FEETECH.registers["position"].pack(1304)), "FF FF 01 04 00 18 05 DD"),
        (FEETECH, FEETECH.sync_read([1, 2], 56, 8), "FF FF FE 06 82 38 08 01 02 36"),
        (FEETECH, Packet(1, 0, bytes([0, 8, 0, 0, 0, 0, 121, 30])), "FF FF 01 0A 00 00 08 00 00 00 00 79 1E 55"),
        (DYNAMIXEL, Packet(1, Instruction.PING), "FF FF FD 00 01 03 00 01 19 4E"),
        (DYNAMIXEL, Packet(1, Instruction.READ, bytes([132, 0, 4, 0])), "FF FF FD 00 01 07 00 02 84 00 04 00 1D 15"),
        (DYNAMIXEL, Packet(1, 0, bytes([166, 0, 0, 0]), True), "FF FF FD 00 01 08 00 55 00 A6 00 00 00 8C C0"),
        (DYNAMIXEL, DYNAMIXEL.sync_read([1, 2], 132, 4), "FF FF FD 00 FE 09 00 82 84 00 04 00 01 02 CE FA"),
        (
            DYNAMIXEL,
            DYNAMIXEL.sync_write("goal", {1: -131073}),
            "FF FF FD 00 FE 0D 00 83 74 00 04 00 01 FF FF FD FD FF 60 84",
        ),
    ],
)
def test_packets_match_the_makers_vectors(protocol, packet, vector):
    assert protocol.encode(packet) == bytes.fromhex(vector)
    assert [each[:3] for each in PacketDecoder(protocol).feed(bytes.fromhex(vector))] == [packet[:3]]


@pytest.mark.parametrize(("name", "raw"), [("offset", "0508"), ("goal", "0580"), ("load", "0504")])
def test_feetech_keeps_a_sign_in_a_bit_of_its_own(name, raw):
    register = FEETECH.registers[name]
    assert register.pack(-5).hex() == raw
    assert register.unpack(bytes.fromhex(raw), register.address) == -5


def fed_in_pieces(protocol, stream, size):
    decoder = PacketDecoder(protocol)
    return [each[:3] for start in range(0, len(stream), size) for each in decoder.feed(stream[start : start + size])]


@both
@given(packets=st.lists(PACKETS, max_size=5), size=st.integers(1, 80))
def test_a_stream_split_anywhere_gives_every_packet_once(protocol, packets, size):
    assert fed_in_pieces(protocol, b"".join(map(protocol.encode, packets)), size) == [each[:3] for each in packets]


@both
@given(noise=NOISE, hurt=PACKETS, whole=PACKETS, place=st.integers(0), cut=st.booleans(), size=st.integers(1, 80))
def test_the_next_whole_packet_is_found_after_noise_and_damage(protocol, noise, hurt, whole, place, cut, size):
    raw = bytearray(protocol.encode(hurt))
    raw[place // 8 % len(raw)] ^= 1 << place % 8
    damaged = raw[: place % len(raw)] if cut else raw
    assert fed_in_pieces(protocol, noise + damaged + protocol.encode(whole), size)[-1:] == [whole[:3]]


@both
def test_no_flipped_bit_passes(protocol):
    raw = protocol.encode(Packet(3, 0, bytes(range(26)), True))
    for bit in range(8 * len(raw)):
        flipped = (int.from_bytes(raw) ^ 1 << bit).to_bytes(len(raw))
        assert PacketDecoder(protocol).feed(flipped) == []
