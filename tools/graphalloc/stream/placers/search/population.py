"""The placements that the anytime search is working on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphalloc.stream.placers.bounds.lower import lower_bound, simple_bound
from graphalloc.stream.placers.budget import Budget
from graphalloc.stream.placers.rules import SAME, Rules
from graphalloc.stream.placers.search.cycles import VCycles
from graphalloc_core.coarsening.metis import fastest_devices
from graphalloc_core.simulator.graph import Ints
from graphalloc_core.simulator.problem import Problem

_MOST_MEMBERS = 24
# Shares of the budget: the initial population is complete at the first, and one member is left at the second.
_INITIALISED, _NARROWED = 0.25, 0.9
# A member makes way after this many cycles in a row that each gain under a thousandth.
_PATIENCE, _PROGRESS = 8, 0.999
# Probabilities: that a cycle crosses the best placement with a member, that it crosses two members, that it
# looks at a few devices only, that it first swaps two unequal devices, and that a restart is from the best.
_CROSS_WITH_BEST, _CROSS, _FOCUS, _SWAP, _RESTART_FROM_BEST = 0.25, 0.3, 0.65, 0.2, 0.3
_FOCUS_FROM_DEVICES = 8


@dataclass
class _Member:
    worst: float
    placement: Ints
    failures: int = 0


class Population:
    """Many placements at first, so that unlike ones get a chance, and one at the end.

    A member that has stopped improving makes way for a new one, so a long search turns into restarts.
    Once the full rate is sustained, work ends as soon as the share `headroom` of the budget is used.
    """

    def __init__(
        self, problem: Problem, rules: Rules, first: Ints, budget: Budget, seed: int, headroom: float
    ) -> None:
        self.problem, self.rules, self.budget, self.headroom = problem, rules, budget, headroom
        self.best, self.worst = first, float(problem.worst_loads(first)[0])
        self.bound = simple_bound(problem, rules)
        self._rng = np.random.default_rng(seed)
        self._cycles = VCycles(problem, rules, budget, self._rng)
        self._cycles.to_beat = self.worst
        self._members: list[_Member] = []
        self._initial_size = 1
        # Everything on one device has no cuts for the coarsening to follow, so it can lead anywhere.
        self._origin = first if rules.bind(problem) else np.full_like(first, fastest_devices(problem)[0])
        self._unequal = bool(np.ptp(problem.cpu_capacity) or np.ptp(problem.link_capacity))

    def initialise(self, starts: Iterator[Ints]) -> None:
        """Take in the first placement, the other allowed `starts`, and then new placements."""
        if not self._finished(1.0):
            self._admit(self.best)
        while len(self._members) < _MOST_MEMBERS and not self._finished(_INITIALISED):
            if (start := next(starts, None)) is not None:
                self._admit(start)
            else:
                self._members.append(self._restart())
        self._initial_size = len(self._members)

    def evolve(self, until: float) -> None:
        """Replace members by their improvements until this share of the budget is used."""
        while not self._finished(until):
            left = min(1.0, max(0.0, (_NARROWED - self.budget.used) / (_NARROWED - _INITIALISED)))
            self._members.sort(key=lambda member: member.worst)
            del self._members[math.ceil(self._initial_size**left) :]
            chosen = self._draw_member()
            member = self._members[chosen]
            if member.failures >= _PATIENCE:
                self._members[chosen] = self._restart()
            elif member.worst * SAME > self.worst and self._happens(_CROSS_WITH_BEST):
                self._note(*self._cycles.improve(self.best, member.placement))
            else:
                self._advance(member)

    def prove(self, fraction: float) -> None:
        """Spend up to this fraction of the remaining budget on the bound, and try its hints."""
        if self.worst <= 1 or self._finished(1.0):
            return
        load, hints = lower_bound(
            self.problem, self.rules, self.best, self.budget.share(fraction), at_least=1.0
        )
        self.bound = max(self.bound, load)
        for placement, settled in hints:
            if not self._finished(1.0) and self.rules.allow(self.problem, placement):
                self._admit(self._cycles.reheat(placement, settled)[1])

    def _advance(self, member: _Member) -> None:
        counts_as_failure = False
        if self._unequal and self._happens(_SWAP):
            child = self._note(*self._cycles.improve(self._swapped(member.placement)))
        elif self.problem.devices >= _FOCUS_FROM_DEVICES and self._happens(_FOCUS):
            child = self._note(*self._cycles.focus(member.placement))
        else:
            partner = self._members[self._draw_member()].placement if self._happens(_CROSS) else None
            child, counts_as_failure = self._note(*self._cycles.improve(member.placement, partner)), True
        member.failures = 0 if child.worst < member.worst * _PROGRESS else member.failures + counts_as_failure
        if child.worst * SAME <= member.worst:
            member.worst, member.placement = child.worst, child.placement

    def _swapped(self, placement: Ints) -> Ints:
        """Exchange all that the most loaded device holds with a likely other's, if the rules allow it."""
        problem, loads = self.problem, self.problem.loads(placement)
        relative = np.array([loads.cpu, np.maximum(loads.sent, loads.received)])
        capacity = np.array([problem.cpu_capacity, problem.link_capacity])
        busiest, demand = int(relative.max(axis=0).argmax()), relative * capacity
        # What the busiest device hands over matters most, since the cycle can thin out what it gets back.
        handed, returned = demand[:, [busiest]] / capacity, demand / capacity[:, [busiest]]
        cost = (handed.max(axis=0) + 0.3 * returned.max(axis=0)) * self._rng.uniform(0.5, 1, problem.devices)
        cost[np.all(capacity == capacity[:, [busiest]], axis=0)] = np.inf
        devices, other = np.arange(problem.devices, dtype=np.int32), int(cost.argmin())
        devices[[busiest, other]] = other, busiest
        return devices[placement] if self.rules.allow(problem, devices[placement]) else placement

    def _admit(self, start: Ints) -> None:
        self._note(float(self.problem.worst_loads(start)[0]), start)
        self._members.append(self._note(*self._cycles.improve(start)))

    def _restart(self) -> _Member:
        from_best = self._initial_size > 1 and self._happens(_RESTART_FROM_BEST)
        return self._note(*self._cycles.reheat(self.best if from_best else self._origin))

    def _note(self, worst: float, placement: Ints) -> _Member:
        if worst < self.worst * SAME:
            self.worst, self.best = worst, placement
            self._cycles.to_beat = worst
        return _Member(worst, placement)

    def _draw_member(self) -> int:
        return int(self._rng.random() * len(self._members))

    def _happens(self, probability: float) -> bool:
        return self._rng.random() < probability

    def _finished(self, until: float) -> bool:
        used = self.budget.used
        sustained = self.worst * SAME <= 1 and used >= self.headroom
        return used >= until or sustained or self.worst * SAME <= self.bound
