"""A placed graph explained in text, in HTML and as JSON values."""

from __future__ import annotations

import base64
import io
from html import escape
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from graphalloc_core.wording import listed, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from graphalloc.stream.simulation import Simulation

Rows = list[tuple[str, str]]

_CAUSES_SHOWN, _DEVICES_SHOWN, _BAR_WIDTH = 5, 24, 12


def summary(placed: Simulation) -> Rows:
    """Return the headline facts as (heading, text) rows."""
    bottleneck, rate = placed.bottleneck, _rate(placed.graph.source_rate)
    rows = [
        ("Throughput", f"{_rate(placed.throughput)} of {rate} tuples/s ({placed.relative_throughput:.1%})"),
        ("Bottleneck" if bottleneck.load > 1 else "Busiest", str(bottleneck)),
    ]
    if bottleneck.kind != "thread":
        on_cpu = "Work on it" if placed.cluster.transfer_ipb else "Operators on it"
        causes = [f"{name} ({load:.0%})" for name, load in bottleneck.causes if load > 0]
        heading = on_cpu if bottleneck.kind == "cpu" else "Streams on it"
        rows.append((heading, listed(causes, most=_CAUSES_SHOWN) or "none"))
    if placed.loads.thread > 0:
        rows.append(("Thread limit", _thread_limit(placed)))
    return [*rows, ("Devices used", f"{placed.devices_used:,} of {placed.cluster.devices:,}")]


def _thread_limit(placed: Simulation) -> str:
    graph, loads = placed.graph, placed.graph.thread_loads
    most = _rate(graph.source_rate / loads.max())
    limit = f"{most} tuples/s on any cluster, since {graph.ids[loads.argmax()]} is one thread"
    overloaded = [graph.ids[i] for i in np.argsort(-loads, kind="stable") if loads[i] > 1]
    if not overloaded:
        return limit
    return (
        f"{limit}. For the full rate, split or speed up the work of {listed(overloaded, most=_CAUSES_SHOWN)}"
    )


def shown_devices(placed: Simulation) -> tuple[NDArray[np.intp], int]:
    """Return the devices to show, which are the most loaded of those in use, and how many that leaves out."""
    loads, used = placed.loads, np.unique(placed.placement)
    worst = np.max([loads.cpu, loads.sent, loads.received], axis=0)
    worst[placed.bottleneck.device] = loads.worst
    shown = np.sort(used[np.argsort(-worst[used], kind="stable")[:_DEVICES_SHOWN]])
    return shown.astype(np.intp), len(used) - len(shown)


def load_names(placed: Simulation) -> tuple[str, str, str]:
    """Name the three loads of a device."""
    pairwise = placed.cluster.links == "pairwise"
    return ("CPU", "worst link out", "worst link in") if pairwise else ("CPU", "sent", "received")


def as_text(placed: Simulation, rows: Rows) -> str:
    """Return the rows, and a table of load bars."""
    loads, (devices, hidden) = placed.loads, shown_devices(placed)
    counts, full = np.bincount(placed.placement), max(1.0, loads.worst)
    labels = [printable(placed.cluster.label(device)) for device in devices]
    width = max(map(len, labels))
    lines = [f"{heading + ':':<17}{printable(text)}" for heading, text in rows]
    headings = "".join(f"  {name:<{_BAR_WIDTH + 7}}" for name in load_names(placed))
    lines += ["", f"{'':<{width}}  operators{headings}".rstrip()]
    for device, label in zip(devices, labels, strict=True):
        bars = "".join(
            f"  {('#' * round(_BAR_WIDTH * load / full)).ljust(_BAR_WIDTH, '.')} {load:<6.0%}"
            for load in (loads.cpu[device], loads.sent[device], loads.received[device])
        )
        lines.append(f"{label:<{width}}  {counts[device]:>9,}{bars}".rstrip())
    if hidden:
        lines.append(f"and {hidden:,} less loaded devices")
    return "\n".join(lines)


def operators_by_device(placed: Simulation) -> str:
    """Return a line for each device in use, with its operators."""
    held: dict[int, list[str]] = {}
    for operator, device in placed.assignment.items():
        held.setdefault(device, []).append(operator)
    return "\n".join(printable(f"{placed.cluster.label(d)}: {', '.join(held[d])}") for d in sorted(held))


def html_card(rows: Rows, figure: Figure, description: str) -> str:
    """Return a table of (heading, text) rows above an embedded figure."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100, facecolor="white")
    cell = 'style="text-align:left"'
    cells = "".join(
        f"<tr><th {cell}>{escape(head)}</th><td {cell}>{escape(text)}</td></tr>" for head, text in rows
    )
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    # The classes stop MathJax from reading a $ in a name as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><table>{cells}</table>'
        f'<img src="{source}" alt="{escape(description)}" style="max-width:100%"></div>'
    )


def _rate(tuples: float) -> str:
    return f"{tuples:,.0f}" if tuples >= 100 else f"{tuples:.3g}"
