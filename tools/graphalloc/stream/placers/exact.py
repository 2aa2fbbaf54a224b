"""The placement problem as a mixed-integer program."""

import math

import numpy as np

from graphalloc.stream.placers.budget import Budget
from graphalloc.stream.placers.programs import Columns, Program
from graphalloc.stream.placers.repair import constrained_nodes, present_placement, repair
from graphalloc.stream.placers.rules import FREE, Rules
from graphalloc_core.coarsening.collapse import best_link, components
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.graph import Floats, Ints
from graphalloc_core.simulator.placer import Solution
from graphalloc_core.simulator.problem import Problem

MAX_VARIABLES = 200_000
# HiGHS looks for a placement better by at least this share, which is well above its own tolerances.
_IMPROVEMENT = 1e-6
_FAR_BETTER = 0.5


def check_size(problem: Problem) -> None:
    """Refuse a problem whose program HiGHS could not even start on in reasonable time."""
    k = problem.devices
    variables = k * (len(problem.cpu) + len(problem.traffic) * (k if problem.pairwise else 1))
    if variables > MAX_VARIABLES:
        raise InputError(
            f"method 'exact' would need {variables:,} variables, over its limit of {MAX_VARIABLES:,}. "
            "Use method 'auto', which also gives a bound."
        )


def solve_exactly(problem: Problem, rules: Rules, known: Solution, seconds: float, seed: int = 0) -> Solution:
    """Find the placement with the highest throughput, or prove `known` to be it, within `seconds`."""
    budget = Budget(seconds)
    while (floor := max(known.bound, 1.0)) < known.worst * (1 - _IMPROVEMENT):
        # In units of the known worst load, so that HiGHS's absolute tolerances are relative ones.
        placement, unit = known.placement, known.worst
        uncut = problem.traffic > unit * best_link(problem) * (1 + _IMPROVEMENT)
        groups = components(len(problem.cpu), problem.senders[uncut], problem.receivers[uncut])
        program, on = _formulate(problem.contract(groups), rules.contract(groups), unit, floor)
        outcome = program.solve(seconds - budget.elapsed, seed)
        if outcome.values is not None:
            found = outcome.values[on].argmax(axis=1)[groups].astype(np.int32)
            if rules.allow(problem, found) and problem.worst_loads(found)[0] < unit:
                placement = found
        worst = float(problem.worst_loads(placement)[0])
        if worst < _FAR_BETTER * unit:
            # The tolerances were too coarse for loads this much lower, so nothing is proven yet.
            known = Solution(placement, worst, known.bound)
            continue
        # What HiGHS proved is compared with the true load, since it may have misjudged its own placement.
        proven = unit if outcome.finished and outcome.values is None else outcome.bound * unit
        bound = worst if proven >= worst * (1 - _IMPROVEMENT) else proven - unit * _IMPROVEMENT
        return Solution(placement, worst, max(known.bound, bound))
    return known._replace(bound=known.worst) if floor > 1 else known


def least_moves(problem: Problem, rules: Rules, seconds: float) -> tuple[Ints | None, bool]:
    """Find an allowed placement with the fewest moves, whatever its loads; also say if HiGHS finished.

    Only the constrained nodes get variables. The others fill the slots that are left, staying where they can.
    """
    constrained = constrained_nodes(problem, rules)
    nodes, k = np.flatnonzero(constrained), problem.devices
    if not 0 < len(nodes) * k <= 5 * MAX_VARIABLES:
        return None, len(nodes) == 0
    at_home = constrained[rules.homes[:, 0]]
    staying = np.zeros((len(nodes), k))
    np.add.at(staying, (np.searchsorted(nodes, rules.homes[at_home, 0]), rules.homes[at_home, 1]), 1)
    others = np.bincount(rules.homes[~at_home, 1], minlength=k)

    program = Program()
    on = program.assignment(rules, nodes, k, cost=-staying)
    evicted = program.variables(k, high=others, cost=1.0)
    program.require((problem.sizes[nodes], on.T), (-1.0, evicted), high=problem.slots - others)
    outcome = program.solve(seconds)
    if outcome.values is None:
        return None, outcome.finished
    wished = present_placement(rules)
    wished[nodes] = outcome.values[on].argmax(axis=1)
    return repair(problem, rules, wished), outcome.finished


def _formulate(problem: Problem, rules: Rules, unit: float, floor: float) -> tuple[Program, Columns]:
    n, m, k = len(problem.cpu), len(problem.traffic), problem.devices

    def loads(demand: Floats, capacity: Floats) -> Floats:
        """[resource, node or stream]. Any load above 1 rules a choice out, so none need be huge."""
        return np.minimum(demand / (unit * capacity[:, None]), 2.0)

    program, link = Program(), problem.link_capacity
    on = program.assignment(rules, np.arange(n), k)
    worst = program.variables(1, low=floor / unit, high=1 - _IMPROVEMENT, cost=1.0)
    program.require(
        (problem.sizes, on.T), high=np.where(problem.slots < problem.sizes.sum(), problem.slots, math.inf)
    )
    if rules.max_moves < len(rules.homes):
        program.require((1.0, on[tuple(rules.homes.T)][None]), low=len(rules.homes) - rules.max_moves)

    source, target = on[problem.senders], on[problem.receivers]
    if problem.pairwise:
        # route[stream, a, b] is 1 for the devices of the stream's two ends, as its margins force.
        route = program.variables(m, k, k)
        for paths, end in ((route, source), (route.transpose(0, 2, 1), target)):
            program.require((1.0, paths.reshape(m * k, k)), (-1.0, end.ravel()), low=0.0, high=0.0)
        a, b = np.nonzero(~np.eye(k, dtype=bool))
        traffic = loads(problem.traffic, np.minimum(link[a], link[b]))
        program.require((traffic, route[:, a, b].T), (-1.0, worst.repeat(len(a))), high=0.0)
        inside = route.diagonal(axis1=1, axis2=2)
    else:
        # inside[stream, d] can be 1 only if both ends are on d, and then spares d's link in both directions.
        inside, traffic = program.variables(m, k, high=1.0), loads(problem.traffic, link)
        for end in (source, target):
            program.require((1.0, inside.ravel()), (-1.0, end.ravel()), high=0.0)
            program.require((traffic, end.T), (-traffic, inside.T), (-1.0, worst.repeat(k)), high=0.0)
    busy = [(loads(problem.cpu, problem.cpu_capacity), on.T)]
    if problem.transfer_cpu:
        # Each end pays for a stream, and both are paid back if it stays inside the device.
        price = loads(problem.transfer_cpu * problem.traffic, problem.cpu_capacity)
        busy += [(price, source.T), (price, target.T), (-2 * price, inside.T)]
    program.require(*busy, (-1.0, worst.repeat(k)), high=0.0)
    _break_symmetry(program, problem, rules, on)
    return program, on


def _break_symmetry(program: Program, problem: Problem, rules: Rules, on: Columns) -> None:
    """Among interchangeable devices, let the i-th heaviest node use only the first i."""
    named = {*rules.pins[rules.pins != FREE].tolist(), *rules.homes[:, 1].tolist()}
    kinds: dict[tuple[float, ...], list[int]] = {}
    for device in sorted(set(range(problem.devices)) - named):
        kind = problem.cpu_capacity[device], problem.link_capacity[device], problem.slots[device]
        kinds.setdefault(kind, []).append(device)
    heaviest = np.argsort(-problem.cpu, kind="stable")
    for devices in kinds.values():
        for rank, node in enumerate(heaviest[: len(devices) - 1]):
            program.require((1.0, on[node, devices[rank + 1 :]][None]), high=0.0)
