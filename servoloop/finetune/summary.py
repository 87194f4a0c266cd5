"""What `finetune` reports of its trials."""

from statistics import fmean
from typing import Any

from servoloop.core.statistics import success_interval
from servoloop.finetune.selector import PolicySelector

KEYS = (
    *("outcome", "chance_reliable", "trials", "chance_of_gain", "return_before", "return_after"),
    *("success_before", "success_before_interval", "success_after", "success_after_interval"),
)


def summarise_selection(selector: PolicySelector | None) -> dict[str, Any]:
    """Before is the starting policy, and after is the best one. What was not measured is None."""
    summary: dict[str, Any] = dict.fromkeys(KEYS)
    if selector is None:
        return summary
    before, after = selector.stats(selector.first_version), selector.best_stats
    summary |= {"outcome": str(selector.outcome), "trials": len(after.trials)}
    for when, stats in (("before", before), ("after", after)):
        if stats.trials:
            summary[f"return_{when}"] = fmean(stats.returns)
            summary[f"success_{when}"] = stats.successes / len(stats.trials)
            summary[f"success_{when}_interval"] = success_interval(stats.successes, len(stats.trials))
    if after.trials:
        summary["chance_reliable"] = round(after.chance_reliable, 3)
    if selector.best.manifest.version != selector.first_version:
        summary["chance_of_gain"] = after.chance_of_higher_return(before)
    return summary
