"""What a site's staff could take up, and with whom, ranked by size."""

from collections.abc import Iterator

import pandas as pd

from graphalloc.jobs.advice.tables import recommend
from graphalloc.jobs.history.keys import stem_key
from graphalloc.jobs.site.resubmit import sbatch_options
from graphalloc.jobs.site.usage import UNITS, left_idle
from graphalloc_core.wording import counted, size

_FEWEST_JOBS = 3
_COURSE_USERS = 8
_IDLE = {"gpu": "idle GPUs", "cpu": "idle cores", "memory": "unused memory"}
# The problems that another request mends, each with the resource whose advice explains it.
_SIZED = {
    "idle GPUs": "gpus", "idle cores": "cores", "unused memory": "memory", "out of memory": "memory",
    "out of time": "time",
}  # fmt: skip
_REMEDIES = {
    "failed": "Try one job before submitting many.",
    "hung": "Find what the jobs wait for; more time would not help.",
    "node failure": "Drain the node and check it.",
    "whole nodes": "Send small jobs to a partition that shares its nodes, and without --exclusive.",
}
_COLUMNS = ["user", "users", "problem", "size", "amount", "unit", "share", "jobs", "evidence", "row"]


def rank_actions(
    jobs: pd.DataFrame, log: pd.DataFrame | None = None, *, gpu_cores: float = 30
) -> pd.DataFrame:
    """List a site's problems, largest first. A problem that the users of a course share is one row.

    Args:
        jobs: A `job_usage` table, or some of its rows.
        log: The log that it came from. With it, a remedy is the advice for the problem's latest job.
        gpu_cores: How many cores a GPU is worth, in ranking.

    Returns:
        A row for each `problem` and `user`, which may also be a course, a partition or a node. `amount` is
        what was idle or lost, in the `unit` that weighs most, and `share` is of all that was allocated in
        it. `size` is its worth in core-hours, with memory at the site's ratio of cores to memory. `users`,
        `jobs`, `evidence` and `remedy` say more. Problems overlap, so they do not add up.
    """
    site = pd.Series({resource: jobs[f"{resource}_hours"].sum() for resource in UNITS})
    worth = pd.Series({"cpu": 1, "memory": site["cpu"] / (site["memory"] or 1), "gpu": gpu_cores})
    rows = []
    for problem, affected, hours in _problems(jobs):
        for owner, places in affected.groupby(_owners(problem, affected, hours @ worth)).indices.items():
            if len(places) < _FEWEST_JOBS:
                continue
            some, amounts = affected.iloc[places], hours.iloc[places].sum()
            resource = (amounts * worth).idxmax()
            amount, share = amounts[resource], amounts[resource] / (site[resource] or 1)
            sizes = amount * worth[resource], amount, UNITS[resource], share, len(some)
            evidence = _evidence(problem, some, resource, amount)
            rows.append((owner, some["user"].nunique(), problem, *sizes, evidence, some.index[-1]))
    table = pd.DataFrame(rows, columns=_COLUMNS).sort_values("size", ascending=False, ignore_index=True)
    remedies = table["problem"].map(_REMEDIES).astype("str")
    if log is not None and len(sized := table[remedies.isna()]):
        advice = recommend(log, log.loc[sized["row"]].set_axis(sized.index), rerun=True)
        for place, (problem, row) in sized[["problem", "row"]].iterrows():
            remedies[place] = _remedy(log.loc[row], advice.loc[place], _SIZED[problem])
    return table.drop(columns="row").assign(
        remedy=remedies.fillna("`graphalloc job` gives the request to make.")
    )


def _problems(jobs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Each problem, its jobs, and the hours of each resource that they left idle or lost."""
    held = pd.DataFrame({resource: jobs[f"{resource}_hours"] for resource in UNITS}).fillna(0)
    for outcome in ("failed", "out of memory", "out of time", "hung", "node failure"):
        yield outcome, jobs[lost := jobs["outcome"] == outcome], held[lost]
    ran = ~jobs["outcome"].isin(["failed", "out of memory", "hung", "node failure"])
    for resource, problem in _IDLE.items():
        unused = held[[resource]].mul(1 - jobs[f"{resource}_efficiency"], axis=0)
        hours = unused.reindex(columns=UNITS).fillna(0)
        idle = ran & left_idle(jobs, resource)
        if resource == "cpu":
            yield "whole nodes", jobs[given := idle & jobs["whole_node"]], hours[given]
            # One CPU cannot be cut, and those of a GPU job wait for its GPUs.
            idle &= (jobs["req_cpus"].fillna(jobs["cpu"]) > 1) & ~(jobs["gpu"] > 0)
        idle &= ~jobs["whole_node"] | (resource == "gpu")
        yield problem, jobs[idle], hours[idle]


def _owners(problem: str, jobs: pd.DataFrame, sizes: pd.Series) -> pd.Series:
    """Who or what can mend each job's problem."""
    named = jobs[["user", "account", "cluster", "partition", "failed_node"]].astype("str")
    on_cluster = (" on " + named["cluster"]).fillna("")
    if problem == "node failure":
        return "node " + named["failed_node"] + on_cluster
    if problem == "whole nodes":
        return "partition " + named["partition"].fillna("unknown") + on_cluster
    # A course is many users of one account who run one program or make one request, none of them dominant.
    program = jobs["name"].map({name: stem_key(name) for name in jobs["name"].dropna().unique()})
    course = pd.Series(False, jobs.index)
    for alike in ([named["account"], program], [named["account"], jobs["cpu"], jobs["memory"]]):
        many = named["user"].groupby(alike).transform("nunique") >= _COURSE_USERS
        largest = sizes.groupby([*alike, named["user"]]).transform("sum").groupby(alike).transform("max")
        course |= many & (2 * largest <= sizes.groupby(alike).transform("sum"))
    return named["user"].fillna(named["account"]).mask(course, "users of " + named["account"])


def _evidence(problem: str, jobs: pd.DataFrame, resource: str, amount: float) -> str:
    users, hours = jobs["user"].nunique(), f"{amount:,.0f} {UNITS[resource]}"
    subject = counted(len(jobs), "job") + f" of {users:,} users" * (users > 1)
    latest = f"The latest is job {jobs['job_id'].iloc[-1]}."
    if problem in jobs["outcome"].array:
        codes = jobs["exit_code"].value_counts().head(1 if problem == "failed" else 0)
        code = "".join(f", {count:,} with exit code {code}" for code, count in codes.items())
        return f"{subject} lost {hours}{code}. {latest}"
    typical = jobs[resource].median()
    held = size(1024 * typical) if resource == "memory" else counted(round(typical), resource.upper())
    asked = f" having asked for {jobs['req_cpus'].median():,.0f}" * (problem == "whole nodes")
    when = "" if resource == "cpu" else " at their peaks"
    used = f"{1 - amount / jobs[f'{resource}_hours'].sum():.0%} of that{when}"
    return f"{subject}, typically holding {held}{asked}, used {used} and left {hours} idle. {latest}"


def _remedy(job: pd.Series, advice: pd.Series, resource: str) -> str:
    stands = advice[f"{resource}_action"] == "keep"
    change = "Its request stands" if stands else f"It should ask for {' '.join(sbatch_options(job, advice))}"
    change += " on each node" * bool("--mem=" in change and job["alloc_nodes"] > 1)
    return f"{change} ({advice[f'{resource}_reason']})."
