"""Telling CPU time from busy time, which also counts blocking and waits for a core.

Flink keeps CPU time only for a whole task manager. Each vertex is given a ratio of CPU to busy time, as
near to the job's overall ratio as fits every task manager's total.
"""

import numpy as np

from graphalloc.stream.flink.profiles.job import CORE_MIPS, FLINK_TRANSFER_IPB, Job
from graphalloc.stream.flink.profiles.window import BUSY, BYTES_IN, BYTES_OUT, Window
from graphalloc_core.simulator.graph import Floats

# How far a vertex's ratio may be expected to lie from the job's, and a task manager's total from the model.
_RATIO_SPREAD = 0.5
_NOISE_CORES, _NOISE_SHARE = 0.02, 0.05
_SATURATED = 0.9
# Profiles whose rates a task manager differ by less than this factor show noise, not a fixed cost.
_DISTINCT = 1.5


def apply_cpu_time(job: Job, window: Window) -> None:
    """Split each vertex's busy time into CPU time and time on its thread, if the profile allows."""
    managers = {each.id: each for each in window.last.taskmanagers if window.cpu_seconds[each.id] >= 0}
    activities = [window.vertices[vertex.id] for vertex in job.vertices]
    hosts = [[task.taskmanager_id for task in vertex.details.subtasks] for vertex in job.vertices]
    if any(a.running.any() and len(a.spans) != len(each) for a, each in zip(activities, hosts, strict=True)):
        return
    running = [(v, task) for v, each in enumerate(activities) for task in np.flatnonzero(each.running)]
    row_of = {name: row for row, name in enumerate(dict.fromkeys(hosts[v][task] for v, task in running))}
    if not row_of.keys() <= managers.keys():
        return
    names, known = list(row_of), [np.where(np.isnan(each.rates), 0, each.rates) for each in activities]
    busy, traffic, spans = np.zeros((len(names), len(activities))), np.zeros(len(names)), np.ones(len(names))
    for v, task in running:
        row, rates = row_of[hosts[v][task]], known[v][task]
        busy[row, v] += rates[BUSY]
        traffic[row] += rates[BYTES_IN] + rates[BYTES_OUT]
        # A task manager reports its own CPU time together with its tasks' counters.
        spans[row] = activities[v].spans[task]
    if not busy.any():
        return
    cores = np.array([max(1.0, managers[name].cores) for name in names])
    used = np.array([window.cpu_seconds[name] for name in names]) / spans
    for name, load in zip(names, used.tolist(), strict=True):
        if load > managers[name].requested_cores == managers[name].slots:
            managers[name].requested_cores = 0  # No request, but a standalone cluster's default.
    # The simulator charges for transfers itself, by where the tasks are placed.
    transfers = traffic * (1 - 1 / len(names)) * FLINK_TRANSFER_IPB / (CORE_MIPS * 1e6)
    own = np.maximum(used - transfers, used / 2)
    ratios = _ratios(busy, np.minimum(own, busy.sum(axis=1)) if window.last.other_jobs else own)

    tasks = np.array([max(1, each.running.sum()) for each in activities])
    cpu = busy.sum(axis=0) * ratios / tasks
    # While the other threads hold every core, a task's CPU time stretches, as under processor sharing.
    taken = np.clip((used[:, None] - cpu) / cores[:, None], 0, _SATURATED) ** cores[:, None]
    stretch = (busy * taken / (1 - taken)).sum(axis=0) / np.maximum(1e-12, busy.sum(axis=0))
    for vertex, ratio, waits in zip(job.vertices, ratios.tolist(), stretch.tolist(), strict=True):
        if vertex.cpu_seconds is not None:
            vertex.busy_seconds = vertex.cpu_seconds * max(min(1, ratio), 1 - ratio * waits)
            vertex.cpu_seconds *= ratio

    if (load := float((used / cores).max())) >= _SATURATED:
        job.notes.append(
            f"the profile is saturated: a task manager uses {load:.0%} of its cores, so blocking cannot be "
            "told from waits for a core. Profile the job at a lower rate too."
        )
    if window.last.other_jobs:
        job.notes.append(
            "other jobs run on this cluster, and Flink counts CPU time only for a whole task manager. Theirs "
            "may be charged to this job, up to its busy time."
        )


def split_fixed_cost(job: Job, profiles: list[Job]) -> None:
    """Take out of the job's CPU costs what, over these profiles of it, does not grow with the rate."""

    def cores(each: Job) -> float:
        rates = each.vertex_graph().operator_rates
        return float(rates @ [vertex.cpu_seconds or 0 for vertex in each.vertices])

    timed = [each for each in profiles if each.has_cpu_time]
    sizes = np.array([(len(each.snapshot.taskmanagers), each.rate) for each in timed]).reshape(-1, 2)
    loads = sizes[:, 1] / sizes[:, 0]
    if not job.has_cpu_time or loads.max() < _DISTINCT * loads.min():
        return
    fixed = np.linalg.lstsq(sizes, [cores(each) for each in timed], rcond=None)[0][0]
    share = float(np.clip(fixed * len(job.snapshot.taskmanagers) / (cores(job) or 1), 0, _SATURATED))
    job.fixed_cores = share * cores(job) / len(job.snapshot.taskmanagers)
    for vertex in job.vertices:
        vertex.cpu_seconds = vertex.cpu_seconds and vertex.cpu_seconds * (1 - share)


def _ratios(busy: Floats, used: Floats) -> Floats:
    """Ridge regression of the task managers' CPU time on their vertices' busy time."""
    overall = used.sum() / busy.sum()
    noise = np.diag(((_NOISE_CORES + _NOISE_SHARE * used) / _RATIO_SPREAD) ** 2)
    ratios = overall + busy.T @ np.linalg.solve(busy @ busy.T + noise, used - overall * busy.sum(axis=1))
    ratios = np.maximum(0, ratios)
    return ratios * used.sum() / ((busy @ ratios).sum() or 1)
