"""The methods "auto" and "exact": they take a budget, search under the constraints, and prove a bound."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from graphalloc.stream.placers.bounds.lower import lower_bound
from graphalloc.stream.placers.bounds.overhead import overhead_bound
from graphalloc.stream.placers.budget import Budget
from graphalloc.stream.placers.constrained import Constrained
from graphalloc.stream.placers.levels import finest_level
from graphalloc.stream.placers.rules import ANY_NUMBER, Rules
from graphalloc.stream.placers.search.replacing import search_nearby, undo_idle_moves
from graphalloc.stream.placers.search.solver import search
from graphalloc_core.coarsening.metis import metis
from graphalloc_core.simulator.cluster import Cluster
from graphalloc_core.simulator.graph import Ints, StreamGraph
from graphalloc_core.simulator.placer import Solution
from graphalloc_core.simulator.problem import Problem

# What METIS costs in search steps for each node and stream.
_METIS_STEPS = 16
_EXACT_START_STEPS = 10_000_000
_DEFAULT_SECONDS, _DEFAULT_EXACT_SECONDS = 1.0, 60.0


def start_clock(time_limit: float | None, steps: int | None, *, exact: bool = False) -> Budget:
    """Start a search's budget once compiled code is loaded, so that a time limit is spent on searching."""
    load_compiled_code()
    default = _DEFAULT_EXACT_SECONDS if exact else math.inf if steps else _DEFAULT_SECONDS
    return Budget(float(time_limit or default), steps or math.inf)


def solve(
    given: Constrained,
    budget: Budget,
    seed: int,
    *,
    exact: bool = False,
    running: bool = False,
    hints: Sequence[Ints] = (),
    headroom: bool = True,
) -> Solution:
    """Place a new job, starting from METIS and the allowed `hints`, or a `running` one with few moves.

    With `exact`, the search's result goes to HiGHS, to prove or beat. `headroom` is as for `search`.
    """
    # No placement eases a thread. In units of its load, reaching it is sustaining the full rate.
    thread, rules = given.problem.thread_load, given.rules
    unit = max(1.0, thread)
    problem = replace(
        given.problem, cpu=given.problem.cpu / unit, traffic=given.problem.traffic / unit, thread_load=0.0
    )
    given = replace(given, problem=problem)
    if exact:
        from graphalloc.stream.placers.exact import check_size, solve_exactly

        check_size(problem)
        steps = _EXACT_START_STEPS if math.isinf(budget.steps) else budget.steps
        known = solve(given, Budget(budget.seconds / 2, steps), seed, running=running, hints=hints)
        found = solve_exactly(problem, rules, known, budget.seconds - budget.elapsed, seed)
        if running:
            found = undo_idle_moves(problem, rules, found, given.allowed, Budget())
    elif running:
        fresh = _starts(replace(given, rules=replace(rules, max_moves=ANY_NUMBER)), hints, budget, seed)
        found = search_nearby(problem, rules, given.allowed, fresh, budget, seed)
    else:
        found = search(
            problem, rules, _starts(given, hints, budget, seed), budget, seed=seed, headroom=headroom
        )
    return Solution(found.placement, max(found.worst * unit, thread), max(found.bound * unit, thread))


def _starts(given: Constrained, hints: Sequence[Ints], budget: Budget, seed: int) -> Iterator[Ints]:
    """Yield allowed placements. METIS's comes whatever the budget, so the search is never below it."""
    problem = given.problem
    budget.spend(_METIS_STEPS * (len(problem.cpu) + len(problem.traffic)))
    starts = [*hints, given.nearest(metis(problem, seed))]
    # The best goes first, since a short search may never get to the others.
    yield from sorted(starts, key=lambda start: problem.worst_loads(start)[0])


@cache
def load_compiled_code() -> None:
    """Run every compiled function of the search once."""
    # A ladder, too large to enumerate and with traffic enough that only the full bound can do anything.
    n = 24
    senders, ones = np.tile(np.arange(n - 2, dtype=np.int32), 2), np.ones(2 * (n - 2))
    receivers = senders + np.repeat(np.array([1, 2], dtype=np.int32), n - 2)
    graph = StreamGraph(
        tuple(map(str, range(n))), np.linspace(1e6, 3e6, n), senders, receivers, ones / 2, 3e6 * ones, 1000
    )
    ladder = Problem.of(graph, Cluster(3))
    rules = Rules.none(ladder)
    search(ladder, rules, [metis(ladder)], Budget(steps=3000))
    lower_bound(ladder, rules, np.arange(n, dtype=np.int32) % 3, Budget(steps=5000))
    overhead_bound(ladder, finest_level(ladder, rules), 1.0, Budget(steps=1))
