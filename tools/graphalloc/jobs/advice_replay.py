"""What advice would have saved and killed, against the users' own requests."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from graphalloc.jobs.advice.calibration import check_coverage, judge
from graphalloc.jobs.advice.evidence import Evidence, largest
from graphalloc.jobs.advice.rule import Sizes, round_up
from graphalloc.jobs.backtesting import replayed_sizes, rows_to_test
from graphalloc.jobs.history.encoding import encode, in_submit_order
from graphalloc.jobs.history.history import History
from graphalloc.jobs.history.jobs import COMPLETED, RESOURCES, Resource
from graphalloc.jobs.history.like import FEWEST_LIKE_JOBS
from graphalloc.jobs.history.schedule import period_s

RECENT_MAX = "recent-max+20%"
_SUMS = (
    *("jobs", "changed", "lowered", "raised", "killed", "core_hours", "core_hours_killed", "core_hours_lost"),
    *("own_waste", "saved"),
)
Columns = dict[str, np.ndarray]


def replay_advice(
    log: pd.DataFrame,
    *,
    coverages: Sequence[float] = (0.95,),
    update_hours: float = 1.0,
    test_fraction: float = 0.2,
) -> pd.DataFrame:
    """The advice that the log's last jobs would have been given, and what following it would have done.

    A job is scored if it completed, or if it ran out of something that the advice would have cut further.
    On fewer cores or GPUs, it is taken to run for its old time plus its CPU or GPU time over the new count.

    Args:
        log: A table as `read_log` returns.
        coverages: The levels to advise at.
        update_hours: How often the advisor is told of new jobs.
        test_fraction: The share of jobs to advise.

    Returns:
        Under the log's index, a row for each test job, `resource` and `policy`. The resources are "time"
        (with cores and GPUs), "memory", and "all" for all lines at once. The policies are "advisor 95%" and
        so on, and "recent-max+20%", which cuts to a fifth over the largest need of the last ten like jobs.
        `requested` and `advised` are seconds or MiB. The other columns add up over any group of jobs: the
        scored `jobs`; those `changed`, `lowered`, `raised` and `killed`; the `core_hours` of those changed,
        `core_hours_killed`, and `core_hours_lost` before the kills; and `own_waste` and `saved`, in
        GiB-hours or in core-hours of limit. Waste is reserved minus used. A job that would have been killed
        is charged its whole advised reservation and a rerun as first requested.
    """
    for coverage in coverages:
        check_coverage(coverage)
    log = in_submit_order(log)
    history, tables = History(encode(log)), []
    policies = [*(f"advisor {100 * each:g}%" for each in coverages), RECENT_MAX]
    tested = rows_to_test(history.jobs, test_fraction)
    for rows, seen, advised in replayed_sizes(history, tested, coverages, period_s(update_hours)):
        for policy, sizes in zip(policies, [*advised, _recent_max(seen)], strict=True):
            for resource, columns in _outcomes(history, rows, sizes):
                tables.append(
                    pd.DataFrame({"policy": policy, "resource": resource, **columns}, log.index[rows])
                )
    return pd.concat(tables)


def advice_rates(rows: pd.DataFrame, by: Sequence[str] = ("resource", "policy")) -> pd.DataFrame:
    """Add up the rows of `replay_advice`.

    Args:
        rows: Its table, with any columns of your own.
        by: The columns to group by.

    Returns:
        The sums, with `waste_cut`; and `coverage` and `core_hour_coverage`, the shares that fit among the
        jobs whose request was changed.
    """
    totals = rows.groupby(list(by), sort=False, dropna=False, observed=True)[list(_SUMS)].sum()
    return totals.assign(
        coverage=1 - totals["killed"] / totals["changed"],
        core_hour_coverage=1 - totals["core_hours_killed"] / totals["core_hours"],
        waste_cut=totals["saved"] / totals["own_waste"].where(totals["own_waste"] > 0),
    ).reset_index()


def _outcomes(history: History, rows: np.ndarray, sizes: Sizes) -> Iterator[tuple[str, Columns]]:
    jobs = history.jobs.take(rows)
    core_hours = jobs.cpus * np.nan_to_num(jobs.used_time).astype(float) / 3600
    each = {resource: _outcome(history, rows, sizes, resource) for resource in RESOURCES}
    flags = ("jobs", "lowered", "raised", "killed", "core_hours_lost")
    together = {name: np.maximum(each["time"][name], each["memory"][name]) for name in flags}
    for resource, columns in (*each.items(), ("all", together)):
        changed = columns["lowered"] | columns["raised"]
        weighed = {"core_hours": core_hours * changed, "core_hours_killed": core_hours * columns["killed"]}
        yield resource, dict.fromkeys(_SUMS, np.zeros(len(rows))) | columns | weighed | {"changed": changed}


def _outcome(history: History, rows: np.ndarray, sizes: Sizes, resource: Resource) -> Columns:
    jobs = history.jobs.take(rows)
    asked, given, need = jobs.asked(resource), sizes.amounts[resource], jobs.need[resource]
    completed, hours = jobs.state == COMPLETED, np.nan_to_num(jobs.used_time).astype(float) / 3600
    lowered, killed = (
        each & (completed | jobs.killed(resource)) for each in judge(history, rows, sizes, resource)
    )
    raised = completed & (given > asked) & ~lowered
    # Memory is held for as long as the job runs, and the moment of a memory kill is unknown.
    weight = jobs.cpus.astype(float) / 3600 if resource == "time" else hours / 1024 * np.fmax(jobs.spread, 1)
    waste = {"own_waste": asked - need, "saved": np.where(killed, -given, asked - given)}
    return {
        "requested": asked,
        "advised": given,
        "jobs": completed | lowered,
        "lowered": lowered,
        "raised": raised,
        "killed": killed,
        "core_hours_lost": np.where(killed, weight * given if resource == "time" else jobs.cpus * hours, 0),
    } | {name: np.where(completed & (need <= asked), weight * each, 0) for name, each in waste.items()}


def _recent_max(seen: Evidence) -> Sizes:
    amounts = {}
    for resource, needs in seen.needs.items():
        amount, asked = round_up(1.2 * largest(needs.each[:, :10]), resource), seen.jobs.asked(resource)
        amounts[resource] = np.where(needs.count >= FEWEST_LIKE_JOBS, np.fmin(amount, asked), asked)
    return Sizes(amounts, seen.jobs.cpus, seen.jobs.gpus)
