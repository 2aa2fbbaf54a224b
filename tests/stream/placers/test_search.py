import itertools
import subprocess
import sys

import numpy as np
import pytest

from graphalloc.stream import Method, compare, place
from graphalloc.stream.formats.benchmark_sets import read_dream
from graphalloc.stream.placers import budget as budget_module
from graphalloc.stream.placers.budget import Budget
from graphalloc.stream.placers.levels import cluster, contract, finest_level
from graphalloc.stream.placers.rules import Rules
from graphalloc.stream.placers.search.moves import Limits, refine
from graphalloc.stream.workloads.settings import instances
from graphalloc_core.simulator.problem import Problem


@pytest.mark.parametrize("seed", range(6))
def test_incremental_loads_on_a_coarse_level_match_the_simulator(random_instance, seed):
    problem = Problem.of(*random_instance(seed, 80, 5))
    rules = Rules.none(problem)
    finest = finest_level(problem, rules)
    groups, count = cluster(finest, np.zeros(80, dtype=np.int32), 1.0, 0.5, 0.5, seed)
    assert count < 60
    placement = np.zeros(count, dtype=np.int32)
    before = problem.worst_loads(placement[groups])[0]
    after = refine(
        contract(finest, groups, count), Limits.of(problem, rules), placement, 5000, 0.1, 0.001, 3, True, 1
    )
    assert after == pytest.approx(problem.worst_loads(placement[groups])[0])
    assert after < 0.8 * before


def test_coarsening_never_joins_different_labels(random_instance):
    problem = Problem.of(*random_instance(0, 80, 5))
    labels = np.arange(80, dtype=np.int32) % 2
    groups, count = cluster(finest_level(problem, Rules.none(problem)), labels, 9.0, 0.5, 0.5, 0)
    assert len(set(zip(groups, labels, strict=True))) == count < 80


@pytest.mark.parametrize("seed", range(12))
def test_auto_matches_brute_force(random_instance, brute_force, seed):
    graph, devices = random_instance(seed, 10, 3)  # More placements than `auto` would enumerate.
    result, optimum = place(graph, devices, steps=300_000), brute_force(graph, devices)
    assert result.relative_throughput == pytest.approx(optimum)
    assert result.upper_bound >= optimum * (1 - 1e-9)


@pytest.mark.parametrize("setting", ["xlarge", "xlarge-heavy"])
def test_a_short_search_beats_the_metis_oracle_at_light_and_heavy_load(setting):
    table = compare(["metis-oracle", "search"], instances(setting, "validation", 3), steps=1_000_000).table()
    assert table["improvement_pct"][1] > 0


@pytest.mark.parametrize("budget", [{"steps": 1}, {"steps": 3000}, {"time_limit": 1e-6}])
def test_auto_is_never_below_metis_however_small_the_budget(random_instance, budget):
    for seed in range(6):
        instance = random_instance(seed, 50, 4)
        assert place(*instance, **budget).relative_throughput >= place(*instance, "metis").relative_throughput


def test_a_learned_start_lifts_a_search_that_has_next_to_no_budget():
    found, brief = [], Method("auto", steps=1)
    for graph, devices in instances("large", "validation", 12):
        problem, oracle = Problem.of(graph, devices), Method("metis-oracle")
        starts = [None, oracle, Method("coarsen-only")]
        found.append(problem.score([brief(problem, start=start) for start in starts]))
    plain, from_oracle, learned = np.mean(found, axis=0)
    assert learned > 1.03 * max(plain, from_oracle)


def test_a_step_budget_repeats_whatever_the_clock_does(random_instance, monkeypatch):
    instance = random_instance(1, 150, 6)
    first, other_seed = (place(*instance, steps=200_000, seed=seed) for seed in (7, 8))
    monkeypatch.setattr(budget_module.time, "perf_counter", itertools.count(step=100.0).__next__)
    again = place(*instance, steps=200_000, seed=7)
    assert (again.assignment, again.upper_bound) == (first.assignment, first.upper_bound)
    assert other_seed.assignment != first.assignment


def test_the_search_stops_at_its_deadline(random_instance, monkeypatch):
    """On a clock that advances by steps alone, so that the machine's speed plays no part."""
    instance, now, spend = random_instance(1, 400, 6), [0.0], Budget.spend

    def spend_time(self, steps):
        now[0] += steps / 3e6 if self._parent is None else 0
        spend(self, steps)

    monkeypatch.setattr(Budget, "spend", spend_time)
    monkeypatch.setattr(budget_module.time, "perf_counter", lambda: now[0])
    assert place(*instance, time_limit=0.1).seconds == pytest.approx(0.1, rel=0.05)


def test_no_compiled_code_is_loaded_once_the_clock_runs():
    script = """
import gc
from dataclasses import replace
from numba.core.dispatcher import Dispatcher
from graphalloc import stream
from graphalloc.stream.workloads import instances

def loaded():
    return sum(len(each.signatures) for each in gc.get_objects() if isinstance(each, Dispatcher))

graph, cluster = instances("medium-5", "validation", 1, cpu_share=20, traffic=5)[0]
stream.place(graph, cluster, steps=1)
before = loaded()
stream.place(graph, replace(cluster, transfer_ipb=10), steps=500_000)
print(before > 0, loaded() - before)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True 0\n"


def test_auto_proves_its_optimum_on_dream(real_data):
    results = [
        place(*instance, steps=3_000_000) for instance in read_dream(real_data / "stream" / "dream")[::100]
    ]
    assert sum(result.gap == 0 for result in results) >= 30  # of 32
