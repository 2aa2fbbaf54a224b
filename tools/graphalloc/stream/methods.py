"""The registry of placers by name."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from graphalloc.stream.learning.coarsener import Coarsener
from graphalloc.stream.learning.models import load_coarsener
from graphalloc.stream.placers.anytime import solve, start_clock
from graphalloc.stream.placers.constrained import constrain
from graphalloc.stream.placers.rules import Rules
from graphalloc_core.coarsening.greedy import GreedyCoarsener
from graphalloc_core.coarsening.metis import metis, metis_oracle, metis_swept
from graphalloc_core.coarsening.packing import pack
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.cluster import is_number, is_whole
from graphalloc_core.simulator.placer import Placer, run_checked
from graphalloc_core.simulator.problem import Problem


def _round_robin(problem: Problem, seed: int) -> np.ndarray:
    return np.arange(len(problem.cpu)) % problem.devices


def _even_tasks(problem: Problem, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(_round_robin(problem, seed))


def _coarsened(problem: Problem, seed: int, model: Any = None, **options: Any) -> np.ndarray:
    return Coarsener("shipped" if model is None else _weights(model), **options)(problem, seed)


def _coarsened_once(problem: Problem, seed: int, model: Any = None) -> np.ndarray:
    if model is None:
        raise InputError(
            "method 'coarsen-once+metis' is the paper's, and has no shipped model. "
            "Give a model from train_coarsener, or use 'coarsen+metis'."
        )
    return GreedyCoarsener(_weights(model))(problem, seed)


def _weights(model: Any) -> dict[str, np.ndarray]:
    return model if isinstance(model, dict) else load_coarsener(model)


def _neural(name: str, problem: Problem, seed: int, model: Any = None) -> np.ndarray:
    from graphalloc.stream.learning.baselines.placer import place_baseline  # Loads torch.

    return place_baseline(name, problem, model)


_COARSENERS = {
    "coarsen+metis": _coarsened,
    "coarsen+metis-oracle": partial(_coarsened, partitioner=metis_oracle),
    "coarsen+pack": partial(_coarsened, partitioner=pack),
    "coarsen-only": partial(_coarsened, calls=1, partitioner=None),
    "coarsen-once+metis": _coarsened_once,
}
_NEURAL = ("graph-enc-dec", "gdp", "hierarchical", "coarsen+graph-enc-dec")
_TAKE_A_MODEL = (*_COARSENERS, *_NEURAL)

_WITHOUT_BUDGET: dict[str, Any] = {
    "metis": metis,
    "metis-oracle": metis_oracle,
    "metis-swept": metis_swept,
    **_COARSENERS,
    "heavy-edge+metis": Coarsener("heavy-edge"),
    "random+metis": Coarsener("random"),
    **{name: partial(_neural, name) for name in _NEURAL},
    "round-robin": _round_robin,
    "even-tasks": _even_tasks,
}
ANYTIME = ("auto", "search", "exact")
METHODS = (*ANYTIME, *_WITHOUT_BUDGET)


@dataclass(frozen=True)
class Method:
    """A built-in method with its own budget or model.

    It is a placer, so one's own placer may call it: `Method("metis")(problem, seed)`. Called with
    `start`, another placer, a search improves that placer's result as well as METIS's, on its own clock.

    Attributes:
        name: One of `METHODS`.
        time_limit: Seconds for a search, as for `place`.
        steps: Steps for a search, as for `place`.
        model: For a learned method, a file of weights in place of the shipped ones. A coarsening method
            takes the weights themselves too.
    """

    name: str
    _: KW_ONLY
    time_limit: float | None = None
    steps: int | None = None
    model: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name not in METHODS:
            raise InputError(
                f"method {self.name!r} is unknown. Use one of: {', '.join(METHODS)}; "
                "or a function (problem, seed) that returns the device of each node."
            )
        check_budget(self.time_limit, self.steps)
        if self.model is not None and self.name not in _TAKE_A_MODEL:
            raise _takes_no_model(self.name)

    def __call__(self, problem: Problem, seed: int = 0, *, start: Placer | None = None) -> np.ndarray:
        if self.name in ANYTIME:
            given, exact = constrain(problem, [], Rules.none(problem)), self.name == "exact"
            budget = start_clock(self.time_limit, self.steps, exact=exact)
            hints = [given.nearest(run_checked(start, "start", problem, seed))] if start else []
            return solve(given, budget, seed, exact=exact, hints=hints).placement
        if start is not None:
            raise InputError(f"method {self.name!r} takes no start. Use one of: {', '.join(ANYTIME)}.")
        placer = _WITHOUT_BUDGET[self.name]
        return placer(problem, seed) if self.model is None else placer(problem, seed, model=self.model)


def resolve(
    method: str | Placer, time_limit: float | None = None, steps: int | None = None, model: Any = None
) -> tuple[str, Placer]:
    """Return a method's name and its placer. A `Method`'s own budget and model come before these."""
    if callable(method) and not isinstance(method, Method):
        name = getattr(getattr(method, "func", method), "__name__", type(method).__name__)
        if model is not None:
            raise _takes_no_model(name)
        return name, method
    named = method if isinstance(method, Method) else Method(method)
    if not (named.time_limit or named.steps):
        named = replace(named, time_limit=time_limit, steps=steps)
    return named.name, replace(named, model=model) if named.model is None else named


def check_budget(time_limit: Any, steps: Any) -> None:
    """Refuse a time limit or a number of steps that is neither None nor usable."""
    if time_limit is not None and not (is_number(time_limit) and 0 < time_limit < math.inf):
        raise InputError(f"time_limit is {time_limit!r}. Use a finite number of seconds above 0.")
    if steps is not None and not (is_whole(steps) and 0 < steps < 2**62):
        raise InputError(f"steps is {steps!r}. Use a whole number above 0.")


def _takes_no_model(name: str) -> InputError:
    return InputError(
        f"method {name!r} takes no model. Leave it out, or use one of: {', '.join(_TAKE_A_MODEL)}."
    )
