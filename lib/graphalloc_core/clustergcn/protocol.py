"""The HPCGCN paper's experiment: its model on one random 80/20 split."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from graphalloc_core.clustergcn.graph import EDGE_KINDS, Bins, build_job_graph
from graphalloc_core.clustergcn.recipe import RECIPES, Recipe
from graphalloc_core.clustergcn.table import FEATURE_GROUPS, node_features, target_values, training_jobs
from graphalloc_core.errors import InputError, require

_RANDOM_WIDTH = 32  # the paper's number of features, for runs that have none


@dataclass(frozen=True)
class PaperRun:
    """One trained ClusterGCN."""

    test: pd.DataFrame  # actual and predicted for each test job; for status, the probability of completing
    train: pd.DataFrame  # the same for each training job
    curve: pd.DataFrame  # by epoch, the training loss and a classifier's accuracy


def run_clustergcn(
    jobs: pd.DataFrame,
    target: str,
    *,
    features: Collection[str] = FEATURE_GROUPS,
    edge_kinds: Collection[str] = EDGE_KINDS,
    bins: Bins | None = None,
    layer: Callable[..., Any] | None = None,
    recipe: Recipe | None = None,
    partitions: int | None = None,
    epochs: int | None = None,
    train: np.ndarray | None = None,
    device: str = "auto",
    seed: int = 0,
) -> PaperRun:
    """Build the graph, train ClusterGCN on the training jobs' labels, and predict every job.

    Args:
        jobs: One of `clean`'s tables.
        target: "status", "cpu" or "memory".
        features: Any of `FEATURE_GROUPS`. With none, jobs get random vectors as the other nodes do.
        edge_kinds: As for `build_job_graph`.
        bins: As for `build_job_graph`.
        layer: A DGL layer's class, or anything that makes a module from (inputs, outputs) whose `forward`
            takes (graph, features). By default `dgl.nn.SAGEConv` with a mean.
        recipe: By default the paper's, `RECIPES[target]`.
        partitions: Overrides the recipe's.
        epochs: Overrides the recipe's.
        train: For each job, whether its label may be used; by default `split(len(jobs), seed)`.
        device: "cpu", "cuda" or "cuda:1". "auto" is a GPU if both torch and DGL can use one.
        seed: Fixes every random choice.

    Returns:
        `test` and `train`, with each job's `actual` and `predicted` value, and the training `curve`.
    """
    require("Training ClusterGCN", "torch", "dgl")
    from graphalloc_core.clustergcn.training import train_clustergcn

    actual, train = target_values(jobs, target), training_jobs(jobs, train, seed)
    recipe = recipe or RECIPES[target]
    changes: dict[str, Any] = {"partitions": partitions, "epochs": epochs}
    recipe = replace(recipe, **{name: value for name, value in changes.items() if value is not None})
    if recipe.widths[-1] != RECIPES[target].widths[-1]:
        raise InputError(f"recipe: its last width must be {RECIPES[target].widths[-1]} for {target!r}.")
    graph = build_job_graph(jobs, bins=bins, edge_kinds=edge_kinds)
    table = node_features(jobs, target, features, scales=recipe.scales, train=train)
    shape = len(graph.nodes), table.shape[1] or _RANDOM_WIDTH
    vectors = np.random.default_rng([seed, 1]).random(shape, np.float32)
    vectors = (vectors - 0.5) * 12**0.5 if recipe.scales else vectors  # variance 1, as the features have
    vectors[: len(jobs), : table.shape[1]] = table.to_numpy(np.float32)
    del table  # It is twice the size of the vectors.

    labels = np.full(len(vectors), np.nan)
    labels[: len(jobs)] = np.where(train, actual, np.nan)
    edges = graph.edges[["a", "b"]].to_numpy(np.int64)
    predicted, curve = train_clustergcn(edges, vectors, labels, recipe, layer, device, seed)
    both = pd.DataFrame({"actual": actual, "predicted": predicted[: len(jobs)]})
    return PaperRun(both[~train], both[train], curve)
