"""The paper's seven settings and their heavy twins, as generated graphs with fixed and disjoint seeds."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from graphalloc_core.coarsening.generator import generate_graph
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.cluster import Cluster, is_whole
from graphalloc_core.simulator.graph import StreamGraph

SPLITS = ("train", "validation", "test")
_SPLIT_SIZE = 10**6


@dataclass(frozen=True)
class Setting:
    """A distribution of graphs and the cluster that they run on.

    Attributes:
        operators: Least and greatest number of operators.
        source_rate: Tuples a second.
        cluster: The devices.
        total_mbps: What a graph's streams carry together. It is the one calibrated figure:
            benchmarks/calibrate_generator.py sets it so that METIS's AUC is the paper's.
        series: Settings of one series draw the same topologies and relative costs.
        paper_metis_auc: METIS's AUC in the paper, where it gives one.
        cpu_share: Range of a graph's total CPU load, as a share of the cluster's capacity.
        spread: Standard deviation of the logarithm of costs.
        least_devices: If set, each graph has its own number of devices, from this to the cluster's.
    """

    operators: tuple[int, int]
    source_rate: float
    cluster: Cluster
    total_mbps: float
    series: int
    paper_metis_auc: float | None
    cpu_share: tuple[float, float] = (0.7, 1.0)
    spread: float = 0.9
    least_devices: int | None = None


def _doubled(setting: Setting) -> Setting:
    """The same graphs at twice the rate, so every load doubles and nothing is left to calibrate."""
    return replace(
        _loaded(setting, 2 * np.array(setting.cpu_share), 2),
        source_rate=2 * setting.source_rate,
        paper_metis_auc=6778,
    )


def _with_excess(setting: Setting) -> Setting:
    """The same graphs with a third less CPU load, on links a third slower."""
    return replace(
        _loaded(setting, 0.67 * np.array(setting.cpu_share), 1),
        cluster=Cluster(10, bandwidth_mbps=0.67 * 1500),
        paper_metis_auc=None,
    )


def _loaded(setting: Setting, cpu_share: ArrayLike, traffic: float) -> Setting:
    shares = np.asarray(cpu_share, dtype=float)
    if shares.shape not in ((), (2,)) or not 0 < shares.min() <= shares.max() < np.inf:
        raise InputError(f"cpu_share is {cpu_share!r}: give a positive share such as 0.5, or (least, most).")
    if not 0 < traffic < np.inf:
        raise InputError(f"traffic is {traffic}: give a positive multiple of the setting's, such as 2.")
    span = float(shares.min()), float(shares.max())
    return replace(setting, cpu_share=span, total_mbps=traffic * setting.total_mbps)


# The paper keeps total CPU load alike at every size and within capacity: here 3.5 to 5 devices' worth at
# 10,000 tuples a second.
_MEDIUM_5 = Setting((100, 200), 5_000, Cluster(5), 48_000, 1, 1973, (0.35, 0.5))
_LARGE = Setting((400, 500), 10_000, Cluster(10, 1250, 1500), 166_000, 3, 6060, (0.35, 0.5))
SETTINGS = {
    # A stand-in for DREAM, whose graphs fill two to five devices.
    "small": Setting((4, 27), 10_000, Cluster(5, 2500), 6_350, 0, 1983, (0.4, 1.0), spread=0.4),
    "medium-5": _MEDIUM_5,
    "medium-5-fast": _doubled(_MEDIUM_5),
    "medium-10": Setting((100, 200), 10_000, Cluster(10), 72_000, 2, 6949, (0.35, 0.5)),
    "large": _LARGE,
    "xlarge": Setting((1000, 2000), 10_000, Cluster(20, 1250, 1500), 239_000, 4, 6167, (0.175, 0.25)),
    "excess": _with_excess(_LARGE),
}

# The same topologies on clusters that are 70% to 100% full, with traffic calibrated for that load.
_MEDIUM_5_HEAVY = Setting((100, 200), 5_000, Cluster(5), 48_000, 1, 1973)
_LARGE_HEAVY = Setting((400, 500), 10_000, Cluster(10, 1250, 1500), 154_000, 3, 6060)
HEAVY_SETTINGS = {
    "small-heavy": Setting((4, 27), 10_000, Cluster(5, 2500), 11_100, 0, 1983, spread=0.4, least_devices=2),
    "medium-5-heavy": _MEDIUM_5_HEAVY,
    "medium-5-fast-heavy": _doubled(_MEDIUM_5_HEAVY),
    "medium-10-heavy": Setting((100, 200), 10_000, Cluster(10), 71_000, 2, 6949),
    "large-heavy": _LARGE_HEAVY,
    "xlarge-heavy": Setting((1000, 2000), 10_000, Cluster(20, 1250, 1500), 243_000, 4, 6167),
    "excess-heavy": _with_excess(_LARGE_HEAVY),
}


def instances(
    setting: str | Setting,
    split: str,
    count: int,
    *,
    family: str = "split",
    cpu_share: float | tuple[float, float] | None = None,
    traffic: float = 1.0,
) -> list[tuple[StreamGraph, Cluster]]:
    """The first `count` graphs of a setting's split, each with its cluster.

    Args:
        setting: A name in `SETTINGS` or `HEAVY_SETTINGS`, or a setting of your own.
        split: "train", "validation" or "test".
        count: A greater count extends the list and never changes its start.
        family: As in `generate_graph`.
        cpu_share: Total CPU load as a share of the cluster's capacity, or a range, instead of the setting's.
        traffic: Multiplies every stream's traffic. Like `cpu_share`, it leaves the topologies as they are.

    Returns:
        The (graph, cluster) pairs.
    """
    named = SETTINGS | HEAVY_SETTINGS
    if isinstance(setting, str) and setting not in named:
        raise InputError(f"setting {setting!r} is unknown: choose one of {', '.join(named)}.")
    if split not in SPLITS:
        raise InputError(f"split {split!r} is unknown: choose one of {', '.join(SPLITS)}.")
    if not is_whole(count) or not 0 <= count <= _SPLIT_SIZE:
        raise InputError(f"count is {count!r}: give a whole number from 0 to {_SPLIT_SIZE:,}.")
    chosen = named[setting] if isinstance(setting, str) else setting
    chosen = _loaded(chosen, chosen.cpu_share if cpu_share is None else cpu_share, traffic)
    first = (chosen.series * len(SPLITS) + SPLITS.index(split)) * _SPLIT_SIZE
    return [_instance(chosen, family, first + index) for index in range(count)]


def _instance(setting: Setting, family: str, seed: int) -> tuple[StreamGraph, Cluster]:
    rng = np.random.default_rng([seed, 1])
    cluster, (least, most), share = setting.cluster, setting.operators, 1.0
    if setting.least_devices is not None:
        # As in DREAM, a graph with more devices has more operators, and more traffic with them.
        devices = int(rng.integers(setting.least_devices, cluster.devices + 1))
        least, most = least * (devices - setting.least_devices + 1), min(most, 7 * devices)
        cluster, share = replace(cluster, devices=devices), devices / cluster.devices
    graph = generate_graph(
        (least, most),
        total_mips=rng.uniform(*setting.cpu_share) * cluster.device_mips.sum(),
        total_mbps=share * setting.total_mbps,
        source_rate=setting.source_rate,
        family=family,
        spread=setting.spread,
        seed=seed,
    )
    return graph, cluster
