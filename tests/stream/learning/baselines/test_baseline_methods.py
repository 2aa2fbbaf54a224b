"""The shipped baselines through `stream.place`, and their files."""

import numpy as np
import pytest

from graphalloc import InputError, stream
from graphalloc.stream.learning.baselines.placer import Baseline, shipped_path
from graphalloc.stream.learning.baselines.training import ARCHITECTURES, BaselineSettings, build_policy
from graphalloc.stream.workloads.settings import instances
from graphalloc_core.coarsening.checkpoints import write_arrays
from graphalloc_core.io.fingerprint import fingerprint

METHODS = [*ARCHITECTURES, "coarsen+graph-enc-dec"]
SETTINGS = BaselineSettings(architecture="gdp", steps=0, hidden=8)


def unconnected(ipt):
    nothing = np.array([], dtype=int)
    ids = tuple(map(str, range(len(ipt))))
    return stream.StreamGraph(ids, np.array(ipt), nothing, nothing, nothing * 1.0, nothing * 1.0, 1000.0)


def untrained_weights():
    return {name: tensor.numpy() for name, tensor in build_policy(SETTINGS).state_dict().items()}


@pytest.mark.parametrize("method", METHODS)
def test_shipped_networks_rival_metis_on_a_cluster_size_they_never_saw(method):
    graphs = [graph for graph, _ in instances("medium-10-heavy", "test", 8)]
    own, metis = (
        np.mean([stream.place(graph, stream.Cluster(7), name).relative_throughput for graph in graphs])
        for name in (method, "metis")
    )
    # One device gives about 0.35 of METIS's throughput here, and so does a random placement.
    assert own > 0.7 * metis


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("ipt", "devices"), [([5.0], 1), ([5.0], 300), ([0.0, 0.0], 2), ([1.0, 2.0, 3.0], 1)]
)
def test_degenerate_jobs_are_placed(method, ipt, devices):
    assert stream.place(unconnected(ipt), stream.Cluster(devices), method).relative_throughput == 1


@pytest.mark.parametrize("method", METHODS)
def test_a_lone_operator_gets_the_fastest_device(method):
    assert stream.place(unconnected([1e6]), stream.Cluster(3, mips=[10, 900, 20]), method).assignment == {
        "0": 1
    }


def test_shipped_networks_are_small():
    assert sum(shipped_path(method).stat().st_size for method in METHODS) < 3 * 2**20


def test_a_saved_model_replaces_the_shipped_one(tmp_path):
    Baseline(SETTINGS, untrained_weights()).save(tmp_path / "own.safetensors")
    ((graph, cluster),) = instances("medium-5", "test", 1)
    # An untrained output layer scores all devices alike, and the first wins the tie.
    assert stream.place(graph, cluster, "gdp", model=tmp_path / "own.safetensors").devices_used == 1
    assert stream.place(graph, cluster, "gdp").devices_used > 1


def test_a_model_has_the_same_cache_key_each_time_it_is_read():
    assert len({fingerprint(Baseline.load(shipped_path("gdp"), "gdp").weights) for _ in range(3)}) == 1


def test_wrong_files_are_refused(tmp_path):
    path, weights = tmp_path / "model", untrained_weights()
    with pytest.raises(InputError, match="holds a gdp model"):
        Baseline.load(shipped_path("gdp"), "hierarchical")
    write_arrays(path, weights, {"kind": "training"})
    with pytest.raises(InputError, match="not a neural baseline"):
        Baseline.load(path, "gdp")
    for damaged in ({"head.output.bias": np.full(14, np.nan, np.float32)}, {"head.output.bias": np.zeros(3)}):
        Baseline(SETTINGS, weights | damaged).save(path)
        with pytest.raises(InputError, match="damaged"):
            Baseline.load(path, "gdp")
    path.write_bytes(shipped_path("gdp").read_bytes()[:-10])
    with pytest.raises(InputError, match="cut off"):
        Baseline.load(path, "gdp")
