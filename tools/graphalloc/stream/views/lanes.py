"""A placed graph drawn as a lane for each device, beside the devices' load bars.

Lanes stay readable where colours by device do not: a cut stream is a line between lanes, whatever the
size of the graph.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from graphalloc.stream.views.explanation import load_names, shown_devices
from graphalloc_core.simulator.graph import Floats, StreamGraph
from graphalloc_core.simulator.problem import Problem
from graphalloc_core.wording import printable

if TYPE_CHECKING:
    from graphalloc.stream.simulation import Simulation

_OPERATOR, _INSIDE, _CUT, _BLAMED = "#0072B2", "#BBBBBB", "#555555", "#D55E00"
_BARS = ("#0072B2", "#009E73", "#E69F00", "#CC79A7")
_MOST_OPERATORS, _MOST_STREAMS, _ALL_NAMED_UP_TO, _NAME_LENGTH = 2000, 250, 40, 16


def draw_placement(placed: Simulation) -> Figure:
    """Return the figure. Of a very large graph it shows the most loaded devices, operators and streams."""
    problem = Problem.of(placed.graph, placed.cluster)
    devices, hidden = shown_devices(placed)
    candidates = np.flatnonzero(np.isin(placed.placement, devices))
    weight = problem.cpu + sum(
        np.bincount(end, problem.traffic, len(problem.cpu)) for end in (problem.senders, problem.receivers)
    )
    operators = np.sort(candidates[np.argsort(-weight[candidates], kind="stable")[:_MOST_OPERATORS]])
    named = len(operators) <= _ALL_NAMED_UP_TO
    points, edges = _layout(placed, devices, operators, named)

    figure = Figure(figsize=(11, min(14, 1.7 + 0.42 * edges[-1])), layout="constrained")
    lanes, bars = figure.subplots(1, 2, sharey=True, width_ratios=(4, 1))
    _draw_graph(lanes, placed, problem, points, operators, named)
    _draw_bars(bars, placed, devices, edges)
    for ax in (lanes, bars):
        ax.grid(False)
        ax.spines[["top", "right", "left"]].set_visible(False)
        ax.tick_params(axis="y", length=0)
        for top, bottom in zip(edges[:-1:2], edges[1::2], strict=True):
            ax.axhspan(top, bottom, color="#F2F2F2", zorder=0, linewidth=0)
    labels = [_short(placed.cluster.label(device), 24) for device in devices]
    lanes.set_yticks((edges[:-1] + edges[1:]) / 2, labels, parse_math=False)
    lanes.set_ylim(edges[-1], 0)
    title = f"{placed.relative_throughput:.1%} of the source rate. Most loaded: {placed.bottleneck}"
    left_out = f" ({hidden:,} less loaded devices are not shown)" if hidden else ""
    lanes.set_title(_short(title, 110) + left_out, loc="left", fontsize=10, parse_math=False)
    keys = [
        Line2D([], [], color=_OPERATOR, marker="o", linestyle="", label="operator (area: CPU load)"),
        Line2D([], [], color=_INSIDE, label="stream on one device"),
        Line2D([], [], color=_CUT, label="cut stream (width: load)"),
        Line2D([], [], color=_BLAMED, marker="o", label="on the most loaded resource"),
        *bars.containers,
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, fontsize=8)
    return figure


def _layout(
    placed: Simulation, devices: NDArray[np.intp], operators: NDArray[np.intp], named: bool
) -> tuple[Floats, Floats]:
    """Return each operator's (x, y), NaN for those not shown, and the edges of the lanes."""
    depth, lane = _depths(placed.graph)[operators], np.searchsorted(devices, placed.placement[operators])
    _, cell, crowd = np.unique(lane * (depth.max() + 1) + depth, return_inverse=True, return_counts=True)
    rank = np.empty_like(cell)
    rank[np.argsort(cell, kind="stable")] = np.arange(len(cell)) - np.repeat(np.cumsum(crowd) - crowd, crowd)
    heights = np.full(len(devices), 1.3 if named else max(1.2, 9 / len(devices)))
    if named:
        np.maximum.at(heights, lane, 1.0 * crowd[cell])
    edges = np.append(0, np.cumsum(heights))
    points = np.full((placed.graph.n_operators, 2), np.nan)
    across = (rank + 0.5) / crowd[cell]
    points[operators] = np.column_stack([depth, edges[lane] + heights[lane] * (0.05 + 0.9 * across)])
    return points, edges


def _depths(graph: StreamGraph) -> NDArray[np.int64]:
    """Count the streams on the longest path into each operator."""
    depth = [0] * graph.n_operators
    order = np.argsort(np.argsort(graph.topological_order)[graph.senders])
    for sender, receiver in zip(graph.senders[order].tolist(), graph.receivers[order].tolist(), strict=True):
        depth[receiver] = max(depth[receiver], depth[sender] + 1)
    return np.array(depth)


def _draw_graph(
    ax: Axes, placed: Simulation, problem: Problem, points: Floats, operators: NDArray[np.intp], named: bool
) -> None:
    worst = placed.bottleneck
    source, target = placed.placement[problem.senders], placed.placement[problem.receivers]
    segments = np.stack([points[problem.senders], points[problem.receivers]], axis=1)
    visible, cut = ~np.isnan(segments).any(axis=(1, 2)), source != target
    blamed = cut & ((target if worst.kind == "receive" else source) == worst.device)
    blamed &= worst.kind not in ("cpu", "thread")
    if worst.peer is not None:
        blamed &= target == worst.peer
    heaviest_cut = problem.traffic[cut].max(initial=0) or 1.0
    for chosen, colour in ((~cut, _INSIDE), (cut & ~blamed, _CUT), (blamed, _BLAMED)):
        streams = np.flatnonzero(chosen & visible)
        streams = streams[
            np.argsort(-problem.traffic[streams])[: _MOST_STREAMS * (4 if colour == _INSIDE else 1)]
        ]
        share = np.minimum(problem.traffic[streams] / heaviest_cut, 1) * (colour != _INSIDE)
        # Light streams fade, so that the few which matter stand out.
        opacity = np.full(len(share), 0.9) if named or colour == _INSIDE else 0.15 + 0.75 * share**0.5
        if len(streams):
            lines = LineCollection(list(segments[streams]), colors=colour, linewidths=0.6 + 2.4 * share)
            lines.set_alpha(opacity.tolist())
            ax.add_collection(lines)

    culprits = (placed.placement[operators] == worst.device) & (worst.kind == "cpu")
    if worst.kind == "thread":
        culprits = operators == placed.graph.thread_loads.argmax()
    areas = (16 if named else 3) + 130 * problem.cpu[operators] / (problem.cpu.max() or 1)
    colours = np.where(culprits, _BLAMED, _OPERATOR).tolist()
    x, y = points[operators].T
    ax.scatter(x, y, s=areas, c=colours, edgecolors="white", linewidths=0.3, zorder=3)
    deepest = max(1, np.nanmax(points[:, 0]))
    for operator in operators if named else ():
        # In a long chain, neighbours' names take turns above and below.
        below = deepest > 8 and points[operator, 0] % 2 == 1
        ax.annotate(
            _short(placed.graph.ids[operator], int(np.clip(230 / deepest, 8, _NAME_LENGTH))),
            tuple(points[operator]),
            xytext=(0, -13 if below else 7),
            textcoords="offset points",
            ha="center",
            fontsize=7.5,
            parse_math=False,
            bbox={"facecolor": "white", "alpha": 0.7, "pad": 0.5, "linewidth": 0},
        )
    margin = deepest * (0.07 if named else 0.02)
    ax.set(xlim=(-margin, deepest + margin), xlabel="Streams from a source")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_bars(ax: Axes, placed: Simulation, devices: NDArray[np.intp], edges: Floats) -> None:
    loads, middles = placed.loads, (edges[:-1] + edges[1:]) / 2
    bars = dict(zip(load_names(placed), (loads.cpu, loads.sent, loads.received), strict=True))
    if loads.thread > 0:
        bars["busiest thread"] = np.zeros(placed.cluster.devices)
        np.maximum.at(bars["busiest thread"], placed.placement, placed.graph.thread_loads)
    step = 0.9 / len(bars)
    for row, (name, load) in enumerate(bars.items()):
        offset = step * (row - (len(bars) - 1) / 2)
        ax.barh(middles + offset, load[devices], height=0.9 * step, color=_BARS[row], label=name)
    ax.axvline(1, color="black", linewidth=0.8, linestyle="--")
    ax.set(xlim=(0, 1.05 * max(1, loads.worst)), xlabel="Load at the full rate")
    ax.xaxis.set_major_locator(MaxNLocator(3))
    ax.xaxis.set_major_formatter(PercentFormatter(1))


def _short(text: str, length: int) -> str:
    """Cut out the middle of a long name, since its end often holds what tells it from the next."""
    text, tail = printable(text), length // 3
    return text if len(text) <= length else f"{text[: length - tail - 1]}…{text[-tail:]}"
