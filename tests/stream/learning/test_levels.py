"""Collapsing to a level, and the REINFORCE that learns one."""

from dataclasses import replace

import numpy as np
import pytest

from graphalloc import stream
from graphalloc.stream.learning import (
    GreedyCoarsener,
    ReinforceSettings,
    greedy_groups,
    save_coarsener,
    train_coarsener,
)
from graphalloc.stream.workloads import instances

SHORT = ReinforceSettings(steps=120, node_size=16, edge_size=8, validations=1, device="cpu")


def problems(*arguments):
    return [stream.Problem.of(*case) for case in instances(*arguments)]


@pytest.fixture
def chain(pipeline, pair):
    """Four operators in a row on two devices, of which any two fit on one and no three."""
    return replace(stream.Problem.of(pipeline, pair), cpu=np.full(4, 0.4), traffic=np.array([0.5, 0.1, 0.5]))


@pytest.mark.parametrize(
    ("logits", "groups_a_device", "cpu", "expected"),
    [
        ([0, 0, 0], 1, 1, [0, 0, 1, 1]),  # the heavy streams collapse
        ([0, 3, 0], 1, 1, [0, 1, 1, 2]),  # 0.1 e^3 is strongest, and then no neighbour fits
        ([0, 0, 0], 2, 1, [0, 1, 2, 3]),  # four groups are to be left
        ([0, 0, 0], 0.5, 2, [0, 0, 0, 0]),
    ],
)
def test_streams_collapse_by_strength_within_the_level(chain, logits, groups_a_device, cpu, expected):
    assert greedy_groups(chain, np.array(logits), np.log([groups_a_device, cpu])).tolist() == expected


@pytest.mark.parametrize(("load", "groups"), [(1.5, 2), (1.7, 1)])
def test_an_overloaded_link_merges_groups_past_the_limit(chain, load, groups):
    # All four operators on one device are a load of 1.6.
    heavy = replace(chain, traffic=np.array([9, load, 9]))
    assert greedy_groups(heavy, np.zeros(3), (0, 0)).max() + 1 == groups


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_short_run_learns_on_any_seed(seed):
    train, validation = problems("large", "train", 15), problems("large", "validation", 40)
    before, after = train_coarsener(train, validation, replace(SHORT, seed=seed)).curve["validation"]
    assert after > before + 0.01


def test_a_stored_model_places_with_its_level(tmp_path):
    few = problems("medium-5", "train", 2)
    weights = train_coarsener(few, few, replace(SHORT, steps=1)).weights
    ((graph, cluster),) = instances("medium-5", "test", 1)
    problem, found = stream.Problem.of(graph, cluster), []
    for bias in (0, 1):
        weights["level_weights"][0] = -bias, bias  # as few and as large groups as can be
        save_coarsener(weights, tmp_path / "model")
        found.append(stream.place(graph, cluster, "coarsen+metis", model=tmp_path / "model"))
        assert np.array_equal(found[-1].placement, GreedyCoarsener(weights)(problem))
    assert found[0].devices_used > found[1].devices_used == 1


def test_the_two_policies_never_share_a_checkpoint(tmp_path):
    few = problems("small", "train", 2)
    for remedies in (False, True):
        settings = replace(SHORT, steps=2, remedies=remedies)
        trained = train_coarsener(few, few, settings, checkpoint_dir=tmp_path)
        assert ("level_weights" in trained.weights) == remedies


def test_a_graph_without_streams_neither_stops_nor_spoils_training():
    nothing = np.array([], dtype=int)
    graph = stream.StreamGraph(("a", "b"), np.ones(2), nothing, nothing, 1.0 * nothing, 1.0 * nothing, 1000.0)
    few = [stream.Problem.of(graph, stream.Cluster(2)), *problems("small", "train", 1)]
    assert np.isfinite(train_coarsener(few, few, replace(SHORT, steps=4)).curve["training"].iloc[-1])


def test_the_reward_and_the_checkpoint_follow_the_partitioner(tmp_path):
    few, settings = problems("small", "train", 3), replace(SHORT, steps=2)

    def one_device(problem, seed):
        return np.zeros(len(problem.cpu), dtype=int)

    train_coarsener(few, few, settings, checkpoint_dir=tmp_path)
    curve = train_coarsener(few, few, settings, checkpoint_dir=tmp_path, partitioner=one_device).curve
    assert list(curve["validation"]) == pytest.approx([np.mean([1 / one.cpu.sum() for one in few])] * 2)
