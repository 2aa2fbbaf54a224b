"""The anytime solver: search, bound, and search on until the two meet or the budget ends."""

import math
from collections.abc import Iterable

import numpy as np

from graphalloc.stream.placers.bounds.lower import simple_bound
from graphalloc.stream.placers.budget import Budget
from graphalloc.stream.placers.rules import Rules
from graphalloc.stream.placers.search.population import Population
from graphalloc_core.simulator.graph import Ints
from graphalloc_core.simulator.placer import Solution
from graphalloc_core.simulator.problem import Problem

# How many placements are simply all scored, without rules and with them.
_ENUMERATED, _ENUMERATED_WITH_RULES = 20_000, 2_500
# Shares of the budget: what passes before the bound is computed, and before a sustained rate ends the search.
_BOUND_AFTER, _HEADROOM = 0.35, 0.1
# By this many steps for each node and stream a search is often optimal already, and worth an early proof.
_MATURE_STEPS = 1000


def search(
    problem: Problem,
    rules: Rules,
    starts: Iterable[Ints],
    budget: Budget,
    *,
    seed: int = 0,
    headroom: bool = True,
    prove: bool = True,
) -> Solution:
    """Improve allowed `starts`, of which at least the first is drawn, and return the best placement met.

    The search ends early at a proven optimum or when the full rate is sustained, in which case it first
    looks briefly for `headroom`. Without `prove`, no time goes into a tight bound.
    """
    remaining = iter(starts)
    first = next(remaining)
    few = min(_ENUMERATED_WITH_RULES if rules.bind(problem) else _ENUMERATED, 1 + budget.steps_left)
    if len(first) * math.log(problem.devices) <= math.log(few):
        return _enumerate(problem, rules, first, budget)

    if budget.used >= 1:
        worst = float(problem.worst_loads(first)[0])
        return Solution(first, worst, min(worst, simple_bound(problem, rules)))

    population = Population(problem, rules, first, budget, seed, _HEADROOM if headroom else 0.0)
    population.initialise(remaining)
    if prove:
        mature = _MATURE_STEPS * (len(first) + len(problem.traffic)) / (1 + budget.spent + budget.steps_left)
        if mature < _BOUND_AFTER / 2:
            population.evolve(until=mature)
            population.prove(0.05)
        population.evolve(until=_BOUND_AFTER)
        population.prove(0.25)
    population.evolve(until=1.0)
    return Solution(population.best, population.worst, min(population.bound, population.worst))


def _enumerate(problem: Problem, rules: Rules, first: Ints, budget: Budget) -> Solution:
    """Score every placement of a tiny problem, each a number in base `devices`. `first` wins a tie."""
    n, k = len(first), problem.devices
    digits = np.arange(k**n)[:, None] // k ** np.arange(n) % k
    placements = np.vstack([first, digits]).astype(np.int32)
    worst = problem.worst_loads(placements)
    budget.spend(len(placements))
    best = next(i for i in np.argsort(worst, kind="stable") if rules.allow(problem, placements[i]))
    return Solution(placements[best].copy(), float(worst[best]), float(worst[best]))
