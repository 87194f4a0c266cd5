"""Scores a policy file on an emulated rig: the real loop, resets and all, in lockstep."""

from pathlib import Path

from servoloop.core.errors import Fault
from servoloop.emulator.preset import load_preset
from servoloop.formats.episodes import Episode, summarise
from servoloop.formats.log_row import Phase
from servoloop.formats.policy.file import Policy
from tests.support.rigs import Bench

FAULTED = Episode(version=0, phase=Phase.POLICY, total_reward=0.0, success=False)


def score(robot, preset_name, policy, episodes):
    """A fault counts as a failure with no return, and the next episode starts the rig afresh."""
    preset, act = load_preset(robot, preset_name), Policy.load(Path(policy)).act
    benches, played = [Bench(robot, preset)], []
    for _ in range(episodes):
        try:
            played.append(benches[-1].episode(act))
        except Fault:
            played.append(FAULTED)
            benches.append(Bench(robot, preset, seed=len(benches)))
    hardest_strike = max(each.board.rig.hardest_strike for each in benches)
    return summarise(played) | {"faults": len(benches) - 1, "strike": hardest_strike}
