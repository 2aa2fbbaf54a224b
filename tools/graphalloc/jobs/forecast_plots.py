"""Figures for forecasts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from graphalloc.style import line_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Palette = Mapping[str, str] | None

_FEWEST_A_POINT, _STEP = 30, 0.01


def roc_curve(actual: pd.Series, forecast: pd.Series) -> np.ndarray:
    """The false and the true positive rates."""
    by_forecast = actual.groupby(forecast).agg(["sum", "count"])[::-1].cumsum()
    hits, alarms = by_forecast["sum"], by_forecast["count"] - by_forecast["sum"]
    curve = np.array([np.append(0, alarms / alarms.max()), np.append(0, hits / hits.max())])
    # Only where the curve has moved on by a step, so that vector figures stay small.
    moves = np.diff(curve.sum(axis=0) // _STEP) > 0
    return curve[:, np.append(True, moves) | np.append(moves, True)]


def calibration_curve(actual: pd.Series, forecast: pd.Series) -> np.ndarray:
    """The mean forecast and the observed rate in each tenth of the range that holds enough jobs."""
    tenths = pd.concat([forecast, actual], axis=1).groupby(np.minimum(forecast * 10, 9).astype(int))
    return tenths.mean()[tenths.size() >= _FEWEST_A_POINT].to_numpy().T


def plot_curves(
    curves: Mapping[str, np.ndarray], ax: Axes | None, palette: Palette, legend: Any, **style: str
) -> Axes:
    """Each model's curve in the unit square, with the diagonal. `legend` is the legend's place."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(4.5, 4.5))[1]
    ax.plot([0, 1], [0, 1], color="0.7", linewidth=0.8)
    for model, curve in curves.items():
        ax.plot(*curve, **_style(model, palette, **style))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc=legend)
    return ax


def plot_intervals(
    scores: pd.DataFrame, ax: Axes, *, rows: str, series: str, palette: Mapping[str, str], floor: float = -1.0
) -> None:
    """Draw scores with their intervals, a line of the plot for each row and a point for each series.

    Args:
        scores: With `score`, `low` and `high`.
        ax: Where to draw.
        rows: The column whose values label the lines.
        series: The column whose values are told apart by colour and marker.
        palette: Each series' colour.
        floor: Where the axis stops, as R² has no lower bound. An arrowhead marks what lies beyond: an open
            one an interval, a filled one the score itself.
    """
    places = {name: place for place, name in enumerate(scores[rows].unique())}
    names = list(scores[series].unique())
    for turn, name in enumerate(names):
        part = scores[scores[series] == name]
        y = part[rows].map(places) + 0.7 * (turn - (len(names) - 1) / 2) / len(names)
        below, clipped, color = part["score"] < floor, part["low"] < floor, palette[name]
        ax.hlines(
            y, part["low"].clip(lower=floor), part["high"].clip(lower=floor), color=color, linewidth=1.2
        )
        ax.plot(part["score"][~below], y[~below], **_style(name, palette, linestyle=""))
        ax.plot([floor] * clipped.sum(), y[clipped], "<", color=color, markerfacecolor="white", markersize=6)
        ax.plot([floor] * below.sum(), y[below], "<", color=color, markersize=6)
    ax.set_yticks(list(places.values()), list(places), parse_math=False)
    ax.locator_params(axis="x", nbins=4)
    ax.set_ylim(max(len(places), 1) - 0.5, -0.5)


def _style(model: str, palette: Palette, **changes: str) -> dict[str, Any]:
    style = line_style(str(model)) | {"label": model, "markersize": 4} | changes
    return style | {"color": (palette or {}).get(model, style["color"])}
