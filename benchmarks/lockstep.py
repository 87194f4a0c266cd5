"""`finetune` with the loop, the emulator and the learner in this process, so that it needs no quiet machine."""

import math
import shutil
import time
from pathlib import Path

from servoloop.controller.driver import LocalDriver
from servoloop.core.errors import Fault
from servoloop.finetune.schedule import Schedule
from servoloop.finetune.selector import PolicySelector
from servoloop.finetune.strategies import choose_strategy
from servoloop.finetune.strategies.state import FinetuneState
from servoloop.finetune.summary import summarise_selection
from servoloop.formats.data.copies import keep_data
from servoloop.formats.log_row import columns
from servoloop.formats.log_writer import LogWriter
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.workflows.robot.finetune_inputs import check_inputs
from tests.support.leaders import LeaderBench
from tests.support.rigs import Bench


class LearnerBesideLoop:
    """Stands in for the learner's process. The rows reach the log whenever it is given a job."""

    def __init__(self, inputs, run, rows):
        self.rows, self.cpu_s = rows, 0.0
        self._run, self._writer = run, LogWriter(run.log, columns(inputs.robot))
        began = time.process_time()
        self._state = FinetuneState.load(inputs.origin, run, inputs.settings)
        self._strategy = choose_strategy(self._state, lambda: None)
        self.cpu_s += time.process_time() - began

    @property
    def has_twin(self):
        return self._strategy.has_twin

    @has_twin.setter
    def has_twin(self, may_use_twin):
        self._strategy = choose_strategy(self._state, lambda: None, may_use_twin)

    def adapt(self):
        return self._do(self._strategy.adapt)

    def catch_up(self):
        """With no twin, it makes all the updates that the last episode has earned."""
        self._do(self._strategy.read)
        self._do(self._strategy.learn_for, math.inf)

    def judge(self, episode, goals):
        return self._do(self._strategy.judge, episode, goals)

    def start_over(self):
        self._do(self._strategy.start_over)

    def roll_back(self):
        self._state.load_actor(Policy.load(self._run.policy))
        shutil.copy(self._run.policy, self._run.candidate)

    def close(self):
        self._do(lambda: None)
        self._writer.close()
        self._state.training.close()

    def _do(self, job, *arguments):
        self._writer.append([row.cells() for row in self.rows])
        self.rows.clear()
        began = time.process_time()
        result = job(*arguments)
        self.cpu_s += time.process_time() - began
        return result


class DriverBesideLearner(LocalDriver):
    def __init__(self, bench, learner):
        super().__init__(bench.loop, bench.robot.spec.period_s)
        self._learner = learner

    def play(self, policy, order):
        played = super().play(policy, order)
        self._learner.catch_up()
        return played


def finetune_in_lockstep(start, preset, out, say=print, script=None, **settings):
    """On one thread. Returns the command's main figures, and the learner's CPU time. `script` moves a leader arm."""
    inputs = check_inputs(start, [("the benchmark", {"threads": 1} | settings)], None, out, resume=False)
    robot = inputs.robot
    run = Run.create(Path(out), "finetune", inputs.target, inputs.settings.model_dump())
    keep_data(run, inputs.data)
    if inputs.origin:
        shutil.copy(inputs.origin.policy, run.policy)
    seed = inputs.settings.seed
    bench = LeaderBench(robot, script, preset=preset, seed=seed) if script else Bench(robot, preset, seed)
    learner = LearnerBesideLoop(inputs, run, bench.rows)
    driver = DriverBesideLearner(bench, learner)
    selector = PolicySelector(Policy.load(run.policy), inputs.goals.least_trials(inputs.settings.trials))
    schedule = Schedule(driver, robot, run, selector, inputs.goals, inputs.settings, learner, say)
    fault = None
    try:
        schedule.improve()
    except Fault as error:
        fault = str(error)
    learner.close()
    figures = {"robot_seconds": round(schedule.armed_s, 2), "learner_cpu_s": round(learner.cpu_s, 1), "fault": fault}
    return figures | summarise_selection(selector) | {"findings": schedule.findings, "policy": str(run.policy)}
