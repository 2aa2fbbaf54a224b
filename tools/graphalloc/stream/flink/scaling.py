"""A job at any parallelism: which parallelisms Flink can run, and what each task then carries.

Loads are at the profiled rate. `growth` is a multiple of that rate, and `widths` each vertex's parallelism.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from graphalloc.stream.flink.layout import Indices
from graphalloc.stream.flink.profiles.job import NO_RECORDS, Job, Pattern, Vertex
from graphalloc.stream.flink.profiles.skew import TYPICAL, Skew
from graphalloc.stream.flink.profiles.tasks import SHUFFLES, channels
from graphalloc_core.simulator.graph import Floats

POINTWISE = (Pattern.FORWARD, Pattern.RESCALE)
# Two profiles of a steady job differ by this much, which is no reason to give a vertex another task.
_RATE_NOISE = 1.02


@dataclass(frozen=True, eq=False)
class Tasks:
    """Every task, vertex after vertex.

    Attributes:
        share: Its share of its vertex's records.
        takes: Its share of what is shuffled to its vertex.
        cores: The CPU that it needs.
        threads: For each vertex, the busy share of its busiest task.
        busiest: For each vertex, that task's records under light and heavy skew, over those planned for.
        proven: For each vertex, the growth that it is known to carry if it was not measured; else infinity.
        pointwise: The sending task, receiving task and bytes a second of each forward or rescale stream.
    """

    widths: Indices
    vertex_of: Indices
    subtask_of: Indices
    share: Floats
    takes: Floats
    cores: Floats
    threads: Floats
    busiest: Floats
    proven: Floats
    pointwise: tuple[Indices, Indices, Floats]


class Scaling:
    """The parallelisms open to a job that is planned for `growth`. `most` and `least` bound each vertex's.

    `skew` is the quantile of the busiest task's share that is planned for.
    """

    def __init__(
        self, job: Job, growth: float, most_tasks: int, max_scale_down: float, skew: float = TYPICAL
    ) -> None:
        self.job, self.units, self.labels = job, job.units(), job.labels()
        self.graph = whole = job.vertex_graph()
        self.rate, self._inputs = whole.source_rate, job.inputs()
        self.records = whole.stream_rates / [job.copies(edge) for edge in job.edges]
        self.bytes = self.records * whole.payload
        # Edges by how their records spread: over all tasks, to each, to the first, and to a few neighbours.
        kinds = (SHUFFLES, (Pattern.BROADCAST,), (Pattern.GLOBAL,), POINTWISE)
        *self.exchanges, pointwise = (
            np.flatnonzero([e.pattern in kind for e in job.edges]) for kind in kinds
        )
        rank = np.argsort(whole.topological_order)
        self._pointwise = sorted(pointwise.tolist(), key=lambda e: rank[job.edges[e].receiver])
        listed = [vertex.id for vertex in job.snapshot.vertices]
        position = {vertex.id: v for v, vertex in enumerate(job.vertices)}
        order = [position[id_] for id_ in dict.fromkeys(listed) if id_ in position]
        self.flink_order = order or whole.topological_order.tolist()
        self.skews = Skew.of(job)
        self.hot = np.array([each.hot_share for each in self.skews])
        self.current = np.array([v.stated_parallelism or v.parallelism for v in job.vertices])

        # Flink would rebalance a forward edge between unequal parallelisms, and so reorder its records.
        self.tie = np.arange(len(job.vertices))
        for edge in job.edges:
            if edge.pattern is Pattern.FORWARD and self.current[edge.sender] == self.current[edge.receiver]:
                self.tie[self.tie == self.tie[edge.receiver]] = self.tie[edge.sender]
        self.own_most = np.array([self._most(position) for position in range(len(job.vertices))])
        self._is_stated = np.array([bool(v.stated_parallelism) for v in job.vertices])
        self.most = np.where(
            self._is_stated, self.own_most, -self._tied(-np.minimum(self.own_most, most_tasks))
        )

        # What was not measured is only known to carry what each of its tasks had in the profile.
        busier = [
            now / (v.profiled_rate or now or 1)
            for v, now in zip(job.vertices, whole.operator_rates, strict=True)
        ]
        self.is_unmeasured = np.array([bool(v.unmeasured) for v in job.vertices])
        self._tasks_for_rate = self.current * np.maximum(1e-12, busier) / _RATE_NOISE
        grown = np.maximum(self.current, np.ceil(self._tasks_for_rate * growth))
        self.bound = np.maximum(1, np.ceil(self.current * (1 - max_scale_down) - 1e-9))
        # Tasks beyond the splits, or behind a global exchange, do nothing. Even those go a step at a time.
        kept = self._tied(np.where(self.is_unmeasured, self.current, self.bound).astype(np.int64))
        self.most = np.where(self._is_stated, self.most, np.maximum(self.most, kept))
        least = np.where(self._is_stated, self.most, np.where(self.is_unmeasured, grown, self.bound))
        self.least = self.allowed(np.minimum(least, self.most).astype(np.int64))
        # A silent vertex that cannot grow, such as a source of rare updates, is no reason to plan for less.
        self._is_excused = (grown > self.most) & [v.unmeasured == NO_RECORDS for v in job.vertices]
        self._spread = cache(lambda v, tasks: self.skews[v].spread(tasks, skew))
        self._channels = cache(lambda a, b: channels(Pattern.RESCALE, a, b))
        self._tasks = cache(self._expand)

    def tasks(self, widths: Indices) -> Tasks:
        """The job's tasks at this parallelism."""
        return self._tasks(tuple(widths.tolist()))

    def narrowest(self, growth: Floats) -> Indices:
        """The lowest parallelism at which each vertex's threads take its `growth`, as far as it can rise."""
        widths = self.least
        while True:
            load = self.tasks(widths).threads * growth * (1 - 1e-9)
            # Uneven tasks overstate the load, so a long step stops a little short.
            wanted = np.maximum(widths + 1, np.minimum(0.9 * widths * load, self.most).astype(np.int64))
            useful = np.array(list(map(_useful_width, wanted.tolist(), self.units)))
            if np.array_equal(wider := self.allowed(np.where(load > 1, useful, widths)), widths):
                return widths
            widths = wider

    def allowed(self, widths: Indices) -> Indices:
        """`widths`, raised to be alike along forward edges, and no higher than Flink can run."""
        return np.minimum(self._tied(np.minimum(widths, self.most)), self.most)

    def capacities(self, tasks: Tasks) -> Floats:
        """The growth that each vertex's threads are predicted to take."""
        return np.minimum(
            1 / np.maximum(1e-12, tasks.threads), np.where(self._is_excused, np.inf, tasks.proven)
        )

    def rescaled(self, widths: Indices) -> Job:
        """The job at this parallelism, in which every edge carries the records that it did."""
        job = self.job
        vertices = [replace(v, parallelism=n) for v, n in zip(job.vertices, widths.tolist(), strict=True)]
        copies = [
            vertices[e.receiver].parallelism if e.pattern is Pattern.BROADCAST else 1 for e in job.edges
        ]
        read = np.bincount(self.graph.receivers, self.records * copies, len(vertices))
        edges = [
            replace(
                edge,
                pattern=Pattern.RESCALE if edge.pattern is Pattern.FORWARD else edge.pattern,
                selectivity=float(records / (read[edge.sender] or vertices[edge.sender].rate or 1)),
            )
            for edge, records in zip(job.edges, self.records, strict=True)
        ]
        return replace(job, vertices=vertices, edges=edges)

    def _most(self, position: int) -> int:
        vertex, patterns = self.job.vertices[position], {edge.pattern for edge in self._inputs[position]}
        if vertex.stated_parallelism:
            return vertex.parallelism
        if patterns == {Pattern.GLOBAL}:
            return 1
        if Pattern.GLOBAL in patterns or patterns == {Pattern.BROADCAST} or vertex.finished:
            return vertex.parallelism
        return min(max_parallelism(vertex), vertex.splits or max_parallelism(vertex))

    def _tied(self, widths: Indices) -> Indices:
        """The highest of `widths` in each vertex's tie."""
        highest = np.full(len(widths), widths.min())
        np.maximum.at(highest, self.tie, widths)
        return highest[self.tie]

    def _expand(self, widths: tuple[int, ...]) -> Tasks:
        first, vertices = np.cumsum(widths) - widths, self.job.vertices
        vertex_of = np.repeat(np.arange(len(widths)), widths)
        subtask_of = np.arange(len(vertex_of)) - first[vertex_of]
        takes, effort, busiest = zip(*map(self._spread, range(len(widths)), widths), strict=True)
        taken = np.concatenate(takes)
        shuffled, to_each, to_first = (
            np.bincount(self.graph.receivers[edges], self.records[edges], len(widths))
            for edges in self.exchanges
        )
        rates = taken * (shuffled + [v.rate or 0 for v in vertices])[vertex_of] + to_each[vertex_of]
        rates[first] += to_first
        streams: list[tuple[np.ndarray, ...]] = [(first[:0], first[:0], np.zeros(0))]
        for e in self._pointwise:
            edge = self.job.edges[e]
            senders, receivers, parts = self._channels(widths[edge.sender], widths[edge.receiver])
            sent, received = (rates[first[v] : first[v] + widths[v]] for v in (edge.sender, edge.receiver))
            flows = self.records[e] * parts * (sent / (sent.sum() or 1))[senders]
            received += np.bincount(receivers, flows, len(received))
            streams.append(
                (first[edge.sender] + senders, first[edge.receiver] + receivers, flows * edge.payload)
            )
        work, totals = rates * np.concatenate(effort), np.add.reduceat(rates, first)
        senders, receivers, volumes = map(np.concatenate, zip(*streams, strict=True))
        return Tasks(
            widths=np.array(widths),
            vertex_of=vertex_of,
            subtask_of=subtask_of,
            share=rates / np.where(totals > 0, totals, 1)[vertex_of],
            takes=taken,
            cores=work * np.array([vertex.cpu_seconds for vertex in vertices])[vertex_of],
            threads=np.maximum.reduceat(work, first) * [vertex.thread_seconds for vertex in vertices],
            busiest=np.array(busiest),
            proven=np.where(self.is_unmeasured, widths / self._tasks_for_rate, np.inf),
            pointwise=(senders, receivers, volumes),
        )


def max_parallelism(vertex: Vertex) -> int:
    """The vertex's own, or else Flink's default: the power of two above 1.5 times its parallelism."""
    return vertex.max_parallelism or max(128, 1 << (vertex.parallelism * 3 // 2 - 1).bit_length())


def _useful_width(width: int, units: int | None) -> int:
    """The next parallelism at which the fullest task has fewer key groups or splits than at one less."""
    return -(-units // (-(-units // (width - 1)) - 1)) if units and 1 < width <= units else width
