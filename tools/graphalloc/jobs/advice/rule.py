"""The one rule that sizes a request: its time, memory, cores and GPUs together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphalloc.jobs.advice.evidence import Evidence
from graphalloc.jobs.history.jobs import RESOURCES, Resource
from graphalloc.jobs.history.like import FEWEST_LIKE_JOBS

# Over the largest need of like jobs. Unused time costs nothing, so it gets more.
MARGIN: dict[Resource, float] = {"time": 1.5, "memory": 1.25}
_SLACK = 1.05  # a difference within this is none
DELIBERATE = 2  # a request of this many times any earlier one stands
_BUSY_HEADROOM = 1.5  # the count of busy cores is a mean, so phases that use more need room
_LEAST: dict[Resource, float] = {"time": 300, "memory": 64}  # what starting up alone may take
_SMALLEST_GPU_MIB = 4096
_TIME_STEPS_S = {1800: 60, 3 * 3600: 300, 24 * 3600: 900, np.inf: 3600}

# For each resource, the calibrated probability of a miss that a cut may take. At 0 its requests stand, and
# below 0 for time, so do cores and GPUs.
Tolerances = dict[Resource, np.ndarray]


@dataclass(frozen=True)
class Sizes:
    """Whole new requests, equal to the old ones where those stand."""

    amounts: dict[Resource, np.ndarray]  # seconds, and MiB for the whole job
    cpus: np.ndarray
    gpus: np.ndarray


def size(
    seen: Evidence,
    tolerances: Tolerances,
    *,
    fewest_cpus: float = 1,
    fewest_gpus: float = 1,
    retries: tuple[int, float] | None = None,
) -> Sizes:
    """The requests to make.

    `retries` is for a workflow whose nth attempt gets n times the time and memory: how many attempts there
    are, and the share of tasks that the first should hold.
    """
    jobs = seen.jobs
    amounts = {resource: amount_for(seen, resource, tolerances[resource]) for resource in RESOURCES}

    # On n cores or GPUs, a run takes at most its old time plus its CPU or GPU time over n (Brent's bound).
    limit = amounts["time"]
    runtime = np.fmin(limit, _enough(seen, "time", tolerances["time"]))
    longest = np.fmax(seen.longest_limit, jobs.asked("time"))
    room = longest / np.maximum(runtime, 1) - 1
    # Tasks that wait for each other, or for a free core, are not held to that bound.
    single = _may_cut(seen) & is_known(seen, "time") & ~seen.parallel & (tolerances["time"] >= 0)
    cpus, slower = _fewer(jobs.cpus, seen.busy_cpus.most, single & ~(jobs.gpus > 0), room, fewest_cpus)
    fewest = np.maximum(gpus_for_memory(seen), fewest_gpus)
    gpus, slowest = _fewer(jobs.gpus, seen.busy_gpus.most, single, room, fewest)
    slowdown = slower * slowest
    longer = np.fmin(round_up(runtime * slowdown, "time"), longest)
    amounts["time"] = np.where(slowdown > 1, np.fmax(limit, longer), limit)

    if retries:  # Less time frees nothing, so only memory is worth a retry.
        amounts["memory"] = _first_attempt(seen, amounts["memory"], *retries)
    return Sizes(amounts, cpus, gpus)


def amount_for(seen: Evidence, resource: Resource, tolerance: np.ndarray) -> np.ndarray:
    """The time or memory to ask for on the same cores and GPUs."""
    asked, wanted = seen.jobs.asked(resource), round_up(_enough(seen, resource, tolerance), resource)
    cut = _may_cut(seen) & is_known(seen, resource) & (tolerance > 0) & ~(_SLACK * wanted > asked)
    if resource == "time":
        cut &= seen.named  # the runtimes of jobs that only share a request say little of the next
    return np.where(is_short(seen, resource), _raised(seen, resource), np.where(cut, wanted, asked))


def is_short(seen: Evidence, resource: Resource) -> np.ndarray:
    """Whether to ask for more. More time is no use to a job that hangs, or is meant to reach its limit."""
    short = seen.needs[resource].short & np.isfinite(seen.jobs.asked(resource))
    return short & ~(seen.by_design | seen.hung) if resource == "time" else short


def _may_cut(seen: Evidence) -> np.ndarray:
    """Jobs that were stopped early never showed their other needs, and a far larger request is new work."""
    return ~(is_short(seen, "time") | is_short(seen, "memory") | seen.hung | (seen.growth >= DELIBERATE))


def is_known(seen: Evidence, resource: Resource) -> np.ndarray:
    """Whether enough like jobs, and at least half of them, showed their whole need.

    Steps that run side by side each reserve memory, used or not, and with less would wait for each other.
    """
    known = seen.needs[resource].count >= np.maximum(FEWEST_LIKE_JOBS, seen.count / 2)
    return known & ~(seen.by_design if resource == "time" else seen.farm)


def gpus_for_memory(seen: Evidence) -> np.ndarray:
    """The fewest GPUs that hold what like jobs kept on theirs. If that is unknown, only idle GPUs can go."""
    needed = np.ceil(MARGIN["memory"] * seen.gpu_memory / np.fmax(seen.gpu_size, _SMALLEST_GPU_MIB))
    return np.where(seen.busy_gpus.most < 0.01, np.fmax(needed, 1), np.nan_to_num(needed, nan=np.inf))


def count_for(busy: np.ndarray) -> np.ndarray:
    """The cores or GPUs for like jobs that kept `busy` of them busy."""
    return np.where(busy <= _SLACK, 1, np.ceil(_BUSY_HEADROOM * busy))


def round_up(amount: np.ndarray, resource: Resource) -> np.ndarray:
    """To an amount that a person would type."""
    amount = np.maximum(amount, _LEAST[resource])
    if resource == "time":
        step = np.select([amount <= bound for bound in _TIME_STEPS_S], list(_TIME_STEPS_S.values()), 1)
    else:
        step = 2 ** (np.floor(np.log2(amount)) - 4)
    return np.ceil(amount / step - 1e-6) * step


def _enough(seen: Evidence, resource: Resource, tolerance: np.ndarray) -> np.ndarray:
    """An amount that the next job passes with a probability of about `tolerance`.

    It passes the largest of n like jobs once in n + 1, and each further deviation divides that by about e.
    """
    needs = seen.needs[resource]
    tolerance = np.where(tolerance > 0, tolerance, 0.001)  # where time stands, fewer cores still need a bound
    # Jobs without names mix programs, so their largest is already well above most of them. One program's
    # few runs are not, and must not be cut boldly on the strength of other users' long records.
    mixed = ~seen.named & (resource == "memory")
    margin = np.where(mixed, _SLACK, MARGIN[resource])
    tolerance = np.where(mixed, tolerance, np.fmin(tolerance, 0.05))
    deviations = np.maximum(-np.log((needs.count + 1) * tolerance), 0)
    amount = margin * needs.largest * np.exp(deviations * needs.deviation)
    return np.fmax(amount, MARGIN[resource] * needs.killed_at)


def _raised(seen: Evidence, resource: Resource) -> np.ndarray:
    """The margin over what like jobs needed when they had enough; if none had, twice what killed them."""
    needs, asked = seen.needs[resource], seen.jobs.asked(resource)
    too_little = np.fmax(asked, needs.killed_at)
    unshown = np.isfinite(needs.killed_at) & ~(needs.shown > _SLACK * too_little)
    shown = MARGIN[resource] * np.fmax(needs.shown, asked)
    return round_up(np.where(unshown, 2 * too_little, shown), resource)


def _fewer(
    asked: np.ndarray, busy: np.ndarray, allowed: np.ndarray, room: np.ndarray, fewest: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """The new count if it is half or less, and how many times longer the run may then take."""
    for_time = np.ceil(busy / np.maximum(room, 1e-9))  # with fewer, it may outlast any known limit
    count = np.maximum(np.maximum(count_for(busy), np.nan_to_num(for_time)), fewest)
    cut = allowed & (count <= asked / 2)
    return np.where(cut, count, asked), np.where(cut, 1 + busy / count, 1)


def _first_attempt(seen: Evidence, last: np.ndarray, attempts: int, coverage: float) -> np.ndarray:
    """Memory for most like jobs. The others are retried, until they have what one attempt would be given."""
    needs = seen.needs["memory"]
    # The next task passes the kth smallest of n in at most 1 - k / (n + 1) of cases, with no margin.
    count = np.isfinite(needs.each).sum(axis=1)
    rank = np.ceil(coverage * (count + 1) - 1e-9).astype(int)
    usual = _SLACK**2 * np.sort(needs.each)[np.arange(len(count)), np.minimum(rank, count) - 1]
    first = np.fmax(np.fmax(usual, last / attempts), MARGIN["memory"] * needs.killed_at)
    tighter = (rank <= count) & is_known(seen, "memory") & ~(seen.growth >= DELIBERATE) & ~seen.hung
    return np.where(tighter, np.fmin(round_up(first, "memory"), last), last)
