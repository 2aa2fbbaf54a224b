"""What a learned start adds to `search` at equal wall time. `auto` takes it from 10,000 operators up only.

The rival is `search` with the shipped coarsener's first attempt as a further start, on the same clock.
Generated test graphs at the paper's load, with simulated throughput. Both placers run on one graph before
the next. The gain is in points of relative throughput, with a paired 95% interval over graphs.
Run: python benchmarks/learned_start.py
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from graphalloc import experiments as ex
from graphalloc import stream
from graphalloc.stream.workloads import SETTINGS, instances

XLARGE = SETTINGS["xlarge"]
# Ten times xlarge's operators on five times its devices, with as much CPU load and traffic on each.
HUGE = replace(
    XLARGE,
    operators=(20_000, 20_000),
    cluster=replace(XLARGE.cluster, devices=100),
    total_mbps=5 * XLARGE.total_mbps,
)
# Each setting with its number of graphs and its time limits.
RUNS = {
    "large": (SETTINGS["large"], 100, (0.01, 0.02)),
    "xlarge": (XLARGE, 100, (0.03, 0.1)),
    "huge": (HUGE, 24, (0.5,)),
}


def measure(cases: list, limit: float) -> dict[str, float]:
    search = stream.Method("search", time_limit=limit)
    placers = {
        "plain": partial(search, start=None),
        "learned": partial(search, start=stream.Method("coarsen-only")),
    }
    stream.compare(placers, cases[:1])  # Loads the compiled code and the model.
    runs = pd.concat(stream.compare(placers, [case]).scores for case in cases)
    plain, learned = (runs[runs["method"] == name].reset_index() for name in placers)
    gain, low, high = ex.bootstrap_interval(
        np.mean, 100 * (learned["relative_throughput"] - plain["relative_throughput"])
    )
    return {
        "operators": round(plain["operators"].mean()),
        "graphs": len(cases),
        "time_limit": limit,
        "search_seconds": plain["seconds"].mean(),
        "with_start_seconds": learned["seconds"].mean(),
        "gain_points": gain,
        "low": low,
        "high": high,
    }


def main() -> None:
    rows = []
    for name, (setting, graphs, limits) in RUNS.items():
        cases = instances(setting, "test", graphs)
        rows += [{"setting": name} | measure(cases, limit) for limit in limits]
    ex.publish_benchmark("learned_start", pd.DataFrame(rows).round(3))


if __name__ == "__main__":
    main()
