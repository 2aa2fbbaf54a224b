"""From decisions about streams to groups of operators, and back."""

from __future__ import annotations

import numpy as np

from graphalloc_core.io.compiled import njit
from graphalloc_core.simulator.problem import Problem


@njit
def _root(parent: np.ndarray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@njit
def _merge(
    cpu: np.ndarray, senders: np.ndarray, receivers: np.ndarray, order: np.ndarray, groups: int, limit: float
) -> tuple[np.ndarray, np.ndarray]:
    n = len(cpu)
    parent, load, left = np.arange(n), cpu.copy(), n
    used = np.zeros(len(senders), np.bool_)
    for stream in order:
        if left <= groups:
            break
        a, b = _root(parent, senders[stream]), _root(parent, receivers[stream])
        if a != b and load[a] + load[b] <= limit:
            parent[max(a, b)] = min(a, b)
            load[min(a, b)] = load[a] + load[b]
            used[stream] = True
            left -= 1
    roots = np.array([_root(parent, node) for node in range(n)])
    return (np.cumsum(roots == np.arange(n)) - 1).astype(np.int32)[roots], used


def collapse(
    problem: Problem, streams: np.ndarray, *, groups: int = 1, cpu_limit: float = np.inf
) -> np.ndarray:
    """Collapse the streams with these indices, in this order, and return each operator's group.

    Stops when `groups` groups are left, and skips a stream whose group would pass `cpu_limit`.
    """
    order = np.ascontiguousarray(streams, dtype=np.int64)
    return _merge(problem.cpu, problem.senders, problem.receivers, order, int(groups), float(cpu_limit))[0]


def components(nodes: int, tails: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """Number, from 0, the groups of nodes that these links connect."""
    ends = tails.astype(np.int32), heads.astype(np.int32)
    return _merge(np.zeros(nodes), *ends, np.arange(len(tails)), 1, np.inf)[0].astype(np.int64)


def spanning_streams(problem: Problem, placement: np.ndarray) -> np.ndarray:
    """Mask of the streams in a maximum spanning forest of each device's operators.

    This is how the paper turns a METIS partition into a sample of collapse decisions.
    """
    inside = np.flatnonzero(placement[problem.senders] == placement[problem.receivers])
    order = inside[np.argsort(-problem.traffic[inside], kind="stable")]
    return _merge(problem.cpu, problem.senders, problem.receivers, order, 1, np.inf)[1]


def merging_bound(problem: Problem) -> float:
    """Bound the worst load from below by the heaviest streams.

    Some stream is the heaviest one cut. It loads a link, and all heavier ones lie inside devices, whose
    CPUs they load with the groups that they connect.
    """
    cpu, traffic = problem.cpu / problem.cpu_capacity.max(), problem.traffic / best_link(problem)
    return _merging_bound(cpu, traffic, problem.senders, problem.receivers, np.argsort(-traffic))


def best_link(problem: Problem) -> float:
    """The most capacity between two devices, which is that of the slower end."""
    return float(np.sort(problem.link_capacity)[-2:][0])


@njit(nogil=True)
def _merging_bound(
    cpu: np.ndarray, traffic: np.ndarray, senders: np.ndarray, receivers: np.ndarray, order: np.ndarray
) -> float:
    parent, load, heaviest = np.arange(len(cpu)), cpu.copy(), cpu.max()
    for stream in order:
        if traffic[stream] <= heaviest:
            break
        a, b = _root(parent, senders[stream]), _root(parent, receivers[stream])
        if a != b:
            parent[b] = a
            load[a] += load[b]
            if load[a] >= traffic[stream]:
                return traffic[stream]
            heaviest = max(heaviest, load[a])
    return heaviest
