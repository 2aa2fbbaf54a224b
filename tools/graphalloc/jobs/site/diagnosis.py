"""What became of a job or an array, why, and how to submit it again, in words."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from graphalloc.jobs.advice.tables import recommend
from graphalloc.jobs.site.arrays import as_ranges, row_of_each_task, task_ranges
from graphalloc.jobs.site.efficiency import efficiency_lines
from graphalloc.jobs.site.exit_codes import meaning
from graphalloc.jobs.site.nodes import blamed_nodes, suspect_nodes
from graphalloc.jobs.site.resubmit import sbatch_options
from graphalloc.jobs.site.usage import BY_DESIGN, FAILURES, job_usage
from graphalloc_core.errors import InputError
from graphalloc_core.wording import counted, duration, printable, size

_PLAIN_REASONS = {
    "node failure": "Slurm lost contact with a node. The job is not at fault.",
    "preempted": "It was preempted for a job of higher priority. The job is not at fault.",
    "requeued": "It was put back in the queue: by preemption, after a node failure, or on request.",
    "cancelled": "It was cancelled: by its owner, by an administrator, or as a dependency failed.",
    "unfinished": "It had not ended when the log was made.",
    "out of time": "It ran out of time: Slurm ended it at its time limit.",
    "hung": "It hung: it sat idle until Slurm ended it at its time limit. More time would not help.",
    BY_DESIGN: "It ran to its time limit, probably by design, as sessions and checkpoint chains do.",
}
_TO_RERUN = (*FAILURES, "preempted", "cancelled", "other")
_RESOURCES = {"time": "time", "memory": "memory", "cores": "CPUs", "gpus": "GPUs"}


def diagnose(log: pd.DataFrame, job_ids: list[str], among: pd.Index, coverage: float) -> str:
    """An account of each job or array, sought `among` some rows. The whole log shows bad nodes and needs."""
    chosen = [rows_of(log.loc[among], job_id) for job_id in job_ids]
    if log.loc[[row for rows in chosen for row in rows], "state"].isna().all():
        raise InputError(
            "The log does not say how these jobs ended. Export State, as `graphalloc export` does."
        )
    suspects, use = suspect_nodes(log), job_usage(log)
    jobs = log.assign(**use.drop(columns=log.columns, errors="ignore"), blamed=blamed_nodes(log, suspects))
    # The tasks of an array share one request, so the last with each outcome stands for the others.
    latest = (jobs.loc[rows].drop_duplicates(["cluster", "user", "job_id"], keep="last") for rows in chosen)
    asked = pd.concat(
        some.drop_duplicates("outcome", keep="last") if "_" in some["job_id"].iloc[-1] else some
        for some in latest
    )
    asked = asked.index[asked["outcome"] != "unfinished"].unique()
    advice = recommend(log, log.loc[asked], coverage=coverage, rerun=True) if len(asked) else pd.DataFrame()
    accounts = (_account(jobs.loc[rows], suspects, advice) for rows in chosen)
    return "\n\n".join("\n".join(map(printable, lines)) for lines in accounts)


def rows_of(log: pd.DataFrame, job_id: str) -> pd.Index:
    """The attempts at a job, at one task of an array, or at every part of an array or heterogeneous job."""
    wanted, ids = job_id.partition(".")[0], log["job_id"].fillna("")
    found = (ids == wanted) | ids.str.startswith((f"{wanted}_", f"{wanted}+"))
    if not found.any() and wanted.isdecimal():
        found = log["raw_id"] == float(wanted)
    if not found.any() and (task := re.fullmatch(r"(\d+)_(\d+)", wanted)):
        waiting = ids[ids.str.startswith(f"{task[1]}_[")]
        found = ids.isin([each for each in waiting if any(int(task[2]) in r for r in task_ranges(each))])
    if not found.any():
        raise InputError(f"job {job_id}: no such job in the log. Check the id and the log's dates.")
    return log.index[found]


def _account(attempts: pd.DataFrame, suspects: pd.DataFrame, advice: pd.DataFrame) -> Iterator[str]:
    owners = attempts[["cluster", "user"]].fillna("")
    if not (same := (owners == owners.iloc[-1]).all(axis=1)).all():
        yield "Several jobs have had this id; this is the latest. Choose another with --cluster or --user."
    attempts = attempts[same]
    latest = attempts.drop_duplicates("job_id", keep="last")
    if "_" in latest["job_id"].iloc[0] and (len(latest) > 1 or "[" in latest["job_id"].iloc[0]):
        yield from _array(latest, suspects, advice)
        return
    for row, job in latest.iterrows():
        yield f"Job {job['job_id']}{_about(job)}: {job['state']}" + _run(job)
        earlier = attempts[(attempts["job_id"] == job["job_id"]) & (attempts.index != row)]
        for state, some in earlier.groupby("state"):
            most = duration(some["runtime_s"].fillna(0).max())
            peak = f" and {size(some['memory_mib'].max())}" if some["memory_mib"].notna().any() else ""
            yield f"  Before this, {counted(len(some), 'attempt')} ended {state}, using up to {most}{peak}."
        alone = latest.loc[[row]]
        lines = *_reasons(job, suspects), *efficiency_lines(alone), *_resubmit(alone, advice, [])
        yield from (f"  {line}" for line in lines)


def _array(tasks: pd.DataFrame, suspects: pd.DataFrame, advice: pd.DataFrame) -> Iterator[str]:
    rows, first = row_of_each_task(tasks), tasks.iloc[0]
    yield f"Array {first['job_id'].partition('_')[0]}{_about(first)}: {counted((rows >= 0).sum(), 'task')}"
    code = tasks["exit_code"].where((tasks["outcome"] == "failed") & tasks["blamed"].isna())
    group = tasks.groupby([tasks["state"], tasks["outcome"], tasks["blamed"], code], dropna=False).ngroup()

    def indices(chosen: pd.Series) -> np.ndarray:
        return np.append(chosen, False)[rows]

    for number in sorted(set(group), key=lambda number: -indices(group == number).sum()):
        task, theirs = tasks[group == number].iloc[-1], indices(group == number)
        if theirs.any():
            which = "" if task["outcome"] == "completed" else f": {as_ranges(theirs)}"
            yield f"  {theirs.sum():,} {task['state']}{which}"
            yield from (f"    {line}" for line in _reasons(task, suspects))
    again = tasks["outcome"].isin(_TO_RERUN)
    options = [f"--array={as_ranges(indices(again))}"] if indices(again).any() else []
    lines = *efficiency_lines(tasks), *_resubmit(tasks[again] if options else tasks, advice, options)
    yield from (f"  {line}" for line in lines)


def _resubmit(jobs: pd.DataFrame, advised: pd.DataFrame, options: list[str]) -> Iterator[str]:
    """The advice for a job, or for some tasks of an array, which share one request."""
    if (asked := jobs[jobs.index.isin(advised.index)]).empty:
        return
    if len(nodes := jobs["blamed"].fillna(jobs["failed_node"]).dropna().unique()):
        options = [*options, f"--exclude={','.join(nodes)}"]
    if (jobs["outcome"] == "preempted").any():
        options = [*options, "--requeue  # or use a partition or QOS that is not preempted"]
    # Tasks that were killed decide, and some may have run out of time and others of memory.
    late, full = (asked[asked["outcome"] == outcome] for outcome in ("out of time", "out of memory"))
    job = pd.concat([asked, late, full]).iloc[-1]
    advice, time = advised.loc[job.name].copy(), ["time_s", "time_action", "time_reason"]
    if len(late):
        advice[time] = advised.loc[late.index[-1], time]
    options += [option + f"  # {note}" * bool(note) for option, note in sbatch_options(job, advice).items()]
    yield "Resubmit with these lines after the script's own:" if options else "Its request stands."
    yield from (f"  #SBATCH {option}" for option in options)
    reasons = {
        label: "{}; {}.".format(*advice[[f"{name}_action", f"{name}_reason"]])
        for name, label in _RESOURCES.items()
        if advice[f"{name}_reason"]
    }
    for reason in dict.fromkeys(reasons.values()):
        labels = ", ".join(label for label in reasons if reasons[label] == reason)
        yield f"{labels[0].upper()}{labels[1:]}: {reason}"
    if "raise" in (advice["time_action"], advice["memory_action"]):
        yield "The partition and the QOS must allow this; `graphalloc advise` checks that."


def _about(job: pd.Series) -> str:
    known = [
        f"{label}{job[key]}"
        for key, label in (("name", ""), ("user", "user "), ("partition", "partition "))
        if pd.notna(job[key])
    ]
    return f" ({', '.join(known)})" if known else ""


def _run(job: pd.Series) -> str:
    if pd.isna(job["runtime_s"]):
        return ", with no run recorded"
    limit = f" of {duration(job['time_limit_s'])}" if job["time_limit_s"] < float("inf") else ""
    where = f" on {job['nodelist']}" if pd.notna(job["nodelist"]) else ""
    return f" after {duration(job['runtime_s'])}{limit}{where}"


def _reasons(job: pd.Series, suspects: pd.DataFrame) -> Iterator[str]:
    outcome = job["outcome"]
    if pd.notna(job["blamed"]):
        on_cluster = suspects["cluster"] == job["cluster"] if pd.notna(job["cluster"]) else True
        node = suspects[(suspects["node"] == job["blamed"]) & on_cluster].iloc[0]
        yield (
            f"Node {job['blamed']} is suspect: from {node['since']:%Y-%m-%d} to {node['until']:%Y-%m-%d}, "
            f"{node['failed']:,} of {node['jobs']:,} jobs failed on it, of {node['users']:,} users. "
            "Tell the site's staff."
        )
    if outcome in _PLAIN_REASONS:
        lost_node = f" The node was {job['failed_node']}." if pd.notna(job["failed_node"]) else ""
        yield _PLAIN_REASONS[outcome] + lost_node
    elif outcome == "out of memory":
        unseen = " Memory is sampled, so the last rise was missed." if job["memory_efficiency"] < 0.9 else ""
        yield f"It ran out of memory: it needed more than it held.{unseen}"
    elif outcome == "completed" and pd.notna(job["out_of_memory"]) and job["out_of_memory"]:
        yield "A step ran out of memory, although the script went on. Check the results."
    if outcome in ("failed", "completed") and job["failed_step"] != "batch" and pd.notna(job["failed_step"]):
        name = f" ({job['failed_step_name']})" if pd.notna(job["failed_step_name"]) else ""
        went_on = ", although the script ended well" * (outcome == "completed")
        yield f"Step {job['failed_step']}{name} failed{went_on}. {meaning(job['failed_step_exit_code'])}"
        if job["failed_step_exit_code"] == job["exit_code"]:
            return
    if outcome == "failed":
        yield meaning(job["exit_code"])
