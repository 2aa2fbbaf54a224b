"""From a user's constraints to the placers' rules, or to the few constraints that contradict each other."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphalloc.stream.constraints import Constraints, operator_index
from graphalloc.stream.placers.repair import present_placement, repair
from graphalloc.stream.placers.rules import FREE, Rules
from graphalloc_core.coarsening.collapse import components
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.cluster import Cluster
from graphalloc_core.simulator.graph import Ints, StreamGraph
from graphalloc_core.simulator.problem import Problem
from graphalloc_core.wording import listed

MAX_APART_PAIRS = 2_000_000
# For HiGHS to decide what the greedy placer cannot, and again to narrow a conflict down.
_SECONDS = 10.0


class Unsatisfiable(InputError):
    """No placement on this cluster keeps the constraints, or none could be found."""


class Clause(NamedTuple):
    """One constraint: its kind ("pinned", "together" or "apart"), operators, words, and a pin's device."""

    kind: str
    operators: tuple[int, ...]
    text: str
    device: int = FREE


@dataclass(frozen=True, eq=False)
class Constrained:
    """A problem with each `together` group as one node, its rules, and a placement that they allow."""

    groups: NDArray[np.int64]
    problem: Problem
    rules: Rules
    allowed: Ints

    def nearest(self, wished: Ints) -> Ints:
        """Return an allowed placement, as near to the wished one as repair can make it."""
        repaired = repair(self.problem, self.rules, wished)
        return self.allowed if repaired is None else repaired


def clauses_of(graph: StreamGraph, cluster: Cluster, constraints: Constraints) -> list[Clause]:
    """Look up the operators and devices that the constraints name."""
    clauses = []
    for operator, given in constraints.pinned.items():
        node = operator_index(graph, operator, "pinned")
        device = cluster.index(given, f"pinned[{operator!r}]")
        clauses.append(
            Clause("pinned", (node,), f"{operator!r} is pinned to {cluster.label(device)}", device)
        )
    for kind, groups in (("together", constraints.together), ("apart", constraints.apart)):
        for i, group in enumerate(groups):
            operators = tuple(operator_index(graph, operator, f"{kind}[{i}]") for operator in group)
            if len(operators) > 1:
                clauses.append(
                    Clause(kind, operators, f"{listed([repr(each) for each in group])} are kept {kind}")
                )
    pairs = sum(len(c.operators) * (len(c.operators) - 1) // 2 for c in clauses if c.kind == "apart")
    if pairs > MAX_APART_PAIRS:
        raise InputError(f"apart: {pairs:,} pairs, over the limit of {MAX_APART_PAIRS:,}. Shorten the lists.")
    return clauses


def constrain(problem: Problem, clauses: list[Clause], running: Rules) -> Constrained:
    """Apply the clauses, and the homes and move limit of `running`, or raise an error naming a conflict."""
    if (slots := int(problem.slots.sum())) < (operators := int(problem.sizes.sum())):
        raise Unsatisfiable(
            f"the cluster has {slots:,} slots for {operators:,} operators. Add slots or devices."
        )
    outcome = _attempt(problem, clauses, running, _SECONDS)
    if isinstance(outcome, Constrained):
        return outcome
    if outcome is None:
        raise Unsatisfiable(
            "no placement that keeps all constraints was found, though none was ruled out. "
            "Add slots or devices, or drop some constraints."
        )
    deadline = time.perf_counter() + _SECONDS

    def conflicts(some: list[Clause]) -> bool:
        left = deadline - time.perf_counter()
        return left > 0 and isinstance(_attempt(problem, some, running, left), str)

    culprits = [] if conflicts([]) else _narrow([], clauses, conflicts)
    cause = _attempt(problem, culprits, running, _SECONDS)
    named = f"these constraints conflict: {listed([c.text for c in culprits], '; ')}. " if culprits else ""
    raise Unsatisfiable(named + (cause if isinstance(cause, str) else outcome))


def _narrow(
    kept: list[Clause], doubtful: list[Clause], conflicts: Callable[[list[Clause]], bool]
) -> list[Clause]:
    """Return a part of `doubtful`, with no clause to spare, that still conflicts along with `kept`."""
    if len(doubtful) <= 1:
        return doubtful
    first, second = doubtful[: len(doubtful) // 2], doubtful[len(doubtful) // 2 :]
    if conflicts(kept + first):
        return _narrow(kept, first, conflicts)
    second = _narrow(kept + first, second, conflicts)
    return second if conflicts(kept + second) else _narrow(kept + second, first, conflicts) + second


def _attempt(
    problem: Problem, clauses: list[Clause], running: Rules, seconds: float
) -> Constrained | str | None:
    """Return the constrained problem, or why it has no placement, or None if that is undecided."""
    links = [(c.operators[0], other) for c in clauses if c.kind == "together" for other in c.operators[1:]]
    groups = np.arange(len(problem.cpu))
    if links:
        groups = components(len(groups), *np.array(links).T)
        problem, running = problem.contract(groups), running.contract(groups)
    pins, apart = running.pins.copy(), [running.apart]
    for clause in clauses:
        nodes = groups[list(clause.operators)]
        if clause.kind == "pinned":
            if pins[nodes[0]] not in (FREE, clause.device):
                return "They put one operator on two devices. Drop one of them."
            pins[nodes[0]] = clause.device
        elif clause.kind == "apart":
            if len(set(nodes.tolist())) < len(nodes):
                return "They keep an operator apart from one that it shares a device with. Drop one of them."
            if len(nodes) > problem.devices:
                return f"That takes {len(nodes)} devices, and {problem.devices} can be used. Add devices."
            apart.append(nodes[np.column_stack(np.triu_indices(len(nodes), 1))])
    rules = replace(running, pins=pins, apart=np.unique(np.concatenate(apart), axis=0))
    pinned, (a, b) = pins != FREE, pins[rules.apart.T]
    if np.any((a == b) & (a != FREE)):
        return "They pin operators that must be apart to one device. Drop one of them."
    taken = np.bincount(pins[pinned], problem.sizes[pinned], problem.devices)
    if np.any(taken > problem.slots) or problem.sizes.max() > problem.slots.max():
        return "They put more operators on one device than it has slots. Add slots, or drop one of them."

    allowed: Ints | None = np.zeros(len(pins), dtype=np.int32)
    finished = True
    if rules.bind(problem) or len(rules.homes):
        allowed = repair(problem, rules, present_placement(rules))
    if allowed is None:
        from graphalloc.stream.placers.exact import least_moves

        allowed, finished = least_moves(problem, rules, seconds)
    if allowed is not None:
        return Constrained(groups, problem, rules, allowed)
    if not finished:
        return None
    if rules.max_moves < len(rules.homes):
        return "The slots and constraints force more moves than max_moves allows. Raise max_moves."
    return (
        f"No placement on {problem.devices} devices and their slots keeps them all. Drop one, or add devices."
    )
