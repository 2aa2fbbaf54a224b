"""Memory, time and CPUs for each step of a workflow: a Nextflow process or a Snakemake rule."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from graphalloc.jobs.advice.reasons import action
from graphalloc.jobs.advice.rule import MARGIN, count_for
from graphalloc.jobs.advice.tables import recommend
from graphalloc.jobs.formats.nextflow import is_trace, read_traces
from graphalloc.jobs.history.windows import DEPTH
from graphalloc.jobs.log import read_log
from graphalloc_core.errors import InputError
from graphalloc_core.logs.accounting import Source, paths_of

_KEPT = ["partition", "account", "qos", "req_gpus", "req_gpu_type"]
_ASKED = {"memory": "req_mem_mib", "time": "time_limit_s"}
# Each resource's column in the sizes, its column of use in the log, and the step that it is rounded to.
_SIZED = {"memory": ("memory_mib", "memory_mib", 1), "time": ("time_s", "runtime_s", 60)}
_ANY_CPUS = 1024  # for a task whose count is unknown: it may be as slow as can be on fewer


def read_tasks(source: Source, **options: Any) -> pd.DataFrame:
    """Read the tasks of workflows from Nextflow traces or a job log.

    Args:
        source: Files or folders. Of a folder that holds traces, only those are read.
        **options: For `read_log`.

    Returns:
        A row for each attempt at a task, with its `engine` and `step`, and the columns of a log.
    """
    return read_history(source, **options).dropna(subset="step")


def read_history(source: Source, **options: Any) -> pd.DataFrame:
    """The tasks, and with no `step` the log's other jobs, which the advice is also calibrated on."""
    traces, logs = [], []
    for path in paths_of(source):
        files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
        found = [file for file in files if file.is_file() and is_trace(file)]
        traces += found
        logs += [] if found else [path]
    parts = [_with_steps(read_log(logs, **options))] if logs or not traces else []
    if traces:
        tasks = read_traces(traces).assign(engine="nextflow", alloc_nodes=1)
        parts.append(
            tasks.assign(name="nf-" + tasks["step"], cpu_used_s=tasks["cores_used"] * tasks["runtime_s"])
        )
    return pd.concat(parts, ignore_index=True)


def _with_steps(log: pd.DataFrame) -> pd.DataFrame:
    name, comment = (log[column].fillna("") for column in ("name", "comment"))
    cut_names = name[name.str.fullmatch(r"(nf-[^(]*|snakejob\..*)\+")]
    cut = pd.concat([cut_names, comment[comment.str.fullmatch(r"rule_\w*\+")]])
    if len(cut := cut[~cut.str.contains("_wildcards_")]):
        raise InputError(
            f"The log's names are cut short, as in {cut.iloc[0]!r}, so its steps cannot be told apart. "
            "Export with --parsable2, as `graphalloc export` does."
        )
    process = name.str.extract(r"(?s)^nf-(.+?)(?:_\(.*)?$", expand=False)
    rule = comment.str.extract(r"(?s)^rule_(\w+?)(?:_wildcards_.*)?$", expand=False)
    # The second form is from `--cluster` and the generic executor.
    step = process.fillna(rule).fillna(name.str.extract(r"^snakejob\.(\w+)\.\d+\.sh$", expand=False))
    if step.isna().all():
        raise InputError(
            "The log has no workflow tasks: no job is named `nf-...` or has the comment `rule_...`. Export "
            "JobName and Comment (Slurm needs AccountingStoreFlags=job_comment), or give a Nextflow trace."
        )
    if log["state"].isna().all():
        raise InputError(
            "The log does not say which tasks completed and which were killed. Export State too."
        )
    return log.assign(engine=np.where(process.notna(), "nextflow", "snakemake"), step=step)


def size_steps(tasks: pd.DataFrame, *, coverage: float = 0.95, attempts: int = 3) -> pd.DataFrame:
    """Size the first attempt of each step, by the rule that `advise` follows.

    Args:
        tasks: As `read_tasks` returns. Rows without a `step` count only as history.
        coverage: The share of tasks that should fit.
        attempts: How many a task gets, where attempt n has n times the memory and time.

    Returns:
        A row for each `engine` and `step`: `memory_mib` for each node, `time_s`, and `cpus` for each of
        Slurm's tasks, with the reason for each and the evidence. An amount that was neither asked for nor
        measured is missing. A step that several users ran gets the largest of their sizes.
    """
    if attempts < 1:
        raise InputError(f"attempts: {attempts} is too few. Give 1 or more.")
    columns = dict.fromkeys(
        [*tasks, "user", "tasks", "req_nodes", "alloc_nodes", "alloc_cpus", "unexplained", *_KEPT]
    )
    log = tasks.reindex(columns=list(columns)).reset_index(drop=True)
    log["req_cpus"] = log["req_cpus"].fillna(log["alloc_cpus"])
    own = log.dropna(subset="step")
    requests = pd.DataFrame(
        [_request(some) for _, some in own.groupby(["engine", "step", "user"], dropna=False)]
    )
    requests = requests.astype(log.dtypes.to_dict())
    advice = recommend(log.fillna({"req_cpus": _ANY_CPUS}), requests, coverage=coverage, attempts=attempts)
    nodes = requests["req_nodes"].fillna(requests["alloc_nodes"]).fillna(1).clip(lower=1)
    advice["memory_mib"] = np.ceil(advice["memory_mib"] / nodes)
    advice["cpus"] = np.ceil(advice["cpus"] / np.fmax(requests["tasks"], nodes)).where(
        requests["req_cpus"] < _ANY_CPUS
    )
    rows = []
    for (engine, step), some in own.groupby(["engine", "step"]):
        theirs = advice[(requests["engine"] == engine) & (requests["step"] == step)]
        row = {"engine": engine, "step": step}
        for resource, amount in {"memory": "memory_mib", "time": "time_s", "cores": "cpus"}.items():
            largest = theirs.sort_values(amount, na_position="first").iloc[-1]
            row |= largest[[amount, f"{resource}_action", f"{resource}_reason"]].to_dict()
        for resource, amount, least, why in _floors(some, attempts):
            if least > row[amount]:
                change = action(some[_ASKED[resource]].max(), least)
                row |= {amount: least, f"{resource}_action": change, f"{resource}_reason": why}
        rows.append(row | _evidence(some))
    return pd.DataFrame(rows)


def _floors(tasks: pd.DataFrame, attempts: int) -> Iterator[tuple[str, str, float, str]]:
    """What the rule does not see: kills with no known cause, and tasks before the latest like jobs."""
    unexplained, done = tasks[tasks["unexplained"].eq(True)], tasks[tasks["state"] == "COMPLETED"]
    for resource, margin in MARGIN.items():
        amount, used, unit = _SIZED[resource]
        asked = _ASKED[resource]
        yield resource, amount, unexplained[asked].max(), "a task with this much was killed, unmeasured"
        if attempts > 1 and not (tasks["alloc_nodes"] > 1).any():
            reach = unit * np.ceil(np.fmin(margin * done[used], done[asked]).max() / attempts / unit)
            yield resource, amount, reach, "the last attempt must hold the largest task that was seen"


def _request(tasks: pd.DataFrame) -> pd.Series:
    """Requests vary with the input and the attempt, so where they must stand, the largest does."""
    partition = tasks["partition"].astype("str").fillna("")
    usual = tasks[partition == partition.mode().iloc[0]].tail(DEPTH)
    request, limits = usual.iloc[-1].copy(), list(_ASKED.values())
    # A task with a bug is retried with ever more, and never needs it.
    telling = usual[usual["state"].isin(["COMPLETED", "OUT_OF_MEMORY", "TIMEOUT"])]
    request[limits] = telling[limits].max().fillna(usual[limits].min())
    busy = np.array([(usual["cpu_used_s"] / usual["runtime_s"].where(usual["runtime_s"] > 0)).max()])
    asked = usual["req_cpus"].quantile(0.5, interpolation="lower")
    request["req_cpus"] = next(cpus for cpus in (asked, count_for(busy)[0], _ANY_CPUS) if cpus > 0)
    return request


def _evidence(tasks: pd.DataFrame) -> dict[str, Any]:
    done, kept = tasks[tasks["state"] == "COMPLETED"], tasks[_KEPT].iloc[-1].to_dict()
    users, failed = tasks["user"].nunique(), tasks["state"].isin(["FAILED", "OUT_OF_MEMORY", "TIMEOUT"]).sum()
    notes = [f"{failed:,} failed or killed"] * bool(failed) + [f"{users} users"] * (users > 1)
    return {
        "tasks": len(done),
        "peak_memory_mib": done["memory_mib"].max(),
        "longest_s": done["runtime_s"].max(),
        "requested_memory_mib": tasks["req_mem_mib"].median(),
        "note": "; ".join(notes),
        **kept,
        "partition": ",".join(sorted(set(",".join(tasks["partition"].dropna()).split(",")))) or None,
    }
