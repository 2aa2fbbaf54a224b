"""The rule and its view of each job, on log tables: what `job`, `workflow` and the site report call."""

import numpy as np
import pandas as pd

from graphalloc.jobs.advice import calibration, rule
from graphalloc.jobs.advice.evidence import Evidence, batches
from graphalloc.jobs.advice.reasons import Reasons, action
from graphalloc.jobs.history import like
from graphalloc.jobs.history.encoding import encode
from graphalloc.jobs.history.history import History
from graphalloc.jobs.history.jobs import RESOURCES, Jobs
from graphalloc.jobs.history.windows import scope_key
from graphalloc_core.logs.columns import UNFINISHED_STATES


def recommend(
    log: pd.DataFrame,
    requests: pd.DataFrame,
    *,
    coverage: float = 0.95,
    attempts: int = 1,
    rerun: bool = False,
) -> pd.DataFrame:
    """What an advisor that was fitted on `log` says to each of `requests`, which are rows of a log table.

    With `attempts`, the nth attempt gets n times the time and memory, so the first may be tighter. With
    `rerun`, a row that was itself killed is raised, whatever later jobs did.

    The result has the whole new request (`time_s`, `memory_mib`, `cpus`, `gpus`), the number of `like_jobs`,
    and for each of time, memory, cores and gpus a column such as `time_action` and one such as `time_reason`.
    """
    calibration.check_coverage(coverage)
    history, asked = History(Jobs.of(0).merged(_jobs(log))), _jobs(requests)
    now = history.jobs.events[-1:]
    tolerances = calibration.tolerances(calibration.miss_rates(history, now), coverage)
    answers = []
    for rows in batches(np.arange(len(asked))):
        jobs = asked.take(rows)
        seen = Evidence.of(history, jobs.requests(), now.repeat(len(rows)))
        for resource in RESOURCES if rerun else ():
            seen = seen.killed_here(resource, jobs.killed(resource))
        sizes = rule.size(seen, tolerances, retries=(attempts, coverage) if attempts > 1 else None)
        answers += [_answer(Reasons(history, seen, sizes, tolerances, job)) for job in range(len(rows))]
    return pd.DataFrame(answers, requests.index)


def assess(log: pd.DataFrame) -> pd.DataFrame:
    """For each job of a log: its `kind`, which like jobs share, and the flags that the rule goes by."""
    history = History(_jobs(log))
    jobs, measured = history.jobs, history.measured
    by_design = jobs.killed("time") & ~measured.hung
    # Jobs with one request share one answer.
    _, first, place = np.unique(scope_key(jobs, "request")[by_design], return_index=True, return_inverse=True)
    asked = jobs.take(np.flatnonzero(by_design)[first])
    rows = like.LikeJobs(history, asked, np.full(len(asked), np.inf), "need").rows()
    by_design[by_design] = like.ends_at_limit(history, rows)[place] | jobs.session[by_design]
    flags = {
        "kind": scope_key(jobs, "name"),
        "out_of_time": jobs.killed("time"),
        "hung": measured.hung,
        "by_design": by_design,
        "whole_node": measured.whole_node,
        "unseen_nodes": measured.unseen_nodes,
        "cpu_trusted": measured.sampled & np.isfinite(measured.busy_cpus),
        "memory_trusted": measured.sampled & ~measured.unseen_nodes & np.isfinite(jobs.used_memory),
        "gpu_trusted": measured.sampled & ~measured.unseen_nodes & np.isfinite(jobs.gpu_use),
    }
    return pd.DataFrame(flags, log.index)


def _jobs(log: pd.DataFrame) -> Jobs:
    """In the log's order. Where it has no times, that order stands in for them."""
    times = log.reindex(columns=["submit", "start", "end"]).apply(pd.to_datetime, utc=True)
    in_order = pd.Series(pd.to_datetime(np.arange(len(log)), unit="s", utc=True), log.index)
    submit = times["submit"].fillna(times["start"]).fillna(times["end"]).fillna(in_order)
    start = times["start"].fillna(submit)
    finished = ~log.reindex(columns=["state"])["state"].isin(UNFINISHED_STATES)
    return encode(
        log.assign(submit=submit, start=start.where(finished, times["start"]), end=times["end"].fillna(start))
    )


def _answer(reasons: Reasons) -> dict[str, object]:
    jobs, sizes, job = reasons.seen.jobs, reasons.sizes, reasons.job
    parts = {
        ("time", "time_s"): (jobs.asked_time, sizes.amounts["time"], reasons.amount("time")),
        ("memory", "memory_mib"): (jobs.asked_memory, sizes.amounts["memory"], reasons.amount("memory")),
        ("cores", "cpus"): (jobs.cpus, sizes.cpus, reasons.cores()),
        ("gpus", "gpus"): (jobs.gpus, sizes.gpus, reasons.gpus() if jobs.gpus[job] > 0 else ""),
    }
    answer: dict[str, object] = {"like_jobs": int(reasons.seen.count[job])}
    for (name, column), (asked, advised, reason) in parts.items():
        answer[column] = float(advised[job])
        answer |= {f"{name}_action": action(asked[job], advised[job]), f"{name}_reason": reason}
    return answer
