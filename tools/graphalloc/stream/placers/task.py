"""A request for a placement, checked and put in the placers' terms."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphalloc.stream.constraints import Constraints, operator_index
from graphalloc.stream.placers.constrained import Constrained, Unsatisfiable, clauses_of, constrain
from graphalloc.stream.placers.rules import ANY_NUMBER, FREE, Rules
from graphalloc_core.errors import DataWarning, InputError
from graphalloc_core.simulator.cluster import Cluster, is_whole
from graphalloc_core.simulator.graph import Ints, StreamGraph
from graphalloc_core.simulator.problem import Problem
from graphalloc_core.wording import listed

# In a current placement, besides device indices.
NOT_RUNNING, LOST = -1, -2


@dataclass(frozen=True, eq=False)
class Task:
    """What the placers solve, and the way back to the user's operators and devices.

    Attributes:
        devices: The cluster's index of each device that the placers see.
        constrained: The problem with the constraints applied.
        current: Each operator's device in the cluster now, `NOT_RUNNING` or `LOST`; None for a new job.
    """

    devices: Ints
    constrained: Constrained
    current: Ints | None

    @classmethod
    def of(
        cls,
        graph: StreamGraph,
        cluster: Cluster,
        constraints: Constraints | None = None,
        current: Mapping[str, int | str] | None = None,
        max_moves: int | None = None,
        lost: Sequence[int | str] = (),
    ) -> Task:
        """Check the arguments of `place` against each other."""
        if not isinstance(lost, list | tuple | set | range):
            raise InputError(f"lost is {lost!r}. Give a list of devices, by index or name.")
        usable = cluster.device_slots > 0
        usable[[cluster.index(device, "lost") for device in lost]] = False
        if not usable.any():
            raise Unsatisfiable("every device is lost or has no slots. Add a device.")
        clauses = clauses_of(graph, cluster, constraints or Constraints())
        pins = [clause for clause in clauses if clause.kind == "pinned"]
        for clause in pins:
            if not usable[clause.device]:
                raise Unsatisfiable(f"{clause.text}, which is lost or has no slots. Drop or change the pin.")
        now = None if current is None else _current_devices(graph, cluster, current, usable)
        running = np.flatnonzero(now >= 0) if now is not None else np.empty(0, dtype=np.intp)
        homes = now[running] if now is not None else running

        named = {*homes.tolist(), *(clause.device for clause in pins)}
        devices = _candidate_devices(cluster, usable, named, graph.n_operators)
        whole = Problem.of(
            graph, cluster if len(devices) == cluster.devices else cluster.subset(devices.tolist())
        )
        rules = replace(
            Rules.none(whole),
            homes=np.column_stack([running, np.searchsorted(devices, homes)]),
            max_moves=_moves_left(graph, now, max_moves),
        )
        seen = [
            c if c.device == FREE else c._replace(device=int(devices.searchsorted(c.device))) for c in clauses
        ]
        return cls(devices, constrain(whole, seen, rules), now)

    def lift(self, placement: Ints) -> Ints:
        """Turn a placement of the constrained problem into the cluster's device for each operator."""
        return self.devices[placement[self.constrained.groups]]


def _current_devices(
    graph: StreamGraph, cluster: Cluster, current: Mapping[str, int | str], usable: np.ndarray
) -> Ints:
    if not isinstance(current, Mapping):
        raise InputError(
            f"current is a {type(current).__name__}. Map operator ids to devices, as `assignment` does."
        )
    by_name = {name: device for device, name in enumerate(cluster.names or ())}
    now, unknown = np.full(graph.n_operators, NOT_RUNNING, dtype=np.int32), set()
    for operator, device in current.items():
        node = operator_index(graph, operator, "current")
        if not isinstance(device, str) and not (is_whole(device) and device >= 0):
            raise InputError(
                f"current[{operator!r}] is {device!r}. Give a device's name, or its index from 0."
            )
        index = by_name.get(device, cluster.devices) if isinstance(device, str) else device
        if index >= cluster.devices:
            unknown.add(str(device))
        now[node] = index if index < cluster.devices and usable[index] else LOST
    if unknown:
        _warn(f"current: the cluster has no device {listed(sorted(unknown))}; taken as lost.")
    if new := [graph.ids[i] for i in np.flatnonzero(now == NOT_RUNNING)]:
        _warn(f"current does not place {listed(new)}; taken as new, and not counted as moves.")
    return now


def _moves_left(graph: StreamGraph, now: Ints | None, max_moves: int | None) -> int:
    """Return the moves that remain once the operators on lost devices have had theirs."""
    if max_moves is None:
        return ANY_NUMBER
    if not is_whole(max_moves) or max_moves < 0:
        raise InputError(f"max_moves is {max_moves!r}. Use a whole number, 0 or more.")
    if now is None:
        raise InputError("max_moves needs the placement to move from. Give `current` too.")
    stranded = [graph.ids[i] for i in np.flatnonzero(now == LOST)]
    if len(stranded) > max_moves:
        raise Unsatisfiable(
            f"max_moves is {max_moves}, but lost devices hold {len(stranded)} operators: {listed(stranded)}. "
            f"Raise max_moves to {len(stranded)} or more."
        )
    return min(int(max_moves) - len(stranded), ANY_NUMBER)


def _candidate_devices(cluster: Cluster, usable: np.ndarray, named: set[int], operators: int) -> Ints:
    """Return the usable devices, but no more equal ones than there are operators, bar those `named`."""
    kinds = list(zip(cluster.device_mips, cluster.device_bandwidth_mbps, cluster.device_slots, strict=True))
    seen: Counter[tuple[float, ...]] = Counter()
    devices = []
    for device in np.flatnonzero(usable).tolist():
        seen[kinds[device]] += 1
        if seen[kinds[device]] <= operators or device in named:
            devices.append(device)
    return np.array(devices, dtype=np.int32)


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=5)
