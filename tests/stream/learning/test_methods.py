import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from graphalloc import InputError, stream
from graphalloc.stream import Problem
from graphalloc.stream.learning import (
    Coarsener,
    GreedyCoarsener,
    HeavyEdge,
    load_coarsener,
    pack,
    save_coarsener,
)
from graphalloc.stream.learning.models import SHIPPED_MODEL, shipped_weights
from graphalloc.stream.learning.recipe import mixed_problem
from graphalloc.stream.workloads import instances

METHODS = [name for name in stream.METHODS if name.startswith(("coarsen", "heavy-edge", "random"))]
METHODS = [name for name in METHODS if name not in ("coarsen-once+metis", "coarsen+graph-enc-dec")]
PAPER_MODEL = Path(__file__).parents[2] / "release/0334c3f/paper.safetensors"


@pytest.fixture(scope="module")
def overloaded():
    return instances("medium-5-fast-heavy", "validation", 1)[0]


@pytest.mark.parametrize("calls", [1, 2, 16])
def test_a_pass_calls_the_partitioner_once_and_the_best_is_kept(overloaded, calls):
    problem, placed = Problem.of(*overloaded), []

    def partitioner(coarse, seed):
        placed.append(coarse.score(found := stream.Method("metis")(coarse, seed))[0])
        return found

    found = problem.score(Coarsener(calls=calls, partitioner=partitioner)(problem))[0]
    assert len(placed) == calls
    assert found == pytest.approx(placed[0]) if calls == 1 else found >= placed[0] - 1e-12


@pytest.mark.parametrize(
    "method",
    [
        Coarsener(calls=1, partitioner=pack),
        Coarsener(calls=1, partitioner=pack, refine=True),
        stream.Method("coarsen-only"),
    ],
)
def test_one_pass_never_calls_the_simulator(overloaded, monkeypatch, method):
    problem = Problem.of(*overloaded)
    expected = method(problem)
    for name in ("score", "worst_loads", "loads"):
        monkeypatch.delattr(Problem, name)
    assert np.array_equal(method(problem), expected)


@pytest.mark.parametrize("setting", ["medium-10", "medium-10-heavy"])
def test_one_pass_of_the_shipped_model_beats_the_oracle_and_the_same_rounds_without_learning(setting):
    untrained = {name: array[::-1] if array.ndim == 2 else array for name, array in shipped_weights().items()}
    rankings = {"shipped": "shipped", "rule": "heavy-edge", "random": "random", "scrambled": untrained}
    rivals = {label: Coarsener(ranking, calls=1) for label, ranking in rankings.items()}
    study = stream.compare(rivals | {"oracle": "metis-oracle"}, instances(setting, "validation", 30))
    means = study.scores.groupby("method")["relative_throughput"].mean()
    assert means["shipped"] > 1.03 * means.drop("shipped").max()


def test_refining_improves_on_one_pass_and_is_the_default_for_several():
    cases = [Problem.of(*case) for case in instances("medium-10-heavy", "validation", 8)]
    plain, refined, several = (
        np.array([one.score(placer(one))[0] for one in cases])
        for placer in (Coarsener(calls=1), Coarsener(calls=1, refine=True), Coarsener())
    )
    assert refined.mean() > 1.02 * plain.mean() and (several >= np.maximum(plain, refined) - 1e-12).all()


def test_each_name_is_its_algorithm(overloaded):
    problem = Problem.of(*overloaded)
    for name, placer in {
        "coarsen+metis": Coarsener(),
        "coarsen+pack": Coarsener(partitioner=pack),
        "heavy-edge+metis": Coarsener(HeavyEdge()),
    }.items():
        assert np.array_equal(stream.place(*overloaded, name, seed=5).placement, placer(problem, 5))
    assert Coarsener(partitioner=None).groups(problem).max() < problem.devices


def test_the_papers_method_has_its_own_name_and_takes_only_its_own_models(overloaded):
    expected = GreedyCoarsener(load_coarsener(PAPER_MODEL))(Problem.of(*overloaded))
    assert np.array_equal(
        stream.place(*overloaded, "coarsen-once+metis", model=PAPER_MODEL).placement, expected
    )
    for model in (None, SHIPPED_MODEL):
        with pytest.raises(InputError, match="train_coarsener"):
            stream.place(*overloaded, "coarsen-once+metis", model=model)


@pytest.mark.parametrize(
    "wrong",
    [
        {"ranking": "heavy"},
        {"ranking": 3},
        {"calls": 0},
        {"calls": 1.5},
        {"partitioner": "metis"},
        {"partitioner": lambda problem, seed: [0]},
        {"threshold": np.nan},
        {"refine": "yes"},
        {"network": dict},
    ],
)
def test_a_wrong_argument_is_named(overloaded, wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        stream.place(*overloaded, Coarsener(**wrong))


def test_groups_depend_on_ratios_of_loads_alone(overloaded):
    problem = Problem.of(*overloaded)
    scaled = replace(problem, cpu=1024 * problem.cpu, traffic=1024 * problem.traffic)
    assert np.array_equal(Coarsener().groups(scaled), Coarsener().groups(problem))


def test_the_recipe_mixes_loads_devices_and_links():
    mixed = [mixed_problem(number) for number in range(30)]
    ratios = [one.traffic.sum() / one.cpu.sum() for one in mixed]
    assert min(ratios) < 3 and max(ratios) > 30
    assert {one.pairwise for one in mixed} == {np.ptp(one.cpu_capacity) > 0 for one in mixed} == {False, True}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
def test_odd_graphs_and_clusters_are_placed(method, pipeline, random_instance):
    def without_streams(n):
        return stream.StreamGraph(tuple(map(str, range(n))), [1e6] * n, [], [], [], [], 1000)

    free = replace(pipeline, ipt=np.zeros(4), payload=np.zeros(3))
    for graph, cluster, least in [
        (without_streams(1), stream.Cluster(3, mips=500), 1 / 2),
        (without_streams(8), stream.Cluster(4, mips=1000), 1 / 2),
        (pipeline, stream.Cluster(1, mips=1000), 1 / 1.8),
        (pipeline, stream.Cluster(50, mips=1000), 1),
        (free, stream.Cluster(2), 1),
        (replace(pipeline, ipt=np.zeros(4)), stream.Cluster(2, bandwidth_mbps=1), 1 / 160),
        *((*random_instance(seed, 30, 4), 0.01) for seed in range(4)),
    ]:
        assert stream.place(graph, cluster, method).relative_throughput >= least - 1e-9


def test_placing_with_the_shipped_model_leaves_torch_unloaded():
    script = (
        "import sys; from graphalloc import stream; from graphalloc.stream.workloads import instances;"
        "stream.place(*instances('small', 'train', 1)[0], 'coarsen+metis'); print('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(SHIPPED_MODEL.read_bytes()[:-9]), "cut off"),
        (lambda path: save_file(shipped_weights(), path), "not a graphalloc model"),
        (
            lambda path: save_file(
                shipped_weights(), path, {"format": "graphalloc-coarsener", "version": "99"}
            ),
            "Upgrade",
        ),
        (lambda path: save_coarsener({"logit": np.ones(3, "f4")}, path), "do not make a coarsener"),
        (lambda path: save_coarsener({"other": np.ones(3, "f4")}, path), "do not make a coarsener"),
        (lambda path: save_coarsener({"logit": np.full(3, np.nan, "f4")}, path), "finite"),
    ],
)
def test_a_bad_model_file_is_named_with_its_cause(tmp_path, write, cause):
    write(tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=f"model.safetensors.*{cause}"):
        load_coarsener(tmp_path / "model.safetensors")
