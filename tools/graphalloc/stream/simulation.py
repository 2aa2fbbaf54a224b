"""The throughput of a placed graph, and what limits it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from graphalloc.stream.bottleneck import Bottleneck, find_bottleneck
from graphalloc.stream.constraints import operator_index
from graphalloc.stream.formats.placements import placement_document
from graphalloc.stream.views.explanation import as_text, html_card, summary
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.cluster import Cluster
from graphalloc_core.simulator.graph import Ints, StreamGraph
from graphalloc_core.simulator.problem import Loads, Problem

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Assignment = Mapping[str, int] | Mapping[str, str] | Mapping[str, int | str] | Sequence[int] | np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """A placed graph in its steady state, which can explain and draw itself.

    Attributes:
        graph: The job.
        cluster: The devices.
        placement: The device of each operator, in the graph's order.
    """

    graph: StreamGraph
    cluster: Cluster
    placement: Ints

    @cached_property
    def assignment(self) -> dict[str, int]:
        """The device index, from 0, of each operator id."""
        return dict(zip(self.graph.ids, self.placement.tolist(), strict=True))

    @cached_property
    def loads(self) -> Loads:
        """Demand over capacity of every CPU and link, and of the busiest thread, at the full source rate."""
        return Problem.of(self.graph, self.cluster).loads(self.placement)

    @property
    def relative_throughput(self) -> float:
        """The share, 0 to 1, of the source rate that backpressure lets through."""
        return 1 / max(1.0, self.loads.worst)

    @property
    def throughput(self) -> float:
        """Tuples a second: the graph's `source_rate` times the relative throughput."""
        return self.graph.source_rate * self.relative_throughput

    @cached_property
    def bottleneck(self) -> Bottleneck:
        """The most loaded CPU, link or thread, with the operators or streams behind its load."""
        return find_bottleneck(self.graph, self.cluster, self.placement, self.loads)

    @property
    def devices_used(self) -> int:
        """How many devices hold an operator."""
        return len(np.unique(self.placement))

    def explain(self) -> str:
        """Return a plain-text report: throughput, the bottleneck and its causes, and load bars."""
        return as_text(self, self._summary())

    def plot(self) -> Figure:
        """Draw the placed graph, a lane for each device, beside the devices' load bars."""
        from graphalloc.stream.views.lanes import draw_placement

        return draw_placement(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the throughput, bottleneck, loads and assignment as JSON values."""
        causes = [{"name": name, "load": load} for name, load in self.bottleneck.causes]
        return placement_document(self) | {
            "devices_used": self.devices_used,
            "bottleneck": vars(self.bottleneck) | {"causes": causes},
            "loads": {key: getattr(self.loads, key).tolist() for key in ("cpu", "sent", "received")},
            **({"thread_load": self.loads.thread} if self.loads.thread else {}),
        }

    def _summary(self) -> list[tuple[str, str]]:
        return summary(self)

    def _repr_html_(self) -> str:
        return html_card(self._summary(), self.plot(), "The placed graph and each device's loads")

    def __repr__(self) -> str:
        throughput = f"relative_throughput={self.relative_throughput:.4f}"
        return f"Simulation({throughput}, bottleneck='{self.bottleneck}')"


def simulate(graph: StreamGraph, cluster: Cluster, assignment: Assignment) -> Simulation:
    """Compute the steady state of a placed graph. Slots are not checked, so any placement can be scored.

    Args:
        graph: The job.
        cluster: The devices.
        assignment: Each operator id's device, by index or name; or the indices in the order of `graph.ids`.

    Returns:
        Its throughput, loads and bottleneck.
    """
    return Simulation(graph, cluster, _placement(graph, cluster, assignment))


def _placement(graph: StreamGraph, cluster: Cluster, assignment: Assignment) -> Ints:
    """Check an assignment and return the device index of each operator, in the graph's order."""
    if isinstance(assignment, Mapping):
        for operator in assignment:
            operator_index(graph, operator, "assignment")
        if len(assignment) < graph.n_operators:
            missing = next(operator for operator in graph.ids if operator not in assignment)
            raise InputError(f"assignment: operator {missing!r} has no device. Give every operator one.")
        devices = [assignment[operator] for operator in graph.ids]
    elif isinstance(assignment, list | tuple | range) or getattr(assignment, "ndim", 0) == 1:
        devices = assignment.tolist() if isinstance(assignment, np.ndarray) else list(assignment)
    else:
        raise InputError(f"assignment is a {type(assignment).__name__}. Map each operator id to a device.")
    if len(devices) != graph.n_operators:
        raise InputError(f"assignment lists {len(devices)} devices for {graph.n_operators} operators.")
    pairs = zip(graph.ids, devices, strict=True)
    return np.array(
        [cluster.index(d, f"assignment of {operator!r}") for operator, d in pairs], dtype=np.int32
    )
