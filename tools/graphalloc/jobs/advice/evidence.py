"""What like jobs show about some requests: all that the rule reads, with one entry a request."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphalloc.jobs.history import like
from graphalloc.jobs.history.granted import granted
from graphalloc.jobs.history.history import History
from graphalloc.jobs.history.jobs import RESOURCES, TIMEOUT, Jobs, Resource
from graphalloc.jobs.history.keys import NUMBER
from graphalloc.jobs.history.windows import Windows, flagged, gather

_MANY = 20  # like jobs, for a cut: the first runs of a new request must not hide what earlier ones needed
_BATCH = 20_000


@dataclass(frozen=True)
class Needs:
    """What like jobs needed of one resource at this job's size, in seconds or MiB. Unknown is NaN."""

    each: np.ndarray  # [job, like job] the whole needs, and the limits at which others were killed
    count: np.ndarray  # how many showed their whole need
    largest: np.ndarray  # of all that was recorded, in runs that were cut short or still go on too
    deviation: np.ndarray  # of the logarithms
    killed_at: np.ndarray  # the largest request at which one was killed
    retries: np.ndarray  # [job, like job] the needs above this request, of those that were given enough
    kills: np.ndarray  # how many of the recent ones were killed at this request or a larger one
    short: np.ndarray  # this request is too small for them

    @cached_property
    def shown(self) -> np.ndarray:
        """The largest of `each` and `retries`."""
        return np.fmax(largest(self.each), largest(self.retries))


@dataclass(frozen=True)
class Busy:
    """How many cores, or GPUs, like jobs kept busy."""

    each: np.ndarray  # [job, like job] NaN where it cannot be trusted

    @cached_property
    def most(self) -> np.ndarray:
        """NaN if too few are known."""
        known = np.isfinite(self.each).sum(axis=1) >= like.FEWEST_LIKE_JOBS
        return np.where(known, largest(self.each), np.nan)


@dataclass(frozen=True)
class Evidence:
    """Requests, and their like jobs in a history."""

    jobs: Jobs
    level: np.ndarray  # the match level
    rows: np.ndarray  # [job, like job] in the history, newest first and then -1
    count: np.ndarray  # like jobs that completed or were killed
    recent: np.ndarray  # how many of the closest were asked whether this request is too small
    named: np.ndarray  # a name shows that they ran the same program
    needs: dict[Resource, Needs]
    growth: np.ndarray  # the request over the largest earlier one, in time, memory or CPUs
    by_design: np.ndarray  # they are meant to run to their time limit
    hung: np.ndarray
    busy_cpus: Busy
    busy_gpus: Busy
    parallel: np.ndarray  # they ran several tasks at once, or on several nodes, or may have
    farm: np.ndarray  # they ran steps side by side
    gpu_memory: np.ndarray  # MiB, the most that one used
    gpu_size: np.ndarray  # MiB that one such GPU is known to hold
    longest_limit: np.ndarray  # seconds that the queue is known to allow

    @classmethod
    def of(cls, history: History, jobs: Jobs, now: np.ndarray) -> Evidence:
        """Look back from each job's `now`."""
        past, measured = history.jobs, history.measured
        ended = like.LikeJobs(history, jobs, now, "need")
        level = ended.level()
        closest = ended.rows(level)
        named = (jobs.stem > 0) & (jobs.stem != NUMBER) & (level != like.SAME_LIMIT)
        level = np.where(named, ended.level(_MANY), level)
        rows, started = ended.rows(level), like.LikeJobs(history, jobs, now, "start").rows(level)
        # Without a name, older jobs are ever more likely to have run something else.
        rows[~named, like.RECENT :] = started[~named, like.RECENT :] = -1
        by_design = jobs.session | like.ends_at_limit(history, closest)
        alike = _LikeRows(
            history, jobs, now, ended.windows, closest[:, : like.RECENT], rows, started, named, by_design
        )
        needs = {each: alike.needs(each) for each in RESOURCES}

        count = (rows >= 0).sum(axis=1)
        peers = history.shared("peers", jobs, dict(like.peer_summary(history, jobs, now)))
        borrowed = like.peers_stand_in(jobs, count, peers)
        needs = {each: _or_peers(needs[each], borrowed, peers, each) for each in RESOURCES}
        sizes = (jobs.asked_time, past.asked_time), (jobs.asked_memory, past.asked_memory)
        growths = [own / largest(gather(their, rows)) for own, their in (*sizes, (jobs.cpus, past.cpus))]
        # A job on fewer cores could not show that it can use these.
        as_wide = gather(past.cpus, rows) >= jobs.cpus[:, None]
        telling = np.where(as_wide & flagged(measured.sampled & ~past.killed("memory"), rows), rows, -1)
        hangs, timeouts = (flagged(flag, closest[:, :8]) for flag in (measured.hung, past.killed("time")))
        tasks = largest(gather(past.tasks, rows))
        nodes = np.fmax(np.fmax(jobs.nodes, jobs.held_nodes), largest(gather(past.held_nodes, rows)))
        return cls(
            jobs=jobs,
            level=np.where(borrowed, like.PEERS, level),
            rows=rows,
            count=np.where(borrowed, peers["count"], count),
            recent=(alike.closest >= 0).sum(axis=1),
            named=named,
            needs=needs,
            growth=np.fmax.reduce(growths),
            by_design=by_design,
            hung=hangs.sum(axis=1) > timeouts.sum(axis=1) / 2,
            busy_cpus=Busy(gather(measured.busy_cpus, telling)),
            busy_gpus=Busy(gather(measured.busy_gpus, telling)),
            parallel=(np.where(np.isnan(tasks), jobs.tasks, tasks) > 1) | (nodes != 1),
            farm=largest(gather(past.steps, rows)) > 1,
            gpu_memory=largest(gather(past.gpu_memory, rows)),
            **history.shared("granted", jobs, granted(history, jobs, now)),
        )

    def killed_here(self, resource: Resource, killed: np.ndarray) -> Evidence:
        """The same, where it is known that these very jobs were killed at their requests."""
        needs, asked = self.needs[resource], self.jobs.asked(resource)
        killed_at = np.where(killed, np.fmax(needs.killed_at, asked), needs.killed_at)
        needs = replace(needs, short=needs.short | killed, killed_at=killed_at)
        return replace(self, needs=self.needs | {resource: needs})


def largest(values: np.ndarray) -> np.ndarray:
    """Of each row's known values."""
    return np.fmax.reduce(values, axis=1)


def batches(rows: np.ndarray) -> list[np.ndarray]:
    """The rows in parts that bound the memory needed."""
    return [rows[at : at + _BATCH] for at in range(0, len(rows), _BATCH)]


@dataclass(frozen=True)
class _LikeRows:
    """Which like jobs answer which question, as rows of the history."""

    history: History
    jobs: Jobs
    now: np.ndarray
    windows: list[Windows]  # of those that completed or were killed, at each match level
    closest: np.ndarray  # these tell whether the request is too small
    rows: np.ndarray  # a cut rests on these
    started: np.ndarray  # and stays above these, whatever became of them
    named: np.ndarray
    by_design: np.ndarray

    def needs(self, resource: Resource) -> Needs:
        history, rows, asked = self.history, self.rows, self.jobs.asked(resource)[:, None]
        past, measured = history.jobs, history.measured
        need = gather(measured.need[resource], rows) * self._scale(rows, resource)
        killed, full = flagged(past.killed(resource), rows), flagged(measured.is_full[resource], rows)
        if resource == "memory":  # a job that is meant to run to its limit has shown all of it
            seen = (past.state == TIMEOUT) & measured.sampled & ~measured.unseen_nodes
            full |= self.by_design[:, None] & flagged(seen, rows) & np.isfinite(need)

        # A kill gives only a lower bound, but a retry that was given more shows the need itself.
        wider = self.windows[like.OTHER_SIZE].latest()
        shown = np.fmin(measured.need[resource], past.asked(resource))
        retries = gather(np.where(measured.is_full[resource], shown, np.nan), wider)

        short = like.falls_short(past, self.jobs, self.closest, resource)
        short &= ~flagged(measured.hung, self.closest)
        kills = short & flagged(past.killed(resource), self.closest)
        latest = self.windows[like.SAME_REQUEST].latest(1)[:, 0]
        # Without a name, the jobs that did not fit may have run another program.
        most = np.maximum((self.closest >= 0).sum(axis=1) / 2, 1)
        often = short.sum(axis=1) > np.where(self.named, 1, most)
        return Needs(
            each=np.where(full | killed, need, np.nan),
            count=full.sum(axis=1),
            largest=np.fmax(largest(need), largest(self._so_far(resource))),
            deviation=like.deviation(np.log(np.where(full, need, np.nan))),
            killed_at=largest(np.where(killed, gather(past.asked(resource), rows), np.nan)),
            retries=np.where((retries > asked) & self.named[:, None], retries, np.nan),
            kills=kills.sum(axis=1),
            short=often | flagged(past.killed(resource), latest),
        )

    def _so_far(self, resource: Resource) -> np.ndarray:
        """What was used by the runs that started last, which may have failed, been requeued or be running."""
        past, rows, now = self.history.jobs, self.started, self.now[:, None]
        running = now - gather(past.start, rows)
        # One that has outlived its limit is a record whose end was lost.
        running = np.where((resource == "time") & (running <= gather(past.asked_time, rows)), running, np.nan)
        ended = gather(self.history.measured.need[resource], rows)
        return np.where(gather(past.end, rows) <= now, ended, running) * self._scale(rows, resource)

    def _scale(self, rows: np.ndarray, resource: Resource) -> np.ndarray:
        """The most that a like job's need can grow at this job's number of CPUs."""
        cpus, theirs = self.jobs.cpus[:, None].astype(float), gather(self.history.jobs.cpus, rows)
        if resource == "memory":
            return np.maximum(cpus / theirs, 1)
        busy = gather(self.history.measured.busy_cpus, rows)
        return np.fmin(np.maximum(theirs / cpus, 1), 1 + busy / cpus)


def _or_peers(own: Needs, borrowed: np.ndarray, peers: dict[str, np.ndarray], resource: Resource) -> Needs:
    each = np.full_like(own.each, np.nan)
    # Of others' jobs only quantiles are shared. Eleven points give those that an answer shows.
    for place, name in enumerate(("min", "low", *["median"] * 7, "high", "max")):
        each[:, place] = np.expm1(peers[f"{resource}_{name}"])
    return replace(
        own,
        each=np.where(borrowed[:, None], each, own.each),
        count=np.where(borrowed, peers[f"{resource}_measured"], own.count),
        largest=np.where(borrowed, np.fmax(own.largest, largest(each)), own.largest),
        deviation=np.where(borrowed, peers[f"{resource}_sd"], own.deviation),
    )
