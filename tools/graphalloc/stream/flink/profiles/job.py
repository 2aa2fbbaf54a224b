"""A Flink job before its parallelism is expanded, with as many of its costs as are known."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from graphalloc.stream.fields import shown
from graphalloc.stream.flink.profiles.window import Snapshot, VertexDetails
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.graph import Floats, StreamGraph

# Flink reports time, not instructions. One core of the profiled machine counts as a default device.
CORE_MIPS = 1250
# Instructions at each end for a byte between task managers: the middle of what benchmarks/flink_transfer.py
# measures with Flink's default buffers.
FLINK_TRANSFER_IPB = 5.0
# Flink's own upper bound.
MAX_PARALLELISM = 2**15


# Why a vertex's capacity is unknown.
NO_RECORDS, NO_BUSY_TIME = "got next to no records", "has no busy time"
ASYNCHRONOUS = "waits asynchronously"
MAYBE_ASYNCHRONOUS = "looks idle, as an asynchronous operator does, in a profile without mailbox metrics"


class Pattern(Enum):
    """How the records of an edge spread from its sender's tasks over its receiver's."""

    FORWARD = auto()
    ALL_TO_ALL = auto()
    KEYED = auto()
    RESCALE = auto()
    EVEN_RESCALE = auto()
    BROADCAST = auto()
    GLOBAL = auto()


@dataclass
class Vertex:
    """An operator, or a chain of them that Flink schedules as one. None marks an unknown cost.

    Attributes:
        cpu_seconds: CPU time for one record.
        busy_seconds: The time for which a record holds a task's thread, where that is not `cpu_seconds`.
        rate: For a source, records a second over all tasks.
        rate_is_read: Whether those are the records that the source reads, not those that leave its chain.
        splits: For a source, how many of its tasks can have something to read.
        stated_parallelism: The job's own parallelism, where a costs file gives another.
        is_assumed: Whether `cpu_seconds` is a guess.
        unmeasured: Why its busy time does not show its capacity; empty if it does.
        profiled_rate: The records a second that it took in the profile.
        backlog: For a source, the records that wait to be read.
        backlog_growth: How many more they become each second.
        task_records: The records that each task took in the profile.
        task_busy: Each task's busy time in the profile, in any unit.
        details: What Flink reports of it: its slot sharing group, its state, and where each task ran.
    """

    id: str
    name: str
    parallelism: int
    description: str = ""
    cpu_seconds: float | None = None
    busy_seconds: float | None = None
    rate: float | None = None
    rate_is_read: bool = False
    max_parallelism: int | None = None
    splits: int | None = None
    stated_parallelism: int | None = None
    finished: bool = False
    is_assumed: bool = False
    unmeasured: str = ""
    profiled_rate: float | None = None
    backlog: float | None = None
    backlog_growth: float = 0
    task_records: Floats | None = None
    task_busy: Floats | None = None
    details: VertexDetails = field(default_factory=lambda: VertexDetails(""))

    @property
    def thread_seconds(self) -> float:
        """The time for which a record holds a task's thread."""
        return (self.cpu_seconds or 0) if self.busy_seconds is None else self.busy_seconds


@dataclass
class Edge:
    """Joins two vertices, given by index. `selectivity` counts a broadcast record once."""

    sender: int
    receiver: int
    pattern: Pattern
    selectivity: float | None = None
    payload: float | None = None


@dataclass
class Job:
    """`plan` is the kind of file read, `origins` where costs came from, and `notes` what to warn of.

    A job that was read from its details has the last `snapshot` of them. `is_held_back` says that it was
    saturated or backpressured. `fixed_cores` is the CPU that a task manager uses at any rate.
    """

    name: str
    plan: str
    vertices: list[Vertex]
    edges: list[Edge]
    origins: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    snapshot: Snapshot = field(default_factory=lambda: Snapshot([]))
    is_held_back: bool = False
    fixed_cores: float = 0

    def __post_init__(self) -> None:
        if not self.vertices:
            raise InputError("the plan has no nodes. If the job is still starting, fetch its plan again.")
        for vertex in self.vertices:
            check_parallelism(vertex.parallelism, f"the parallelism of {shown(vertex.name)}")
        self.vertex_graph()  # Refuses a cycle.

    @property
    def has_cpu_time(self) -> bool:
        """Whether any vertex's CPU time is known apart from its busy time."""
        return any(vertex.busy_seconds is not None for vertex in self.vertices)

    @property
    def rate(self) -> float:
        """The records a second that the sources read."""
        return sum(vertex.rate or 0 for vertex in self.vertices)

    @property
    def input_rate(self) -> float:
        """The records a second that arrive, whether they are read or add to the backlog."""
        return sum(max(0, (vertex.rate or 0) + vertex.backlog_growth) for vertex in self.vertices)

    @property
    def backlog(self) -> float | None:
        """The records that wait to be read, if any source reports them."""
        known = [vertex.backlog for vertex in self.vertices if vertex.backlog is not None]
        return sum(known) if known else None

    def labels(self) -> list[str]:
        """A short, distinct name for each vertex: that of its first operator, with its id if need be."""
        heads = [vertex.name.split(" -> ")[0].strip()[:80] or vertex.id for vertex in self.vertices]
        counts, short = Counter(heads), Counter(vertex.id[:8] for vertex in self.vertices)
        ids = [vertex.id[:8] if short[vertex.id[:8]] == 1 else vertex.id for vertex in self.vertices]
        return [
            head if counts[head] == 1 else f"{head} ({id_})" for head, id_ in zip(heads, ids, strict=True)
        ]

    def inputs(self) -> list[list[Edge]]:
        """The edges into each vertex."""
        return self._edges_by("receiver")

    def outputs(self) -> list[list[Edge]]:
        """The edges out of each vertex."""
        return self._edges_by("sender")

    def copies(self, edge: Edge) -> int:
        """How many tasks read each record of an edge."""
        return self.vertices[edge.receiver].parallelism if edge.pattern is Pattern.BROADCAST else 1

    def units(self) -> list[int | None]:
        """How many indivisible parts each vertex's records come in: key groups, or a source's splits."""
        units, inputs = [vertex.splits for vertex in self.vertices], self.inputs()
        for position in self.vertex_graph().topological_order.tolist():
            patterns = {edge.pattern: edge.sender for edge in inputs[position]}
            if Pattern.KEYED in patterns:
                units[position] = self.vertices[position].max_parallelism
            elif Pattern.FORWARD in patterns and len(inputs[position]) == 1:
                units[position] = units[patterns[Pattern.FORWARD]]
        return units

    def vertex_graph(self) -> StreamGraph:
        """The graph with one operator for each vertex, in which unknown costs are 0."""
        rates = np.array([np.nan if vertex.rate is None else vertex.rate for vertex in self.vertices])
        return StreamGraph(
            ids=tuple(self.labels()),
            ipt=np.array([(vertex.cpu_seconds or 0) * CORE_MIPS * 1e6 for vertex in self.vertices]),
            senders=np.array([edge.sender for edge in self.edges], dtype=np.int32),
            receivers=np.array([edge.receiver for edge in self.edges], dtype=np.int32),
            selectivity=np.array([(edge.selectivity or 0) * self.copies(edge) for edge in self.edges]),
            payload=np.array([edge.payload or 0 for edge in self.edges]),
            source_rate=float(np.nansum(rates)) or 1.0,
            own_rates=rates,
        )

    def _edges_by(self, end: str) -> list[list[Edge]]:
        edges: list[list[Edge]] = [[] for _ in self.vertices]
        for edge in self.edges:
            edges[getattr(edge, end)].append(edge)
        return edges


def check_parallelism(parallelism: int, where: str) -> int:
    """Refuse a parallelism that Flink would refuse."""
    if not 1 <= parallelism <= MAX_PARALLELISM:
        raise InputError(f"{where} is {parallelism}. Use a whole number from 1 to {MAX_PARALLELISM:,}.")
    return parallelism
