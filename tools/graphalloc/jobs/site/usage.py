"""What became of each job, and the core-, GiB- and GPU-hours that it held and used."""

import pandas as pd

from graphalloc.jobs.advice.tables import assess
from graphalloc_core.logs.columns import UNFINISHED_STATES

FAILURES = ("failed", "out of memory", "out of time", "hung", "node failure")
BY_DESIGN = "at its limit by design"
UNITS = {"cpu": "core-hours", "memory": "GiB-hours", "gpu": "GPU-hours"}
_FROM_THE_LOG = ["job_id", "name", "user", "account", "department", "cluster", "partition", "exit_code"]
_OUTCOMES = {
    "COMPLETED": "completed", "FAILED": "failed", "OUT_OF_MEMORY": "out of memory", "TIMEOUT": "out of time",
    "NODE_FAIL": "node failure", "BOOT_FAIL": "node failure", "PREEMPTED": "preempted",
    "REQUEUED": "requeued", "CANCELLED": "cancelled", **dict.fromkeys(UNFINISHED_STATES, "unfinished"),
}  # fmt: skip


def outcomes(log: pd.DataFrame, assessed: pd.DataFrame) -> pd.Series:
    """One of `FAILURES`, `BY_DESIGN`, completed, preempted, requeued, cancelled, unfinished or other."""
    outcome = log["state"].map(_OUTCOMES).fillna("other").mask(assessed["out_of_time"], "out of time")
    outcome = outcome.mask(assessed["by_design"], BY_DESIGN).mask(assessed["hung"], "hung")
    flagged = log["out_of_memory"].fillna(False).astype(bool)
    return outcome.mask((outcome == "failed") & flagged, "out of memory")


def job_usage(log: pd.DataFrame) -> pd.DataFrame:
    """Work out what each job held and used.

    Args:
        log: A table as `read_log` returns.

    Returns:
        A row for each job, with its owners, its `outcome`, and four columns each for cpu, memory and gpu.
        `cpu` is the amount held, `cpu_hours` that times the runtime, and `cpu_efficiency` the share of it
        that was used; where `cpu_trusted` is false, more may have been. Memory is in GiB. Memory and GPUs
        count as used up to their peaks. `whole_node` marks jobs that were given far more than they asked for.
    """
    assessed = assess(log)
    outcome, hours = outcomes(log, assessed), log["runtime_s"] / 3600
    held = {
        "cpu": log["alloc_cpus"].where(log["alloc_cpus"] > 0, log["req_cpus"]),
        "memory": log["alloc_mem_mib"].fillna(log["req_mem_mib"]) / 1024,
        "gpu": log["alloc_gpus"].fillna(log["req_gpus"]),
    }
    efficiency = {
        # Even `sleep` takes some CPU time, so none at all means that it was not gathered.
        "cpu": log["cpu_used_s"].where(log["cpu_used_s"] > 0) / (log["runtime_s"] * held["cpu"]),
        "memory": log["memory_mib"] / 1024 / held["memory"],
        "gpu": log["gpu_util"],
    }
    table = log.reindex(columns=[*_FROM_THE_LOG, "failed_node", "req_cpus"]).assign(
        nodes=log["alloc_nodes"], outcome=outcome, whole_node=assessed["whole_node"]
    )
    for resource in UNITS:
        table[resource], table[f"{resource}_hours"] = held[resource], held[resource] * hours
        # Slurm records a step's use when the step ends.
        measured = (table[f"{resource}_hours"] > 0) & (outcome != "unfinished")
        table[f"{resource}_efficiency"] = efficiency[resource].where(measured)
        table[f"{resource}_trusted"] = assessed[f"{resource}_trusted"] & measured
    return table


def usage_totals(jobs: pd.DataFrame, by: str | None = None) -> pd.DataFrame:
    """Add up what jobs held and used.

    Args:
        jobs: A `job_usage` table.
        by: A column to group by, such as "department" or "partition".

    Returns:
        A row for each `unit` and group, largest first. `allocated` is `used` plus `idle` plus `unmeasured`,
        and `lost` is the part of it that failed jobs held. What a job may have used unseen is unmeasured.
        `used` and `idle` are missing where no job's use was recorded.
    """
    groups = jobs[by].fillna("unknown") if by else pd.Series("all", jobs.index, name="site")
    tables = []
    for resource, unit in UNITS.items():
        hours, efficiency = jobs[f"{resource}_hours"], jobs[f"{resource}_efficiency"].clip(upper=1)
        used = hours * efficiency
        idle = (hours - used) * jobs[f"{resource}_trusted"]
        parts = {
            "allocated": hours,
            "used": used,
            "idle": idle,
            "unmeasured": hours - used.fillna(0) - idle.fillna(0),
            "lost": hours * jobs["outcome"].isin(FAILURES),
        }
        sums = pd.DataFrame(parts).groupby(groups).sum(min_count=1)
        tables.append(sums[sums["allocated"] > 0].sort_values("allocated", ascending=False).assign(unit=unit))
    return pd.concat(tables).reset_index()


def left_idle(jobs: pd.DataFrame, resource: str) -> pd.Series:
    """The jobs that are known to have used under a quarter of what they held."""
    efficiency = jobs[f"{resource}_efficiency"]
    if resource == "cpu":  # Slurm rounds a request up to whole cores, which may have two threads each.
        rounding = (jobs["cpu"] / jobs["req_cpus"]).mask(jobs["whole_node"]).fillna(1)
        efficiency = efficiency * rounding.clip(1, 2)
    return (efficiency < 0.25) & jobs[f"{resource}_trusted"]
