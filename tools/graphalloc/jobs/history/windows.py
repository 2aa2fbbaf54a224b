"""Scopes, the earlier jobs that share something with a job, and the look-up of their latest ones."""

from typing import NamedTuple

import numpy as np

from graphalloc.jobs.history.jobs import Jobs
from graphalloc.jobs.history.keys import combine

DEPTH = 64  # how many jobs of one scope a window holds
LONG_DEPTH = 256  # for the long-run means

_PROGRAM = ("program", "comment", "team", "queue", "gpus", "gpu_type")
_SIZE = (*_PROGRAM, "cpus", "nodes")
_REQUEST = (*_SIZE, "asked_time", "asked_memory")
SCOPES = {
    "request": ("user", *_REQUEST),
    "size": ("user", *_SIZE),
    "name": ("user", *_PROGRAM),
    "limit": ("user", "queue", "gpus", "gpu_type", "asked_time"),
    "user": ("user",),
    "request_habit": ("user", *_REQUEST),
    "habit": ("user",),
    "peers": _SIZE,
    "team": ("team",),
    "queue": ("queue", "qos"),
    "granted": ("queue", "qos", "gpu_type"),
}
SHARED_SCOPES = ("peers", "team", "queue")  # these hold other users' jobs, so they are served as summaries
# One job an hour stands for its user here, so that a burst of a thousand does not fill the window.
HOURLY_SCOPES = ("request_habit", "habit", "peers", "team")


class Windows(NamedTuple):
    """For query q, `order[first[q]:stop[q]]` are the rows of its earlier jobs, oldest first."""

    order: np.ndarray
    first: np.ndarray
    stop: np.ndarray

    def latest(self, depth: int = DEPTH) -> np.ndarray:
        """[query, depth]: the rows of the latest jobs, newest first, then -1."""
        places = self.stop[:, None] - 1 - np.arange(depth)
        return self.order[np.where(places >= self.first[:, None], places, -1)]

    def starts(self, depth: int = DEPTH) -> np.ndarray:
        """Where in `order` the latest `depth` jobs begin."""
        return np.maximum(self.first, self.stop - depth)


class Index:
    """Jobs sorted by key and time. One whose time is NaN is left out."""

    def __init__(self, keys: np.ndarray, times: np.ndarray) -> None:
        by_time = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
        self._times, self._stride = times[by_time], len(by_time) + 1
        self._keys, codes = np.unique(keys[by_time], return_inverse=True)
        # Key and rank in time fit one integer, so one binary search does for all keys at once.
        self._places = np.sort(codes * self._stride + np.arange(len(by_time)))
        self._order = np.append(by_time[self._places % self._stride], -1)

    def find(self, keys: np.ndarray, now: np.ndarray) -> Windows:
        """For each key, its jobs timed at or before its `now`."""
        code = np.searchsorted(self._keys, keys)
        ranks = np.searchsorted(self._times, now, side="right") * (
            np.searchsorted(self._keys, keys, "right") > code
        )
        first, stop = np.searchsorted(self._places, code * self._stride + [np.zeros_like(ranks), ranks])
        return Windows(self._order, first, stop)


def scope_key(jobs: Jobs, scope: str) -> np.ndarray:
    """A key that is equal for the jobs of one scope."""
    return combine(*(getattr(jobs, column) for column in SCOPES[scope]))


def gather(column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`column[rows]` as floats, NaN where the row is -1."""
    if rows.size < len(column):  # quicker than copying a long log's column
        return np.where(rows >= 0, column.take(rows).astype(float), np.nan)
    return np.append(column, np.nan).take(rows)


def flagged(flags: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`flags[rows]`, false where the row is -1."""
    return np.append(flags, False).take(rows)


def still_recalled(jobs: Jobs) -> np.ndarray:
    """Whether a look-up in its user's own scopes, for a job submitted from now on, can return each job.

    Every such scope is made of whole groups of identical requests, and every filter of whole kinds of
    outcome, so the latest of each group and kind are enough.
    """
    request = scope_key(jobs, "request")
    kept = np.isnan(jobs.end)
    for keys, times, depth in (
        (request, jobs.end, LONG_DEPTH),
        (combine(request, jobs.state, jobs.opens_hour), jobs.end, DEPTH),
        (request, jobs.submit, DEPTH),
        (request, jobs.start, DEPTH),
    ):
        kept |= among_latest(keys, times, depth)
    return kept


def among_latest(keys: np.ndarray, times: np.ndarray, depth: int) -> np.ndarray:
    """Whether each job is one of the `depth` latest of its key."""
    rows = np.flatnonzero(~np.isnan(times))
    rows = rows[np.lexsort((times[rows], keys[rows]))]
    latest = np.zeros(len(keys), bool)
    latest[rows[-depth:]] = True
    latest[rows[:-depth][keys[rows[:-depth]] != keys[rows[depth:]]]] = True
    return latest
