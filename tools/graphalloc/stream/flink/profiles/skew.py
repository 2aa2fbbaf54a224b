"""How a vertex's records fall on its tasks, at the profiled parallelism or at another.

A task owns a contiguous range of key groups, or of a source's splits, and Flink counts only their sum. So
their loads are sampled, from keys of log-normal weights, as many and as unequal as the differences between
the tasks suggest. A task far above all such differences holds a hot key, which never splits.
"""

from functools import cache, cached_property, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from graphalloc.stream.flink.profiles.job import Job, Vertex
from graphalloc_core.simulator.graph import Floats

# The quantiles of the busiest task's share that a range spans.
LIGHT, TYPICAL, HEAVY = 0.05, 0.5, 0.94
# The prior: the mean keys in a key group, and the standard deviation of their log weights. Half of it is on
# keys beyond counting, which load every key group alike.
_POPULATIONS = list(product((0.1, 0.25, 0.6, 1.2, 2.5, 5, 10, 25, 60), (0.5, 0.9, 1, 1.1, 1.5)))
_PRIOR = np.r_[0.55, np.full(len(_POPULATIONS), 0.45 / len(_POPULATIONS))]
_SIMULATED_GROUPS, _SIMULATED_TASKS, _NEIGHBOURS = 6000, 500, 20
# A job of hundreds of vertices gets fewer samples of each, so that it is planned in seconds.
_SAMPLES, _FEWEST_SAMPLES, _SAMPLES_A_JOB = 301, 15, 5000
_HOT, _STANDARD_ERRORS = 1.2, 3


class Spread(NamedTuple):
    """A vertex's records at one parallelism.

    Attributes:
        shares: Each task's share of the records.
        effort: Each task's cost for a record, over the vertex's mean.
        busiest: The busiest task's share under `LIGHT` and `HEAVY` skew, over that in `shares`.
    """

    shares: Floats
    effort: Floats
    busiest: tuple[float, float]


class Skew:
    """One vertex's records over its `units`, which are key groups or splits; None if they split freely."""

    @classmethod
    def of(cls, job: Job) -> "list[Skew]":
        """That of each vertex."""
        return [cls(v, units, len(job.vertices)) for v, units in zip(job.vertices, job.units(), strict=True)]

    def __init__(self, vertex: Vertex, units: int | None, vertices: int) -> None:
        self._units, self._counts = units, vertex.task_records
        self._samples = max(_FEWEST_SAMPLES, min(_SAMPLES, _SAMPLES_A_JOB // vertices))
        if vertex.task_records is None or vertex.task_busy is None:
            # The vertex as a whole, as if it had run as one task.
            self._records, self._busy, self._ranges = np.ones(1), np.ones(1), np.array([0.0, 1.0])
        else:
            self._task_busy = vertex.task_busy * (vertex.task_records > 0)
            working, self._ranges = _working_tasks(vertex.task_records, units, vertex.rate is not None)
            self._records, self._busy = vertex.task_records[working], self._task_busy[working]
        self._hot = _hot_parts(self._records, self._ranges, units)
        self.has_hot_key = bool(self._hot.any())
        # A source's idle task has quiet splits, which says nothing of how unequal the others are.
        self._telling = (self._records > 0) | (vertex.rate is None)
        # Beyond 128 parts in all, neighbouring key groups are sampled as one.
        most = max(16, 128 // len(self._records)) if units else 1
        self._parts = np.clip(np.rint(np.diff(self._ranges) * (units or 1)), 1, most).astype(int)
        self._costs = np.repeat(self._busy / np.maximum(1e-12, self._records), self._parts)
        self._owners = tuple(self._ranges.tolist()), tuple(self._parts.tolist())

    def spread(self, tasks: int, quantile: float = TYPICAL) -> Spread:
        """The sample in which the busiest of so many tasks has a share at this quantile."""
        if self._counts is not None and tasks == len(self._counts):
            records, busy, busiest = self._counts, self._task_busy, (1.0, 1.0)
        else:
            edges, below, beyond = _edges(self._units, tasks, *self._owners)
            totals = self._loads.take(below, axis=0)
            totals *= beyond
            totals += self._cumulative.take(below, axis=0)
            samples = totals[1:] - totals[:-1]
            if self.has_hot_key:
                owner = np.searchsorted(_ranges(self._units, tasks), self._ranges[:-1] + 1e-9) - 1
                samples += np.bincount(owner, self._records * self._hot, tasks)[:, None]
            peaks = samples.max(axis=0)
            order = peaks.argsort().tolist()
            light, chosen, heavy = [order[round(q * (len(order) - 1))] for q in (LIGHT, quantile, HEAVY)]
            work = np.zeros(len(self._cumulative))
            (self._loads[:, chosen] * self._costs).cumsum(out=work[1:])
            work = np.interp(edges, np.arange(float(len(work))), work)
            records, busy = samples[:, chosen], work[1:] - work[:-1]
            if self.has_hot_key:
                busy += np.bincount(owner, self._busy * self._hot, tasks)
            busiest = peaks[light] / peaks[chosen], peaks[heavy] / peaks[chosen]
        shares = records / records.sum()
        effort = np.divide(busy / (busy.sum() or 1), shares, out=np.ones(tasks), where=shares > 0)
        return Spread(shares, effort, busiest)

    @cached_property
    def hot_share(self) -> float:
        """What the heaviest key group or split typically has beyond an even share; 0 if it has no more."""
        hot = float((self._records * self._hot).max() / self._records.sum())
        heaviest = float(np.median(self._loads.max(axis=0)) / self._records.sum())
        even = 1 / self._parts.sum()
        return max(hot, heaviest - even if self._units and heaviest > _HOT * even else 0.0)

    @cached_property
    def _cumulative(self) -> Floats:
        """A column for each sample: the records up to each key group, hot keys apart."""
        even = self._records * (1 - self._hot)
        logs = np.zeros(len(even))
        logs[self._telling] = _logs((even / np.diff(self._ranges))[self._telling] + 1e-9)
        if self._units:
            variance = _simulated_tasks(int(self._parts.max()))[2] + 1 / max(1, even.mean())
            squares, count = (logs**2).sum(), self._telling.sum()
            likelihood = -squares / (2 * variance) - (count - 1) / 2 * np.log(variance)
            posterior = np.cumsum(_PRIOR * np.exp(likelihood - likelihood.max()))
            drawn = np.searchsorted(
                posterior / posterior[-1], (np.arange(self._samples) + 0.5) / self._samples
            )
        else:
            drawn = np.zeros(1, dtype=int)
        shifts = np.random.default_rng(0).integers(-_NEIGHBOURS, _NEIGHBOURS, (len(even), len(drawn)))
        loads, firsts = (
            np.zeros((1 + self._parts.sum(), len(drawn))),
            1 + np.cumsum(self._parts) - self._parts,
        )
        for task, (first, parts) in enumerate(zip(firsts.tolist(), self._parts.tolist(), strict=True)):
            shares, sums, _ = _simulated_tasks(parts)
            # Take simulated tasks that are as far from the typical one as this one is.
            rank = (sums < logs[task]).sum(axis=1).clip(_NEIGHBOURS, _SIMULATED_TASKS - _NEIGHBOURS)
            loads[first : first + parts] = even[task] * shares[drawn, rank[drawn] + shifts[task]].T
        return np.cumsum(loads, axis=0, out=loads)

    @cached_property
    def _loads(self) -> Floats:
        """A column for each sample: the records of each key group."""
        return np.diff(self._cumulative, axis=0)


@lru_cache(4096)
def _edges(
    units: int | None, tasks: int, ranges: tuple[float, ...], parts: tuple[int, ...]
) -> tuple[Floats, np.ndarray, Floats]:
    """Where each task begins among the profiled tasks' parts; and that as a whole number and a fraction."""
    edges = np.interp(_ranges(units, tasks), ranges, np.cumsum((0, *parts)))
    below = np.minimum((edges + 1e-9).astype(int), sum(parts) - 1)
    return edges, below, (edges - below)[:, None]


@cache
def _simulated_groups() -> Floats:
    """For each population, the loads of key groups, with a mean of about 1."""
    rng, loads = np.random.default_rng(0), [np.ones(_SIMULATED_GROUPS)]
    for keys, sigma in _POPULATIONS:
        weights = rng.lognormal(-(sigma**2) / 2, sigma, round(keys * _SIMULATED_GROUPS)) / keys
        groups = rng.integers(_SIMULATED_GROUPS, size=len(weights))
        loads.append(np.bincount(groups, weights, _SIMULATED_GROUPS).astype(np.float64))
    return np.array(loads) + 1e-9


@cache
def _simulated_tasks(parts: int) -> tuple[Floats, Floats, Floats]:
    """For each population, tasks from light to heavy: their key groups' shares, log loads, and variance."""
    groups = np.random.default_rng(0).integers(_SIMULATED_GROUPS, size=(_SIMULATED_TASKS, parts))
    loads = _simulated_groups()[:, groups]
    loads = np.take_along_axis(loads, np.argsort(loads.sum(axis=2))[:, :, None], axis=1)
    logs = _logs(loads.mean(axis=2))
    return loads / loads.sum(axis=2, keepdims=True), logs, logs.var(axis=1)


def _logs(loads: Floats) -> Floats:
    """Centred logarithms, in which an empty task counts as a light one."""
    logs = np.log(np.maximum(loads / loads.mean(axis=-1, keepdims=True), 0.05))
    return logs - logs.mean(axis=-1, keepdims=True)


def _working_tasks(records: Floats, units: int | None, is_source: bool) -> tuple[np.ndarray, Floats]:
    """The tasks that own something, and their ranges. A source's busier tasks are given its spare splits."""
    working = np.argsort(-records, kind="stable")[:units]
    ranges = _ranges(units, len(working))
    if is_source:
        return working, np.r_[0, np.cumsum(np.sort(np.diff(ranges))[::-1])]
    return np.sort(working), ranges


@cache
def _ranges(units: int | None, tasks: int) -> Floats:
    """Where each task's range begins, from 0 to 1, cut as in Flink's KeyGroupRangeAssignment."""
    steps = np.arange(tasks + 1)
    return -(-steps * units // tasks) / units if units else steps / tasks


def _hot_parts(records: Floats, ranges: Floats, units: int | None) -> Floats:
    """The part of each task's records that is one hot key."""
    widths = np.diff(ranges)
    density = np.sort(records / widths)
    typical = density[(len(density) - 1) // 2] * widths
    is_hot = (records > _HOT * typical) & (records - typical > _STANDARD_ERRORS * np.sqrt(records))
    if units:
        # Ordinary skew makes a task stand out too. As in a t-test, the fewer the others, the further it must.
        others = density[: -max(1, len(density) // 8)]
        scale = (6 + 60 / (len(others) - 1) ** 2) * others.std(ddof=1) if len(others) > 1 else np.inf
        is_hot &= records - typical > scale * widths
    return np.divide(records - typical, records, out=np.zeros(len(records)), where=is_hot)
