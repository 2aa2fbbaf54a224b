"""How many devices a job needs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from graphalloc.stream.constraints import Constraints
from graphalloc.stream.placers.anytime import load_compiled_code, solve
from graphalloc.stream.placers.budget import Budget
from graphalloc.stream.placers.constrained import Unsatisfiable
from graphalloc.stream.placers.rules import SAME
from graphalloc.stream.placers.task import Task
from graphalloc.stream.placing import check_arguments
from graphalloc.stream.result import PlacementResult
from graphalloc.stream.views.explanation import html_card
from graphalloc_core.coarsening.metis import fastest_devices
from graphalloc_core.simulator.cluster import Cluster
from graphalloc_core.simulator.graph import StreamGraph

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MOST_POINTS, _DEFAULT_SECONDS_A_POINT = 24, 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Sizing:
    """What `size` returns.

    Attributes:
        results: The placement found for each number of devices tried.
    """

    results: dict[int, PlacementResult]

    @property
    def devices(self) -> int | None:
        """The fewest devices found to sustain the source rate; None if the whole cluster does not."""
        return next((n for n, result in self.results.items() if result.relative_throughput >= SAME), None)

    @property
    def result(self) -> PlacementResult:
        """The placement on the fewest devices that are enough or, failing that, on the whole cluster."""
        return next(filter(_is_enough, self.results.values()), self.results[max(self.results)])

    @property
    def curve(self) -> pd.DataFrame:
        """A row for each number of devices: throughput, relative throughput and its upper bound."""
        import pandas as pd

        return pd.DataFrame(self._points())

    def explain(self) -> str:
        """Return the answer and the curve as plain text."""
        rows = [
            f"{count:>7}  {result.relative_throughput:>10.1%}  {result.upper_bound:>11.1%}"
            for count, result in self.results.items()
        ]
        return "\n".join([self._answer(), "", "devices  throughput  upper bound", *rows])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot throughput and its upper bound against the number of devices.

        Args:
            ax: The axes to draw on; by default new ones.

        Returns:
            The axes.
        """
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator, PercentFormatter

        ax = ax or Figure(figsize=(6.5, 3.6), layout="constrained").subplots()
        curve = self.curve
        ax.plot(curve["devices"], curve["upper_bound"], color="#666666", linestyle="--", label="upper bound")
        ax.plot(curve["devices"], curve["relative_throughput"], color="#D55E00", marker="o", label="found")
        ax.set(xlabel="Devices", ylabel="Share of the source rate sustained", ylim=(0, 1.05))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(loc="lower right")
        return ax

    def to_dict(self) -> dict[str, Any]:
        """Return `result` as JSON values, with the answer and the curve under "sizing"."""
        return self.result.to_dict() | {"sizing": {"devices": self.devices, "curve": self._points()}}

    def _points(self) -> list[dict[str, float]]:
        keys = ("throughput", "relative_throughput", "upper_bound")
        return [
            {"devices": count, **{key: getattr(result, key) for key in keys}}
            for count, result in self.results.items()
        ]

    def _answer(self) -> str:
        if self.devices is not None:
            return f"The fewest devices found to sustain the source rate: {self.devices}."
        best = self.result
        if best.loads.thread * SAME > 1:
            return (
                "No number of devices can sustain the source rate. An operator is one thread, and the "
                f"busiest allows {1 / best.loads.thread:.1%} of it: raise its parallelism. The best found "
                f"reaches {best.relative_throughput:.1%}, with {best.devices_used} of the devices in use."
            )
        verdict = "can sustain" if best.upper_bound < SAME else "was found that sustains"
        return (
            f"No placement on up to {max(self.results)} devices {verdict} the source rate. "
            f"The best found reaches {best.relative_throughput:.1%}, "
            f"held back by the {best.bottleneck.resource}."
        )

    def _repr_html_(self) -> str:
        figure: Any = self.plot().figure
        return html_card([("Sizing", self._answer())], figure, "Throughput against devices")

    def __repr__(self) -> str:
        return f"Sizing(devices={self.devices}, relative_throughput={self.result.relative_throughput:.4f})"


def size(
    graph: StreamGraph,
    cluster: Cluster,
    *,
    time_limit: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    constraints: Constraints | None = None,
) -> Sizing:
    """Find the fewest of the cluster's devices that sustain the source rate, and the throughput of fewer.

    Args:
        graph: The job.
        cluster: The devices. Those with pinned operators are taken first, then the fastest.
        time_limit: Seconds for the whole curve; by default half a second a point.
        steps: Search steps for the whole curve.
        seed: As for `place`.
        constraints: As for `place`.

    Returns:
        The answer, its placement and the curve, less the numbers of devices that cannot hold the job at
        all.
    """
    check_arguments(graph, cluster, constraints, time_limit, steps, seed)
    load_compiled_code()
    budget = Budget(time_limit or math.inf, steps or math.inf)
    whole = Task.of(graph, cluster, constraints)
    fastest = fastest_devices(whole.constrained.problem)
    unpinned = ~np.isin(fastest, whole.constrained.rules.pins)
    order = whole.devices[fastest[np.argsort(unpinned, kind="stable")]].tolist()
    results: dict[int, PlacementResult] = {}

    def enough(count: int, fraction: float) -> bool:
        share = budget.share(fraction) if time_limit or steps else Budget(_DEFAULT_SECONDS_A_POINT)
        try:
            task = Task.of(graph, cluster, constraints, lost=[*{*range(cluster.devices)} - {*order[:count]}])
        except Unsatisfiable:
            if count == len(order):
                raise
            return False
        # Starting from the best placement on fewer devices keeps the curve from falling.
        fewer = [results[tried].placement for tried in sorted(results) if tried < count][-1:]
        given = task.constrained
        members = np.unique(given.groups, return_index=True)[1]
        hints = [
            given.nearest(np.searchsorted(task.devices, each[members]).astype(np.int32)) for each in fewer
        ]
        found = solve(given, share, int(seed), hints=hints, headroom=False)
        results[count] = PlacementResult(
            graph, cluster, task.lift(found.placement), "auto", share.elapsed, None, found.bound
        )
        return _is_enough(results[count])

    counts = _counts(len(order))
    halvings = int(np.diff([0, *counts]).max() - 1).bit_length()
    short = 0
    for done, count in enumerate(counts):
        if enough(count, 1 / (len(counts) - done + halvings)):
            while count - short > 1:
                middle = (short + count) // 2
                fraction = 1 / (count - short - 1).bit_length()
                short, count = (short, middle) if enough(middle, fraction) else (middle, count)
            break
        short = count
    return Sizing(dict(sorted(results.items())))


def _counts(most: int) -> list[int]:
    """Return every number of devices up to `most`, or a sample that thins out if those are too many."""
    if most <= _MOST_POINTS:
        return list(range(1, most + 1))
    return sorted({round(1 + (most - 1) * share**2) for share in np.linspace(0, 1, _MOST_POINTS).tolist()})


def _is_enough(result: PlacementResult) -> bool:
    """Tell whether the full rate is sustained, or all of it that the busiest thread allows."""
    return result.loads.worst * SAME <= max(1.0, result.loads.thread)
