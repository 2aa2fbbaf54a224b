"""Batches of METIS partitions from DGL's `ClusterGCNSampler`."""

import os
from collections.abc import Iterator
from functools import cache

import numpy as np
import pymetis
import torch

from graphalloc_core.errors import InputError

os.environ.setdefault("DGLBACKEND", "pytorch")  # else DGL prints a notice and writes to the home folder

import dgl

_SMALLEST_PARTITION = 8  # with fewer nodes a part, METIS leaves parts empty


class RepeatableSampler(dgl.dataloading.ClusterGCNSampler):
    """DGL's sampler, on a partition from pymetis.

    DGL's own build of METIS can cut the same graph differently each time, so that no seed would fix a result.
    Its sampler also keeps the partition in the working folder, and reuses it for any later graph.
    """

    def __init__(self, graph: dgl.DGLGraph, partitions: int) -> None:
        starts, neighbours, _ = dgl.to_bidirected(graph.remove_self_loop()).adj_tensors("csr")
        if len(neighbours) and partitions > 1:
            adjacency = pymetis.CSRAdjacency(starts.numpy(), neighbours.numpy())
            options = pymetis.Options(seed=0, niter=2)
            part = pymetis.part_graph(partitions, adjacency, options=options, recursive=True).vertex_part
        else:
            part = torch.randperm(graph.num_nodes()).numpy() % partitions
        self.partition_node_ids = torch.tensor(np.argsort(part, kind="stable"))
        self.partition_offset = np.append(0, np.bincount(part, minlength=partitions).cumsum())
        self.prefetch_ndata, self.prefetch_edata, self.output_device = (), (), None


def cluster_batches(graph: dgl.DGLGraph, partitions: int, batches: int, steps: int) -> Iterator[dgl.DGLGraph]:
    """A subgraph for each step. Each run of `batches` of them covers the graph once, in a random order."""
    partitions = max(min(partitions, graph.num_nodes() // _SMALLEST_PARTITION), 1)
    sampler, batches = RepeatableSampler(graph, partitions), min(batches, partitions)
    # A batch of one partition comes round every epoch, so it is kept with the sparse formats that DGL builds.
    alone = cache(lambda partition: sampler.sample(graph, torch.tensor([partition])))
    for step in range(steps):
        if step % batches == 0:
            epoch = torch.randperm(partitions).tensor_split(batches)
        chosen = epoch[step % batches]
        yield alone(int(chosen)) if len(chosen) == 1 else sampler.sample(graph, chosen)


def move_a_graph(device: torch.device) -> None:
    """Fail where DGL cannot use the device. Its own message is a stack trace."""
    try:
        dgl.graph(([0], [0])).to(device)
    except (dgl.DGLError, AssertionError, RuntimeError):
        raise InputError("a GPU must be there, with CUDA builds of both torch and DGL") from None
