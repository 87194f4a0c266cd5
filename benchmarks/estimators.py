"""Measures each estimator's bias and noise against the exact gradient: python -m benchmarks.estimators [FIGURE]"""

import sys

from matplotlib.figure import Figure

from benchmarks.exact import HORIZON, FiniteMdp, LinearQuadratic, estimate, play

EPISODES = 400_000
TO_GO = {"estimator": "reward-to-go"}
ESTIMATORS = {
    "whole return": {"estimator": "whole-return", "baseline": "none"},
    "reward-to-go": TO_GO | {"baseline": "none"},
    "average baseline": TO_GO | {"baseline": "average"},
    "state baseline": TO_GO,
    "control variate": TO_GO | {"baseline": "action", "control_variate": "sampled"},
    "Q-Prop": TO_GO | {"baseline": "action"},
    "GAE, λ = 0.8": {"lam": 0.8},
    "3 steps": {"estimator": "n-step", "n_step": 3},
    "one step": {"estimator": "one-step"},
}
SWEEPS = {
    "n": {n: {"estimator": "n-step", "n_step": n} for n in range(1, HORIZON + 1)},
    "λ": {lam: {"lam": lam} for lam in (0.0, 0.2, 0.4, 0.6, 0.8, 0.9, 1.0)},
}
CRITICS = {"right critic": False, "wrong critic": True}


def main(path="estimators.png"):
    figure = Figure(figsize=(11, 5.2), layout="constrained")
    table = {name: [] for name in ESTIMATORS}
    for problem, row in zip((FiniteMdp(), LinearQuadratic()), figure.subplots(2, 4), strict=True):
        rollout = play(problem, EPISODES)
        for critic, wrong in CRITICS.items():
            for name, chosen in ESTIMATORS.items():
                samples = estimate(problem, rollout, wrong, **chosen)
                table[name].append(f"{f'**{samples.bias:.2f}**' if samples.z > 4 else '0'} ± {samples.noise:.1f}")
            for (knob, sweep), pair in zip(SWEEPS.items(), row.reshape(2, 2), strict=True):
                measured = [estimate(problem, rollout, wrong, **chosen) for chosen in sweep.values()]
                for axes, what in zip(pair, ("bias", "noise"), strict=True):
                    axes.plot(list(sweep), [getattr(each, what) for each in measured], "o-", label=critic)
                    axes.set(xlabel=knob, title=f"{problem.name}: {what}")
    figure.axes[0].legend()
    figure.supylabel("share of the true gradient's length")
    figure.savefig(path, dpi=90)
    print("| Estimator | MDP, right | MDP, wrong | LQ, right | LQ, wrong |\n|---|---|---|---|---|")
    for name, cells in table.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
