"""Placements scored a second by the compiled simulator and by two NumPy versions, on one core.

The graph is generated, with 450 operators, and the cluster has 10 devices. The versions take turns at scoring
the same 2,000 random placements, 25 times. Each one's least CPU time counts: a round of the compiled version
takes milliseconds, so whatever else the machine does in that moment can double it.
"""

import time
from dataclasses import replace

import numpy as np
import pandas as pd

from graphalloc.experiments import publish_benchmark
from graphalloc.stream import Problem
from graphalloc.stream.workloads import SETTINGS, instances

BATCH, ROUNDS = 2000, 25


def numpy_each(problem: Problem, placements: np.ndarray) -> np.ndarray:
    """One placement at a time, vectorised over operators and streams."""
    worst = np.empty(len(placements))
    for row, device in enumerate(placements):
        source, target = device[problem.senders], device[problem.receivers]
        crossing = problem.traffic * (source != target)
        sums = ((device, problem.cpu), (source, crossing), (target, crossing))
        worst[row] = max(np.bincount(where, load).max() for where, load in sums)
    return 1 / np.maximum(1, worst)


def numpy_batch(problem: Problem, placements: np.ndarray) -> np.ndarray:
    """The whole batch at once: each placement gets its own range of bins."""
    count, k = len(placements), problem.devices
    bins = placements + k * np.arange(count)[:, None]
    source, target = bins[:, problem.senders], bins[:, problem.receivers]
    crossing = problem.traffic * (source != target)
    sums = ((bins, np.tile(problem.cpu, count)), (source, crossing), (target, crossing))
    loads = [np.bincount(where.ravel(), load.ravel(), count * k).reshape(count, k) for where, load in sums]
    return 1 / np.maximum(1, np.max(loads, axis=(0, 2)))


def main() -> None:
    problem = Problem.of(*instances(replace(SETTINGS["large"], operators=(450, 450)), "validation", 1)[0])
    placements = np.random.default_rng(0).integers(problem.devices, size=(BATCH, 450), dtype=np.int32)
    scorers = {
        "compiled": Problem.score,
        "NumPy, one at a time": numpy_each,
        "NumPy, whole batch": numpy_batch,
    }
    expected, least = problem.score(placements), dict.fromkeys(scorers, np.inf)
    for _ in range(ROUNDS):
        for name, scorer in scorers.items():
            started = time.process_time()
            scores = scorer(problem, placements)
            least[name] = min(least[name], time.process_time() - started)
            np.testing.assert_allclose(scores, expected)
    rates = {name: BATCH / seconds for name, seconds in least.items()}
    table = pd.DataFrame({"version": list(rates), "placements_a_second": np.round(list(rates.values()), -2)})
    table["compiled_is_faster_by"] = (rates["compiled"] / table["placements_a_second"]).round(1)
    publish_benchmark("simulator", table.assign(streams=len(problem.traffic)))


if __name__ == "__main__":
    main()
