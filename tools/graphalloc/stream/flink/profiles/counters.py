"""A job's costs, from its tasks' counters. Flink keeps none for an edge."""

import math

import numpy as np

from graphalloc.stream.fields import listed
from graphalloc.stream.flink.profiles.job import Job, Vertex
from graphalloc.stream.flink.profiles.unmeasured import mark_unmeasured
from graphalloc.stream.flink.profiles.window import BUSY, RECORDS_IN, RECORDS_OUT, Activity
from graphalloc_core.simulator.graph import Floats, Ints

# Where splits are not counted: a task without a record, while the others average this many, has none.
_ENOUGH_RECORDS = 20


def apply_counters(job: Job, activities: list[Activity], seconds: float) -> None:
    """Set every cost that the vertices' counters give, taking busy time for CPU time."""
    graph, copies = job.vertex_graph(), np.array([job.copies(edge) for edge in job.edges])
    senders, receivers = graph.senders, graph.receivers
    records_in, records_out, bytes_in, bytes_out, *_ = np.transpose([a.rates.sum(axis=0) for a in activities])
    read = _records_read(senders, receivers, copies, records_in[receivers], records_out[senders])
    # A silent edge counts one record, or the busy time beyond it would vanish from the model.
    read = np.maximum(read, np.array([each.running.any() for each in activities])[senders] / seconds)

    records, finished = np.bincount(receivers, read, len(activities)) * 1.0, []
    for v, (vertex, each) in enumerate(zip(job.vertices, activities, strict=True)):
        if is_source := v not in receivers:
            if vertex.details.pending_records >= 0:
                vertex.backlog = vertex.details.pending_records
                vertex.backlog_growth = float(np.nan_to_num(each.backlog_growth))
            vertex.rate_is_read = bool(each.source_records > 0)
            counted = each.source_records if vertex.rate_is_read else records_out[v]
            records[v] = (read / copies)[senders == v].max(initial=0) if math.isnan(counted) else counted
        records[v] = max(1 / seconds, records[v])
        vertex.rate = float(records[v]) * _running_share(each) if is_source else None
        if not math.isnan(each.total(BUSY)):
            vertex.cpu_seconds = each.total(BUSY) / float(records[v])
        vertex.profiled_rate = float(records[v])
        _measure_tasks(vertex, each, seconds)
        if each.running.sum() < vertex.parallelism:
            finished.append(graph.ids[v])

    # The bytes that a vertex read are shared among its inputs, by their senders' record sizes where known.
    is_known = _summed(receivers, ~((bytes_out > 0) & (records_out > 0))[senders]) == 0
    sizes = np.divide(bytes_out[senders], records_out[senders], out=np.ones(len(read)), where=is_known)
    expected = _summed(receivers, sizes * read)
    payloads = sizes * bytes_in[receivers] / np.where(expected > 0, expected, math.inf)
    for edge, count, payload in zip(job.edges, read / copies, payloads.tolist(), strict=True):
        edge.selectivity = float(count / records[edge.sender])
        edge.payload = payload if payload >= 0 else None
    job.origins.append("measured")
    mark_unmeasured(job, activities, seconds)
    if finished:
        job.notes.append(f"tasks of {listed(finished)} have finished, and add no load now.")


def _running_share(source: Activity) -> float:
    """How much of what a source wrote came from tasks that still run."""
    written, running = source.rates[:, RECORDS_OUT], source.running > 0
    return float(written[running].sum() / written.sum()) if written.sum() > 0 else float(running.any())


def _measure_tasks(vertex: Vertex, activity: Activity, seconds: float) -> None:
    """Record how the vertex's records and busy time fall on its tasks."""
    running, is_source = int(activity.running.sum()), vertex.rate is not None
    vertex.finished = not running
    if is_source and 0 < running < vertex.parallelism:
        vertex.splits = running
    records, busy = activity.a_task(RECORDS_OUT if is_source else RECORDS_IN), activity.a_task(BUSY)
    if len(records) != vertex.parallelism or not records.sum() > 0:
        return
    vertex.task_records = records * seconds
    vertex.task_busy = busy if busy.sum() > 0 else records
    if is_source and not (vertex.splits or records.all()) and vertex.task_records.mean() >= _ENOUGH_RECORDS:
        vertex.splits = int(np.count_nonzero(records))


def _records_read(senders: Ints, receivers: Ints, copies: Ints, taken: Floats, written: Floats) -> Floats:
    """The records on each edge, from all that its receiver has `taken` and its sender has `written`."""
    written = np.nan_to_num(written)
    is_only_input = (np.bincount(receivers)[receivers] == 1) & ~np.isnan(taken)
    unaccounted = written - _summed(senders, np.where(is_only_input, taken / copies, 0))
    # A record that goes down several edges is written once, and then leaves nothing unaccounted.
    split = unaccounted / np.maximum(1, _summed(senders, ~is_only_input))
    expected = copies * np.where(unaccounted > 0.05 * written, split, written)
    # A sender's only edge carries all that it wrote; the receiver's other edges share the rest.
    is_exact = (np.bincount(senders)[senders] == 1) & (expected > 0)
    is_exact &= (_summed(receivers, ~is_exact) > 0) & (_summed(receivers, expected * is_exact) <= taken)
    rest = taken - _summed(receivers, expected * is_exact)
    weights = np.where(_summed(receivers, expected * ~is_exact) > 0, expected, 1) * ~is_exact
    return np.where(is_exact | np.isnan(taken), expected, rest * weights / _summed(receivers, weights))


def _summed(ends: Ints, values: np.ndarray) -> Floats:
    """For each edge, the sum of `values` over the edges that have the same end."""
    return np.bincount(ends, values)[ends].astype(np.float64)
