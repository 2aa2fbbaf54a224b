"""Like jobs: the one definition of them, and the features that they give a forecaster.

A job is like another of the same user, cluster, program (name and comment, without serial numbers), account,
partition and GPUs. Of the match levels, the narrowest with enough jobs is taken.
"""

from collections.abc import Iterator

import numpy as np

from graphalloc.jobs.history.history import History
from graphalloc.jobs.history.jobs import COMPLETED, FAILED, RESOURCES, Jobs, Resource
from graphalloc.jobs.history.keys import NUMBER, stem_key
from graphalloc.jobs.history.windows import DEPTH, Windows, flagged, gather

Columns = Iterator[tuple[str, np.ndarray]]

FEWEST_LIKE_JOBS = 3  # with fewer, history is thin and the request stands
FEWEST_PEERS = 5  # users, so that a summary of their jobs is nobody's own
LEVELS = ("request", "size", "name", "limit", "peers")
SAME_REQUEST, SAME_SIZE, OTHER_SIZE, SAME_LIMIT, PEERS = range(len(LEVELS))
QUANTILES = {"min": 0.0, "low": 0.1, "median": 0.5, "upper": 0.75, "high": 0.9, "max": 1.0}

RECENT = 24
_FRESH_NAMES = 16  # different names among a user's last 24 jobs with one limit
_SAYS_NOTHING = [stem_key(name) for name in ("", "wrap", "sbatch", "bash", "sh", "interactive")]
_AGREEMENT = {"time": 4, "memory": 2.5}  # the largest need over the median
_DAY_S, _CHAIN_DAYS = 86_400, 5


class LikeJobs:
    """For each of some jobs, its user's own like jobs that had met `event` by its `now`."""

    def __init__(self, history: History, jobs: Jobs, now: np.ndarray, event: str) -> None:
        self.history, self.jobs = history, jobs
        self.windows = [history.windows(scope, jobs, now, event) for scope in LEVELS[:PEERS]]

    def level(self, enough: int = FEWEST_LIKE_JOBS) -> np.ndarray:
        """The narrowest match level with `enough` of them."""
        request, size, name, _ = (each.stop - each.first for each in self.windows)
        # Some users name every job afresh, by number, sample or hash. Their jobs with one limit stand in.
        stems = gather(self.history.jobs.stem >> np.uint64(12), self.windows[SAME_LIMIT].latest(RECENT))
        afresh = (_distinct(stems) >= _FRESH_NAMES) | (self.jobs.stem == NUMBER)
        fits = [request >= enough, size >= enough, name >= FEWEST_LIKE_JOBS, afresh]
        return np.select(fits, list(range(PEERS)), OTHER_SIZE)

    def rows(self, level: np.ndarray | None = None) -> np.ndarray:
        """[job, DEPTH]: the latest at each job's level, by default its closest; newest first and then -1."""
        level, rows = self.level() if level is None else level, np.empty((len(self.jobs), DEPTH), int)
        for number, (order, first, stop) in enumerate(self.windows):
            here = level == number
            rows[here] = Windows(order, first[here], stop[here]).latest()
        return rows


def peers_stand_in(jobs: Jobs, count: np.ndarray, peers: dict[str, np.ndarray]) -> np.ndarray:
    """Whether others' jobs count: in a shared account, under a telling name, and if they agree."""
    borrowed = (count < FEWEST_LIKE_JOBS) & (peers["count"] >= 2 * FEWEST_PEERS) & (jobs.team > 0)
    borrowed &= ~np.isin(jobs.stem, _SAYS_NOTHING)
    for resource, factor in _AGREEMENT.items():
        borrowed &= ~(peers[f"{resource}_max"] - peers[f"{resource}_median"] > np.log(factor))
    return borrowed


def like_features(history: History, jobs: Jobs, now: np.ndarray, peers: dict[str, np.ndarray]) -> Columns:
    """The `like_` features. `peers` is `peer_summary`, which stands in where the user has too few."""
    past = history.jobs
    alike = LikeJobs(history, jobs, now, "need")
    level = alike.level()
    rows = alike.rows(level)
    count = (rows >= 0).sum(axis=1)
    borrowed = peers_stand_in(jobs, count, peers)
    yield "like_level", np.where(borrowed, PEERS, level)
    yield "like_count", np.where(borrowed, peers["count"], count)
    yield "like_named", (jobs.stem > 0) & (level != SAME_LIMIT)
    yield "like_age", np.log1p(now - gather(past.end, rows[:, 0]))
    yield "like_ends_at_limit", jobs.session | ends_at_limit(history, rows)

    wider = alike.windows[OTHER_SIZE].latest()
    for resource in RESOURCES:
        for name, column in _need(past, jobs, rows, wider, resource):
            theirs = peers.get(f"{resource}_{name}", column)
            yield f"like_{resource}_{name}", np.where(borrowed, theirs, column)

    rows = LikeJobs(history, jobs, now, "outcome").rows()[:, :RECENT]
    ran_out = {each: falls_short(past, jobs, rows, each) for each in RESOURCES}
    ran_out["time"] &= ~ran_out["memory"]
    state = gather(past.state, rows)
    # A job killed at a smaller request says nothing about this one.
    telling = (state == COMPLETED) | (state == FAILED) | ran_out["time"] | ran_out["memory"]
    yield "like_outcomes", telling.sum(axis=1)
    yield "like_error", _recent_share(state == FAILED, telling, 0.9)
    yield "like_timeout", _recent_share(ran_out["time"], telling, 0.9)
    yield "like_oom", _recent_share(ran_out["memory"], telling, 0.9)


def peer_summary(history: History, jobs: Jobs, now: np.ndarray) -> Columns:
    """What the same program needed at the same size in the same account, where several users ran it."""
    rows = history.windows("peers", jobs, now, "need").latest()
    users = _distinct(gather(history.jobs.user >> np.uint64(12), rows))
    rows = np.where(users[:, None] >= FEWEST_PEERS, rows, -1)
    yield "count", (rows >= 0).sum(axis=1)
    yield "users", users * (users >= FEWEST_PEERS)
    for resource in RESOURCES:
        needs = np.log1p(gather(history.measured.need[resource], rows))
        bounds = ~flagged(history.measured.is_full[resource], rows)
        yield from ((f"{resource}_{name}", column) for name, column in _spread(needs, bounds))


def _need(past: Jobs, jobs: Jobs, rows: np.ndarray, wider: np.ndarray, resource: Resource) -> Columns:
    asked, killed = jobs.asked(resource)[:, None], flagged(past.killed(resource), rows)
    needs = gather(past.need[resource], rows) * np.maximum(_scale(past, jobs, rows, resource), 1)
    yield from _spread(np.log1p(needs), killed)
    yield "last", np.log1p(needs[np.arange(len(needs)), np.isfinite(needs).argmax(axis=1)])
    yield "max10", np.log1p(np.fmax.reduce(needs[:, :10], axis=1))
    yield "killed_at", np.log1p(np.fmax.reduce(np.where(killed, needs, np.nan)[:, :5], axis=1))

    # Shares are of all like jobs, since many logs record no memory use.
    short = falls_short(past, jobs, rows[:, :RECENT], resource)
    yield "kills", (short & killed[:, :RECENT]).sum(axis=1)
    yield "short", _recent_share(short, rows[:, :RECENT] >= 0, 0.8)

    # A kill gives only a lower bound, but a retry that was given more shows the need itself.
    retried = np.where(gather(past.state, wider) == COMPLETED, gather(past.need[resource], wider), np.nan)
    retried = np.where((retried > asked) & (gather(past.asked(resource), wider) > asked), retried, np.nan)
    yield from zip(("retry_median", "retry_max"), quantiles(np.log1p(retried), [0.5, 1.0]), strict=True)


def _spread(needs: np.ndarray, killed: np.ndarray) -> Columns:
    known = np.isfinite(needs)
    yield "measured", (known & ~killed).sum(axis=1)
    yield from zip(QUANTILES, quantiles(needs, list(QUANTILES.values())), strict=True)
    yield "sd", deviation(needs[:, :RECENT])


def deviation(values: np.ndarray) -> np.ndarray:
    """The standard deviation to expect of the next in each row of logarithms."""
    size = np.maximum(np.isfinite(values).sum(axis=1), 1)
    departures = values - np.nansum(values, axis=1, keepdims=True) / size[:, None]
    # The added square keeps three equal runs from passing for certainty.
    return np.sqrt((np.nansum(departures**2, axis=1) + 0.15) / size * (1 + 1 / size))


def _scale(past: Jobs, jobs: Jobs, rows: np.ndarray, resource: Resource) -> np.ndarray:
    """How a like job's need changes at this job's size, if its work is shared evenly among its CPUs."""
    cpus, theirs = jobs.cpus[:, None].astype(float), gather(past.cpus, rows)
    if resource == "memory":
        return cpus / theirs
    busy = gather(past.cpu_used, rows) / np.maximum(gather(past.used_time, rows), 1)
    return np.where((busy <= cpus) & (cpus < theirs), 1, theirs / cpus)


def falls_short(past: Jobs, jobs: Jobs, rows: np.ndarray, resource: Resource) -> np.ndarray:
    """Whether each like job would have been killed at this job's request, on the most hopeful scaling."""
    needs, asked, their = past.need[resource], jobs.asked(resource)[:, None], past.asked(resource)
    too_large = gather(needs, rows) * np.minimum(_scale(past, jobs, rows, resource), 1) > asked
    # A job that outlived its own limit shows that the limit is not enforced.
    overran = flagged((past.state == COMPLETED) & (needs > their), rows)
    # Without a request to compare with, a kill stands as it is.
    unbounded = np.isnan(asked) & flagged(past.killed(resource) & np.isnan(their), rows)
    return (too_large & ~overran) | unbounded


def ends_at_limit(history: History, rows: np.ndarray) -> np.ndarray:
    """Whether like jobs run to their time limit by design, so that more time would only be used up too."""
    past, count = history.jobs, (rows >= 0).sum(axis=1)
    timed_out = flagged(past.killed("time") & ~history.measured.hung, rows)
    timeouts = timed_out.sum(axis=1)
    # A session waits for its user, and keeps less than half a core busy.
    waiting = timed_out & (gather(history.measured.busy_cpus, rows) < 0.5)
    sessions = (waiting.sum(axis=1) >= 0.8 * timeouts) & (timeouts >= 0.4 * count)
    # Nobody lets the same limit kill every run day after day, unless each run hands over to the next.
    days = np.where(timed_out, gather(past.end, rows) // _DAY_S, np.nan)
    chains = (_distinct(days) >= _CHAIN_DAYS) & (timeouts >= 0.9 * count)
    return (timeouts >= FEWEST_LIKE_JOBS) & (sessions | chains)


def quantiles(values: np.ndarray, levels: list[float]) -> np.ndarray:
    """[level, job]: quantiles of each row's known values, each a value that was seen."""
    last = np.maximum(np.isfinite(values).sum(axis=1) - 1, 0)
    places = np.rint(np.outer(last, levels) + 1e-6).astype(int)
    return np.take_along_axis(np.sort(values), places, axis=1).T


def _distinct(values: np.ndarray) -> np.ndarray:
    """How many different known values each row has, and at least one."""
    return 1 + (np.diff(np.sort(values)) > 0).sum(axis=1)


def _recent_share(flags: np.ndarray, among: np.ndarray, decay: float) -> np.ndarray:
    """The share of jobs that are flagged, each weighing `decay` of the next newer one."""
    weights = among * decay ** np.arange(among.shape[1])
    return (flags * weights).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-9)
