"""How well jobs used what they held: in sentences for one job, and as a table for many."""

from collections.abc import Iterator

import pandas as pd

from graphalloc.jobs.site.usage import FAILURES, UNITS, job_usage, left_idle
from graphalloc.jobs.slurm.syntax import parse_array
from graphalloc_core.wording import counted, duration, printable, size

_LABELS = {"cpu": "CPU", "memory": "Memory", "gpu": "GPU"}


def efficiency_lines(jobs: pd.DataFrame) -> Iterator[str]:
    """For a job or an array's tasks, with the columns of the log and of `job_usage`."""
    if not jobs["cpu_hours"].sum() and jobs["outcome"].isin(["completed", *FAILURES]).any():
        yield "Efficiency: unknown, as the log has no runtime or no CPUs for it (Elapsed, AllocCPUS)."
    for resource, label in _LABELS.items():
        if not (hours := jobs[f"{resource}_hours"].sum()):
            continue
        most, share = jobs[resource].max(), _share(jobs, resource)
        held = size(1024 * most) if resource == "memory" else counted(round(most), label)
        if pd.isna(share):
            yield f"{label} efficiency: unknown, as no use was recorded (it held {held})"
            continue
        said = {
            "cpu": f"CPU efficiency: {share:.1%} of {held} ({share * hours:,.2f} of {hours:,.2f} core-hours)",
            "memory": f"Memory efficiency: {share:.1%} of {held} (peak {size(jobs['memory_mib'].max())})",
            "gpu": f"GPU use: at most {share:.1%} of {held} ({_gpu_detail(jobs)})",
        }[resource]
        # It did not ask for a whole node, and a requeued job's last attempt may have had little left to do.
        excused = (resource != "gpu" and jobs["whole_node"].any()) or (jobs["attempt"] > 1).all()
        yield said + ", mostly idle" * bool(not excused and left_idle(jobs, resource).mean() > 0.5)
    if (shards := jobs["alloc_gpu_shards"].max()) > 0:
        use = jobs["gpu_util"].mean()
        used = f"at most {use:.1%} of a GPU ({_gpu_detail(jobs)})" if pd.notna(use) else "not recorded"
        yield f"GPU use, with {counted(shards, 'shard')}: {used}"
    if jobs["cpu_is_partial"].any():
        yield "Slurm measures other nodes only in what srun starts, so it saw only part of this use."
    elif jobs["memory_is_partial"].all() and jobs["memory_efficiency"].notna().any():
        yield "The run was too short for Slurm to sample its memory, so the true peak may be far higher."
    elif ((jobs["memory_efficiency"] > 1.05) & (jobs["outcome"] == "completed")).any():
        yield "The peak passes what it held, as when memory that processes share is counted for each."
    if (job := jobs.iloc[-1])["whole_node"]:
        partition = f"partition {job['partition']}" if pd.notna(job["partition"]) else "its partition"
        yield (
            f"It asked for {counted(job['req_cpus'], 'CPU')} and was given {job['cpu']:,.0f}, "
            f"because {partition} hands out whole nodes (as does --exclusive)."
        )


def _share(jobs: pd.DataFrame, resource: str) -> float:
    """Over several tasks, each counts for what it held."""
    hours, efficiency = jobs[f"{resource}_hours"], jobs[f"{resource}_efficiency"]
    return (hours * efficiency).sum() / (hours[efficiency.notna()].sum() or float("nan"))


def _gpu_detail(jobs: pd.DataFrame) -> str:
    memory = jobs["gpu_mem_mib"].max()
    with_memory = f"; GPU memory {size(memory)}" if memory > 0 else ""
    return f"Slurm records each step's peak, not its mean{with_memory}"


def job_list(log: pd.DataFrame, chosen: pd.Index, last: int | None) -> str:
    """A line for each of the `last` chosen jobs or arrays, oldest first."""
    use = job_usage(log).assign(submit=log["submit"], runtime_s=log["runtime_s"]).loc[chosen]
    use["id"] = use["job_id"].fillna("-").str.partition("_")[0]
    entry = use.groupby(["cluster", "user", "id"], dropna=False, sort=False).ngroup()
    total = entry.max() + 1
    shown = entry >= total - (last or total)
    table = pd.DataFrame([_entry(some) for _, some in use[shown].groupby(entry[shown])]).fillna("-")
    dull = [name for name in ("CLUSTER", "USER") if use[name.lower()].nunique() <= 1]
    table = table.drop(columns=dull + ["GPU"] * (not use["gpu_hours"][shown].sum()))
    cells = [list(table), *table.map(printable).to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    count = f"{len(table):,} of {counted(total, 'job')}. For causes and advice: graphalloc job ID"
    key = (
        "Percentages are use over what was held. `>`: Slurm saw only part of it. `<`: it records only peaks."
    )
    return "\n".join([*lines, "", key, count])


def _entry(attempts: pd.DataFrame) -> dict[str, object]:
    jobs = attempts.drop_duplicates("job_id", keep="last")
    job, indices = jobs.iloc[-1], jobs["job_id"].str.extract(r"_(\[[\d,:%-]+\])$", expand=False)
    counts = indices.map(parse_array, na_action="ignore").fillna(1).groupby(jobs["outcome"]).sum()
    outcome = ", ".join(f"{count:,.0f} {name}" for name, count in counts.sort_values(ascending=False).items())
    entry = {
        "JOB": job["id"] + "_*" if counts.sum() > 1 else job["job_id"],
        "CLUSTER": job["cluster"],
        "USER": job["user"],
        "SUBMITTED": f"{job['submit']:%Y-%m-%d %H:%M}" if pd.notna(job["submit"]) else None,
        "OUTCOME": outcome if counts.sum() > 1 else job["outcome"],
        "RAN": duration(jobs["runtime_s"].max()) if jobs["runtime_s"].notna().any() else None,
    }
    for resource in UNITS:
        share, trusted = _share(jobs, resource), jobs[f"{resource}_trusted"].any()
        trusted |= resource == "cpu" and not jobs["nodes"].max() > 1  # CPU time is counted, not sampled
        mark = "<" * (resource == "gpu") if trusted else ">"
        entry[resource.upper()] = f"{mark}{share:.0%}" if pd.notna(share) else None
    return entry | {"NAME": job["name"]}
