"""Expanding a job's vertices to their parallel tasks, and its edges to the streams between tasks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphalloc.stream.flink.profiles.job import Edge, Job, Pattern
from graphalloc.stream.flink.profiles.skew import Skew
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.graph import Floats, StreamGraph

MAX_TASKS = 200_000
MAX_STREAMS = 5_000_000
SHUFFLES = (Pattern.ALL_TO_ALL, Pattern.KEYED)

Channels = tuple[NDArray[np.int64], NDArray[np.int64], Floats]


def expand(job: Job) -> StreamGraph:
    """The graph of tasks, `name#0`, `name#1` and so on, vertex after vertex.

    `meta["flink"]` lists the vertices in that order, and `meta["costs"]` says where costs came from.
    """
    widths = np.array([vertex.parallelism for vertex in job.vertices])
    first_task = np.cumsum(widths) - widths
    _check_size(job, int(widths.sum()))
    whole = job.vertex_graph()
    spreads = [skew.spread(v.parallelism) for v, skew in zip(job.vertices, Skew.of(job), strict=True)]
    share, effort, _ = map(np.concatenate, zip(*spreads, strict=True))
    parts: list[tuple[np.ndarray, ...]] = [(np.zeros(0),) * 4]
    for edge in job.edges:
        pattern = _pattern(job, edge)
        senders, receivers, shares = channels(pattern, widths[edge.sender], widths[edge.receiver])
        if pattern in SHUFFLES:
            shares = spreads[edge.receiver].shares[receivers]
        ends = (first_task[edge.sender] + senders, first_task[edge.receiver] + receivers)
        parts.append((*ends, shares * (edge.selectivity or 0), np.full(len(shares), edge.payload)))
    sources, targets, selectivity, payload = map(np.concatenate, zip(*parts, strict=True))
    vertices = [
        {"id": vertex.id, "name": vertex.name, "label": label, "parallelism": vertex.parallelism}
        | ({"stated_parallelism": vertex.stated_parallelism} if vertex.stated_parallelism else {})
        for vertex, label in zip(job.vertices, whole.ids, strict=True)
    ]
    facts: dict[str, Any] = {"version": list(job.snapshot.version)} if job.snapshot.version else {}
    facts |= {"cores": manager.usable_cores} if (manager := job.snapshot.usual_manager) else {}
    return StreamGraph(
        ids=tuple(f"{label}#{task}" for label, n in zip(whole.ids, widths, strict=True) for task in range(n)),
        ipt=np.repeat(whole.ipt, widths) * effort,
        busy_seconds=np.repeat([vertex.thread_seconds for vertex in job.vertices], widths) * effort,
        senders=sources,
        receivers=targets,
        selectivity=selectivity,
        payload=payload,
        source_rate=whole.source_rate,
        own_rates=None if whole.own_rates is None else np.repeat(whole.own_rates, widths) * share,
        name=job.name[:100],  # Flink names a SQL job after all of its sinks.
        meta={"costs": ", ".join(job.origins), "flink": {"plan": job.plan, "vertices": vertices} | facts},
    )


def channels(pattern: Pattern, senders: int, receivers: int) -> Channels:
    """Each stream's sending task, its receiving task, and its share of the sender's records on this edge."""
    if pattern in (*SHUFFLES, Pattern.BROADCAST):
        source, target = np.divmod(np.arange(senders * receivers), receivers)
        return source, target, np.full(len(source), 1.0 if pattern is Pattern.BROADCAST else 1 / receivers)
    if pattern is Pattern.GLOBAL:
        # The other receivers get an empty stream each, or they would count as sources.
        source = np.r_[np.arange(senders), np.zeros(receivers - 1, dtype=np.int64)]
        target = np.r_[np.zeros(senders, dtype=np.int64), np.arange(1, receivers)]
        return source, target, (target == 0).astype(np.float64)
    if pattern is Pattern.EVEN_RESCALE:
        # Lay both sides along one line; a stream is the overlap of a sender and a receiver.
        cuts = np.union1d(np.arange(senders + 1) * receivers, np.arange(receivers + 1) * senders)
        return cuts[:-1] // receivers, cuts[:-1] // senders, np.diff(cuts) / receivers
    if senders >= receivers:
        sizes = np.diff(np.arange(receivers + 1) * senders // receivers)
        return np.arange(senders), np.repeat(np.arange(receivers), sizes), np.ones(senders)
    source = np.arange(receivers) * senders // receivers
    return source, np.arange(receivers), 1 / np.bincount(source)[source]


def _pattern(job: Job, edge: Edge) -> Pattern:
    """Between unequal parallelisms Flink rebalances where it would have forwarded."""
    unequal = job.vertices[edge.sender].parallelism != job.vertices[edge.receiver].parallelism
    return Pattern.ALL_TO_ALL if edge.pattern is Pattern.FORWARD and unequal else edge.pattern


def _check_size(job: Job, tasks: int) -> None:
    streams = 0
    for edge in job.edges:
        a, b = job.vertices[edge.sender].parallelism, job.vertices[edge.receiver].parallelism
        streams += a * b if _pattern(job, edge) in (*SHUFFLES, Pattern.BROADCAST) else a + b
    if tasks > MAX_TASKS or streams > MAX_STREAMS:
        raise InputError(
            f"the job expands to {tasks:,} tasks and about {streams:,} streams; the limits are {MAX_TASKS:,} "
            f"and {MAX_STREAMS:,}. Scale its parallelism and source rate down together in a costs file."
        )
