"""Planning a Flink job for a rate: its parallelism, its task managers and what limits it."""

import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphalloc.stream.fields import amount, listed, whole
from graphalloc.stream.flink.demand import read_profiles, true_input
from graphalloc.stream.flink.deployment import Deployer
from graphalloc.stream.flink.layout import Indices
from graphalloc.stream.flink.plan_result import Plan
from graphalloc.stream.flink.profiles.job import MAX_PARALLELISM, Job, Pattern
from graphalloc.stream.flink.profiles.profiler import POLL_SECONDS, poll_job
from graphalloc.stream.flink.profiles.skew import HEAVY, TYPICAL
from graphalloc.stream.flink.scaling import Scaling
from graphalloc.stream.flink.search import MAX_TASK_MANAGERS, Search
from graphalloc_core.errors import DataWarning, InputError
from graphalloc_core.io.files import PathLike, write_text

# Groups need an edit to the job, so they must save this share of the task managers, or add it to the rate.
_CLEAR_MARGIN = 0.2
_MOST_ISOLATED = 4
_FAR = 10


def plan(
    job: PathLike | Sequence[PathLike],
    rate: float | None = None,
    slots: int | None = None,
    cores: float | None = None,
    utilisation: float = 0.7,
    *,
    strict: bool = False,
    max_scale_down: float = 0.6,
    catch_up_minutes: float = 30,
    max_state_gib: float | None = None,
    bandwidth_mbps: float = 10_000,
    costs: PathLike | None = None,
    earlier: PathLike | None = None,
    poll_seconds: float = POLL_SECONDS,
) -> Plan:
    """Find each vertex's parallelism and the fewest task managers for a rate. Nothing is changed.

    Args:
        job: A profile, job details, or the REST address of a running job. Several of one job, at different
            rates, tell a task manager's fixed CPU cost from the cost of a record.
        rate: The target, in records a second over all sources, which keep their profiled proportions. By
            default, the rate at which records arrive, plus what clears the backlog in `catch_up_minutes`.
        slots: The slots of a task manager; by default as profiled.
        cores: The cores of a task manager, each as fast as a profiled one; by default as profiled.
        utilisation: How busy any thread, CPU or link may be at the target.
        strict: Keep the utilisation under the heaviest skew that the profile allows, not the typical one.
        max_scale_down: The share of its tasks that a vertex may lose in one plan.
        catch_up_minutes: The time in which to clear the backlog, if no rate is given.
        max_state_gib: The most state on a task manager. By default what fits its memory, or what the
            fullest holds now if that is more.
        bandwidth_mbps: A task manager's network, in each direction. Flink does not report it.
        costs: A costs file, as for `read_graph`. A parallelism that it changes is kept.
        earlier: As for `read_graph`.
        poll_seconds: As for `read_graph`.

    Returns:
        The plan, which can be explained, written as settings, or applied.
    """
    numbers = {"rate": rate, "slots": slots, "cores": cores, "bandwidth": bandwidth_mbps}
    numbers |= {"the catch-up time": catch_up_minutes, "the most state": max_state_gib}
    for name, value in numbers.items():
        if value is not None and not 1e-3 <= amount(value, name) <= 1e12:
            raise InputError(f"{name} is {value}. Use a number from 0.001 to 1e12.")
    if not 0.01 <= amount(utilisation, "utilisation") <= 1:
        raise InputError(f"utilisation is {utilisation}. Use a share from 0.01 to 1, such as 0.7.")
    if amount(max_scale_down, "the most to scale down") > 1:
        raise InputError(f"the most to scale down is {max_scale_down}. Use a share up to 1, such as 0.6.")
    paths = [job] if isinstance(job, str | os.PathLike) else list(job)
    read, source = read_profiles(paths, earlier, costs, poll_seconds)
    reported = read.input_rate if rate is None or read.backlog is not None else 0
    arriving = max(float(rate or 0), reported)
    target = true_input(read, source, 60 * float(catch_up_minutes)) if rate is None else float(rate)
    usual = read.snapshot.usual_manager
    if usual:
        slots, own_cores = slots or max(1, usual.slots), cores or usual.usable_cores
    elif slots and cores:
        own_cores = cores
    else:
        raise InputError(f"{source} does not describe its task managers. Give slots and cores.")
    slots, growth = min(MAX_PARALLELISM, whole(slots, "slots")), target / read.rate
    skew = HEAVY if strict else TYPICAL
    scaling = Scaling(read, growth, slots * MAX_TASK_MANAGERS, float(max_scale_down), skew)
    deployer = Deployer(scaling, float(own_cores), float(bandwidth_mbps))
    groups = np.unique([vertex.details.group for vertex in read.vertices], return_inverse=True)[1]
    modelled = deployer.deploy(scaling.current, groups, max(1, usual.slots) if usual else slots)
    before = deployer.as_profiled(modelled)
    most_state = float(max_state_gib or 0) * 2**30 or max(_state_memory(read), *before.state, *modelled.state)

    def plan_with(groups: Indices, *, has_curve: bool) -> Plan:
        search = Search(deployer, groups, slots, growth, float(utilisation), most_state)
        after, most_growth, reason = search.best()
        found = Plan(deployer, target, arriving, float(utilisation), before, after, most_state, bool(cores))
        if rate is None and 0 < arriving < found.max_rate < target:  # It catches up, though slowly.
            found = replace(found, rate=arriving)
        if not found.feasible:
            found = replace(found, highest_rate=most_growth * scaling.rate, reason=reason)
        return replace(found, curve=search.curve(found.after)) if has_curve else found

    found = plan_with(groups, has_curve=True)
    grouped = [plan_with(each, has_curve=False) for each in _groupings(found, groups)]
    better = [each for each in grouped if _clearly_beats(each, found)]
    best = min(better, key=lambda each: (not each.feasible, each.task_managers), default=None)
    doubts = _doubts(found)
    for doubt in doubts:
        warnings.warn(f"{source}: {doubt}", DataWarning, stacklevel=2)
    return replace(found, with_groups=best, warnings=(*read.notes, *doubts))


def profile(address: str, path: PathLike, *, poll_seconds: float = POLL_SECONDS) -> None:
    """Watch the job at a REST address, and save its counters for `plan` and `read_graph`.

    Args:
        address: The cluster's REST address, with /jobs/<id> if several jobs run.
        path: The JSON file to write.
        poll_seconds: How long to watch.
    """
    write_text(path, json.dumps(poll_job(address, poll_seconds)) + "\n")


def _state_memory(job: Job) -> float:
    """The bytes of checkpointed state that fit a task manager's memory; 0 if unknown."""
    if not (manager := job.snapshot.usual_manager):
        return 0
    # Objects on the heap are larger than their serialised form. RocksDB slows down past its managed memory.
    is_on_heap = job.snapshot.state_backend.startswith(("HashMap", "Memory", "Fs", "hashmap"))
    return manager.heap_bytes / 2 if is_on_heap else manager.managed_bytes


def _groupings(found: Plan, groups: Indices) -> list[Indices]:
    """Groups worth trying: one each for the heaviest tasks that no parallelism spreads, or for more slots."""
    scaling = found.deployer.scaling
    if groups.any() or (found.feasible and found.task_managers == 1):
        return []
    widest = scaling.tasks(scaling.most)
    stuck = np.maximum.reduceat(widest.cores, np.flatnonzero(widest.subtask_of == 0))
    load = stuck * min(found.rate, found.max_rate) / scaling.rate / found.cores / found.utilisation
    heavy = [v for v in np.argsort(-load)[: min(_MOST_ISOLATED, len(groups) - 1)] if load[v] > _CLEAR_MARGIN]
    tried = np.zeros((len(heavy) + 1, len(groups)), dtype=np.int64)
    for number, vertex in enumerate(heavy):
        tried[number:-1, vertex] = number + 1
    parts = (
        np.ceil(found.rate / found.utilisation / found.max_rate)
        if found.reason and found.reason.kind == "cpu"
        else 0
    )
    if found.feasible and found.after.loads.cpu.sum() * found.cores > 2 * widest.cores.sum():
        load = np.bincount(widest.vertex_of, widest.cores) * found.rate / scaling.rate / found.cores
        parts = np.ceil(load.sum() / found.utilisation) + 1  # Most of the CPU goes on transfers.
    if parts:
        # Cut the job into parts of equal load: each has slots of its own, and few streams leave it.
        order = scaling.flink_order
        before = np.cumsum(load[order]) - load[order]
        tried[-1, order] = np.unique((before / load.sum() * parts).astype(int), return_inverse=True)[1]
    return [each for each in tried if each.any()]


def _clearly_beats(grouped: Plan, plain: Plan) -> bool:
    ours, theirs = (min(each.rate, each.max_rate) for each in (grouped, plain))
    is_smaller = grouped.task_managers <= (1 - _CLEAR_MARGIN) * plain.task_managers
    return ours >= theirs * (1 if is_smaller else 1 + _CLEAR_MARGIN) or grouped.feasible > plain.feasible


def _doubts(found: Plan) -> list[str]:
    """Where this plan rests on something that the profile does not show."""
    scaling = found.deployer.scaling
    job, new = scaling.job, found.after.tasks.widths
    forward = [edge for edge in job.edges if edge.pattern is Pattern.FORWARD]
    tied = [edge for edge in forward if scaling.tie[edge.sender] == scaling.tie[edge.receiver]]
    unequal = {edge.receiver for edge in tied if new[edge.sender] != new[edge.receiver]}
    doubts: dict[str, list[str]] = {}
    for v, vertex in enumerate(job.vertices):
        is_chained_source = vertex.rate is not None and " -> " in vertex.name and not vertex.finished
        checks = {
            f"{{}} {vertex.unmeasured}, so its capacity is unknown. It keeps its tasks, and gains more as "
            "the rate grows, unless a costs file gives its `busy_us_per_record`.": bool(vertex.unmeasured),
            "the rate counts the records that leave the chain of {}, which may be fewer than it reads.": (
                is_chained_source and not vertex.rate_is_read
            ),
            "the costs file gives the forward edge into {} unequal ends, so Flink will deal its records out "
            "in turn, which changes their order.": v in unequal,
        }
        for text in [text for text, holds in checks.items() if holds]:
            doubts.setdefault(text, []).append(scaling.labels[v])
    texts = [text.format(listed(labels)) for text, labels in doubts.items()]
    if "measured" in job.origins and not job.has_cpu_time:
        texts.append("the profile has no CPU time, so all busy time is taken as CPU, and fewer cores may do.")
    if not found.feasible and found.task_managers > MAX_TASK_MANAGERS / 2:
        texts.append(f"plans stop at {MAX_TASK_MANAGERS:,} task managers. Larger ones may give more.")
    if found.rate > _FAR * scaling.rate:
        texts.append(
            f"the target is {found.rate / scaling.rate:,.0f} times the profiled rate, and costs may not "
            "hold so far. Profile again nearer to it."
        )
    return texts
