"""Sweeps, on local processes and on a real Ray."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest

from servoloop import workflows
from servoloop.core.errors import Fault, InputError
from servoloop.formats.run import Run
from servoloop.robots import find_target
from servoloop.system.signals import StopRequest
from servoloop.workflows.sweeping.plan import Plan
from servoloop.workflows.sweeping.scheduler import Scheduler, SweepTrial
from servoloop.workflows.sweeping.standings import Standings, trial_name
from servoloop.workflows.sweeping.worker import Needs, News
from tests.support.commands import ROOT, child_of, has_ended, sockets_of, wait_for
from tests.support.envs import PREFIX
from tests.support.training import assert_same_run, write_config

SMALL = "actor_widths = [16]\ncritic_widths = [16]\nbatch_size = 32\nwarmup_steps = 64\neval_episodes = 2\n"


def processes_with(mark):
    """Those that have `mark` in their environment, with their command lines."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark.encode() in (folder / "environ").read_bytes() and not has_ended(folder.name):
                found[int(folder.name)] = (folder / "cmdline").read_text()
    return found


@pytest.fixture
def scratch(monkeypatch):
    """The temporary folder of the commands that a test starts. It also marks their processes."""
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("scratch").resolve()))
    return Path("scratch").resolve()


def test_a_local_sweep_needs_no_ray_and_no_socket_stops_the_weak_and_resumes_after_ctrl_c(cli, scratch):
    Path("ray.py").write_text("raise ImportError")  # The current folder comes first on the command's path.
    config = write_config(
        f"{SMALL}steps = 1200\nseeds = [0, 7]\nrounds = 2\ngamma = 0.5\n[vary]\nlr = [1e30, 1e-8, 0.01]"
    )
    arguments = ("sweep", f"{PREFIX}Aim-v0", "--threads", 2, "--out", "run")
    process = cli.start(*arguments, "--config", config)
    wait_for(Path("run/standings.json").exists, 120)
    running = processes_with(str(scratch))
    assert sum("sweeping.trial" in line for line in running.values()) == 2
    assert not [each for pid in running for each in sockets_of(pid)]
    process.send_signal(signal.SIGINT)
    code, result, _ = cli.finish(process)
    assert (code, result["best"], bool(result["trials"])) == (130, None, True)
    assert not processes_with(str(scratch))
    assert not list(scratch.glob("servoloop*"))

    code, result, _ = cli.run(*arguments, "--resume")
    assert code == 0
    assert [(each["settings"]["lr"], each["steps"]) for each in result["ranking"]] == [
        (0.01, 1200),
        (1e-8, 1200),
        (1e30, None),
    ]
    assert ["NaN" in each.get("error", "") for each in result["trials"]] == [True] * 2 + [False] * 4
    assert workflows.evaluate(result["best"]["policy"], episodes=50)["return_mean"] > -0.6  # Doing nothing earns −2.5.
    assert "lr = 0.01" in Path(result["report"]).read_text()
    workflows.train(
        f"{PREFIX}Aim-v0", config=write_config(f"{SMALL}gamma = 0.5\nlr = 0.01"), seed=7, steps=1200, out="alone"
    )
    assert_same_run("alone", "run/trials/002-seed7")


def test_a_killed_sweep_leaves_no_process_and_no_folder(cli, scratch):
    process = cli.start("sweep", f"{PREFIX}Aim-v0", "--config", write_config("seeds = [0]"), "--out", "run")
    wait_for(lambda: list(scratch.glob("servoloop*/order.json")))
    wait_for(lambda: "torch" in Path(f"/proc/{child_of(process, 'trial')}/maps").read_text())
    process.kill()
    wait_for(lambda: not processes_with(str(scratch)))
    assert not list(scratch.glob("servoloop*"))


OWN_ENVIRONMENT = """
import gymnasium

def make(pay, length):
    paying = gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda _: pay)
    return gymnasium.wrappers.TimeLimit(paying, length)
"""


def test_a_sweep_varies_the_arguments_of_an_environment_in_a_file_of_the_users():
    Path("elsewhere").mkdir()
    Path("elsewhere/paying.py").write_text(OWN_ENVIRONMENT)
    fixed = 'algo = "a2c"\nenvs = 2\nsteps = 64\nseeds = [0]\neval_episodes = 1\nenv = { length = 5 }'
    config = write_config(f"{fixed}\n[vary]\nenv.pay = [1, 3]")
    result = workflows.sweep("elsewhere/paying.py:make", config=config, threads=1, out="run")
    ranking = [(each["settings"], each["steps"], each["return_mean"]) for each in result["ranking"]]
    assert ranking == [({"env.pay": 3}, 64, 15), ({"env.pay": 1}, 32, 5)]
    assert workflows.evaluate(result["best"]["policy"], episodes=1)["return_mean"] == 15


def test_a_function_that_no_process_can_import_is_refused():
    with pytest.raises(InputError, match="cannot import <function lambda>"):
        workflows.sweep(lambda: None, config=write_config(""), out="run")


class FakePool:
    """Its workers train nothing. One is lost where `losses` says so, and otherwise it ends its trial at once."""

    def __init__(self, cores, losses=()):
        self.cores, self.losses, self.workers, self.jobs = cores, list(losses), [], []

    def start(self, needs):
        if needs.cores + sum(each.cores for each in self.workers) > self.cores:
            return None
        self.workers.append(FakeWorker(self, needs.cores))
        return self.workers[-1]


class FakeWorker:
    def __init__(self, pool, cores):
        self.pool, self.cores, self.script = pool, cores, [News(is_ready=True)]
        if pool.losses[:1] == ["starting"]:
            self.script = [Fault(pool.losses.pop(0))]

    def begin(self, job):
        assert job.order.flags["threads"] == self.cores
        self.pool.jobs.append(job)
        ending = Fault(self.pool.losses.pop(0)) if self.pool.losses else News(result={"steps": 1})
        self.script = [News(run={"run.json": b"%d" % len(self.pool.jobs)}), ending]

    def news(self):
        news = self.script.pop(0) if self.script else News()
        if isinstance(news, Fault):
            raise news
        return news

    def close(self):
        self.pool.workers.remove(self)


def names_trained(pool, *cores):
    target = find_target("Pendulum-v1")
    sweep = Run.create(Path("run"), "sweep", target, {})
    trials = [SweepTrial(str(index), {"threads": each}, Needs(each, 0)) for index, each in enumerate(cores)]
    with closing(Scheduler(pool, sweep, target, StopRequest())) as scheduler:
        return sorted(name for name, _ in scheduler.run_round(trials))


def test_trials_of_several_sizes_all_get_their_cores():
    pool = FakePool(cores=3)
    assert names_trained(pool, 1, 3, 2, 1, 3, 1) == list("012345")
    assert (len(pool.jobs), pool.workers) == (6, [])


def test_a_lost_trial_goes_on_from_what_it_last_sent():
    pool = FakePool(cores=1, losses=["training"] * 3)
    assert names_trained(pool, 1) == ["0"]
    assert [job.run.get("run.json") for job in pool.jobs] == [None, b"1", b"2", b"3"]


@pytest.mark.parametrize("when", ["starting", "training"])
def test_a_fourth_loss_stops_the_sweep_with_its_cause(when):
    with pytest.raises(Fault, match=f"trial 0 was lost 4 times: {when}. Go on with --resume"):
        names_trained(FakePool(cores=1, losses=[when] * 4), 1, 1)


def test_a_trial_that_is_too_large_for_this_computer_is_refused():
    with pytest.raises(InputError, match="a trial needs 3 cores, and the sweep has 2"):
        workflows.sweep("Pendulum-v1", config=write_config("threads = 3"), threads=2, out="run")
    assert not Path("run").exists()


TWO_NODES = """
import os, sys
from ray.cluster_utils import Cluster

cluster = Cluster()
for mark in sys.argv[1:]:
    os.environ["NODE_MARK"] = mark
    cluster.add_node(num_cpus=1, include_dashboard=False)
print(cluster.address, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def cluster(monkeypatch):
    """The address of two nodes of one core each, on loopback, and the mark that each node's processes carry."""
    settings = {"AUTH_MODE": "token", "AUTH_TOKEN": secrets.token_hex(32), "USAGE_STATS_ENABLED": "0"}
    # Ray's own name for keeping to loopback, and a quick verdict on a dead node.
    settings |= {
        "ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "health_check_period_ms": "500",
        "health_check_timeout_ms": "3000",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"RAY_{name}", value)
    # Without this file in its home, a head asks the clouds' metadata services where it is, even with statistics off.
    Path("ray_bootstrap_config.yaml").write_text("{}")
    environment = os.environ | {"HOME": str(Path.cwd()), "PYTHONPATH": str(ROOT)}
    marks = [secrets.token_hex(8) for _ in range(2)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:  # Sockets need short paths.
        environment |= {"RAY_TMPDIR": short, "TMPDIR": str(Path.cwd())}
        with subprocess.Popen([sys.executable, "-c", TWO_NODES, *marks], env=environment, **pipes) as nodes:
            yield nodes.stdout.readline().strip(), *marks
            for mark in marks:
                kill_node(mark)


def kill_node(mark):
    while found := processes_with(mark):
        for pid in found:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def test_a_sweep_of_a_robot_folder_outlives_a_node(cli, cluster, folder):
    address, head, doomed = cluster
    assert address.startswith("127.0.0.1:")
    # On the doomed node, a trial says that it has begun, and then waits for the end. On the other, a trial waits for
    # that word: workers are reused, so one node could otherwise finish both trials before the other has started.
    begun = str(Path("begun").resolve())
    with (folder / "task.py").open("a") as task:
        task.write(
            f"\nimport os, time\nif os.environ.get('NODE_MARK') == '{doomed}':\n"
            f"    open({begun!r}, 'w').close()\n    time.sleep(600)\n"
            f"while 'NODE_MARK' in os.environ and not os.path.exists({begun!r}):\n    time.sleep(0.1)\n"
        )
    config = write_config(f"{SMALL}steps = 640\nseeds = [0, 1]")
    process = cli.start("sweep", folder, "--config", config, "--address", address, "--out", "run")
    wait_for(Path("begun").exists, 120)
    kill_node(doomed)
    code, result, _ = cli.finish(process)
    assert (code, [each["steps"] for each in result["trials"]]) == (0, [640, 640])
    wait_for(lambda: not [line for line in processes_with(head).values() if "sweeping.trial" in line])
    assert len(list(Path().glob("servoloop-trial*"))) == 1  # The doomed node's.
    for seed in (0, 1):
        workflows.train(folder, config=write_config(SMALL), seed=seed, steps=640, out=f"alone{seed}")
        assert_same_run(f"alone{seed}", f"run/trials/000-seed{seed}")


def test_settings_go_on_by_their_median_seed_and_a_failure_ranks_last():
    plan = Plan(seeds=[0, 1, 2], vary={"lr": [1, 2, 3, 4, 5]}, fixed={"steps": 1000})
    assert plan.budgets() == [{"steps": 250}, {"steps": 500}, {"steps": 1000}]
    standings = Standings(plan, Path("standings.json"))
    for choice, returns in enumerate([(99, 1, 1), (5, 5, 0), (50, 50, None), (-3, 7, 7), (0, 0, 0)]):
        for seed, value in enumerate(returns):
            outcome = {"error": "NaN"} if value is None else {"steps": 1, "return_mean": value, "success_rate": None}
            standings.record(trial_name(choice, seed), outcome)
    again = Standings(plan, Path("standings.json"))
    assert again.choices_in_round(1) == [3, 1, 0]
    assert [again.is_due(2, seed, 1) for seed in plan.seeds] == [True, True, False]
    assert not again.is_due(3, 0, 0)


def test_settings_that_tie_at_the_cut_all_go_on():
    standings = Standings(Plan(seeds=[0], vary={"lr": [1, 2, 3, 4]}, fixed={"steps": 1000}), Path("standings.json"))
    for choice, value in enumerate([9, 9, 1, 9]):
        standings.record(trial_name(choice, 0), {"steps": 1, "return_mean": value, "success_rate": None})
    assert standings.choices_in_round(1) == [0, 1, 3]


def test_a_finalist_that_fails_gives_way_to_the_runner_up():
    plan = Plan(seeds=[0], vary={"lr": [1, 2]}, fixed={"steps": 1000})
    standings = Standings(plan, Path("standings.json"))
    for choice, value in enumerate([9, 5]):
        standings.record(trial_name(choice, 0), {"steps": 1, "return_mean": value, "success_rate": None})
    standings.record(trial_name(0, 0), {"error": "NaN"})
    assert standings.final_order(2) == [(1, 0), (0, 1)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("round = 2", 'unknown key "round". Did you mean "rounds"'),
        ("seed = 1", 'takes "seeds"'),
        ("seeds = 3", "should be a valid list"),
        ("seeds = [1, 1]", "the same value twice"),
        ("[vary]\nlr = 0.1", '"lr" needs a list of values'),
        ("[vary]\nlr = []", '"lr" needs a list of values'),
        ("[vary]\nlr = [0.1, -1]", r'\[vary\]: "lr" is -1'),
        ("[vary]\ngama = [0.9]", 'Did you mean "gamma"'),
        ("[vary]\nlr = [0.1]\nsteps = 500", '"steps" is the same for every trial'),
        ("lr = 0.1\n[vary]\nlr = [0.2]", "both set and varied"),
        ("env.g = 1\n[vary]\nenv.g = [2]", '"env.g" is both set and varied'),
        ("[vary]\nenv.g = 2", '"env.g" needs a list of values'),
        ('tau = 0.1\n[vary]\nalgo = ["sac", "ppo"]', '"tau" does not apply to ppo'),
        (f"[vary]\nenvs = {list(range(1, 99))}\nn_step = [1, 2, 3, 4]", "1,176 trials, and the limit is 1,000"),
    ],
)
def test_a_bad_file_is_refused_before_anything_trains(text, words):
    with pytest.raises(InputError, match=rf"config\.toml.*{words}"):
        workflows.sweep("Pendulum-v1", config=write_config(text), out="run")
    assert not Path("run").exists()


def test_an_address_with_no_ray_is_refused():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for port, words in ((closed.getsockname()[1], "cannot reach Ray"), ("six", "should be HOST:PORT")):
            with pytest.raises(InputError, match=words):
                workflows.sweep("Pendulum-v1", config=write_config(""), address=f"127.0.0.1:{port}", out="run")
    assert not Path("run").exists()


def test_the_example_sweep_is_sound():
    plan = Plan.read(ROOT / "examples" / "sweep.toml")
    assert len({json.dumps(plan.resolve(find_target("furuta"), each, "").model_dump()) for each in plan.choices}) == 4
