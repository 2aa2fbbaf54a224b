"""A coarsener as a placer: passes of coarsening, each followed by a partitioner."""

from __future__ import annotations

import math
import os
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from graphalloc.stream.learning.heavy_edge import HeavyEdge, at_random
from graphalloc.stream.learning.models import Scorer, Weights, load_coarsener, scorer_of, shipped_weights
from graphalloc_core.coarsening.greedy import coarsen_only
from graphalloc_core.coarsening.metis import metis
from graphalloc_core.coarsening.multilevel import MOST_ROUNDS, Coarsening, Finish
from graphalloc_core.coarsening.packing import pack
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.cluster import is_number, is_whole
from graphalloc_core.simulator.graph import Ints
from graphalloc_core.simulator.placer import Placer, run_checked
from graphalloc_core.simulator.problem import Problem

if TYPE_CHECKING:
    from graphalloc_core.coarsening.modules import StreamNetwork

# These figures were chosen on validation graphs.
_THRESHOLD_FOR_PACKING, _THRESHOLD_FOR_REFINED_PACKING = 2.0, 1.0
# A later pass repeats the best one's rounds until at most this many groups are left for each device.
_FORK_GROUPS = 10
_OFFSETS, _NOISE = (-1.5, 0.5), 0.6


_CONTROLS: dict[str, tuple[Scorer, int]] = {
    "heavy-edge": (HeavyEdge(), MOST_ROUNDS),
    "random": (at_random, MOST_ROUNDS),
    "none": (lambda coarsening: np.full(len(coarsening.candidates.traffic), -np.inf), 1),
}


@dataclass(frozen=True, eq=False)
class Coarsener:
    """A placer: the best of several passes, each a coarsening and one call of the partitioner.

    The first pass is greedy. Each later one takes up the best so far at one of its levels and goes on with
    noise. With the defaults this is the method "coarsen+metis".

    Attributes:
        ranking: What scores the streams: "shipped", the weights from either trainer, or a file of them.
            The controls are "heavy-edge" or a `HeavyEdge`, "random", and "none" for no coarsening.
        calls: The most passes. A single pass needs no call of the simulator, and more need a few each.
        partitioner: Places the groups. With None, coarsening goes on until each device has one group.
        network: The `network` that the weights were trained with, if it was your own.
        threshold: The logit above which a stream collapses. By default 0, or 2 for a multilevel model
            before `pack`, which places many small groups better than a few large ones, or 1 if it refines.
        refine: Whether a pass then splits its groups again, level by level, and lets them change device as
            they do in `pack`. That needs no simulator either. By default only if there are several passes.
    """

    ranking: str | os.PathLike[str] | Weights | HeavyEdge = "shipped"
    _: KW_ONLY
    calls: int = 3
    partitioner: Placer | None = metis
    network: StreamNetwork | None = None
    threshold: float | None = None
    refine: bool | None = None

    def __post_init__(self) -> None:
        if not is_whole(self.calls) or self.calls < 1:
            raise InputError(f"calls is {self.calls!r}. Give a whole number, 1 or more.")
        if not (self.partitioner is None or callable(self.partitioner)):
            raise InputError(f"partitioner is {self.partitioner!r}. Give a placer, such as Method('metis').")
        if not (self.threshold is None or (is_number(self.threshold) and math.isfinite(self.threshold))):
            raise InputError(f"threshold is {self.threshold!r}. Give a finite number.")
        if not isinstance(self.refine, bool | None):
            raise InputError(f"refine is {self.refine!r}. Give True or False.")
        named = isinstance(self.ranking, str) and self.ranking in ("shipped", *_CONTROLS)
        if isinstance(self.ranking, str | os.PathLike) and not named and os.path.splitext(self.ranking)[1]:
            object.__setattr__(self, "ranking", load_coarsener(self.ranking, network=self.network))
        elif not named and not isinstance(self.ranking, dict | HeavyEdge):
            raise InputError(
                f"ranking is {self.ranking!r:.60}. Give a run's weights, a .safetensors file of them, a "
                f"HeavyEdge, or one of: shipped, {', '.join(_CONTROLS)}."
            )
        if self.network is not None and not isinstance(self.ranking, dict):
            raise InputError("network is given without weights. Give those of its run as the first argument.")

    def __call__(self, problem: Problem, seed: int = 0) -> Ints:
        # No placement eases a thread, so reaching its load is as good as sustaining the full rate.
        rng, enough = np.random.default_rng(seed), max(1.0, problem.thread_load)
        problem = replace(problem, thread_load=0.0)
        best_pass = self._coarsened(Coarsening(problem, self._model[1]))
        best = self._placed(best_pass, seed)
        lowest = problem.worst_loads(best)[0] if self.calls > 1 else 0.0
        for _ in range(1, self.calls):
            if lowest <= enough:
                break
            other = self._coarsened(best_pass.fork(_fork_level(best_pass, rng)), rng)
            found = self._placed(other, int(rng.integers(2**31)))
            if (worst := problem.worst_loads(found)[0]) < lowest:
                lowest, best, best_pass = worst, found, other
        return best

    def groups(self, problem: Problem) -> Ints:
        """Coarsen a graph by the first, greedy pass.

        Args:
            problem: The graph and its cluster.

        Returns:
            Each operator's group, numbered from 0.
        """
        coarsening = self._coarsened(Coarsening(problem, self._model[1]))
        return coarsening.lifted(np.arange(len(coarsening.candidates.cpu), dtype=np.int32))

    @property
    def _refines(self) -> bool:
        return self.calls > 1 if self.refine is None else self.refine

    @cached_property
    def _model(self) -> tuple[Scorer, int]:
        if isinstance(self.ranking, HeavyEdge):
            return self.ranking, MOST_ROUNDS
        if isinstance(self.ranking, dict):
            return scorer_of(self.ranking, self.network)
        return scorer_of(shipped_weights()) if self.ranking == "shipped" else _CONTROLS[str(self.ranking)]

    def _coarsened(self, coarsening: Coarsening, rng: np.random.Generator | None = None) -> Coarsening:
        (score, rounds), packed = self._model, self.partitioner is pack
        learned = isinstance(self.ranking, dict) or self.ranking == "shipped"
        for_packing = _THRESHOLD_FOR_REFINED_PACKING if self._refines else _THRESHOLD_FOR_PACKING
        default = for_packing if packed and learned and rounds > 1 else 0.0
        offset = -(default if self.threshold is None else self.threshold)
        finish: Finish = (
            "never" if packed or rounds == 1 else "if few are left" if self.partitioner else "always"
        )
        if rng:
            offset, noise = offset + rng.uniform(*_OFFSETS), rng.uniform(0, _NOISE)
        while not coarsening.done:
            logits = score(coarsening) + offset
            coarsening.advance(logits + rng.logistic(0, noise, len(logits)) if rng else logits, finish)
        return coarsening

    def _placed(self, coarsening: Coarsening, seed: int) -> Ints:
        coarse = coarsening.levels[-1]
        if self.partitioner is None:  # Groups are left over after a single round, or where none are joined.
            placement = coarsen_only(coarse, coarse.traffic)
        else:
            placement = run_checked(self.partitioner, "partitioner", coarse, seed)
        if not self._refines:
            return coarsening.lifted(placement)
        refined = _refined(coarsening, placement)
        # Refining lowers a sum over all loads, which now and then raises the highest.
        worse = self.calls > 1 and coarsening.levels[0].worst_loads(refined) > coarse.worst_loads(placement)
        return coarsening.lifted(placement) if worse else refined


def _fork_level(coarsening: Coarsening, rng: np.random.Generator) -> int:
    last = max(0, len(coarsening.levels) - 2)
    too_fine = sum(len(level.cpu) > _FORK_GROUPS * level.devices for level in coarsening.levels)
    return int(rng.integers(min(too_fine, last), max(min(too_fine, last), last - 3) + 1))


def _refined(coarsening: Coarsening, placement: Ints) -> Ints:
    """Undo the rounds, and let the groups choose their devices again whenever their number has doubled."""
    chosen = 0
    for level in reversed(range(len(coarsening.levels))):
        if len(placement) >= 2 * chosen or not level:
            placement, chosen = pack(coarsening.levels[level], start=placement), len(placement)
        if level:
            placement = placement[coarsening.merges[level - 1]]
    return placement
