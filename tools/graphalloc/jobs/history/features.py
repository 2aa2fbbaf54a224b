"""Causal features: what was known about a job when it was submitted.

A feature uses the job's own request, and the submits, starts and ends up to the job's `now`, which is before
its submit time. Amounts are `log1p` of seconds or MiB; unknown is NaN.
"""

import numpy as np

from graphalloc.jobs.history import kernels
from graphalloc.jobs.history.granted import granted
from graphalloc.jobs.history.history import History, Summaries, log_cpus, sizes_and_labels
from graphalloc.jobs.history.jobs import Jobs
from graphalloc.jobs.history.like import Columns, like_features, peer_summary
from graphalloc.jobs.history.windows import LONG_DEPTH, SHARED_SCOPES, Windows, gather, scope_key

_RECENT = 24  # known values behind "mean", "max", "min" and "sd"
_MEANS: dict[str, tuple[str, ...]] = dict.fromkeys(("fail", "runtime", "memory"), ("mean",))
_BRIEF: dict[str, tuple[str, ...]] = dict.fromkeys(_MEANS, ("mean5", "mean"))
_NEEDS: dict[str, tuple[str, ...]] = dict.fromkeys(("time_need", "memory_need"), ("max",))
_DETAILED = {
    "fail": ("last", "mean5", "mean"),
    "timeout": ("mean5", "mean"),
    "oom": ("mean5", "mean"),
    "elapsed": ("last", "mean5", "max"),
    "runtime": kernels.STATISTICS,
    "memory": kernels.STATISTICS,
    "cpu_share": ("mean5",),
    "reserved_share": ("mean5",),
}
_USE_OF_REQUEST = {"limit_share": ("mean5", "mean", "max"), "memory_share": ("mean5", "max")}
# For each scope, the statistics of each outcome.
_STATISTICS: dict[str, dict[str, tuple[str, ...]]] = {
    "user": _DETAILED | _USE_OF_REQUEST,
    "request": _DETAILED,
    "size": _BRIEF | _NEEDS | {"reserved_share": ("mean5",)},
    "name": _BRIEF | _NEEDS | {"limit_share": ("mean5", "mean"), "memory_share": ("mean5",)},
    "limit": _BRIEF | _NEEDS,
    "habit": _MEANS | {"runtime": ("mean", "sd"), "limit_share": ("mean", "max"), "timeout": ("mean",)},
    "request_habit": _MEANS | _NEEDS,
    "peers": _MEANS,
    "team": _MEANS | {"limit_share": ("mean",)},
    "queue": _MEANS | {"fail": ("mean5", "mean")},
}
_NEAR_OUTCOMES = ("fail", "runtime", "memory", "limit_share")
_CHUNK = 10_000


def features(history: History, jobs: Jobs, now: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The features of `jobs`, each as of its `now`, as float32 [job, feature]; and their names."""
    parts = []
    for start in range(0, max(len(jobs), 1), _CHUNK):
        part = slice(start, start + _CHUNK)
        columns = dict(_all_features(history, jobs.take(part), now[part]))
        parts.append(np.array(list(columns.values()), np.float32).T)
    return np.concatenate(parts), list(columns)


def shared_summaries(history: History, now: float) -> Summaries:
    """All that a new job's features and advice take from other users' jobs."""
    summaries = {}
    for scope in (*SHARED_SCOPES, "granted"):
        keys, rows, counts = np.unique(scope_key(history.jobs, scope), return_index=True, return_counts=True)
        if scope == "peers":  # most are one job's, and too few to be summarised
            keys, rows = keys[counts > 2], rows[counts > 2]
        # The last query is from before any job, as one of an unknown key is.
        jobs, moments = history.jobs.take(np.append(rows, 0)), np.append(np.full(len(rows), now), -np.inf)
        found = (
            granted(history, jobs, moments) if scope == "granted" else _summary(history, scope, jobs, moments)
        )
        table = np.column_stack(list(found.values())).astype(np.float32)
        known = table[:-1, 0] != 0  # a key with a count of no jobs needs no row
        summaries[scope] = keys[known], table[np.append(known, True)]
    return summaries


def _all_features(history: History, jobs: Jobs, now: np.ndarray) -> Columns:
    limit, mem = np.log1p(jobs.asked("time")), np.log1p(jobs.asked("memory"))
    yield from ((name, np.log1p(getattr(jobs, name).astype(float))) for name in ("cpus", "nodes", "gpus"))
    yield from {"mem": mem, "mem_per_cpu": mem - log_cpus(jobs), "limit": limit}.items()
    yield from ((name, (getattr(jobs, name) % np.uint64(1021)) / 1021) for name in ("partition", "qos"))
    yield from {
        "in_array": jobs.in_array,
        "hour": now // 3600 % 24,
        "weekday": (now // 86400 + 3) % 7,
    }.items()

    summaries = {scope: _summary(history, scope, jobs, now) for scope in _STATISTICS}
    summaries |= {scope: history.shared(scope, jobs, summaries[scope]) for scope in SHARED_SCOPES}
    for scope, summary in summaries.items():
        for name, column in summary.items():
            # The share of its request that the user takes, applied to this request, is a forecast in itself.
            shift = limit if "limit_share" in name else mem if "memory_share" in name else 0
            if not name.startswith("like_"):
                yield f"{scope}_{name}", column + shift
    peers = {name[5:]: column for name, column in summaries["peers"].items() if name.startswith("like_")}
    yield from like_features(history, jobs, now, peers)
    yield "peers_users", peers["users"]

    order, _, stop = ended = history.windows("user", jobs, now)
    arguments = _outcomes(history, _NEAR_OUTCOMES), history.traits, sizes_and_labels(jobs)
    shape = len(jobs), len(_NEAR_OUTCOMES) + 1
    near = kernels.run(kernels.weigh_by_nearness, shape, order, ended.starts(), stop, *sum(arguments, ()))
    near[:, _NEAR_OUTCOMES.index("limit_share")] += limit
    yield from zip([f"near_{name}" for name in (*_NEAR_OUTCOMES, "weight")], near.T, strict=True)
    for scope in ("user", "request"):
        yield from _close_features(history, scope, jobs, now)


def _summary(history: History, scope: str, jobs: Jobs, now: np.ndarray) -> dict[str, np.ndarray]:
    """What depends only on the scope's key and the moment."""
    windows, wanted = history.windows(scope, jobs, now), _STATISTICS[scope]
    peers = dict(peer_summary(history, jobs, now)) if scope == "peers" else {}
    if peers:
        windows = windows._replace(stop=np.where(peers["count"] > 0, windows.stop, windows.first))
    summary = {
        "count": np.log1p(windows.stop - windows.starts()),
        "age": np.log1p(now - gather(history.jobs.end, windows.latest(1)[:, 0])),
    }
    found = _summarise(history, windows, windows.starts(), tuple(wanted), _RECENT)
    for place, (outcome, statistics) in enumerate(wanted.items()):
        summary |= {
            f"{outcome}_{each}": found[:, place, kernels.STATISTICS.index(each)] for each in statistics
        }
    return summary | {f"like_{name}": column for name, column in peers.items()}


def _outcomes(history: History, names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    return history.outcome_table, np.array([list(history.outcomes).index(name) for name in names])


def _summarise(
    history: History, windows: Windows, starts: np.ndarray, names: tuple[str, ...], recent: int
) -> np.ndarray:
    # The jobs of a burst share one window, which is summarised once.
    _, first, place = np.unique(windows.stop * (LONG_DEPTH + 1) + starts - windows.stop, True, True)
    shape, span = (len(first), len(names), len(kernels.STATISTICS)), (starts[first], windows.stop[first])
    return kernels.run(kernels.summarise, shape, windows.order, *span, *_outcomes(history, names), recent)[
        place
    ]


def _close_features(history: History, scope: str, jobs: Jobs, now: np.ndarray) -> Columns:
    past, ended = history.jobs, history.windows(scope, jobs, now)
    long_run = _summarise(history, ended, ended.starts(LONG_DEPTH), tuple(_MEANS), LONG_DEPTH)
    means = long_run[:, :, kernels.STATISTICS.index("mean")].T
    yield from zip([f"{scope}_{outcome}_long" for outcome in _MEANS], means, strict=True)

    def survey(windows: Windows) -> dict[str, np.ndarray]:
        columns = past.submit, past.start, past.end, history.outcomes["fail"], history.outcomes["runtime"]
        shape, span = (len(jobs), len(kernels.IN_FLIGHT_STATISTICS)), (windows.starts(), windows.stop)
        found = kernels.run(kernels.survey_in_flight, shape, windows.order, *span, *columns, now)
        return dict(zip(kernels.IN_FLIGHT_STATISTICS, found.T, strict=True))

    submitted = history.windows(scope, jobs, now, "submit")
    yield f"{scope}_unfinished", np.log1p(submitted.stop - submitted.first - (ended.stop - ended.first))
    yield from ((f"{scope}_{name}", column) for name, column in survey(submitted).items())
    if scope == "user":
        newest = submitted.latest(1)[:, 0]
        for name, column in ("cpus", "cpus"), ("mem", "asked_memory"), ("limit", "asked_time"):
            before = gather(getattr(past, column), newest)
            yield f"{name}_change", np.log1p(getattr(jobs, column).astype(float)) - np.log1p(before)
    else:
        # Behind a long queue, none of the jobs submitted last is running; those started last are.
        started = survey(history.windows(scope, jobs, now, "start"))
        for name in ("running", "longest_survival", "mean_survival", "elapsed_so_far", "newest_runtime"):
            yield f"started_{name}", started[name]
