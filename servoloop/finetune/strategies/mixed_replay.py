"""MixedReplay: updates SAC on batches that are part the robot's steps and part simulated ones."""

from servoloop.finetune.strategies.real_steps import unit_actions
from servoloop.finetune.strategies.state import FinetuneState
from servoloop.formats.log_row import Phase
from servoloop.formats.transitions import Transitions
from servoloop.learn.algorithms.sac import Sac
from servoloop.learn.buffers.replay import Batch, Replay
from servoloop.learn.off_policy import MOST_AT_ONCE

REAL_CAPACITY = 5_000_000
"""Room for every real step: a day and more at 50 Hz."""
REPLAYED_PHASES = (Phase.POLICY, Phase.EXPLORE)


class MixedReplay:
    """The real steps have a buffer of their own, so that simulated ones never push them out."""

    def __init__(self, state: FinetuneState, sac: Sac) -> None:
        self._state, self._sac = state, sac
        signature = state.training.collector.signature
        self.real = Replay(REAL_CAPACITY, 1, len(signature.observations), len(signature.actions))

    def add(self, steps: Transitions) -> None:
        actions = unit_actions(self._state, steps)
        self.real.add(steps.obs, actions, steps.reward, steps.next_obs, steps.terminated, steps.cut)

    def update(self, real_share: float, updates: int = 1) -> None:
        sac, settings = self._sac, self._sac.settings
        real_size = round(settings.batch_size * real_share)
        sources = ((self.real, real_size), (sac.q.replay, settings.batch_size - real_size))
        for done in range(0, updates, MOST_AT_ONCE):
            batches = min(MOST_AT_ONCE, updates - done)
            parts = [
                buffer.sample(batches * size, sac.n_step, settings.gamma, sac.q.rng) for buffer, size in sources if size
            ]
            sac.update(Batch.mixed(parts, batches))
        self._state.updates += updates
