"""Place a stream graph on a cluster."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphalloc.stream.constraints import Constraints
from graphalloc.stream.methods import ANYTIME, Method, check_budget, resolve
from graphalloc.stream.placers.anytime import solve, start_clock
from graphalloc.stream.placers.budget import Budget
from graphalloc.stream.placers.task import NOT_RUNNING, Task
from graphalloc.stream.result import PlacementResult
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.cluster import Cluster, is_whole
from graphalloc_core.simulator.graph import StreamGraph
from graphalloc_core.simulator.placer import Placer, run_checked


def place(
    graph: StreamGraph,
    cluster: Cluster,
    method: str | Placer = "auto",
    *,
    time_limit: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    constraints: Constraints | None = None,
    current: Mapping[str, int | str] | None = None,
    max_moves: int | None = None,
    lost: Sequence[int | str] = (),
    model: str | os.PathLike[str] | None = None,
) -> PlacementResult:
    """Choose a device for each operator so that the job sustains as much of its source rate as it can.

    Args:
        graph: The job.
        cluster: The devices.
        method: One of `METHODS`, a `Method`, or a placer: a function `(problem, seed)` that returns the
            device of each node of a `Problem`. "auto" is the best, "exact" proves an optimum on small
            graphs, and the others are there to compare with. All but the searches see each `together`
            group as one node, and their placements are repaired to keep slots and the other constraints.
        time_limit: Seconds for "auto", "search" (1 by default) and "exact" (60), not counting the first
            call's loading of compiled code. Other methods take the time that they need.
        steps: A budget of search steps, of which about ten million fit in a second. Given without
            `time_limit`, it makes the result the same on every run.
        seed: The seed of all random choices.
        constraints: Operators that are pinned, kept together or kept apart.
        current: The device of each operator of a running job, by index or name. Operators then move
            only to raise throughput. A device that the cluster lacks counts as lost.
        max_moves: The most operators that may leave their `current` devices, lost ones included.
        lost: Devices of the cluster that may not be used.
        model: A checkpoint for a learned method, in place of the shipped one.

    Returns:
        The placement with its throughput, its bottleneck and a proven bound.

    Raises:
        InputError: An argument is wrong, or the constraints cannot all hold.
    """
    check_arguments(graph, cluster, constraints, time_limit, steps, seed)
    name, placer = resolve(method, time_limit, steps, model)
    search = placer if isinstance(placer, Method) and name in ANYTIME else None
    if current is not None and not search:
        raise InputError(f"method {name!r} cannot start from a current placement. Use 'auto' or 'exact'.")

    exact = name == "exact"
    budget = start_clock(search.time_limit, search.steps, exact=exact) if search else Budget()
    task = Task.of(graph, cluster, constraints, current, max_moves, lost)
    given, bound = task.constrained, None
    if search:
        found, _, bound = solve(given, budget, int(seed), exact=exact, running=current is not None)
    else:
        found = given.nearest(run_checked(placer, name, given.problem, int(seed)))
    placement, moved = task.lift(found), None
    if task.current is not None:
        moved = tuple(
            graph.ids[i] for i in np.flatnonzero((task.current != NOT_RUNNING) & (task.current != placement))
        )
    return PlacementResult(graph, cluster, placement, name, budget.elapsed, moved, bound)


def check_arguments(
    graph: Any, cluster: Any, constraints: Any, time_limit: Any, steps: Any, seed: Any
) -> None:
    """Check the arguments that `place` and `size` share."""
    if not isinstance(graph, StreamGraph):
        raise InputError(f"graph is a {type(graph).__name__}. Make one with read_graph or from_networkx.")
    if not isinstance(cluster, Cluster):
        raise InputError(f"cluster is a {type(cluster).__name__}. Use Cluster(devices=...) or read_cluster.")
    if constraints is not None and not isinstance(constraints, Constraints):
        raise InputError(
            f"constraints is a {type(constraints).__name__}. Use Constraints(...) or read_constraints."
        )
    check_budget(time_limit, steps)
    if not is_whole(seed) or not 0 <= seed < 2**63:
        raise InputError(f"seed is {seed!r}. Use a whole number, 0 or more.")
