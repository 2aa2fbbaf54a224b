import numpy as np
import pytest
import torch

from graphalloc.stream import Problem
from graphalloc.stream.learning import Coarsener, MultilevelSettings, train_multilevel
from graphalloc.stream.workloads import instances


class WithDropout(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.LazyLinear(1))

    def forward(self, graph):
        return self.layers(graph.streams)


@pytest.mark.parametrize(
    ("change", "network"),
    [
        ({}, None),
        ({"rounds": 1}, None),
        ({"memory": False}, None),
        ({"all_features": False}, None),
        ({}, WithDropout),
    ],
)
def test_one_pass_places_as_the_run_was_validated_with_torch(change, network):
    cases = [Problem.of(*case) for case in instances("small", "train", 6, traffic=3.0)]
    settings = MultilevelSettings(steps=4, graphs=3, width=8, validations=2, device="cpu", **change)
    run = train_multilevel(cases, cases, settings, network=network)
    placer = Coarsener(run.weights, calls=1, network=network)
    throughput = np.mean([one.score(placer(one)) for one in cases])
    assert throughput == pytest.approx(run.curve["validation"].max()) and throughput < 1
