"""Trained coarseners of every design: in files, and as scorers of streams."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphalloc.stream.learning.earlier_designs import imitation_scorer, level_logits
from graphalloc.stream.learning.multilevel_scorer import multilevel_scorer
from graphalloc_core.coarsening.checkpoints import read_arrays, write_arrays
from graphalloc_core.coarsening.generator import generate_graph
from graphalloc_core.coarsening.greedy import GreedyCoarsener
from graphalloc_core.coarsening.multilevel import MOST_ROUNDS, Coarsening
from graphalloc_core.errors import InputError
from graphalloc_core.io.files import PathLike
from graphalloc_core.simulator.cluster import Cluster
from graphalloc_core.simulator.problem import Problem

if TYPE_CHECKING:
    from graphalloc_core.coarsening.modules import StreamNetwork

Weights = dict[str, np.ndarray]
# Gives a logit to each of a pass's candidates.
Scorer = Callable[[Coarsening], np.ndarray]

SHIPPED_MODEL = Path(__file__).with_name("coarsener.safetensors")


def save_coarsener(weights: Weights, path: PathLike) -> None:
    """Write a model to a file that `place` takes as its `model`.

    Args:
        weights: From either trainer. A network of your own is not stored, only its weights.
        path: The .safetensors file to write.
    """
    if not isinstance(weights, dict):
        raise InputError(f"weights is a {type(weights).__name__}. Give the `weights` of a training run.")
    write_arrays(path, weights, {"kind": "coarsener"})


def load_coarsener(path: PathLike, *, network: StreamNetwork | None = None) -> Weights:
    """Read a model, and check that it works.

    Args:
        path: A file from `save_coarsener`, or a checkpoint, whose best weights so far are taken.
        network: The `network` that it was trained with, if that was your own, to check that they fit.

    Returns:
        The weights, for `Coarsener`.
    """
    weights, metadata = read_arrays(path)
    if metadata.get("kind") == "training":
        weights = {name[len("best/") :]: array for name, array in weights.items() if name.startswith("best/")}
    elif metadata.get("kind") != "coarsener":
        raise InputError(
            f"{path}: its kind is {metadata.get('kind')!r}, not a coarsener. "
            "Name a file that save_coarsener wrote."
        )
    for name, array in weights.items():
        if not np.isfinite(array).all():
            raise InputError(f"{path}: {name!r} holds numbers that are not finite. Train the model again.")
    own_network = weights.get(
        "multilevel_own_network", "threshold" in weights and "head.weight" not in weights
    )
    if network is None and np.any(own_network):
        return weights
    trial = Problem.of(generate_graph((8, 8), total_mips=2000, total_mbps=2000), Cluster(2))
    try:
        score, rounds = scorer_of(weights, network)
        Coarsening(trial, rounds).advance(score(Coarsening(trial, rounds)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{path}: the arrays do not make a coarsener ({cause}). Train the model again."
        ) from None
    return weights


@cache
def shipped_weights() -> Weights:
    """The weights of the model in the package."""
    return read_arrays(SHIPPED_MODEL)[0]


def scorer_of(weights: Weights, network: StreamNetwork | None = None) -> tuple[Scorer, int]:
    """A model's scorer, and the most rounds that it takes. The weights' names tell their design."""
    if "multilevel_rounds" in weights:
        return multilevel_scorer(weights, network), int(weights["multilevel_rounds"])
    if "threshold" in weights:
        model = GreedyCoarsener({k: v for k, v in weights.items() if k != "level_weights"}, network=network)
        if "level_weights" in weights:
            return partial(level_logits, model, weights["level_weights"]), 1
        return lambda coarsening: model.logits(coarsening.candidates), 1
    if "logit" in weights:
        return imitation_scorer(weights), MOST_ROUNDS
    raise InputError("the arrays do not make a coarsener. Give the `weights` of a training run.")
