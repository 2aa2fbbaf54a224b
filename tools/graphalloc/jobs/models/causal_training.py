"""Training the forecasting network, on batches of METIS partitions from DGL's sampler."""

import numpy as np
import torch
from torch.nn import functional

from graphalloc.jobs.models.causal_network import RISK_OUTPUTS, outputs
from graphalloc_core.clustergcn.clusters import cluster_batches, dgl
from graphalloc_core.torch_setup import seeded

_PARTITION_SIZE, _BATCH_SIZE = 64, 512
_LEARNING_RATE, _WEIGHT_DECAY, _INPUT_DROPOUT = 4e-3, 0.1, 0.2
_MOST_STEPS = 700
_LOSS_WEIGHTS = (0.2, 0.4, 0.05, 0.05)  # of each amount's squared error, beside the state's cross-entropy


def train(
    start: dict[str, np.ndarray], data: dict[str, np.ndarray], edges: tuple[np.ndarray, np.ndarray], seed: int
) -> dict[str, np.ndarray]:
    """The weights after training from `start`. Each array of `data` has a row for each node of `edges`."""
    jobs = len(data["x"])
    graph, batches = dgl.graph(tuple(map(torch.tensor, edges)), num_nodes=jobs), -(-jobs // _BATCH_SIZE)
    # Messages are node data, so a job keeps them where METIS cuts an edge: a burst hangs on a few senders.
    graph.ndata.update({name: torch.from_numpy(values).float() for name, values in data.items()})
    weights = {name: torch.from_numpy(values).float().requires_grad_() for name, values in start.items()}
    optimiser = torch.optim.AdamW(weights.values(), weight_decay=_WEIGHT_DECAY, fused=True)
    steps = min(_MOST_STEPS, 30 + 10 * batches)
    with seeded(seed, one_thread=True):
        for step, batch in enumerate(cluster_batches(graph, jobs // _PARTITION_SIZE, batches, steps)):
            job = batch.ndata
            found = outputs(
                weights, functional.dropout(job["x"], _INPUT_DROPOUT), job["messages"], job["shares"]
            )
            logits = found[:, :RISK_OUTPUTS] + job["odds"]
            cross_entropy = functional.cross_entropy(logits, job["state"].long(), reduction="none")
            errors = (found[:, RISK_OUTPUTS:] - job["amounts"].nan_to_num()) * ~job["amounts"].isnan()
            losses = cross_entropy + errors.square() @ torch.tensor(_LOSS_WEIGHTS)
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min((step + 1) / 10, 1 - step / steps)
            optimiser.zero_grad()
            (losses * job["importance"]).mean().backward()
            optimiser.step()
    return {name: values.detach().numpy() for name, values in weights.items()}
