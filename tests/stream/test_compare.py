import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from graphalloc import InputError
from graphalloc.stream import Cluster, Comparison, Constraints, Method, Problem, compare, place


def stripes(problem, seed):
    return np.arange(len(problem.cpu)) % problem.devices


def halves(problem, seed):
    return [0, 0, 1, 1]


def all_on_one(problem, seed):
    return np.zeros(len(problem.cpu), dtype=int)


@pytest.fixture
def cases(random_instance):
    return [random_instance(seed, 20, 3) for seed in range(4)]


def test_a_placer_is_run_and_named(pipeline, pair):
    result = place(pipeline, pair, halves)
    assert (result.method, result.relative_throughput, result.gap) == ("halves", pytest.approx(1), 0)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "returned None. Return 4 integers from 0 to 1"),
        ({"read": 0}, "returned a dict"),
        ([0, 1], r"shape \(2,\)"),
        ([[0, 1], [0]], "returned a list"),
        (np.zeros((1, 4), int), r"shape \(1, 4\)"),
        ([0, 0.5, 1, np.nan], "type float64"),
        ([True] * 4, "type bool"),
        ([0, 0, 2, 1], "device 2 for node 2"),
        ([0, -1, 0, 1], "device -1 for node 1"),
        ([0, 0, 0, 2**32], "device 4294967296"),
    ],
)
def test_nonsense_from_a_placer_is_named(pipeline, pair, returned, message):
    with pytest.raises(InputError, match=message):
        compare({"mine": lambda problem, seed: returned}, [(pipeline, pair)])


def test_a_function_that_is_no_placer_is_refused(pipeline, pair):
    with pytest.raises(InputError, match=r"cannot be called as \(problem, seed\)"):
        place(pipeline, pair, lambda problem: [0] * 4)


def test_a_placer_sees_groups_merged_and_is_repaired(pipeline, pair):
    seen = []

    def spy(problem, seed):
        seen.append((problem.sizes.tolist(), seed))
        return all_on_one(problem, seed)

    rules = Constraints(together=[["read", "parse"]], pinned={"write": 1})
    assert place(pipeline, pair, spy, constraints=rules, seed=7).placement.tolist() == [0, 0, 0, 1]
    assert seen == [([2, 1, 1], 7)]


@pytest.mark.parametrize("name", ["metis", "search", "coarsen+metis"])
def test_a_built_in_method_is_a_placer_with_its_own_budget(cases, name):
    own = Method(name, steps=20_000)
    expected = place(*cases[1], name, steps=20_000, seed=2).placement.tolist()
    assert place(*cases[1], own, steps=1, seed=2).placement.tolist() == expected
    assert place(*cases[1], lambda problem, seed: own(problem, seed), seed=2).placement.tolist() == expected


def test_a_search_improves_the_start_that_it_is_given(cases):
    problem, best = Problem.of(*cases[2]), place(*cases[2], steps=100_000)
    hasty = Method("auto", steps=1)
    assert problem.score(hasty(problem))[0] < best.relative_throughput
    assert hasty(problem, start=lambda problem, seed: best.placement).tolist() == best.placement.tolist()
    with pytest.raises(InputError, match="'start' returned an array of shape"):
        hasty(problem, start=halves)
    with pytest.raises(InputError, match="'metis' takes no start"):
        Method("metis")(problem, start=stripes)


def test_the_table_has_the_papers_measures(pipeline, pair):
    # One device carries 1.8; stripes send 2.0 + 0.1 from device 0; the optimum sustains the rate.
    methods = {"stripes": stripes, "one": all_on_one, "search": "search"}
    table = compare(methods, [(pipeline, pair)]).table().set_index("method")
    assert table["throughput"].to_dict() == pytest.approx(
        {"stripes": 1 / 2.1, "one": 1 / 1.8, "search": 1, "ceiling": 1}
    )
    assert table.at["one", "auc"] == pytest.approx(1000 * 0.8 / 1.8)
    assert table.at["one", "improvement_pct"] == pytest.approx(100 * (1 - (0.8 / 1.8) / (1.1 / 2.1)))


def test_intervals_are_paired():
    # Graphs differ far more than the methods do, yet one always halves the other's shortfall.
    base = np.linspace(0.1, 0.9, 30)
    wide = pd.DataFrame({"setting": "s", "graph": range(30), "fingerprint": "g", "source_rate": 1})
    scores = wide.assign(mine=(1 + base) / 2, metis=base)
    study = Comparison(scores.melt(list(wide), var_name="method", value_name="relative_throughput"))
    assert study.table().loc[0, ["improvement_pct", "low", "high"]].tolist() == pytest.approx([50] * 3)
    assert study.leads([("metis", "mine")]).loc[0, ["low", "high"]].tolist() == pytest.approx([-50] * 2)


def test_scores_are_those_of_place_in_order_through_any_mapper(random_instance):
    many = [random_instance(seed, 8, 2) for seed in range(53)]

    def backwards(function, calls):
        return [function(**call) for call in reversed(calls)][::-1]

    study = compare({"mine": ["even-tasks"] * 2}, {"a": many, "b": many[:2]}, seed=3, mapper=backwards)
    expected = [[place(*case, "even-tasks", seed=s).relative_throughput for case in many] for s in (3, 4)]
    assert study["a"].scores["relative_throughput"].tolist() == expected[0] + expected[1]
    assert study["b"].by_graph()["mine"].tolist() == pytest.approx(np.mean(expected, axis=0)[:2])


def test_published_scores_are_matched_by_graph_and_not_by_position(cases):
    earlier = compare(["metis", "search"], cases, steps=5000).by_graph()
    published = pd.read_csv(io.StringIO(earlier.to_csv(index=False)))
    now = compare([stripes], [cases[3], cases[1]], beside=published).by_graph()
    for column in ("metis", "search", "ceiling"):
        assert now[column].tolist() == pytest.approx(earlier[column][[3, 1]].tolist())
    graph, cluster = cases[0]
    with pytest.raises(InputError, match="beside lacks 1 of the 1 cases"):
        compare([stripes], [(replace(graph, source_rate=2), cluster)], beside=published)


def test_means_over_different_graphs_are_not_compared(cases):
    with pytest.raises(InputError, match="'stripes' has no score on some graphs"):
        (compare(["metis"], cases) + compare([stripes], cases[:2])).table()


def test_the_plots_show_each_method(cases):
    study = compare({"metis": "metis", "$mine$": stripes}, cases)
    left, right = Figure().subplots(1, 2)
    curve = study.plot_cdf(left).lines[1]
    assert curve.get_xdata()[1:-1].tolist() == sorted(study.by_graph()["$mine$"])
    labels = study.plot_improvements(right, {"$mine$": "red", "absent": "blue"}).get_yticklabels()
    assert [label.get_text() for label in labels] == ["$mine$"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": {}}, "Give names or placers by label"),
        ({"methods": {"mine": 3}}, "method 3 is unknown"),
        ({"methods": {"ceiling": "metis"}}, "is taken"),
        ({"methods": ["metis", Method("metis")]}, "names repeat"),
        ({"cases": []}, "one or more"),
        ({"cases": [(Cluster(2), Cluster(2))]}, "graph is a Cluster"),
        ({"beside": pd.DataFrame()}, "Make it with by_graph"),
    ],
)
def test_bad_arguments_are_refused(cases, arguments, message):
    with pytest.raises(InputError, match=message):
        compare(**{"methods": ["metis"], "cases": cases, **arguments})
