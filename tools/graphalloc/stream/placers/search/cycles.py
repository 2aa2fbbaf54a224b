"""A V-cycle: coarsen around a placement, then anneal from the coarsest level to the finest.

A move on a coarse level carries a whole branch of the graph, which single moves could reach only through
far worse placements. Graphs differ in which settings suit them, so each cycle draws its own.
"""

import numpy as np
from numpy.typing import NDArray

from graphalloc.stream.placers.budget import Budget
from graphalloc.stream.placers.levels import Indices, Level, cluster, contract, finest_level
from graphalloc.stream.placers.rules import FREE, Rules
from graphalloc.stream.placers.search.moves import Limits, refine
from graphalloc_core.simulator.graph import Ints
from graphalloc_core.simulator.problem import Problem

# Ranges to draw from: the temperature of the coarsest level, how often loads are squared in the energy,
# and a group's greatest CPU load as a share of what the fastest device may hold.
_WARM, _HOT = (0.1, 1.5), (2.0, 12.0)
_WARM_SQUARINGS, _HOT_SQUARINGS, _FINAL_SQUARINGS = (3, 4), (2, 3), (4, 6)
_GROUP_SHARE = (0.2, 1.0)
_STEPS_A_NODE, _LEAST_STEPS = 8, 400
# How many devices a focused cycle frees, and the probability that it reheats them.
_FOCUS_DEVICES, _FOCUS_REHEATS = (2, 7), 0.15
# What a call from Python costs, in steps, apart from the work in it.
_CALL_STEPS = 150


class VCycles:
    """Improves placements of one problem. Each method takes an allowed placement and leaves it unchanged."""

    def __init__(self, problem: Problem, rules: Rules, budget: Budget, rng: np.random.Generator) -> None:
        self.problem, self.budget, self.rng = problem, budget, rng
        self.finest, self.limits = finest_level(problem, rules), Limits.of(problem, rules)
        # The lowest worst load so far, which its owner keeps up to date.
        self.to_beat = 1.0

    def improve(self, start: Ints, partner: Ints | None = None) -> tuple[float, Ints]:
        """Return the worst load and the placement that one cycle leads to.

        With a `partner`, coarsening keeps the cuts of both, so that the search can mix their parts.
        """
        labels = start if partner is None else start * np.int32(min(self.problem.devices, 2**14)) + partner
        return self._cycle(self.finest, start, labels, self.problem.devices, reheat=False)

    def reheat(self, start: Ints, hold: NDArray[np.bool_] | None = None) -> tuple[float, Ints]:
        """Run a cycle hot enough to make a new placement. Nodes marked in `hold` stay where they are."""
        level = self.finest
        if hold is not None:
            level = level._replace(pins=np.where(hold, start, level.pins))
        return self._cycle(level, start, start, self.problem.devices, reheat=True)

    def focus(self, start: Ints) -> tuple[float, Ints]:
        """Run a cycle on a few devices around the bottleneck; each of the rest becomes one pinned node."""
        chosen = self._around_bottleneck(start)
        free, (n, k) = chosen[start], (len(start), self.problem.devices)
        held = np.flatnonzero(np.bincount(start, minlength=k) * ~chosen)
        groups = np.where(free, len(held) + np.cumsum(free) - 1, np.searchsorted(held, start)).astype(
            np.uint32
        )
        placement = np.concatenate([held, start[free]]).astype(np.int32)
        level = contract(self.finest, groups, len(placement))
        level.pins[: len(held)] = held
        self.budget.spend(10 * _CALL_STEPS + n // 2 + len(self.finest.neighbours) // 4)
        worst, placement = self._cycle(
            level, placement, placement, int(chosen.sum()), self.rng.random() < _FOCUS_REHEATS
        )
        return worst, placement[groups]

    def _around_bottleneck(self, placement: Ints) -> NDArray[np.bool_]:
        """Mark the most loaded device, a lightly loaded one, and some that the first has traffic with."""
        problem, k, loads = self.problem, self.problem.devices, self.problem.loads(placement)
        worst = np.maximum(loads.cpu, np.maximum(loads.sent, loads.received))
        centre = int(worst.argmax())
        source, target = placement[problem.senders], placement[problem.receivers]
        touching = np.flatnonzero((source == centre) != (target == centre))
        traffic = np.bincount(source[touching] + target[touching] - centre, problem.traffic[touching], k)
        # Sorting by weight over an exponential variate draws without replacement.
        priority = (traffic + 0.1 * (traffic.sum() or 1.0) / k) / self.rng.exponential(size=k)
        priority[[centre, int((worst * self.rng.uniform(0.7, 1, k)).argmin())]] = np.inf
        chosen = np.zeros(k, dtype=bool)
        chosen[np.argsort(-priority)[: self._pick(*_FOCUS_DEVICES)]] = True
        return chosen

    def _cycle(
        self, finest: Level, start: Ints, labels: Ints, devices: int, reheat: bool
    ) -> tuple[float, Ints]:
        levels, groupings, placement = self._coarsen(finest, start, labels)
        n, counts = len(start), np.array([len(level.cpu) for level in levels])
        sizes = np.maximum(counts, [len(level.neighbours) // 8 for level in levels])
        # Coarse levels get more steps a node, since their moves decide the most.
        steps = np.maximum(_STEPS_A_NODE * np.sqrt(sizes * sizes[0]), _LEAST_STEPS)
        polish = max(_STEPS_A_NODE * sizes[0] / 2, _LEAST_STEPS)
        steps *= min(1.0, 0.9 * self.budget.steps_left / (steps.sum() + polish))
        # Every node adds disorder, so finer levels must be colder.
        heat = self._between(*_HOT if reheat else _WARM)
        temperatures = (heat * devices / np.maximum([2 * n, *counts], devices)).tolist()
        squarings = self._pick(*_HOT_SQUARINGS if reheat else _WARM_SQUARINGS)
        for depth in reversed(range(len(levels))):
            if self.budget.used < 1:
                self._refine(
                    levels[depth],
                    placement,
                    steps[depth],
                    temperatures[depth + 1],
                    temperatures[depth],
                    squarings,
                )
            if depth:
                placement = placement[groupings[depth - 1]]
        hot, squarings = temperatures[0], self._pick(*_FINAL_SQUARINGS)
        worst = self._refine(finest, placement, polish, hot, hot / 50, squarings, keep_best=True)
        return worst, placement

    def _coarsen(self, finest: Level, start: Ints, labels: Ints) -> tuple[list[Level], list[Indices], Ints]:
        levels, placement = [finest], start.copy()
        groupings: list[Indices] = []
        # Where the network is the limit, a good placement has a few devices far above the mean CPU load.
        device_cpu = (self.to_beat or 1.0) * self.problem.cpu_capacity.max()
        heaviest, ceiling = 0.0, device_cpu * self._between(*_GROUP_SHARE)
        thrift, noise = self.rng.uniform(0.5, 0.95), self.rng.uniform(0.1, 0.6)
        total = finest.cpu[finest.pins == FREE].sum() or ceiling
        while self.budget.used < 1:
            level, n = levels[-1], len(placement)
            heaviest = min(ceiling, max(1.5 * heaviest, 4 * total / n, 1e-4 * ceiling))
            groups, count = cluster(level, labels, heaviest, thrift, noise, self._seed())
            self.budget.spend(_CALL_STEPS + n // 2 + len(level.neighbours) // 4)
            if count <= 0.9 * n:
                levels.append(contract(level, groups, count))
                groupings.append(groups)
                member = np.empty(count, dtype=np.intp)
                member[groups] = np.arange(n)
                labels, placement = labels[member], placement[member]
            elif heaviest == ceiling:
                break
        return levels, groupings, placement

    def _refine(
        self,
        level: Level,
        placement: Ints,
        steps: float,
        hot: float,
        cold: float,
        squarings: int,
        keep_best: bool = False,
    ) -> float:
        steps = int(min(steps, self.budget.steps_left))
        self.budget.spend(steps + _CALL_STEPS + len(self.limits.per_unit) // 8)
        return refine(level, self.limits, placement, steps, hot, cold, squarings, keep_best, self._seed())

    def _between(self, low: float, high: float) -> float:
        """Draw a number whose logarithm is uniform."""
        return low * (high / low) ** self.rng.random()

    def _pick(self, low: int, high: int) -> int:
        return low + int(self.rng.random() * (high - low + 1))

    def _seed(self) -> int:
        return self._pick(0, 2**31 - 1)
