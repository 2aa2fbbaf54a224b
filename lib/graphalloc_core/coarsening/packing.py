"""Groups dealt to devices, since METIS ignores links and balances few large nodes badly."""

from __future__ import annotations

from functools import partial

import numpy as np

from graphalloc_core.errors import InputError
from graphalloc_core.io.compiled import njit
from graphalloc_core.simulator.graph import Floats, Ints
from graphalloc_core.simulator.problem import Problem

# The strain, a sum of powers of all loads, stands in for the highest one. Each load is squared this often:
# a low power finds a good outline, and a high one heeds little but the highest load.
_FIRST_SQUARINGS, _LAST_SQUARINGS = (2, 3), 5
_PASSES = 4
# Only this many of the most loaded nodes take one another's places, since every pair is tried.
_EVICTING, _EVICTING_IF_PAIRWISE = 64, 16


def pack(problem: Problem, seed: int = 0, *, start: Ints | None = None) -> Ints:
    """A placer: each node, the most loaded first, takes the device whose CPU and links it burdens least.

    In a few more passes each node chooses again, and those of busy devices take the places of others, which
    move on. This is done for two measures of the burden, and the better result is kept.

    Args:
        problem: The nodes, usually groups of operators, and the cluster.
        seed: Unused, since nothing is random.
        start: A placement that takes the place of the first pass.

    Returns:
        Each node's device.
    """
    n, last = len(problem.cpu), problem.devices - 1
    if start is not None and not (start.shape == (n,) and 0 <= start.min() <= start.max() <= last):
        raise InputError(f"start has a wrong length or an unknown device. Give {n} indices from 0 to {last}.")
    ends = np.array([problem.senders, problem.receivers])
    loads = np.array([problem.cpu, *(np.bincount(end, problem.traffic, n) for end in ends)])
    by_node, scale = np.argsort(ends, axis=None), loads.max() or 1.0
    deal = partial(
        _deal,
        loads / scale,
        np.argsort(-loads.max(axis=0), kind="stable"),
        np.searchsorted(ends.take(by_node), np.arange(n + 1)),
        ends[::-1].take(by_node),
        np.concatenate([problem.traffic, -problem.traffic])[by_node] / scale,
        float(problem.transfer_cpu),
        1 / problem.cpu_capacity,
    )
    narrow = 1 / problem.link_capacity
    # Until a node's neighbours are placed, its pairwise links count as one, over which it spreads unevenly.
    pooled = narrow / np.sqrt(last or 1) if problem.pairwise else narrow
    outlines = (deal(pooled, False, times, np.full(n, -1, np.int32))[1] for times in _FIRST_SQUARINGS)
    starts = outlines if start is None else [start.astype(np.int32)]
    results = (deal(narrow, problem.pairwise, _LAST_SQUARINGS, one) for one in starts)
    return min(results, key=lambda result: result[0])[1]


@njit
def _deal(
    loads: Floats,
    order: np.ndarray,
    first: np.ndarray,
    neighbours: Ints,
    traffic: Floats,
    transfer_cpu: float,
    slow: Floats,
    narrow: Floats,
    pairwise: bool,
    squarings: int,
    start: Ints,
) -> tuple[float, Ints]:
    """The strain and the placement. `slow` and `narrow` are one over the capacities of CPUs and of links.

    From `first[node]` on, `neighbours` and `traffic` list a node's streams, the incoming ones negative.
    A stream counts as cut until both its ends share a device, so a device's loads follow from its own nodes.
    """
    k, device = len(slow), np.full(len(order), -1, np.int32)
    held, links = np.zeros((3, k)), np.zeros((k, k) if pairwise else (0, 0))
    strains, inside, added = np.zeros(k), np.zeros(k), np.zeros(k)

    def strain(d: int, node: int, sign: int, shared: float) -> float:
        """That of device `d` with a node more, or with a sign of -1 less, which shares traffic with it."""
        sent = held[1, d] + sign * (loads[1, node] - shared)
        received = held[2, d] + sign * (loads[2, node] - shared)
        busy = held[0, d] + sign * loads[0, node] + transfer_cpu * (sent + received)
        share = 0.0 if pairwise else narrow[d]
        return _strain(busy * slow[d], sent * share, received * share, squarings)

    def shift_links(node: int, d: int, sign: int) -> float:
        own = slice(first[node], first[node + 1])
        return _shift_links(links, narrow, d, device, neighbours[own], traffic[own], sign, squarings)

    def shift(node: int, d: int, sign: int) -> float:
        """Put a node on a device, or with a sign of -1 take it off. Returns the rise in strain."""
        shared, before = 0.0, strains[d]
        for stream in range(first[node], first[node + 1]):
            shared += abs(traffic[stream]) * (device[neighbours[stream]] == d)
        strains[d], device[node] = strain(d, node, sign, shared), d if sign > 0 else -1
        held[0, d] += sign * loads[0, node]
        held[1, d] += sign * (loads[1, node] - shared)
        held[2, d] += sign * (loads[2, node] - shared)
        return strains[d] - before + (shift_links(node, d, sign) if pairwise else 0.0)

    def best_device(node: int) -> int:
        inside[:] = 0.0
        for stream in range(first[node], first[node + 1]):
            if device[neighbours[stream]] >= 0:
                inside[device[neighbours[stream]]] += abs(traffic[stream])
        for d in range(k):
            added[d] = strain(d, node, 1, inside[d]) - strains[d]
            if pairwise:
                added[d] += shift_links(node, d, 1)
                shift_links(node, d, -1)
        return int(added.argmin())

    def evict(node: int, other: int) -> None:
        """Give `node` the place of `other`, which chooses again, if that lowers the strain."""
        a, b = int(device[node]), int(device[other])
        rise = shift(node, a, -1) + shift(other, b, -1) + shift(node, b, 1)
        c = best_device(other)
        lower = rise + added[c] < -1e-9 * abs(rise)
        if not lower:
            shift(node, b, -1)
            shift(node, a, 1)
        shift(other, c if lower else b, 1)

    for node in order:
        shift(node, best_device(node) if start[node] < 0 else int(start[node]), 1)
    for _ in range(_PASSES):
        before = device.copy()
        for node in order:
            shift(node, int(device[node]), -1)
            shift(node, best_device(node), 1)
        busy, evicting = (0.0, _EVICTING_IF_PAIRWISE) if pairwise else (strains.mean(), _EVICTING)
        for node in order[:evicting]:
            for other in order[:evicting]:
                if strains[device[node]] >= busy and device[node] != device[other]:
                    evict(node, other)
        if (device == before).all():
            break
    return strains.sum() + sum([_strain(link, 0.0, 0.0, squarings) for link in links.ravel()]), device


@njit
def _strain(a: float, b: float, c: float, squarings: int) -> float:
    for _ in range(squarings):
        a, b, c = a * a, b * b, c * c
    return min(a + b + c, 1e300)


@njit
def _shift_links(
    links: Floats, narrow: Floats, d: int, device: Ints, others: Ints, traffic: Floats, sign: int, times: int
) -> float:
    """Add the streams of a node on device `d` to the pairwise links, or take them off. Returns the rise."""
    rise = 0.0
    for stream, load in enumerate(traffic):
        e = int(device[others[stream]])
        if e >= 0 and e != d:
            a, b = (d, e) if load > 0 else (e, d)
            rise -= _strain(links[a, b], 0.0, 0.0, times)
            links[a, b] += sign * abs(load) * max(narrow[d], narrow[e])
            rise += _strain(links[a, b], 0.0, 0.0, times)
    return rise
