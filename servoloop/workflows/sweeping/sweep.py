"""`sweep`: trains many settings and seeds, and stops the weaker half of the settings after each round."""

import sys
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from servoloop.core.errors import Fault, InputError, ServoloopError
from servoloop.core.target import EnvFunction
from servoloop.core.validation import Table, Threads, merge, user_layers
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.robots import find_target
from servoloop.sim.model import require_self_contained
from servoloop.system.cores import available_cores
from servoloop.system.files import write_atomically
from servoloop.system.signals import deferred_signals
from servoloop.workflows.out_folder import new_folder, resumable
from servoloop.workflows.records.report import page_of
from servoloop.workflows.sweeping.local_pool import LocalPool
from servoloop.workflows.sweeping.plan import Plan
from servoloop.workflows.sweeping.scheduler import Scheduler, SweepTrial
from servoloop.workflows.sweeping.standings import Standings, median, trial_name
from servoloop.workflows.sweeping.worker import DIAGNOSTICS, SCORES, Needs, Pool


class _Flags(Table):
    threads: Threads | None = None


def run_sweep(
    name: str | Path | EnvFunction,
    config: str | Path | None,
    address: str | None,
    threads: int | None,
    out: str | Path | None,
    resume: bool,
) -> dict[str, Any]:
    cores = merge(_Flags, user_layers(None, {"threads": threads})).threads
    if address and cores:
        raise InputError("--threads is for a sweep on this computer. A cluster at --address has its own size.")
    if address and not find_spec("ray"):
        raise InputError("--address needs Ray. Install servoloop with its extra [ray].")
    target = find_target(name)
    if target.name.name.startswith("<"):
        raise InputError(f"a trial's process cannot import {target.name.name}. Move it to the top of a module.")
    run = resumable(out, "sweep", target) if resume else None
    plan = _plan(run, config)
    target, folder = (run.target(), run.folder) if run else (target, new_folder(out, "sweep"))
    if target.robot:
        require_self_contained(target.robot)
    resolved = [plan.resolve(target, choice, str(config or folder)) for choice in plan.choices]
    needs = [Needs(cores=each.threads, gpus=int(each.device == "cuda")) for each in resolved]
    with ExitStack() as stack:
        pool = stack.enter_context(_pool(address, cores))
        stop = stack.enter_context(deferred_signals())
        for each in dict.fromkeys(needs):
            pool.require_room(each)
        run = run or Run.create(folder, "sweep", target, plan.model_dump())
        stack.enter_context(run.locked())
        standings = Standings(plan, run.folder / "standings.json")
        scheduler = stack.enter_context(closing(Scheduler(pool, run, target, stop)))
        try:
            _train_rounds(plan, needs, standings, scheduler)
        except ServoloopError as error:
            error.result = {"best": None, "trials": _trials(run, plan, standings), "run": str(run.folder)}
            raise
        return _conclude(run, plan, standings)


def _pool(address: str | None, cores: int | None) -> AbstractContextManager[Pool]:
    if not address:
        return nullcontext(LocalPool(cores or available_cores()))
    from servoloop.workflows.sweeping.ray_pool import joined  # Ray is an extra, and slow to import.

    return joined(address)


def _train_rounds(plan: Plan, needs: list[Needs], standings: Standings, scheduler: Scheduler) -> None:
    """All that the standings do not hold yet. `needs` are those of each of the plan's choices."""
    budgets = plan.budgets()
    for index, budget in enumerate(budgets):
        trials = [
            # Without `threads`, a robot's trial would take all of its machine's cores.
            SweepTrial(
                trial_name(choice, seed),
                {"threads": needs[choice].cores} | plan.flags(choice, seed) | budget,
                needs[choice],
            )
            for choice in standings.choices_in_round(index)
            for seed in plan.seeds
            if standings.is_due(choice, seed, index)
        ]
        if trials:
            print(f"round {index + 1} of {len(budgets)}: {len(trials)} to train", file=sys.stderr, flush=True)
        for name, result in scheduler.run_round(trials):
            standings.record(name, result)
            summary = result.get("error") or f"{result['steps']:,} steps, return {result['return_mean']:.1f}"
            print(f"  {name}: {summary}", file=sys.stderr, flush=True)


def _plan(run: Run | None, config: str | Path | None) -> Plan:
    if run is None:
        if config is None:
            raise InputError("a new sweep needs --config, the TOML file of its seeds and settings.")
        return Plan.read(Path(config))
    stored = merge(Plan, [(str(run.folder), run.record.settings)])
    if config is not None and Plan.read(Path(config)) != stored:
        raise InputError(f"{config} is not what {run.folder} was started with, and a resumed sweep cannot change.")
    return stored


def _trials(run: Run, plan: Plan, standings: Standings) -> list[dict[str, Any]]:
    blank = dict.fromkeys((*SCORES, *DIAGNOSTICS))
    return [
        {"run": str(run.trials / trial_name(choice, seed)), "settings": settings, "seed": seed, "rounds": len(results)}
        | blank
        | results[-1]
        for choice, settings in enumerate(plan.choices)
        for seed in plan.seeds
        if (results := standings.of(choice, seed))
    ]


def _conclude(run: Run, plan: Plan, standings: Standings) -> dict[str, Any]:
    order, trials = standings.final_order(len(plan.budgets())), _trials(run, plan, standings)
    ranking = [
        {"settings": plan.choices[choice], "rounds": last + 1, "seeds": len(completed)}
        | {key: median(completed, key) for key in (*SCORES, *DIAGNOSTICS)}
        for choice, last in order
        for completed in [standings.completed(choice, last)]
    ]
    result: dict[str, Any] = {"best": None, "ranking": ranking, "trials": trials, "run": str(run.folder)}
    best_choice, last_round = order[0]
    best_results = standings.completed(best_choice, last_round)
    if not best_results:
        error = Fault(f"no trial got through: {next(each['error'] for each in trials if 'error' in each)}")
        error.result = result
        raise error
    seed = max(
        best_results, key=lambda seed: (best_results[seed]["success_rate"] or 0, best_results[seed]["return_mean"])
    )
    chosen = Run.open(run.trials / trial_name(best_choice, seed))
    report = run.folder / "report.html"
    write_atomically(run.policy, Policy.load(chosen.policy).data)
    result["best"] = ranking[0] | {"seed": seed, "run": str(chosen.folder), "policy": str(run.policy)}
    result["report"] = str(report)
    run.keep_result(result)
    write_atomically(report, page_of([run]).encode())
    return result
