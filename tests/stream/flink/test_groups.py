import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

from graphalloc import InputError
from graphalloc.stream import Cluster, StreamGraph, read_graph, simulate, write_graph
from graphalloc.stream.flink import place_groups, write_groups
from graphalloc.stream.flink.groups import FLINK_TRANSFER_IPB
from graphalloc.stream.flink.layout import Layout

pytestmark = pytest.mark.filterwarnings("ignore::graphalloc.DataWarning")


@pytest.fixture
def chain(tmp_path):
    """A chain of vertices, each with its parallelism and its microseconds a record, at 10,000 a second."""

    def chain(widths, costs):
        nodes = [
            {"id": 10 + 2 * i, "type": f"op\n{i}[7]", "pact": "", "parallelism": width}
            | ({"predecessors": [{"id": 8 + 2 * i, "ship_strategy": "HASH"}]} if i else {})
            for i, width in enumerate(widths)
        ]
        (tmp_path / "plan.json").write_text(json.dumps({"nodes": nodes}))
        rows = "".join(f"{10 + 2 * i},{cost},1\n" for i, cost in enumerate(costs))
        (tmp_path / "costs.csv").write_text("operator,cpu_us_per_record,bytes_per_record\n" + rows)
        return read_graph(tmp_path / "plan.json", costs=tmp_path / "costs.csv")

    return chain


@pytest.mark.parametrize("seed", range(8))
def test_close_to_the_best_groups_that_fit(chain, seed):
    rng = np.random.default_rng(seed)
    graph, cluster = chain(rng.integers(1, 4, 5).tolist(), rng.integers(50, 400, 5)), Cluster(4 + seed % 4)
    cluster = replace(cluster, transfer_ipb=2000 * (seed % 2))
    layout = Layout.of(graph)
    every = map(np.array, itertools.product(*(range(i + 1) for i in range(5))))
    fitting = [groups for groups in every if layout.group_widths(groups).sum() <= cluster.devices]
    best = max(simulate(graph, cluster, layout.placement(groups)).relative_throughput for groups in fitting)
    result = place_groups(graph, cluster, "search", steps=20_000)
    assert layout.group_widths(layout.groups(result.placement)).sum() <= cluster.devices
    assert 0.95 * best <= result.relative_throughput <= min(best, result.upper_bound) + 1e-9


def test_a_lightly_loaded_job_is_still_balanced(chain):
    result = place_groups(chain([1] * 5, [3, 3, 2, 2, 2]), Cluster(2, transfer_ipb=0), "search", steps=20_000)
    assert result.loads.cpu == pytest.approx([0.06, 0.06])


def test_among_balanced_groups_few_streams_cross(chain):
    # Any eight of the sixteen are half of the load, but only the two halves of the chain cut one stream.
    result = place_groups(chain([1] * 16, [20] * 16), Cluster(2), "search", steps=50_000)
    assert result.loads.cpu == pytest.approx([1.6 + FLINK_TRANSFER_IPB * 10_000 / 1250e6] * 2)
    assert np.count_nonzero(np.diff(result.placement)) == 1


def test_costly_transfers_keep_a_job_on_one_task_manager(chain):
    result = place_groups(chain([1] * 4, [20] * 4), Cluster(2, transfer_ipb=100_000), "search", steps=5000)
    assert result.devices_used == 1


def test_written_groups_survive_saving_the_graph(chain, tmp_path):
    write_graph(chain([2, 1, 1], [1, 1, 1]), tmp_path / "graph.json")
    table = write_groups(
        simulate(read_graph(tmp_path / "graph.json"), Cluster(3), [2, 1, 0, 2]), tmp_path / "out"
    )
    assert table[["group", "task_managers"]].values.tolist() == [
        ["group-1", 2],
        ["group-0", 1],
        ["group-1", 2],
    ]
    lines = (tmp_path / "out" / "groups.properties").read_text().splitlines()
    expected = ["version=1", "operator.0.op0=group-1", "operator.1.op1=group-0", "operator.2.op2=group-1"]
    assert [line for line in lines if not line.startswith("#")] == expected
    assert "class SlotSharingGroups" in (tmp_path / "out" / "SlotSharingGroups.java").read_text()


@pytest.mark.parametrize("placement", [[0, 0, 1, 2], [0, 1, 1, 2], [0, 1, 0, 2], [0, 1, 1, 0]])
def test_a_placement_that_flink_cannot_apply_is_not_written(chain, tmp_path, placement):
    with pytest.raises(InputError, match="stock Flink cannot apply"):
        write_groups(simulate(chain([2, 2], [1, 1]), Cluster(3), placement), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        (Cluster(2), "has 3 tasks"),
        (Cluster(3, [1, 2, 3]), "must be alike"),
        (Cluster(3, slots=2), "slots limits"),
    ],
)
def test_clusters_that_groups_cannot_use(chain, cluster, message):
    with pytest.raises(InputError, match=message):
        place_groups(chain([3], [1]), cluster)


def test_a_graph_from_elsewhere_is_refused():
    with pytest.raises(InputError, match="did not come from Flink"):
        place_groups(StreamGraph(("a",), [1], [], [], [], [], 1), Cluster(1))


def test_writing_replaces_earlier_groups_but_not_a_class_that_the_user_changed(chain, tmp_path):
    graph, out = chain([1, 1], [1, 1]), tmp_path / "out"
    for placement in ([0, 0], [0, 1]):
        write_groups(simulate(graph, Cluster(2), placement), out)
    java = out / "SlotSharingGroups.java"
    java.write_text("package mine;\n" + java.read_text())
    with pytest.raises(InputError, match="SlotSharingGroups.java exists"):
        write_groups(simulate(graph, Cluster(2), [0, 0]), out)
    assert java.read_text().startswith("package mine;")
    assert "group-1" in (out / "groups.properties").read_text()
