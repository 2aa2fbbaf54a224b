"""A bound for transfers that cost CPU: the devices must carry all the work, and both ends of every cut.

Take a tree of streams whose nodes weigh more than one device can hold, and send each node as much flow from
the root as it weighs. The surplus lies on other devices, so at least that much flow crosses cut streams. If
many such trees together put no more flow on a stream than cutting it costs, their surpluses add up to a lower
bound on the cost of the cut. This is the dual of the spreading-metric relaxation of balanced partitioning.
"""

import heapq

import numpy as np
from numpy.typing import NDArray

from graphalloc.stream.placers.bounds.cuts import reverse_arcs
from graphalloc.stream.placers.budget import Budget
from graphalloc.stream.placers.levels import Level
from graphalloc_core.io.compiled import njit
from graphalloc_core.simulator.graph import Floats
from graphalloc_core.simulator.problem import Problem

_TREES = 10_000
# How much longer a stream gets each time that it is filled, so that later trees go round it.
_STRETCH = 0.1
# Multiples of the flow that overfills no stream. Any gives a valid bound once the overflow is taken off.
_SCALES = np.geomspace(1, 30, 24)


def overhead_bound(problem: Problem, level: Level, worst: float, budget: Budget) -> float:
    """Bound the worst load by the total CPU load and the least cut that spreads it over the devices."""
    total, fastest = problem.cpu.sum(), problem.cpu_capacity.max()
    price = problem.transfer_cpu * (level.sent + level.received)
    width = price + 1e-12 * total
    # Half of the roots are drawn by weight, since a heavy node leaves the least room on its device.
    probabilities = (problem.cpu / total + 1 / len(problem.cpu)) / 2
    roots = np.random.default_rng(0).choice(len(probabilities), _TREES, p=probabilities)
    flow, weights, amounts, steps = _route(
        level, reverse_arcs(level), width, roots, worst * fastest, float(budget.steps_left)
    )
    budget.spend(steps + 5000 + len(price))
    if not amounts:
        return 0.0
    # At a worst load L the surpluses are weights - amounts * L * fastest, and L times the devices' capacity
    # covers the total and twice the cut. Each stream has two arcs, so its overflow counts twice as well.
    return max(
        float(total + 2 * scale * weights - np.maximum(0, scale * flow - price).sum())
        / (problem.cpu_capacity.sum() + 2 * scale * amounts * fastest)
        for scale in _SCALES / (flow / width).max()
    )


@njit(nogil=True)
def _route(
    level: Level,
    reverse: NDArray[np.int64],
    width: Floats,
    roots: NDArray[np.int64],
    room: float,
    most: float,
) -> tuple[Floats, float, float, int]:
    """Grow a tree of shortest paths from each root, and send along it the amount that fills one stream.

    Returns each arc's flow, the sum of the trees' weights times their amounts, the sum of the amounts, and
    the steps taken, which pass `most` by one tree at the worst.
    """
    cpu, _, _, starts, neighbours, _, _, _, _ = level
    n = len(cpu)
    flow, length, distance, below = np.zeros(len(width)), 1 / width, np.empty(n), np.empty(n)
    tree, entry = np.empty(n, np.int64), np.empty(n, np.int64)
    weights, amounts, usual, steps = 0.0, 0.0, 0.0, 0
    for root in roots:
        if steps >= most:
            break
        distance[:] = np.inf
        distance[root], frontier, count, weight, cost = 0.0, [(0.0, root)], 0, 0.0, 0.0
        steps += 5 + n // 128
        while frontier:
            far, node = heapq.heappop(frontier)
            if far > distance[node]:
                continue
            # The tree is at its best once a further node would raise the cost of a unit of surplus.
            if weight > room and far * (weight - room) >= cost:
                break
            tree[count], below[node], count = node, cpu[node], count + 1
            weight, cost = weight + cpu[node], cost + far * cpu[node]
            steps += 1 + np.int64(starts[node + 1] - starts[node]) // 8  # type: ignore[assignment]
            for arc in range(starts[node], starts[node + 1]):
                other = np.int64(neighbours[arc])
                if far + length[arc] < distance[other]:
                    distance[other], entry[other] = far + length[arc], arc
                    heapq.heappush(frontier, (distance[other], other))
        if weight <= room or cost == 0:
            continue
        # Only the cheaper trees are used: the threshold drifts to where it admits two in three.
        usual = usual or cost / (weight - room)
        dear = cost / (weight - room) > usual
        usual *= 1.02 if dear else 0.99
        if dear:
            continue
        fullest = 0.0
        for node in tree[count - 1 : 0 : -1]:
            below[neighbours[reverse[entry[node]]]] += below[node]
            fullest = max(fullest, below[node] / width[entry[node]])
        for node in tree[1:count]:
            for arc in (entry[node], reverse[entry[node]]):
                flow[arc] += below[node] / fullest
                length[arc] *= 1 + _STRETCH * below[node] / (fullest * width[arc])
        weights, amounts = weights + weight / fullest, amounts + 1 / fullest
    return flow, weights, amounts, steps
