"""The emulated servos, driven by clients that others wrote."""

import json

import dynamixel_sdk
import pytest
import rustypot
import scservo_sdk

from tests.support.arms import arm, arm_folder
from tests.support.commands import wait_for
from tests.support.rigs import PtyRig

IDS = [1, 2, 3, 4, 5, 6]
POSE = {"shoulder_pan": 0.0, "elbow_flex": 0.6}
ELBOW_COUNT = 2048 + 391


def patient(port):
    """The SDKs wait by spinning, which starves an emulator in the same process."""
    port.isPacketTimeout = lambda: False
    assert port.openPort() and port.setBaudRate(1_000_000)
    port.ser.timeout = 0.005
    return port


def wait_until_panned(rig, read):
    wait_for(lambda: abs(read() - 2374) < 6, within_s=5)
    assert rig.board.rig.data.qpos[0] == pytest.approx(0.5, abs=0.02)


@pytest.mark.timeout(20)
def test_feetechs_sdk_reads_and_moves_the_servos():
    with PtyRig(arm("feetech"), start=POSE) as rig:
        port = patient(scservo_sdk.PortHandler(rig.port))
        client = scservo_sdk.sms_sts(port)
        assert client.ping(1) == (777, 0, 0)
        group = scservo_sdk.GroupSyncRead(client, 56, 8)
        assert all(map(group.addParam, IDS)) and group.txRxPacket() == 0
        assert (group.getData(3, 56, 2), group.getData(6, 62, 1)) == (ELBOW_COUNT, 74)
        assert client.WritePosEx(1, 2374, 0, 0) == (0, 0)
        assert client.read1ByteTxRx(1, 40) == (1, 0, 0)  # The goal turned its torque on.
        wait_until_panned(rig, lambda: client.ReadPos(1)[0])
        port.closePort()


@pytest.mark.timeout(20)
def test_robotiss_sdk_reads_and_moves_the_servos():
    with PtyRig(arm("dynamixel"), start=POSE) as rig:
        port, client = patient(dynamixel_sdk.PortHandler(rig.port)), dynamixel_sdk.PacketHandler(2.0)
        assert client.ping(port, 1) == (1020, 0, 0)
        group = dynamixel_sdk.GroupSyncRead(port, client, 132, 4)
        assert all(map(group.addParam, IDS)) and group.txRxPacket() == 0
        assert group.getData(3, 132, 4) == ELBOW_COUNT
        assert client.write1ByteTxRx(port, 1, 64, 1) == client.write4ByteTxRx(port, 1, 116, 2374) == (0, 0)
        assert client.write1ByteTxRx(port, 1, 11, 1) == (0, 7)  # With torque on, the EEPROM is locked.
        assert client.write4ByteTxRx(port, 1, 116, 5000) == (0, 6)
        wait_until_panned(rig, lambda: client.read4ByteTxRx(port, 1, 132)[0])
        port.closePort()


@pytest.mark.parametrize(
    ("kind", "name", "elbow", "goal", "tolerance"),
    [("feetech", "Sts3215PyController", 0.6, 0.5, 0.01), ("dynamixel", "Xl430PyController", ELBOW_COUNT, 2374, 6)],
)
def test_rustypot_reads_and_moves_the_servos(cli, tmp_path, kind, name, elbow, goal, tolerance):
    """It gives one in radians and the other in counts."""
    emulator = cli.start("emulate", arm_folder(tmp_path / "arm", kind))
    client = getattr(rustypot, name)(json.loads(emulator.stdout.readline())["port"], 1_000_000, 1.0)
    assert client.sync_read_present_position(IDS)[2] == pytest.approx(elbow, abs=tolerance)
    client.sync_write_torque_enable(IDS, [True] * 6)
    client.sync_write_goal_position([1], [goal])
    wait_for(lambda: abs(client.read_present_position(1)[0] - goal) < tolerance, within_s=5)
