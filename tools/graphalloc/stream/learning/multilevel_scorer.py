"""A trained multilevel network as a scorer of streams, in NumPy, so that placing needs no torch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from graphalloc_core.coarsening.features import features
from graphalloc_core.coarsening.multilevel import Coarsening, forward
from graphalloc_core.errors import InputError, require
from graphalloc_core.io.compiled import njit

if TYPE_CHECKING:
    from torch import nn

    from graphalloc_core.coarsening.loop import Weights
    from graphalloc_core.coarsening.modules import StreamNetwork


def multilevel_scorer(weights: Weights, network: StreamNetwork | None) -> Callable[[Coarsening], np.ndarray]:
    """What gives a pass's candidates their logits. It needs torch only for a `network` of one's own."""
    parameters = {name: array for name, array in weights.items() if not name.startswith("multilevel_")}
    seen = partial(features, all_features=bool(weights["multilevel_all_features"]))
    if network is None:
        if weights["multilevel_own_network"]:
            raise InputError("these weights are of a network of your own. Give it as `network`.")
        operations = np.ndarray.dot, _relu, lambda values, rows: values.take(rows, 0), scatter_mean
        return lambda one: forward(parameters, seen(one.candidates, one.unit), *operations)

    require("A network of your own", "torch")
    from graphalloc_core.coarsening.modules import GraphTensors, build_network, stream_logits

    built: list[nn.Module] = []

    def score(one: Coarsening) -> np.ndarray:
        graph = GraphTensors.of(*seen(one.candidates, one.unit))
        if not built:  # Lazy layers need a graph to take their sizes from.
            built.append(build_network(network, graph, weights=parameters).requires_grad_(False))
        return stream_logits(built[0], graph).numpy()

    return score


@njit
def _relu(values: np.ndarray) -> np.ndarray:
    """In place. Unlike `np.maximum`, this loop runs on vector instructions."""
    flat = values.reshape(-1)
    for index in range(len(flat)):
        flat[index] = flat[index] if flat[index] > 0 else np.float32(0)
    return values


@njit
def scatter_mean(values: np.ndarray, rows: np.ndarray, n: int) -> np.ndarray:
    """The mean of the values that go to each of `n` rows."""
    counts = np.bincount(rows, minlength=n)
    mean = np.zeros((n, values.shape[1]), values.dtype)
    for index, row in enumerate(rows):
        share = np.float32(1 / counts[row])
        for column in range(values.shape[1]):
            mean[row, column] += share * values[index, column]
    return mean
