"""Boosted trees that can be stored as arrays: importing LightGBM takes longer than a whole answer may."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

NODE = np.dtype(
    [
        ("feature", "<i2"),
        ("root", "?"),
        ("missing_left", "?"),
        ("left", "<i4"),
        ("right", "<i4"),
        ("value", "<f8"),
    ]
)
# One thread: LightGBM's threads spin while they wait, which is ruinous on a busy login node.
_FIXED = {"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbose": -1}


@dataclass
class Trained:
    """Trees fresh from training. LightGBM scores them, which is quicker on many jobs than their nodes are."""

    booster: Any

    @cached_property
    def nodes(self) -> np.ndarray:
        """A node's `value` is its threshold or, in a leaf, its term. A leaf is its own child."""
        nodes: list[tuple] = []
        for tree in self.booster.dump_model()["tree_info"]:
            _flatten(tree["tree_structure"], nodes, root=True)
        return np.array(nodes, NODE)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.nodes.view(np.uint8)


Forest = Trained | np.ndarray  # the bytes of its nodes, as a model file holds them


def fit(x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, *, binary: bool, **settings: Any) -> Forest:
    """Train with LightGBM's `settings`, with the same result on every run."""
    if np.ptp(y) < 1e-6:
        # With one class so far, the other is rare rather than impossible.
        level = np.log((y.sum() + 0.5) / (len(y) - y.sum() + 0.5)) if binary else y[0]
        return np.array([(0, True, False, 0, 0, level)], NODE).view(np.uint8)
    import lightgbm

    settings |= _FIXED | {"objective": "binary" if binary else "l2", "seed": settings["seed"] % 2**31}
    return Trained(lightgbm.train(settings, lightgbm.Dataset(x, y, weight=weights)))


def score(forest: Forest, x: np.ndarray) -> np.ndarray:
    """The sum of the trees for each row: an amount, or log-odds."""
    if isinstance(forest, Trained):
        return np.asarray(forest.booster.predict(x, raw_score=True, num_threads=1))
    nodes = forest.view(NODE)
    place, each = np.tile(np.flatnonzero(nodes["root"]), (len(x), 1)), np.arange(len(x))[:, None]
    while True:
        node = nodes[place]
        values = x[each, node["feature"]]
        goes_left = np.where(np.isnan(values), node["missing_left"], values <= node["value"])
        child = np.where(goes_left, node["left"], node["right"])
        if not (child > place).any():
            return node["value"].cumsum(axis=1)[:, -1]  # in LightGBM's order, so to the same last bit
        place = np.maximum(child, place)


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    """Probabilities from log-odds."""
    return 1 / (1 + np.exp(-log_odds))


def _flatten(node: dict[str, Any], nodes: list[tuple], *, root: bool = False) -> int:
    place = len(nodes)
    nodes.append((0, root, False, place, place, node.get("leaf_value", 0)))
    if "split_feature" in node:
        threshold = float(node["threshold"])
        # LightGBM reads a missing value as zero in a feature that had none in training.
        missing_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
        left, right = _flatten(node["left_child"], nodes), _flatten(node["right_child"], nodes)
        nodes[place] = (node["split_feature"], root, missing_left, left, right, threshold)
    return place
