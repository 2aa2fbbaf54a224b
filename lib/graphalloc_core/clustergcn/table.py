"""The HPCGCN paper's cleaning steps and node features (section III-A, Table II).

Several features are known only after a job has run, so nothing built on them is a forecast.
"""

from collections.abc import Collection
from hashlib import sha1

import numpy as np
import pandas as pd

from graphalloc_core.errors import InputError

TARGETS = {"status": "state", "cpu": "cpu_reserved_s", "memory": "max_rss_mib"}
FEATURE_GROUPS = ("request", "after-run", "user averages", "department", "survey")

_FEWEST_JOBS = 50
_REQUEST = {
    "time_limit_s": "TimelimitRaw",
    "req_mem_mib": "ReqMem",
    "req_cpus": "ReqCPUS",
    "req_nodes": "NNodes",
}
_AFTER_RUN = {
    "alloc_cpus": "NCPUS",
    "ave_vm_mib": "AveVMSize",
    "ave_rss_mib": "AveRSS",
    "max_vm_mib": "MaxVMSize",
    "ave_pages": "AvePages",
    "cpu_reserved_s": "CPUTimeRAW",
    "max_rss_mib": "MaxRSS",
}
_IDENTITY = ("job_id", "state", "user", "group", "department", "role", "q1", "q2", "q3")
_AVERAGED = ("cpu_reserved_s", "max_vm_mib", "time_limit_s", "req_mem_mib", "max_rss_mib")
_WAVES = (2, 4, 8, 16, 32, 64)
_LARGEST_CATEGORIES = 10  # as many departments as Table II has


def clean(log: pd.DataFrame, *, sample: int | None = None, seed: int = 0) -> dict[str, pd.DataFrame]:
    """Keep the completed and failed jobs for status, and for a resource the completed jobs that have a value.

    Args:
        log: As from `read_log`, which has merged step rows, parsed numbers and put memory on one scale.
        sample: At most this many jobs are drawn at random for each target; by default all are kept.
        seed: Fixes that draw.

    Returns:
        For each of "status", "cpu" and "memory" that has enough jobs, a table in order of submission.
    """
    if "state" not in log:
        raise InputError("log: there is no 'state' column. Export the log with its State field.")
    if sample is not None and sample < _FEWEST_JOBS:
        raise InputError(f"sample: {sample} jobs are too few. Give {_FEWEST_JOBS} or more, or None for all.")
    log = log.sort_values("submit", kind="stable") if "submit" in log else log
    log, cleaned = log.filter([*_IDENTITY, *_REQUEST, *_AFTER_RUN]).reset_index(drop=True), {}
    for target, column in TARGETS.items():
        states = ["COMPLETED", "FAILED"] if target == "status" else ["COMPLETED"]
        jobs = log[log["state"].isin(states) & log.reindex(columns=[column])[column].notna()]
        if sample is not None and sample < len(jobs):
            jobs = jobs.sample(sample, random_state=seed).sort_index()
        if len(jobs) >= _FEWEST_JOBS and jobs[column].nunique() > 1:
            cleaned[target] = jobs.reset_index(drop=True)
    if not cleaned:
        raise InputError(
            f"log: learning needs {_FEWEST_JOBS} finished jobs that differ in state, CPU time or memory. "
            "Use a longer log."
        )
    return cleaned


def split(jobs: int, seed: int = 0, *, share: float = 0.8, by_time: bool = False) -> np.ndarray:
    """Choose the training jobs. With one seed, a smaller share is a part of a larger one.

    Args:
        jobs: How many there are.
        seed: Fixes the choice.
        share: The share for training; the paper's is the default.
        by_time: Take the first jobs, and not a random choice.

    Returns:
        For each job, whether it is for training.
    """
    if not 0 < share < 1:
        raise InputError(f"share: {share} is not between 0 and 1.")
    places = np.arange(jobs) if by_time else np.random.default_rng(seed).permutation(jobs)
    return places < round(share * jobs)


def target_values(jobs: pd.DataFrame, target: str) -> np.ndarray:
    """What a model is to predict.

    Args:
        jobs: One of `clean`'s tables.
        target: "status", "cpu" or "memory".

    Returns:
        For each job, 1 if it completed and 0 if it failed, or the resource in seconds or MiB.
    """
    check_names("target", [target], TARGETS)
    if TARGETS[target] not in jobs or jobs[TARGETS[target]].isna().any():
        raise InputError(f"jobs: some have no {TARGETS[target]}. Give the table clean(log)[{target!r}].")
    column = jobs[TARGETS[target]]
    return (column == "COMPLETED" if target == "status" else column).to_numpy(float)


def node_features(
    jobs: pd.DataFrame,
    target: str,
    groups: Collection[str] = FEATURE_GROUPS,
    *,
    scales: Collection[str] = (),
    train: np.ndarray | None = None,
) -> pd.DataFrame:
    """The paper's Table II, under its own names.

    Args:
        jobs: One of `clean`'s tables.
        target: "status", "cpu" or "memory". It is no feature.
        groups: Any of `FEATURE_GROUPS`.
        scales: Each amount gets columns for any of "linear", "log", "rank" and "waves" (cosines of the
            rank), and all get mean 0 and variance 1. By default they are min-max scaled, as in the paper.
        train: Only these jobs count in a user's average of the target; by default `split(len(jobs))`.

    Returns:
        A row for each job. An unknown value is its column's lowest.
    """
    check_names("target", [target], TARGETS)
    check_names("features", groups, FEATURE_GROUPS)
    check_names("scales", scales, ["linear", "log", "rank", "waves"])
    names = _REQUEST | _AFTER_RUN
    raw = jobs.reindex(columns=[*names, "q1", "q2", "q3"]).astype(float)
    raw = raw.where(np.isfinite(raw))
    if target != "status":
        raw[TARGETS[target]] = raw[TARGETS[target]].where(training_jobs(jobs, train, 0))
    raw = raw.loc[:, raw.nunique() > 2]  # the paper drops attributes with two values or none
    users = jobs.reindex(columns=["user"])["user"]
    averages = raw.filter(_AVERAGED).groupby(users, dropna=False).transform("mean")
    answers = raw.filter(["q1", "q2", "q3"])
    answered = answers.notna().any(axis=1).astype(float)  # or else silence would read as "novice"
    parts = {
        "request": raw.filter(_REQUEST).rename(columns=names),
        "after-run": raw.filter(set(_AFTER_RUN) - {TARGETS[target]}).rename(columns=names).sort_index(axis=1),
        "user averages": averages.rename(columns=names).add_prefix("a"),
        "department": pd.concat([_one_hot(jobs, "department"), _one_hot(jobs, "role")], axis=1),
        "survey": answers.assign(answered=answered),
    }
    table = pd.concat([jobs[[]], *(parts[group] for group in FEATURE_GROUPS if group in groups)], axis=1)
    table = table.fillna(table.min())
    counts = table.nunique()
    distinct: dict[bytes, str] = {}
    for name in table.columns[counts > 1]:  # Of equal columns, the first is kept.
        distinct.setdefault(sha1(table[name].to_numpy().tobytes()).digest(), name)
    table = table[list(distinct.values())]
    if not scales:
        return (table - table.min()) / (table.max() - table.min())
    # Min-max scaling leaves a heavy-tailed column near 0 for almost every job, and slow to learn from.
    columns = {name: _standardised(table[name].to_numpy()) for name in table if counts[name] == 2}
    amounts = {name: table[name].factorize(sort=True) for name in table if counts[name] > 2}
    for scale in scales:
        for k in _WAVES if scale == "waves" else [0]:
            for name, (codes, values) in amounts.items():
                label = f"{name} {k} {scale}" if k else f"{name} {scale}"
                columns[label] = _standardised(_on_scale(values.to_numpy(), codes, scale, k))
    return pd.DataFrame(columns, table.index, copy=False)


def training_jobs(jobs: pd.DataFrame, train: np.ndarray | None, seed: int) -> np.ndarray:
    """The caller's choice once checked, or else the paper's split."""
    train = split(len(jobs), seed) if train is None else np.asarray(train)
    if train.dtype != bool or train.shape != (len(jobs),) or train.all() or not train.any():
        raise InputError(f"train: give True or False for each of the {len(jobs):,} jobs, and some of each.")
    return train


def check_names(argument: str, given: Collection[str], known: Collection[str]) -> None:
    """Refuse a misspelt name, and one name where a list of them belongs."""
    if isinstance(given, str):
        raise InputError(f"{argument}: give a list, as in [{given!r}].")
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"{argument}: {unknown[0]!r} is unknown. Choose from {', '.join(map(repr, known))}.")


def _on_scale(values: np.ndarray, codes: np.ndarray, scale: str, waves: int) -> np.ndarray:
    """The column `values[codes]` on a scale, worked out once for each of its distinct, rising `values`."""
    if scale in ("linear", "log"):
        return (values if scale == "linear" else np.log1p(values.clip(min=0)))[codes]
    ties = np.bincount(codes)
    rank = ties.cumsum() - (ties - 1) / 2
    # Waves let a small network learn sharp steps, as trees do.
    return (rank if scale == "rank" else np.cos(waves * (np.pi * rank / len(codes))))[codes]


def _standardised(column: np.ndarray) -> np.ndarray:
    return (column - column.mean()) / (column.std(ddof=1) or 1)


def _one_hot(jobs: pd.DataFrame, column: str) -> pd.DataFrame:
    values = jobs.reindex(columns=[column])[column].astype(object)
    largest = values.value_counts().index[:_LARGEST_CATEGORIES]
    return pd.get_dummies(values.where(values.isin(largest)), prefix=column, dtype=float)
