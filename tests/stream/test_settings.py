import numpy as np
import pytest

from graphalloc.stream.workloads.settings import HEAVY_SETTINGS, SETTINGS, SPLITS, instances
from graphalloc_core.coarsening.metis import metis
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.problem import Problem


def problems(*arguments, **options):
    return [Problem.of(*instance) for instance in instances(*arguments, **options)]


@pytest.mark.parametrize("name", ["small", "medium-5", "medium-5-fast", "medium-10", "large"])
def test_metis_is_within_10_percent_of_the_paper(name):
    throughput = np.mean(
        [one.score(metis(one))[0] for one in problems(name, "train", 300 if name == "small" else 100)]
    )
    auc = SETTINGS[name].source_rate * (1 - throughput)
    assert auc == pytest.approx(SETTINGS[name].paper_metis_auc, rel=0.1)


def test_splits_are_disjoint_and_a_longer_list_starts_like_a_shorter():
    costs = {split: [graph.ipt.sum() for graph, _ in instances("small", split, 20)] for split in SPLITS}
    assert len(set().union(*costs.values())) == 60
    assert [graph.ipt.sum() for graph, _ in instances("small", "test", 5)] == costs["test"][:5]


@pytest.mark.parametrize(
    ("name", "base", "cpu", "traffic"),
    [("medium-5-fast", "medium-5", 2, 2), ("excess", "large", 0.67, 1 / 0.67)],
)
def test_derived_settings_rescale_the_same_graphs(name, base, cpu, traffic):
    (derived,), (original,) = problems(name, "test", 1), problems(base, "test", 1)
    assert derived.cpu == pytest.approx(cpu * original.cpu)
    assert derived.traffic == pytest.approx(traffic * original.traffic)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("tiny", "test", 1), "setting"),
        (("small", "dev", 1), "split"),
        (("small", "test", -1), "count"),
        (("small", "test", 2.5), "count"),
    ],
)
def test_a_wrong_argument_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        instances(*arguments)


@pytest.mark.parametrize("name", ["medium-5-fast", "medium-10", "large", "xlarge"])
def test_total_load_is_the_same_at_every_size(name):
    assert all(3.5 <= one.cpu.sum() <= 5 for one in problems(name, "train", 3))


@pytest.mark.parametrize("name", SETTINGS)
def test_each_setting_has_a_heavy_twin(name):
    assert HEAVY_SETTINGS[f"{name}-heavy"].cpu_share[0] > SETTINGS[name].cpu_share[0]
    assert len(instances(f"{name}-heavy", "test", 1)) == 1


def test_load_and_traffic_rescale_the_same_graphs():
    (plain,), (changed,) = (
        problems("medium-10", "test", 1),
        problems("medium-10", "test", 1, cpu_share=0.9, traffic=3),
    )
    assert changed.cpu.sum() == pytest.approx(0.9 * 10)
    assert changed.traffic == pytest.approx(3 * plain.traffic)


@pytest.mark.parametrize("wrong", [{"cpu_share": 0}, {"cpu_share": (0.1, 0.2, 0.3)}, {"traffic": np.nan}])
def test_a_senseless_load_is_named(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        instances("small", "test", 1, **wrong)
