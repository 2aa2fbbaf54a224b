from dataclasses import replace

import numpy as np
import pytest

from graphalloc_core.coarsening.packing import pack
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.cluster import Cluster
from graphalloc_core.simulator.problem import Problem


def test_packing_heeds_links_and_unequal_speeds(pipeline, pair):
    assert Problem.of(pipeline, pair).score(pack(Problem.of(pipeline, pair)))[0] == pytest.approx(1.0)
    # Only the fast device can hold read and parse, which their stream binds together.
    unequal = Problem.of(pipeline, Cluster(3, mips=[300, 2000, 300], bandwidth_mbps=80))
    assert pack(unequal)[:2].tolist() == [1, 1]


def test_a_start_is_kept_where_it_is_good_and_mended_where_it_is_not(pipeline, pair):
    problem = Problem.of(pipeline, pair)  # Only the middle stream may be cut.
    for start in ([0, 0, 1, 1], [1, 1, 0, 0]):
        assert pack(problem, start=np.array(start)).tolist() == start
    assert problem.score(pack(problem, start=np.array([0, 0, 1, 0])))[0] == pytest.approx(1.0)


@pytest.mark.parametrize("pairwise", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_later_passes_never_raise_the_sum_that_they_lower(random_instance, seed, pairwise):
    problem = replace(Problem.of(*random_instance(seed, 40, 4)), pairwise=pairwise, transfer_cpu=0.2)

    def strain(placement):
        loads = problem.loads(placement)
        links = loads.links if pairwise else np.array([loads.sent, loads.received])
        return (loads.cpu**32).sum() + (links**32).sum()

    start = np.random.default_rng(seed).integers(problem.devices, size=len(problem.cpu))
    once = pack(problem, start=start)
    assert strain(pack(problem, start=once)) <= strain(once) * (1 + 1e-9) < strain(start)


def test_pairwise_links_are_weighed_one_by_one(pipeline):
    # Two heavy operators fill a device each. The third has room only for their two light readers, which
    # would overload its interface, but not its two pairwise links.
    ends = {"senders": np.array([0, 1], np.int32), "receivers": np.array([2, 3], np.int32)}
    loads = {"cpu": np.array([1, 1, 0.4, 0.4]), "traffic": np.array([1.0, 1.0])}
    problem = replace(Problem.of(pipeline, Cluster(3, links="pairwise")), **ends, **loads)
    assert problem.worst_loads(pack(problem))[0] == pytest.approx(1.0)
    assert problem.worst_loads(pack(replace(problem, pairwise=False)))[0] == pytest.approx(1.4)


def test_nodes_swap_where_no_single_move_helps(pipeline, pair):
    problem = replace(Problem.of(pipeline, pair), cpu=np.array([0.6, 0.6, 0.4, 0.4]), traffic=np.zeros(3))
    assert problem.worst_loads(pack(problem, start=np.array([0, 0, 1, 1])))[0] == pytest.approx(1.0)
    with pytest.raises(InputError, match="unknown device"):
        pack(problem, start=np.array([0, 0, 1, 2]))
