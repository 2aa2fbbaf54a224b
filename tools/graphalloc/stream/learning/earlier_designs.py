"""Scorers for stored weights of two designs that are no longer trained.

One is the paper's network with a learned level of compression, and the other imitated the search.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from graphalloc.stream.learning.heavy_edge import HeavyEdge
from graphalloc.stream.learning.multilevel_scorer import scatter_mean
from graphalloc_core.coarsening.collapse import collapse
from graphalloc_core.coarsening.greedy import GreedyCoarsener
from graphalloc_core.coarsening.multilevel import Coarsening
from graphalloc_core.simulator.problem import Problem

# Each scale collapses streams above a traffic, into groups below a CPU load. A ladder's scales build on
# each other.
_LADDERS = (
    ((0.8, np.inf), (0.4, 2.5), (0.2, 2.0), (0.1, 1.5), (0.05, 1.5)),
    ((0.0, 0.1), (0.0, 0.3), (0.0, 0.7), (0.0, 1.4)),
)


def level_logits(model: GreedyCoarsener, level_weights: np.ndarray, coarsening: Coarsening) -> np.ndarray:
    """Positive inside the groups that collapsing to the model's level leaves, the strongest streams first."""
    problem = coarsening.candidates
    cpu, traffic, logits = problem.cpu, problem.traffic, model.logits(problem)
    sizes = [2 * cpu.sum() / problem.devices, 2 * cpu.max(), traffic.max() / 4]
    sizes += [traffic @ traffic / (traffic.sum() or 1), (len(cpu) / problem.devices / 20) ** 0.5]
    level = 4 * np.array([1, *np.log(np.clip(sizes, 0.1, 10))]) @ level_weights
    groups_a_device, cpu_share = np.exp(np.clip(level, -4, 4))
    fewest, limit = round(groups_a_device * problem.devices), cpu_share * max(1, cpu.sum() / problem.devices)
    coarse = replace(problem, traffic=traffic * np.exp(np.clip(logits - logits.mean(), -20, 20)))
    groups = np.arange(len(cpu))
    while True:
        lighter = np.minimum(coarse.cpu[coarse.senders], coarse.cpu[coarse.receivers])
        order = np.argsort(-coarse.traffic / (lighter + 1e-3), kind="stable")
        merged = collapse(coarse, order, groups=max(fewest, int(0.6 * len(coarse.cpu))), cpu_limit=limit)
        if merged.max() + 1 == len(merged):
            break
        coarse, groups = coarse.contract(merged), merged[groups]
    # Whatever the level, the group with most traffic joins a neighbour if their CPU load is lower.
    while len((coarse := problem.contract(groups)).traffic):
        ends = np.array([coarse.senders, coarse.receivers])
        links = np.array([np.bincount(end, coarse.traffic, len(coarse.cpu)) for end in ends])
        way, busiest = np.unravel_index(links.argmax(), links.shape)
        helpful = (ends[way] == busiest) & (coarse.cpu[ends].sum(axis=0) < links.max())
        if links.max() <= 1 or not helpful.any():
            break
        groups = collapse(coarse, np.array([np.where(helpful, coarse.traffic, -1).argmax()]))[groups]
    return np.where(groups[problem.senders] == groups[problem.receivers], 2.0, -4.0)


def imitation_scorer(weights: dict[str, np.ndarray]) -> Callable[[Coarsening], np.ndarray]:
    """The heavy-edge rule, with each stream's traffic weighted by the network's odds on the whole graph."""

    @lru_cache(1)
    def weighted(problem: Problem) -> Problem:
        odds = np.exp(np.clip(_imitation_logits(weights, problem) - 1.2, -20, 20))
        return replace(problem, traffic=odds * problem.traffic)

    def score(coarsening: Coarsening) -> np.ndarray:
        graph, pooled = coarsening.candidates, weighted(coarsening.levels[0])
        if coarsening.merges:
            pooled = pooled.contract(coarsening.lifted(np.arange(len(graph.cpu))))
        odds = np.pad(pooled.traffic, (0, len(graph.traffic) - len(pooled.traffic))) / (
            graph.traffic + 1e-300
        )
        return HeavyEdge()(coarsening, odds)

    return score


def _imitation_logits(weights: dict[str, np.ndarray], problem: Problem) -> np.ndarray:
    senders, receivers, n = problem.senders, problem.receivers, len(problem.cpu)

    def affine(name: str, values: np.ndarray) -> np.ndarray:
        return values @ weights[name] + weights[f"{name}_bias"]

    nodes, edges = _imitation_features(problem)
    nodes, edges = affine("nodes", nodes).clip(0), affine("edges", edges).clip(0)
    for layer in range(sum(name.startswith("sender") for name in weights)):
        ends = (nodes @ weights[f"sender{layer}"])[senders] + (nodes @ weights[f"receiver{layer}"])[receivers]
        messages = (affine(f"stream{layer}", edges) + ends).clip(0)
        edges = edges + messages @ weights[f"edge{layer}"]
        if f"node{layer}" in weights:
            update = affine(f"own{layer}", nodes)
            update += scatter_mean(messages, receivers, n) @ weights[f"inputs{layer}"]
            update += scatter_mean(messages, senders, n) @ weights[f"outputs{layer}"]
            nodes = nodes + update.clip(0) @ weights[f"node{layer}"]
    return affine("logit", edges)[:, 0]


def _imitation_features(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Loads, and the same loads after quick coarsenings at several scales."""
    cpu, senders, receivers, traffic = problem.cpu, problem.senders, problem.receivers, problem.traffic
    n, devices, fastest = len(cpu), problem.devices, problem.cpu_capacity.max()
    unit = max(cpu.sum() / devices, cpu.max() / fastest, 1e-3 * traffic.max()) or 1.0
    sent, received = np.bincount(senders, traffic, n), np.bincount(receivers, traffic, n)
    node_loads, edge_loads, joined = [cpu, sent, received], [traffic], []
    for ladder in _LADDERS:
        coarse, groups = problem, np.arange(n)
        for least, most in ladder:
            order = np.argsort(-coarse.traffic)[: np.count_nonzero(coarse.traffic >= least * unit)]
            merged = collapse(coarse, order, cpu_limit=most * unit)
            coarse, groups = coarse.contract(merged), merged[groups].astype(np.int64)
            source, target = groups[senders], groups[receivers]
            crossing = traffic * (source != target)
            for owner, load in ((groups, cpu), (source, crossing), (target, crossing)):
                node_loads.append(np.bincount(owner, load, n)[groups])
            pair = np.unique(
                np.minimum(source, target) * n + np.maximum(source, target), return_inverse=True
            )[1]
            edge_loads.append(np.where(source == target, unit, np.bincount(pair, crossing)[pair]))
            joined.append(source == target)

    def both_scales(loads: list[np.ndarray]) -> list[np.ndarray]:
        relative = np.minimum(np.array(loads) / unit, 30)
        return [np.log(relative + 3e-3) / 2 + 0.7, np.minimum(relative, 4) / 1.5 - 0.3]

    totals = [
        min(devices, 24) / 8,
        (np.clip(n / devices, 1, 150) / 25) ** 0.5,
        np.clip(traffic.sum() / (unit * devices), 0.1, 100) / 10,
        np.clip(cpu.sum() / (unit * devices), 0.1, 1),
        min(fastest, 4),
    ]
    degrees = [np.log1p(np.minimum(np.bincount(end, minlength=n), 30)) - 1 for end in (senders, receivers)]
    shares = [traffic / np.maximum(total, 1e-300) for total in (sent[senders], received[receivers])]
    nodes = np.vstack([*both_scales(node_loads), *degrees, np.outer(np.log(totals), np.ones(n))])
    edges = np.vstack([*both_scales(edge_loads), *shares, *joined])
    return nodes.T.astype(np.float32), edges.T.astype(np.float32)
