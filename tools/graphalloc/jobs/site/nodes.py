"""Nodes on which the jobs of many users fail, while the same users' jobs succeed elsewhere."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from graphalloc.jobs.advice.tables import assess
from graphalloc.jobs.site.usage import outcomes
from graphalloc.jobs.slurm.syntax import parse_hosts

_BAD_NODE_FAILS = 0.8
_LEAST_FAILURE_RATE = 0.03
_FEWEST_USERS = 3
_FALSE_ALARMS = 0.01  # roughly, in a whole log
_RECOVERED = np.log(1000)  # about five more good observations than bad ones
_WIDEST = 16  # a job on more nodes says next to nothing about any one of them
_COLUMNS = ["cluster", "node", "since", "until", "users", "failed", "jobs", "expected", "still_failing"]


def suspect_nodes(log: pd.DataFrame) -> pd.DataFrame:
    """Find the nodes that fail most jobs for some stretch of time.

    One user's jobs on one day count as one observation, since they fail together. The stretch is the one
    with the largest likelihood ratio of "this node fails most jobs" against "it is like the others" (Page's
    CUSUM, 1954). Each cluster is judged apart.

    Args:
        log: A table as `read_log` returns.

    Returns:
        A row for each `cluster` and `node`. From `since` to `until`, `failed` of its `jobs` failed, those of
        so many `users`; going by the other nodes, `expected` would have.
    """
    clusters = _runs(log).groupby("cluster") if log["user"].nunique() >= _FEWEST_USERS else ()
    rows = [(cluster or None, *row) for cluster, runs in clusters for row in _suspects(runs)]
    return pd.DataFrame(rows, columns=_COLUMNS).sort_values("failed", ascending=False, ignore_index=True)


def _suspects(runs: pd.DataFrame) -> Iterator[tuple]:
    runs["expected"] = _failure_rate_elsewhere(runs)
    runs = runs.dropna(subset="expected")
    runs["observation"] = runs.groupby(["node", "user", "day"]).ngroup()
    seen = runs.groupby("observation").agg(
        node=("node", "first"),
        end=("end", "median"),
        failed=("failed", "mean"),
        expected=("expected", "mean"),
    )
    usual = seen["expected"].clip(_LEAST_FAILURE_RATE, _BAD_NODE_FAILS)
    ratio = np.where(seen["failed"] > 0.5, _BAD_NODE_FAILS / usual, (1 - _BAD_NODE_FAILS) / (1 - usual))
    for node, here in seen.assign(evidence=np.log(ratio)).sort_values("end").groupby("node"):
        total = np.concatenate([[0], here["evidence"].cumsum()])
        gain = total - np.minimum.accumulate(total)
        if gain.max() < np.log(len(seen) / _FALSE_ALARMS):
            continue
        last = int(gain.argmax())
        # A bad node lets some jobs through, so its recovery needs evidence too.
        still_failing = total[last] - total[-1] < _RECOVERED
        stretch = here.index[int(total[:last].argmin()) : None if still_failing else last]
        ends = runs.loc[runs["observation"].isin(stretch) & runs["failed"], "end"]
        on_node = runs[runs["node"] == node]
        during = on_node[on_node["end"].between(ends.min(), ends.max())]
        if (users := during.loc[during["failed"], "user"].nunique()) >= _FEWEST_USERS:
            counts = during["failed"].sum(), len(during), during["expected"].sum()
            yield node, ends.min(), ends.max(), users, *counts, still_failing


def blamed_nodes(log: pd.DataFrame, suspects: pd.DataFrame) -> pd.Series:
    """Find the jobs that failed on a suspect node during its bad stretch.

    Args:
        log: A table as `read_log` returns.
        suspects: Its `suspect_nodes`.

    Returns:
        Under the log's index, that node; missing for other jobs.
    """
    blamed = np.full(len(log), None)
    if len(suspects):
        stretches = suspects[["cluster", "node", "since", "until"]].fillna({"cluster": ""})
        runs = _runs(log).merge(stretches, on=["cluster", "node"])
        runs = runs[runs["failed"] & runs["end"].between(runs["since"], runs["until"])]
        blamed[runs["row"]] = runs["node"]
    return pd.Series(blamed, log.index, dtype="str")


def _runs(log: pd.DataFrame) -> pd.DataFrame:
    """A row for each node of each job whose end says something about its nodes."""
    outcome = outcomes(log, assess(log))
    jobs = log[["user", "end"]].assign(
        cluster=log["cluster"].fillna(""),
        row=np.arange(len(log)),
        day=log["end"].dt.floor("D"),
        failed=outcome.isin(["failed", "node failure"]),
        node=log["failed_node"].fillna(log["nodelist"]),
    )
    jobs = jobs[(jobs["failed"] | log["state"].isin(["COMPLETED", "TIMEOUT"])).to_numpy()].dropna()
    hosts = {text: _hosts(text) for text in jobs["node"].unique()}
    runs = jobs.assign(node=[hosts[text] for text in jobs["node"]]).explode("node", ignore_index=True)
    return runs.dropna().astype({"node": "str"})


def _hosts(nodelist: str) -> list[str]:
    try:
        hosts = parse_hosts(nodelist)
    except ValueError:  # cut short, as in sacct's fixed-width output
        return []
    return hosts if len(hosts) <= _WIDEST else []


def _failure_rate_elsewhere(runs: pd.DataFrame) -> pd.Series:
    """The highest failure rate on other nodes: the user's, the user's that day, or everyone's that day.

    So a user's bug and an outage of the whole site are held against no node.
    """
    rates = []
    for keys in (["user"], ["user", "day"], ["day"]):
        everywhere, here = (runs.groupby(by)["failed"] for by in (keys, [*keys, "node"]))
        failures = everywhere.transform("sum") - here.transform("sum")
        rates.append(failures / (everywhere.transform("size") - here.transform("size")))
    return pd.concat(rates, axis=1).max(axis=1)
