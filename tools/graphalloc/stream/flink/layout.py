"""How slot sharing groups lay a Flink job's tasks out on task managers.

A group holds whole vertices and takes as many slots as its widest vertex has tasks. With one slot a task
manager, each group has task managers of its own, and task i of each of its vertices runs on the i-th.
"""

from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from graphalloc.stream.fields import Text, Whole, convert, naming, shown
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.cluster import Cluster
from graphalloc_core.simulator.graph import Ints, StreamGraph

Indices = NDArray[np.int64]


class _Vertex(msgspec.Struct):
    id: Text
    name: Text
    label: Text
    parallelism: Whole
    stated_parallelism: Whole = 0


class _Meta(msgspec.Struct):
    plan: Text
    vertices: list[_Vertex]
    version: tuple[Whole, ...] = ()


@dataclass(frozen=True, eq=False)
class Layout:
    """Which tasks of a graph belong to which Flink vertex."""

    plan: str
    version: tuple[int, ...]
    vertices: list[_Vertex]
    widths: Indices
    vertex_of: Indices
    subtask_of: Indices

    @classmethod
    def of(cls, graph: StreamGraph) -> "Layout":
        """Read the layout that `read_graph` left in the graph's `meta`."""
        if "flink" not in graph.meta:
            raise InputError(
                "the graph did not come from Flink. Slot sharing groups need a Flink plan or job."
            )
        with naming("the graph's meta"):
            flink = convert(graph.meta["flink"], _Meta, "flink")
            vertices = flink.vertices
            widths = np.array([min(vertex.parallelism, graph.n_operators + 1) for vertex in vertices])
            tasks = (f"{v.label}#{i}" for v, n in zip(vertices, widths, strict=True) for i in range(n))
            if widths.sum() != graph.n_operators or not widths.all() or tuple(tasks) != graph.ids:
                raise InputError("its Flink vertices no longer match the operators. Read the job again.")
            vertex_of = np.repeat(np.arange(len(widths)), widths)
            subtask_of = np.arange(graph.n_operators) - (np.cumsum(widths) - widths)[vertex_of]
            return cls(flink.plan, flink.version, vertices, widths, vertex_of, subtask_of)

    def group_widths(self, groups: Indices) -> Indices:
        """The slots that each group takes, given each vertex's group."""
        return group_widths(self.widths, groups)

    def placement(self, groups: Indices) -> Ints:
        """Each task's task manager, when the groups take theirs in turn."""
        widths = self.group_widths(groups)
        return ((np.cumsum(widths) - widths)[groups[self.vertex_of]] + self.subtask_of).astype(np.int32)

    def groups(self, placement: Ints) -> Indices:
        """Each vertex's group, numbered from 0. Refuses a placement that groups cannot express."""
        groups = np.unique(placement[self.subtask_of == 0], return_inverse=True)[1]
        slot_on: dict[int, int] = {}
        device_of: dict[int, int] = {}
        for task, (device, slot) in enumerate(
            zip(placement.tolist(), self.placement(groups).tolist(), strict=True)
        ):
            if slot_on.setdefault(device, slot) != slot or device_of.setdefault(slot, device) != device:
                raise InputError(
                    f"stock Flink cannot apply this placement of {shown(self.label(self.vertex_of[task]))}: "
                    "vertices share all of their task managers, task for task, or none. Place the job with "
                    "`place_groups`, or with --flink."
                )
        return groups

    def label(self, vertex: int) -> str:
        """A vertex's short name."""
        return self.vertices[vertex].label


def group_widths(widths: Indices, groups: Indices) -> Indices:
    """The slots that each group takes, given each vertex's parallelism and group."""
    slots = np.zeros(groups.max() + 1, dtype=np.int64)
    np.maximum.at(slots, groups, widths)
    return slots


def check_cluster(cluster: Cluster) -> None:
    """Refuse a cluster in which it matters which task manager a group gets, since Flink chooses that."""
    if np.ptp(cluster.device_mips) or np.ptp(cluster.device_bandwidth_mbps):
        raise InputError(
            "stock Flink gives a group any free task manager, so the devices must be alike. "
            "Describe every device as the slowest one."
        )
    if cluster.slots is not None:
        raise InputError(
            "slots limits the tasks on a device, but a shared Flink slot holds any number. Leave it out, "
            "and give each task manager one slot; or use `graphalloc flink plan`, which takes several."
        )
