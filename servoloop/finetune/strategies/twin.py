"""The twin strategy: fit the simulator to the robot, train in it, and offer only a candidate that does well there."""

import copy
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.robot import Robot
from servoloop.core.statistics import chance_of_so_few
from servoloop.core.twin import Twin
from servoloop.finetune.messages import RoundResult
from servoloop.finetune.selection_file import SelectionFile
from servoloop.finetune.strategies.aim import with_corrected_aim
from servoloop.finetune.strategies.mixed_replay import REPLAYED_PHASES, MixedReplay
from servoloop.finetune.strategies.real_steps import RealSteps
from servoloop.finetune.strategies.realign import imitate, possible_teachers
from servoloop.finetune.strategies.state import FinetuneState
from servoloop.finetune.strategies.twin_fitter import TwinFitter
from servoloop.finetune.strategies.twin_score import GATE_EPISODES, TwinScore
from servoloop.formats.log_row import Phase
from servoloop.formats.policy.file import Policy
from servoloop.formats.twin import save_twin
from servoloop.learn.algorithms.sac import Sac
from servoloop.sim.evaluation import make_batch, play_episodes
from servoloop.system.files import write_atomically
from servoloop.system.progress import counted, stage

REFILL_STEPS, REFILL_TICKS = 3_000, 100
"""Before training in a twin starts, replay must hold so many simulated steps, and so many from each robot."""
CHUNK_STEPS, CHUNK_TICKS = 500, 10
"""Likewise, training stops after each so many, to tell the robot's side that it is alive."""
SCREENING_EPISODES = 32
CHECKS, ANNEALED_CHECKS = 6, 2
"""Evaluations within `practice_steps` of training. In a run with `anneal_lr`, the rate falls to zero before each."""
FIRST_LR_SHARE = 0.5
"""Where such a run's rate starts again."""
SURPRISING = 0.25
"""A policy falls short if one that just passes the gate would do as badly less often than this."""
MAX_TRAINING_FACTOR = 2
"""Times `practice_steps`, if no actor has passed the gate by then."""
MAX_REAL_SHARE = 0.6
SHARE_PER_ERROR = 3.0
SHARE_PER_SURPRISE = 0.1
SAME_ROBOT_DISTANCE = 0.8
"""Simulated steps are kept while the last twin's values lie within this many priors of the new one's."""
UNLIKE_ERROR_RATIO = 4.0
"""A robot is unlike its model if the twin predicts it this many times better."""

Act = Callable[[Array], Array]


def real_share(floor: float, twin: Twin, surprises: int) -> float:
    """The robot's part of each batch. A surprise is a policy that passed the gate and then failed on the robot."""
    for_error = SHARE_PER_ERROR * twin.error_after / twin.motion if twin.motion else 0.0
    for_surprises = SHARE_PER_SURPRISE * surprises
    return min(MAX_REAL_SHARE, floor + for_error + for_surprises)


def _without_shoves(robot: Robot) -> Robot:
    """Training has them, but a forecast is of trials, in which nobody pushes the robot."""
    spec = robot.spec
    calm = spec.model_copy(update={"simulation": spec.simulation.model_copy(update={"shoves": {}})})
    return replace(robot, spec=calm)


class TwinStrategy:
    """It learns only in rounds, while the robot rests. The normalisers stay frozen."""

    has_twin = True

    def __init__(self, state: FinetuneState, sac: Sac, keep_alive: Callable[[], None]) -> None:
        self._state, self._sac, self._keep_alive = state, sac, keep_alive
        self._steps = RealSteps(state, REPLAYED_PHASES)
        self.replay = MixedReplay(state, sac)
        self._passed_sim_gate: set[int] = set()
        """Versions."""
        self._seeds = np.random.default_rng([state.settings.seed, state.updates])
        self._fitter = TwinFitter(state, self._steps, keep_alive)
        for transitions in self._steps.of_earlier_runs():
            self.replay.add(transitions)
        self.read()

    def read(self) -> None:
        if transitions := self._steps.take_new():
            self.replay.add(transitions)

    def learn_for(self, seconds: float) -> bool:
        """Nothing is learned between rounds."""
        return False

    def start_over(self) -> None:
        self._steps.start_over()
        self.replay.clear()
        self._passed_sim_gate.clear()
        self._fitter.forget()

    def judge(self, episode: int, goals: int) -> RoundResult:
        self.read()
        return self._fitter.judge(episode, goals)

    def adapt(self) -> RoundResult:
        self.read()
        fitting = self._fitter.bring_up_to_date()
        twin = self._fitter.twin
        return self._practise(twin).following(fitting) if twin else fitting

    def _practise(self, twin: Twin) -> RoundResult:
        state, run = self._state, self._state.run
        last_twin = state.robot.twin
        is_new_robot = last_twin is None or last_twin.distance(twin) > SAME_ROBOT_DISTANCE
        if twin is not last_twin:
            self._simulate(twin, drop_simulated_steps=is_new_robot)
        if is_new_robot:  # A resumed run takes the checkpoint's simulated steps to be of the stored twin.
            state.save()
        save_twin(twin, run.twin)
        note = f"the twin predicts to {twin.error_after:.3f} (the model to {twin.error_before:.3f})"

        # If the best policy works and the robot is like its model, training is skipped.
        best = Policy.load(run.policy)
        best_score = self._score_for_forecast(best)
        forecasts = {best.manifest.version: best_score.forecast()}
        failed_on_robot = self._versions_that_failed_on_robot()
        best_works = not self._falls_short(best_score.successes) and best.manifest.version not in failed_on_robot
        # A policy may get by on a robot that it was not trained for, and still have much to gain.
        is_unlike_model = is_new_robot and twin.error_before > UNLIKE_ERROR_RATIO * twin.error_after
        if best_works and not is_unlike_model:
            return RoundResult(forecasts=forecasts, note=f"{note}, and the best policy succeeds in it")

        # Train in the twin.
        surprises = len(self._passed_sim_gate & failed_on_robot)
        realigned = self._realign(best, best_score, last_twin)
        weights = self._train_best_actor(real_share(state.settings.real_share, twin, surprises), realigned)
        candidate = Policy(state.export(weights), "the candidate")
        score = self._score_for_forecast(candidate)
        note += f"; after training there a policy scores {score}"

        # Offer the result for trials on the robot, if it deserves them.
        beats_best = score.rank > best_score.rank and score.earns_more_than(best_score)
        # If the twin likes the best policy and the robot does not, any policy that the twin likes deserves a trial.
        may_work_instead = score.passes_gate and not best_works
        if not (beats_best or may_work_instead):
            return RoundResult(forecasts=forecasts, note=f"{note}, which is no better")
        write_atomically(run.candidate, candidate.data)
        forecasts[candidate.manifest.version] = score.forecast()
        return RoundResult(candidate=candidate.manifest.version, forecasts=forecasts, note=note)

    def train(self, steps: int, share: float) -> None:
        """For so many simulated steps, with the run's own settings. `share` of each batch is the robot's steps."""
        settings = self._sac.settings
        if not self.replay.real:
            share = 0.0
        updates_per_step = self._state.settings.practice_updates_per_step or settings.updates_per_step
        left_over = 0.0
        for _ in range(0, steps, settings.envs):
            updates, left_over = divmod(left_over + settings.envs * updates_per_step, 1)
            self._sac.collect(meanwhile=partial(self.replay.update, share, int(updates)))

    def _simulate(self, twin: Twin, drop_simulated_steps: bool) -> None:
        """Have the simulated robots be `twin` from now on."""
        training, sac = self._state.training, self._sac
        target = replace(training.target, robot=replace(self._state.robot, twin=twin))
        training.collector.retarget(target, int(torch.randint(2**31, ())))
        if drop_simulated_steps:
            sac.q.replay.clear()

    def _versions_that_failed_on_robot(self) -> set[int]:
        """Needing a person's help counts against a policy here, so that the corrections are learned from."""
        successes = defaultdict(list)
        for episode in SelectionFile.load(self._state.run).episodes(self._state.log):
            if episode.phase == Phase.POLICY:
                successes[episode.version].append(episode.success and not episode.had_help)
        return {version for version, each in successes.items() if self._falls_short(np.array(each))}

    def _falls_short(self, successes: Mask) -> bool:
        """Whether these episodes are below the gate by more than chance."""
        return chance_of_so_few(int(successes.sum()), len(successes), self._state.settings.gate) < SURPRISING

    @stage("allowing for the camera's offset")
    def _realign(self, best: Policy, best_score: TwinScore, last_twin: Twin | None) -> TwinScore | None:
        """If the best policy would do better with true positions, have the actor imitate that, and score it."""
        state, teacher, to_beat = self._state, None, best_score
        for each in possible_teachers(state.robot, best, last_twin):
            seed = int(self._seeds.integers(2**31))
            score = TwinScore(*each.play(GATE_EPISODES, seed, self._keep_alive), state.settings.gate)
            if score.earns_more_than(to_beat):
                teacher, to_beat = each, score
        if teacher is None:
            return None
        imitate(self._sac, state.training.act, teacher, self._seeds, self._keep_alive)
        return self._evaluate(state.training.act, GATE_EPISODES)

    @stage("practising in the twin")
    def _train_best_actor(self, share: float, top: TwinScore | None = None) -> State:
        """Train, evaluate now and then, and return the weights of the actor that scored best.

        `top` is the score of an actor that has just been realigned. It competes too, and may need no training.
        """
        sac = self._sac
        weights: State = copy.deepcopy(sac.actor.state_dict())
        if top and top.passes_gate:
            return weights
        refill_steps = max(REFILL_STEPS, REFILL_TICKS * sac.settings.envs)
        while len(sac.q.replay) < min(refill_steps, sac.settings.replay_size // 2):
            sac.collect()
            self._keep_alive()
        checks, first_episodes = (
            (ANNEALED_CHECKS, GATE_EPISODES) if sac.settings.anneal_lr else (CHECKS, SCREENING_EPISODES)
        )
        for check in counted(range(1, checks * MAX_TRAINING_FACTOR + 1), "round", checks):
            self._train_to_next_check(self._state.settings.practice_steps // checks, share)
            newest = self._aimed_actor()
            act = self._state.training.policies.acting(newest)
            score = self._evaluate(act, first_episodes)
            could_win = top is None or not top.passes_gate or score.returns.mean() > top.returns.mean()
            if first_episodes < GATE_EPISODES and score.may_pass_gate and could_win:
                score = self._evaluate(act, GATE_EPISODES)
            if top is None or score.rank > top.rank:
                top, weights = score, newest
            if check >= checks and top.passes_gate:
                break
        return weights

    def _aimed_actor(self) -> State:
        """A copy of the actor's weights, with its aim corrected. Training goes on without that."""
        state, seed = self._state, int(self._seeds.integers(2**31))
        weights, act = copy.deepcopy(self._sac.actor.state_dict()), self._keeping_alive(state.training.act)
        return with_corrected_aim(weights, act, _without_shoves(state.robot), seed, state.settings.threads)

    def _train_to_next_check(self, steps: int, share: float) -> None:
        sac = self._sac
        chunk = max(CHUNK_STEPS, CHUNK_TICKS * sac.settings.envs)
        with self._state.training.side_thread():
            for done in counted(range(0, steps, chunk)):
                if sac.settings.anneal_lr:
                    lr_share = FIRST_LR_SHARE * (1 - done / steps)
                    sac.q.optimiser.lr, sac.actor_optimiser.lr = lr_share * sac.lr, lr_share * sac.actor_lr
                self.train(chunk, share)
                self._keep_alive()

    def _score_for_forecast(self, policy: Policy) -> TwinScore:
        """On new episodes: those on which a policy won its place would flatter it."""
        score = self._evaluate(policy.act, GATE_EPISODES)
        if score.passes_gate:
            self._passed_sim_gate.add(policy.manifest.version)
        return score

    @stage("scoring a policy")
    def _evaluate(self, act: Act, episodes: int) -> TwinScore:
        settings, seed = self._state.settings, int(self._seeds.integers(2**31))
        target = replace(self._state.training.target, robot=_without_shoves(self._state.robot))
        env = make_batch(target, episodes, seed, threads=settings.threads)
        return TwinScore(*play_episodes(env, self._keeping_alive(act)), settings.gate)

    def _keeping_alive(self, act: Act) -> Act:
        def act_and_keep_alive(obs: Array) -> Array:
            self._keep_alive()
            return act(obs)

        return act_and_keep_alive
