"""A placed graph's most loaded resource, and the operators or streams behind that load."""

from dataclasses import dataclass, field

import numpy as np

from graphalloc_core.simulator.cluster import Cluster
from graphalloc_core.simulator.graph import Ints, StreamGraph
from graphalloc_core.simulator.problem import Loads, Problem

# A task alone on one core loads its thread and its CPU alike, up to rounding.
_TIE = 1 - 1e-9


@dataclass(frozen=True)
class Bottleneck:
    """The CPU, link or thread with the highest load. It holds the sources back only if `load` is above 1.

    Attributes:
        kind: "cpu", "send", "receive" or "thread", or "link" with pairwise links.
        device: The index of the device; for a link, of the one that sends.
        peer: For a link, the index of the device that receives.
        load: Demand over capacity at the full source rate.
        resource: The resource in words.
        causes: The operator ids or `sender -> receiver` streams on it with their loads, heaviest first.
    """

    kind: str
    device: int
    peer: int | None
    load: float
    resource: str
    causes: tuple[tuple[str, float], ...] = field(repr=False)

    def __str__(self) -> str:
        return f"{self.resource}, at {self.load:.0%} of capacity"


def find_bottleneck(graph: StreamGraph, cluster: Cluster, placement: Ints, loads: Loads) -> Bottleneck:
    """Return the resource with the highest of a placement's `loads`."""
    # A thread wins a tie, since no other placement or cluster would relieve it.
    if loads.thread > loads.worst_device * _TIE:
        operator = int(graph.thread_loads.argmax())
        name, device = graph.ids[operator], int(placement[operator])
        return Bottleneck("thread", device, None, loads.worst, f"thread of {name}", ((name, loads.worst),))
    problem = Problem.of(graph, cluster)
    row, device = divmod(int(np.argmax([loads.cpu, loads.sent, loads.received])), cluster.devices)
    kind, peer, label = ("cpu", "send", "receive")[row], None, cluster.label(device)
    source, target = placement[graph.senders], placement[graph.receivers]
    causes = []
    if kind == "cpu":
        resource = f"CPU of {label}"
        members = ((source == device) != (target == device)) & (problem.transfer_cpu > 0)
        shares = problem.transfer_cpu * problem.traffic / problem.cpu_capacity[device]
        operators = np.flatnonzero(placement == device).tolist()
        causes = [(graph.ids[i], float(problem.cpu[i] / problem.cpu_capacity[device])) for i in operators]
    elif loads.links is not None:
        kind, peer = "link", int(np.argmax(loads.links[device]))
        resource, members = (
            f"link from {label} to {cluster.label(peer)}",
            (source == device) & (target == peer),
        )
        shares = problem.traffic / problem.link_capacity[[device, peer]].min()
    else:
        resource = f"{'outgoing' if kind == 'send' else 'incoming'} link of {label}"
        members = ((source if kind == "send" else target) == device) & (source != target)
        shares = problem.traffic / problem.link_capacity[device]
    causes += [(graph.stream_name(i), float(shares[i])) for i in np.flatnonzero(members).tolist()]
    causes.sort(key=lambda cause: -cause[1])
    return Bottleneck(kind, device, peer, loads.worst, resource, tuple(causes))
