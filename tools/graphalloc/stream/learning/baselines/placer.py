"""A trained baseline as a placer, in a file, and as a method of `stream.place`."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from graphalloc.files import parse_json
from graphalloc.stream.learning.baselines.policy import Policy
from graphalloc.stream.learning.baselines.training import BaselineSettings, build_policy, place_greedily
from graphalloc.stream.learning.coarsener import Coarsener
from graphalloc_core.coarsening.checkpoints import read_arrays, write_arrays
from graphalloc_core.coarsening.loop import Weights
from graphalloc_core.coarsening.metis import fastest_devices
from graphalloc_core.errors import InputError
from graphalloc_core.io.files import PathLike
from graphalloc_core.simulator.problem import Problem

COARSENED = "coarsen+graph-enc-dec"

_MAX_HIDDEN = 2048
# The network places many small groups better than the few that METIS likes.
_SURE_LOGIT = 1.5


def shipped_path(method: str) -> Path:
    """Where the package keeps this method's network."""
    return Path(__file__).parent / "trained_baselines" / f"{method}.safetensors"


@dataclass(frozen=True, eq=False)
class Baseline:
    """A placer: one greedy pass of a network that places operators directly.

    Attributes:
        settings: Those that it was trained with.
        weights: From `train_baseline`.
    """

    settings: BaselineSettings
    weights: Weights

    def __call__(self, problem: Problem, seed: int = 0) -> np.ndarray:
        # Offer only as many devices as there are nodes, the fastest, and measure loads against those.
        devices = fastest_devices(problem)[: len(problem.cpu)]
        speed, bandwidth = problem.cpu_capacity[devices], problem.link_capacity[devices]
        offered = replace(
            problem,
            cpu=problem.cpu / speed.mean(),
            traffic=problem.traffic / bandwidth.mean(),
            devices=len(devices),
            cpu_capacity=speed / speed.mean(),
            link_capacity=bandwidth / bandwidth.mean(),
            slots=problem.slots[devices],
        )
        return devices[place_greedily(self._policy, [offered])[0]]

    @cached_property
    def _policy(self) -> Policy:
        return build_policy(self.settings, self.weights)

    def save(self, path: PathLike) -> None:
        """Write a file that `stream.place` takes as its `model`.

        Args:
            path: The safetensors file to write.
        """
        write_arrays(path, self.weights, {"kind": "baseline", "settings": json.dumps(asdict(self.settings))})

    @classmethod
    @cache
    def shipped(cls, method: str) -> Baseline:
        """Get a network that comes with the package.

        Args:
            method: "graph-enc-dec", "gdp", "hierarchical" or "coarsen+graph-enc-dec".

        Returns:
            The network that `stream.place` uses for that method.
        """
        return cls.load(shipped_path(method), method)

    @classmethod
    def load(cls, path: PathLike, method: str) -> Baseline:
        """Read a file that `save` wrote.

        Args:
            path: The file.
            method: As for `shipped`. The file must hold a network of that architecture.

        Returns:
            The placer.
        """
        weights, metadata = read_arrays(path)
        architecture = method.removeprefix("coarsen+")
        remedy = f"Name a {architecture} model that Baseline.save wrote."
        if metadata.get("kind") != "baseline":
            raise InputError(f"{path}: not a neural baseline. {remedy}")
        try:
            settings = BaselineSettings(**parse_json(metadata.get("settings", ""), "its settings"))
            if settings.hidden > _MAX_HIDDEN:
                raise InputError(f"hidden is above the limit of {_MAX_HIDDEN}")
            if not all(np.isfinite(array).all() for array in weights.values()):
                raise InputError("a weight is not finite")
            build_policy(settings, weights)
        except (TypeError, ValueError, RuntimeError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{path}: the model is damaged ({cause}). {remedy}") from None
        if settings.architecture != architecture:
            raise InputError(f"{path}: holds a {settings.architecture} model. {remedy}")
        return cls(settings, weights)


def place_baseline(method: str, problem: Problem, model: PathLike | None = None) -> np.ndarray:
    """One greedy placement, which needs no seed.

    `model` replaces the shipped network; for "coarsen+graph-enc-dec", the one that places the groups.
    """
    baseline = Baseline.shipped(method) if model is None else Baseline.load(model, method)
    if method != COARSENED:
        return baseline(problem)
    groups = shipped_groups(problem)
    return baseline(problem.contract(groups))[groups]


def shipped_groups(problem: Problem) -> np.ndarray:
    """Each operator's group once the shipped coarsener has collapsed the streams that it is sure of."""
    return Coarsener(threshold=_SURE_LOGIT).groups(problem)
