from dataclasses import replace

import numpy as np
import pytest
import torch

from graphalloc_core.coarsening.features import features, load_unit, with_pairs
from graphalloc_core.coarsening.metis import metis_oracle
from graphalloc_core.coarsening.multilevel import Coarsening, MultilevelSettings, train_multilevel
from graphalloc_core.coarsening.packing import pack
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.problem import Problem

TINY = MultilevelSettings(steps=4, graphs=3, width=8, layers=2, validations=2, device="cpu")


class Linear(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.LazyLinear(1))

    def forward(self, graph):
        return self.layers(graph.streams)


@pytest.fixture
def chain(pipeline, pair):
    """Twenty operators in a row on two devices."""
    ends = np.arange(20, dtype=np.int32)
    loads = {"cpu": np.linspace(0.05, 0.15, 20), "traffic": np.full(19, 0.1), "sizes": np.ones(20, np.int64)}
    return replace(Problem.of(pipeline, pair), senders=ends[:-1], receivers=ends[1:], **loads)


def test_a_round_collapses_the_best_positive_streams_until_its_share_is_left(chain):
    one = Coarsening(chain)
    one.advance(np.arange(19.0) - 3)
    assert one.merges[0].tolist() == [*range(13), *[13] * 7] and not one.done
    one.advance(np.r_[1.0, -np.ones(12)])
    assert one.lifted(np.arange(13)).tolist() == [0, *range(12), *[12] * 7]
    one.advance(
        -np.ones(12), "if few are left"
    )  # Eleven more groups than devices are left to the partitioner.
    assert one.done and len(one.levels) == 3


def test_near_the_end_a_group_merges_only_once_in_a_round(chain):
    one = Coarsening(replace(chain, devices=7, cpu_capacity=np.ones(7), link_capacity=np.ones(7)))
    logits = -np.ones(len(one.candidates.traffic))
    # The best three are tried, and the second shares a group with the first.
    logits[[0, 1, 5, 9]] = 4, 3, 2, 1
    one.advance(logits)
    assert one.merges[0].tolist() == [0, 0, 1, 2, 3, 4, 4, *range(5, 18)]


def test_the_last_round_collapses_every_positive_stream(chain):
    one = Coarsening(chain, rounds=1)
    one.advance(np.where(np.arange(19) == 9, -1.0, 1.0))
    assert one.done and one.merges[0].tolist() == [0] * 10 + [1] * 10


def test_a_few_groups_too_many_merge_even_if_they_share_no_stream(chain):
    few = chain.contract(np.arange(20) // 5)
    assert len(with_pairs(few).traffic) == 6 and with_pairs(few).traffic.sum() == few.traffic.sum()
    one = Coarsening(few)
    while not one.done:
        one.advance(-1 - one.candidates.traffic, "if few are left")
    assert len(one.levels[-1].cpu) == 2 and one.levels[1].traffic.sum() == pytest.approx(few.traffic.sum())


def test_a_fork_leaves_its_original_as_it_was(chain):
    one = Coarsening(chain)
    for _ in range(2):
        one.advance(np.arange(1.0, len(one.candidates.traffic) + 1))
    before, other = one.lifted(np.arange(10)), one.fork(1)
    other.advance(1 / np.arange(1.0, 14))
    assert np.array_equal(one.lifted(np.arange(10)), before)
    assert other.lifted(np.arange(10)).tolist() == [0] * 5 + [*range(1, 9)] + [9] * 7


def test_features_depend_on_ratios_of_loads_alone(small):
    scaled = replace(small[0], cpu=1024 * small[0].cpu, traffic=1024 * small[0].traffic)
    for plain, other in zip(*(features(one, load_unit(one)) for one in (small[0], scaled)), strict=True):
        assert plain == pytest.approx(other)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_short_run_beats_the_oracle_on_unseen_graphs(medium, seed):
    train, unseen = medium
    settings = MultilevelSettings(steps=24, graphs=12, batch=10, validations=1, device="cpu", seed=seed)
    run = train_multilevel(train, unseen, settings)
    before, after = run.curve["validation"]
    assert after > max(before, np.mean([one.score(metis_oracle(one)) for one in unseen]))


@pytest.mark.parametrize("change", [{"rounds": 1}, {"memory": False}, {"all_features": False}])
def test_an_ablation_trains_differently(small, change):
    plain, ablated = (train_multilevel(small, small, one) for one in (TINY, replace(TINY, **change)))
    assert ablated.curve["training"].iloc[-1] != plain.curve["training"].iloc[-1]


@pytest.mark.parametrize("network", [None, Linear])
def test_a_killed_run_resumes_to_the_same_result(small, tmp_path, network):
    seen = []

    def die_once(record):
        seen.append(record["step"])
        if seen == [0, 1, 2, 3]:
            raise KeyboardInterrupt

    whole = train_multilevel(small, small, TINY, network=network)
    with pytest.raises(KeyboardInterrupt):
        train_multilevel(small, small, TINY, network=network, checkpoint_dir=tmp_path, on_step=die_once)
    resumed = train_multilevel(small, small, TINY, network=network, checkpoint_dir=tmp_path, on_step=die_once)
    assert seen == [0, 1, 2, 3, 3, 4]
    assert resumed.curve.drop(columns="cpu_seconds").equals(whole.curve.drop(columns="cpu_seconds"))
    np.testing.assert_equal(resumed.weights, whole.weights)


def test_other_links_partitioners_and_networks_never_share_a_checkpoint(small, tmp_path):
    pairwise, once = [replace(one, pairwise=True) for one in small], replace(TINY, steps=1, validations=1)
    for train, options in (
        (small, {}),
        (pairwise, {}),
        (small, {"partitioner": pack}),
        (small, {"network": Linear}),
    ):
        train_multilevel(train, small, once, checkpoint_dir=tmp_path, **options)
    assert len(list(tmp_path.glob("*.safetensors"))) == 4


def test_graphs_without_streams_are_passed_over_and_bad_input_is_named(small):
    lone = small[0].contract(np.zeros(len(small[0].cpu), int))
    assert np.isfinite(train_multilevel([lone, *small], [lone], TINY).curve["training"].iloc[-1])
    for train, settings, cause in [
        ([lone], TINY, "has a stream"),
        ([], TINY, "train is empty"),
        (small, replace(TINY, rounds=0), "rounds"),
    ]:
        with pytest.raises(InputError, match=cause):
            train_multilevel(train, small, settings)
