"""Turning a wished-for placement into one that the rules and slots allow."""

import numpy as np

from graphalloc.stream.placers.rules import FREE, Rules
from graphalloc_core.simulator.graph import Ints
from graphalloc_core.simulator.problem import Problem


def repair(problem: Problem, rules: Rules, wished: Ints) -> Ints | None:
    """Put each node where it is wished (`FREE` for anywhere) if it fits, or else where CPU is spare.

    This is greedy, so None means that it found no allowed placement, not that none exists.
    """
    if wished.min() != FREE and rules.allow(problem, wished):
        return wished
    n = len(wished)
    rivals: dict[int, list[int]] = {}
    for a, b in rules.apart.tolist():
        rivals.setdefault(a, []).append(b)
        rivals.setdefault(b, []).append(a)
    pinned = rules.pins != FREE
    wishes, sizes = np.where(pinned, rules.pins, wished).tolist(), problem.sizes.tolist()
    order = np.lexsort(
        (-problem.cpu, -problem.sizes, -np.bincount(rules.apart.ravel(), minlength=n), ~pinned)
    )
    placement, room, busy = [FREE] * n, problem.slots.copy(), np.zeros(problem.devices)

    def put(node: int, device: int) -> None:
        placement[node] = device
        room[device] -= sizes[node]
        busy[device] += problem.cpu[node]

    # Nodes that fit in any one free slot come last, since they cannot get stuck.
    constrained = constrained_nodes(problem, rules)[order]
    for nodes in (order[constrained].tolist(), order[~constrained].tolist()):
        for node in nodes:
            device = wishes[node]
            fits = device != FREE and room[device] >= sizes[node]
            if fits and all(placement[rival] != device for rival in rivals.get(node, ())):
                put(node, device)
        for node in nodes:
            if placement[node] == FREE:
                free = room >= sizes[node]
                free[[placement[rival] for rival in rivals.get(node, ()) if placement[rival] != FREE]] = False
                if not free.any():
                    return None
                put(
                    node,
                    int(np.where(free, (busy + problem.cpu[node]) / problem.cpu_capacity, np.inf).argmin()),
                )
    repaired = np.array(placement, dtype=np.int32)
    return repaired if rules.allow(problem, repaired) else None


def constrained_nodes(problem: Problem, rules: Rules) -> np.ndarray:
    """Mark the nodes that a free slot is not enough for: pinned ones, groups, and those kept apart."""
    constrained = (rules.pins != FREE) | (problem.sizes > 1)
    constrained[rules.apart.ravel()] = True
    return constrained


def present_placement(rules: Rules) -> Ints:
    """Return the device on which most of each node's operators run, or `FREE` if none does."""
    placement = np.full(len(rules.pins), FREE, dtype=np.int32)
    rows, counts = np.unique(rules.homes, axis=0, return_counts=True)
    rows = rows[np.argsort(-counts, kind="stable")]
    nodes, first = np.unique(rows[:, 0], return_index=True)
    placement[nodes] = rows[first, 1]
    return placement
