"""Sweeps, on a real Ray."""

import json
import os
import secrets
import signal
import socket
from contextlib import suppress
from pathlib import Path

import pytest
from ray._private import ray_constants
from ray.cluster_utils import Cluster

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.robots import find_target
from servoloop.workflows.sweeping.plan import Plan
from servoloop.workflows.sweeping.standings import Standings, trial_name
from tests.support.commands import ROOT, has_ended, sockets_of, wait_for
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


def listening_hosts(pids):
    """As the kernel writes them: 127.0.0.1 ends in 0100007F, also within IPv6."""
    sockets = {each for pid in pids for each in sockets_of(pid)}
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def test_a_local_sweep_stays_on_loopback_stops_the_weak_and_resumes_after_a_signal(cli, monkeypatch):
    monkeypatch.setenv("SWEEP_MARK", mark := secrets.token_hex(8))
    config = write_config(
        f"{SMALL}steps = 1200\nseeds = [0, 7]\nrounds = 2\ngamma = 0.5\n[vary]\nlr = [1e30, 1e-8, 0.01]"
    )
    arguments = ("sweep", f"{PREFIX}Aim-v0", "--out", "run")
    process = cli.start(*arguments, "--config", config)
    wait_for(Path("run/standings.json").exists, 120)
    running = processes_with(mark)
    assert {host[-8:] for host in listening_hosts(running)} == {"0100007F"}
    assert not [line for line in running.values() if "dashboard.py" in line and "--disable-frontend" not in line]
    process.send_signal(signal.SIGTERM)
    code, result, _ = cli.finish(process)
    assert (code, result["best"], bool(result["trials"])) == (143, None, True)
    wait_for(lambda: not processes_with(mark))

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


@pytest.fixture
def start_node(monkeypatch):
    """Starts a head, and then workers of one core each, on loopback. Each node's processes carry its own mark."""
    settings = {"AUTH_MODE": "token", "AUTH_TOKEN": secrets.token_hex(32), "USAGE_STATS_ENABLED": "0"}
    # Ray's own name for keeping to loopback, and a quick verdict on a dead node.
    settings |= {
        "ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "health_check_period_ms": "500",
        "health_check_timeout_ms": "3000",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"RAY_{name}", value)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)

    cluster = Cluster()

    def start():
        with monkeypatch.context() as patch:
            patch.setenv("NODE_MARK", mark := secrets.token_hex(8))
            cluster.add_node(num_cpus=1, include_dashboard=False)
        return cluster.address, mark

    yield start
    cluster.shutdown()


def kill_node(mark):
    for pid in processes_with(mark):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def test_a_sweep_of_a_robot_folder_outlives_a_node(cli, start_node, folder):
    (address, _), (_, doomed) = start_node(), start_node()
    # On the doomed node, a trial says that it has begun, and then waits for the end. On the other, a trial waits for
    # that word: Tune reuses its workers, so one node could otherwise finish both trials before the other has started.
    begun = str(Path("begun").resolve())
    with (folder / "task.py").open("a") as task:
        task.write(
            f"\nimport os, time\nif os.environ.get('NODE_MARK') == '{doomed}':\n"
            f"    open({begun!r}, 'w').close()\n    time.sleep(600)\n"
            f"while 'NODE_MARK' in os.environ and not os.path.exists({begun!r}):\n    time.sleep(0.1)\n"
        )
    assert address.startswith("127.0.0.1:")
    config = write_config(f"{SMALL}steps = 640\nseeds = [0, 1]")
    process = cli.start("sweep", folder, "--config", config, "--address", address, "--out", "run")
    wait_for(Path("begun").exists, 120)
    kill_node(doomed)
    code, result, _ = cli.finish(process)
    assert (code, [each["steps"] for each in result["trials"]]) == (0, [640, 640])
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
        ('tau = 0.1\n[vary]\nalgo = ["sac", "ppo"]', '"tau" does not apply to ppo'),
        (f"[vary]\nenvs = {list(range(1, 99))}\nn_step = [1, 2, 3, 4]", "1,176 trials, and the limit is 1,000"),
    ],
)
def test_a_bad_file_is_refused_before_ray_starts(text, words):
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
