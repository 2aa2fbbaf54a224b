"""What each task did a second, from REST job details: since the job's start, or between two snapshots.

A snapshot is the answer of /jobs/:id. `graphalloc flink profile` adds each vertex's `subtasks` and the
`taskmanagers`; without them a vertex's counters are known only as a sum over its tasks.
"""

import math
import re
import statistics
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from graphalloc.stream.fields import Amount, Text, Whole, amount, listed, shown
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.graph import Floats

_COUNTS = ("read-records", "write-records", "read-bytes", "write-bytes")
_TIMES = ("accumulated-busy-time", "accumulated-idle-time", "accumulated-backpressured-time")
RECORDS_IN, RECORDS_OUT, BYTES_IN, BYTES_OUT, BUSY, IDLE, BACKPRESSURED = range(7)
_LATE = (
    "the counters of {} cover another span than the snapshots, as when a task manager reports late; they are "
    "scaled to it."
)
_FELL = (
    "the busy time of {} fell between the snapshots, as it can when nearly idle; the average since the start "
    "is used."
)


class Counted(msgspec.Struct, rename="kebab", kw_only=True):
    """A task, or a whole vertex. Flink writes -1 for a time that has not come."""

    status: Text = ""
    start_time: float = -1
    duration: float = -1
    metrics: dict[str, Any] = {}
    taskmanager_id: Text = ""

    @property
    def is_complete(self) -> bool:
        return all(self.metrics.get(f"{key}-complete") is not False for key in _COUNTS)


class VertexDetails(Counted, rename="kebab"):
    id: Text
    name: Text = ""
    parallelism: int = -1
    max_parallelism: int = msgspec.field(name="maxParallelism", default=-1)
    group: Text = msgspec.field(name="slotSharingGroupId", default="")
    tasks: dict[str, Whole] = {}
    subtasks: list[Counted] = []
    source_records: Amount = math.nan
    splits: Whole = 0
    pending_records: Amount = msgspec.field(name="pendingRecords", default=math.nan)
    state_bytes: Amount = 0
    meters: dict[str, Amount] = {}


class TaskManager(msgspec.Struct, rename="kebab"):
    """`cores` is the hardware's count: the whole host's, where a pod has no CPU limit."""

    id: Text
    slots: Whole
    cores: Amount
    cpu_nanoseconds: Amount = math.nan
    requested_cores: Amount = 0
    heap_bytes: Amount = 0
    managed_bytes: Amount = 0

    @property
    def usable_cores(self) -> float:
        """The cores that it can count on."""
        return min(max(1.0, self.cores), self.requested_cores or math.inf)


class Snapshot(msgspec.Struct, rename="kebab"):
    vertices: list[VertexDetails]
    jid: Text = ""
    state: Text = "unknown"
    now: Amount = 0
    duration: Amount = 0
    taskmanagers: list[TaskManager] = []
    flink_version: Text = ""
    other_jobs: Whole = 0
    scheduler: Text = msgspec.field(name="schedulerType", default="")
    load_balance_mode: Text = ""
    state_backend: Text = ""

    @property
    def version(self) -> tuple[int, ...]:
        """Flink's major and minor version; empty if unknown."""
        return version_of(self.flink_version)

    @property
    def usual_manager(self) -> TaskManager | None:
        """A task manager of the commonest size."""
        sizes = [(each.slots, each.usable_cores) for each in self.taskmanagers]
        return self.taskmanagers[sizes.index(statistics.mode(sizes))] if sizes else None


@dataclass(frozen=True)
class Activity:
    """A vertex's counters a second: a row for each task, or one for them all. NaN where Flink gave none.

    Times are in seconds. `running` counts the unfinished tasks of each row, `spans` its seconds.
    """

    rates: Floats
    running: Floats
    spans: Floats
    source_records: float
    backlog_growth: float

    def total(self, column: int) -> float:
        """One counter, summed over the tasks."""
        return float(self.rates[:, column].sum())

    def a_task(self, column: int) -> Floats:
        """One counter for a running task of each row."""
        return self.rates[:, column] * (self.running > 0) / np.maximum(1, self.running)


@dataclass(frozen=True)
class Window:
    """Each vertex's activity and each task manager's CPU seconds, by id, over a span of the job's life."""

    last: Snapshot
    seconds: float
    vertices: dict[str, Activity]
    cpu_seconds: dict[str, float]
    notes: list[str]


def version_of(text: str) -> tuple[int, ...]:
    """The major and minor number in a version."""
    return tuple(map(int, re.findall(r"\d{1,4}", text)[:2]))


def window_of(snapshots: list[Snapshot]) -> Window:
    """The window between the first and last snapshots, or since the start if there is one."""
    ordered = sorted(snapshots, key=lambda snapshot: snapshot.now)
    first, last = ordered[0], ordered[-1]
    if len(snapshots) > 1:
        if first.jid != last.jid:
            raise InputError("the snapshots are of different jobs: their jids differ. Take both from one.")
        if first.now == last.now:
            raise InputError("the snapshots were taken at the same moment. Take the second a minute later.")
        if not _incomplete(first) and not _incomplete(last):
            return _window(first, last)
    alone = first if _incomplete(last) and not _incomplete(first) else last
    window = _window(None, alone)
    if incomplete := _incomplete(alone):
        window.notes.append(f"Flink marks the counters of {incomplete} incomplete. Fetch the job again.")
    if len(snapshots) > 1:
        unused, used = ("later", "earlier") if alone is first else ("earlier", "later")
        window.notes.append(f"the {unused} snapshot's counters are incomplete; the {used} one is used alone.")
    return window


def _incomplete(snapshot: Snapshot) -> str:
    return listed([vertex.name for vertex in snapshot.vertices if not vertex.is_complete])


def _window(first: Snapshot | None, last: Snapshot) -> Window:
    before = {vertex.id: vertex for vertex in first.vertices} if first else {}
    parts = [_rows(before.get(v.id), v, f"vertices[{i}]", bool(first)) for i, v in enumerate(last.vertices)]
    nothing = (np.zeros((0, 7)), np.zeros((0, 7)), np.zeros(0), np.zeros(0))
    lifetime, moved, tasks, finished = map(np.concatenate, zip(nothing, *parts, strict=True))
    vertex_of = np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts])
    # In a job that ran to its end every task has finished, and its whole life is what there is to measure.
    finished *= not all(vertex.status == "FINISHED" for vertex in last.vertices)
    running = np.maximum(1, tasks) - finished

    # REST serves counters from a cache, so they can be far older than the snapshot's `now`. But a running
    # task is always busy, idle or backpressured, and those three add up to the true span.
    has_clock = (finished == 0) & (tasks > 0) & (lifetime[:, IDLE:].sum(axis=1) > 0) & (moved[:, BUSY] >= 0)
    own_spans = np.where(has_clock, moved[:, BUSY:].sum(axis=1) / np.maximum(1, tasks), math.nan)
    clocks, age = own_spans[own_spans > 0], max([0, *(vertex.duration for vertex in last.vertices)])
    seconds = (last.now - first.now if first else age or last.duration) / 1000
    if len(clocks) and (clocks.min() >= 0.8 * clocks.max() or not seconds):
        seconds = float(np.median(clocks))
    spans = np.where(own_spans > 0, own_spans, seconds or math.inf)

    lived = lifetime[:, BUSY:].sum(axis=1) / np.maximum(1, running)
    average = lifetime / np.where(lived > 0, lived, math.inf)[:, None]
    unheard = (own_spans == 0) & (len(clocks) > 0)
    rates = np.where(unheard[:, None], average, moved / spans[:, None])
    late = unheard | (abs(np.log(spans / (seconds or math.nan))) > math.log(1.25))
    # Busy time is what remains after waiting, and a wait is counted late, so it can fall on an idle task.
    fell = rates[:, BUSY] < 0
    rates[fell, BUSY] = average[fell, BUSY]
    notes = [
        text.format(listed([last.vertices[v].name for v in np.unique(vertex_of[rows])]))
        for text, rows in ((_LATE, late), (_FELL, fell))
        if rows.any()
    ]

    vertices = {}
    for position, vertex in enumerate(last.vertices):
        rows = vertex_of == position
        read = vertex.source_records - (before[vertex.id].source_records if first else 0)
        growth = vertex.pending_records - before[vertex.id].pending_records if first else math.nan
        span = float(spans[rows].mean())
        vertices[vertex.id] = Activity(rates[rows], running[rows], spans[rows], read / span, growth / span)
    # A task manager's CPU time runs from its own start, not the job's, so one snapshot says nothing.
    spent = {each.id: each.cpu_nanoseconds for each in first.taskmanagers} if first else {}
    cpu = {each.id: (each.cpu_nanoseconds - spent.get(each.id, math.nan)) / 1e9 for each in last.taskmanagers}
    return Window(last, seconds, vertices, cpu, notes)


def _rows(old: VertexDetails | None, new: VertexDetails, where: str, needs_old: bool) -> tuple[Floats, ...]:
    """For each row of a vertex: its last counters, how far they moved, its tasks, and those that finished."""
    by_task = all(
        len(vertex.subtasks) == new.parallelism > 0 and all(task.is_complete for task in vertex.subtasks)
        for vertex in (old or new, new)
    )

    def table(vertex: VertexDetails) -> Floats:
        if not by_task:
            return np.array([_counters(vertex, where)])
        return np.array([_counters(task, f"{where}.subtasks[{i}]") for i, task in enumerate(vertex.subtasks)])

    lifetime = table(new)
    moved = lifetime - (table(old) if old else 0)
    same_run = old and (old.start_time, old.parallelism) == (new.start_time, new.parallelism)
    if needs_old and (not same_run or (moved[:, :BYTES_IN] < 0).any()):
        name = shown(new.name or new.id)
        raise InputError(f"{name} restarted or was rescaled between the snapshots. Take two new ones.")
    if by_task:
        return lifetime, moved, np.ones(len(moved)), np.array([t.status == "FINISHED" for t in new.subtasks])
    finished = math.inf if new.status == "FINISHED" else new.tasks.get("FINISHED", 0)
    return lifetime, moved, np.array([new.parallelism]), np.array([min(finished, max(1, new.parallelism))])


def _counters(counted: Counted, where: str) -> list[float]:
    def value(key: str) -> float:
        given = counted.metrics.get(key, "NaN")
        if type(given) in (int, float) and 0 <= given < 2**63:  # Nearly all are, and a job has thousands.
            return given
        return math.nan if str(given).lower() == "nan" else amount(given, f"{where}.metrics.{key}")

    return [*map(value, _COUNTS), *(value(key) / 1000 for key in _TIMES)]
