"""Stream graphs drawn from left to right, with their coarsening and placement."""

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from graphalloc.stream import Problem

_INSIDE, _UNCUT, _CUT = "#333333", "#BBBBBB", "#D55E00"
_DEVICES = ("#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#332288", "#999933", "#882255")


def layered_positions(count: int, streams: np.ndarray) -> np.ndarray:
    """An (x, y) for each operator: its depth, and a height near that of its senders."""
    graph: nx.DiGraph = nx.DiGraph()
    graph.add_nodes_from(range(count))
    graph.add_edges_from(streams.tolist())
    points = np.zeros((count, 2))
    for depth, layer in enumerate(nx.topological_generations(graph)):
        wanted = np.array([np.mean(points[list(graph.pred[node]), 1]) if depth else 0.0 for node in layer])
        order = np.lexsort((layer, wanted))
        # Push operators apart until they are one unit from each other, then centre them again.
        ranks = np.arange(len(layer))
        heights = np.maximum.accumulate(wanted[order] - ranks) + ranks
        points[np.array(layer)[order], 0] = depth
        points[np.array(layer)[order], 1] = heights - heights.mean() + wanted.mean()
    return points


def draw_topology(streams: np.ndarray, ax: Axes | None = None) -> Axes:
    """The graph that these (sender, receiver) pairs make."""
    ax = ax or plt.subplots()[1]
    points = layered_positions(int(streams.max()) + 1, streams)
    ax.add_collection(LineCollection(list(points[streams]), colors=_UNCUT, linewidths=0.8))
    ax.scatter(points[:, 0], points[:, 1], s=18, color=_DEVICES[0], zorder=2)
    ax.set_axis_off()
    return ax


def draw_coarsening(
    problem: Problem, groups: np.ndarray, placement: np.ndarray, ax: Axes | None = None
) -> Axes:
    """Operators coloured by device and sized by CPU load; streams as thick as their load.

    Streams inside a group are black, cut streams orange, and the others grey.
    """
    ax = ax or plt.subplots()[1]
    streams = np.column_stack([problem.senders, problem.receivers])
    points = layered_positions(len(problem.cpu), streams)
    inside, together = (label[problem.senders] == label[problem.receivers] for label in (groups, placement))
    colours = np.where(inside, _INSIDE, np.where(together, _UNCUT, _CUT)).tolist()
    widths = 0.5 + 6 * problem.traffic / (problem.traffic.max(initial=0) or 1)
    ax.add_collection(LineCollection(list(points[streams]), colors=colours, linewidths=widths))
    sizes = 16 + 120 * problem.cpu / (problem.cpu.max() or 1)
    devices = [_DEVICES[device % len(_DEVICES)] for device in placement]
    ax.scatter(points[:, 0], points[:, 1], s=sizes, c=devices, edgecolors="white", linewidths=0.5, zorder=2)
    ax.set_axis_off()
    return ax
