"""The Feetech STS bus: its packets and its registers."""

from servoloop.hardware.servos.protocol import Packet, Register, ServoProtocol

HEADER = b"\xff\xff"


def _checksum(content: bytes) -> int:
    return ~sum(content) & 0xFF


def _encode(packet: Packet) -> bytes:
    content = bytes([packet.id, len(packet.params) + 2, packet.code]) + packet.params
    return HEADER + content + bytes([_checksum(content)])


def _size(start: bytes) -> int | None:
    if len(start) < 4:
        return None
    return 4 + start[3] if start[2] != 0xFF and start[3] >= 2 else 0


def _decode(raw: bytes) -> Packet | None:
    return Packet(raw[2], raw[4], raw[5:-1]) if _checksum(raw[2:-1]) == raw[-1] else None


FEETECH = ServoProtocol(
    name="feetech",
    header=HEADER,
    encode=_encode,
    size=_size,
    decode=_decode,
    address_size=1,
    registers={
        "model": Register(3, 2),
        "id": Register(5),
        "baud": Register(6),
        "reply_delay": Register(7),
        "lowest": Register(9, 2),
        "highest": Register(11, 2),
        "p_gain": Register(21),
        "offset": Register(31, 2, sign_bit=11),
        "mode": Register(33),
        "torque": Register(40),
        "goal": Register(42, 2, sign_bit=15),
        "lock": Register(55),
        "position": Register(56, 2, sign_bit=15),
        "speed": Register(58, 2, sign_bit=15),
        "load": Register(60, 2, sign_bit=10),
        "decivolts": Register(62),
        "celsius": Register(63),
        "faults": Register(65),
    },
    models={"sts3215": 777, "sts3250": 2825},
    fault_bits={1: "voltage", 2: "angle sensor", 4: "overheating", 8: "overcurrent", 32: "overload"},
    position_mode=0,
    bauds=(1_000_000, 500_000, 250_000, 128_000, 115_200, 76_800, 57_600, 38_400),
    reply_delay_s=20e-6,
    applies_drive_mode=False,
)
