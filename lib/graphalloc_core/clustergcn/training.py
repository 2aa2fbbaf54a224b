"""Training the HPCGCN paper's ClusterGCN (section IV-B), a few partitions of the graph at a time."""

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from graphalloc_core.clustergcn.clusters import cluster_batches, dgl, move_a_graph
from graphalloc_core.clustergcn.network import ClusterGCN, Layer
from graphalloc_core.clustergcn.recipe import Recipe
from graphalloc_core.torch_setup import seeded, torch_device


def train_clustergcn(
    edges: np.ndarray,
    features: np.ndarray,
    labels: np.ndarray,
    recipe: Recipe,
    layer: Layer | None,
    device_name: str,
    seed: int,
) -> tuple[np.ndarray, pd.DataFrame]:
    """Learn the labels that are not NaN. Returns every node's prediction, and the training curve."""
    device = torch_device(device_name, move_a_graph)
    a, b = torch.tensor(edges).T
    # Self-loops let layers such as GCN and GAT see a node's own features.
    graph = dgl.graph((torch.cat([a, b]), torch.cat([b, a])), num_nodes=len(labels)).add_self_loop()
    # Adam's steps of 0.1 would swamp a heavy-tailed target scaled to [0, 1], so it gets unit variance.
    centre, scale = (0.0, 1.0) if recipe.classifies else (np.nanmean(labels), np.nanstd(labels) or 1.0)
    centre, scale = (0.0, centre or 1.0) if recipe.log_link else (centre, scale)
    seen = np.hstack([features, _label_features(labels)]) if recipe.known_labels else features
    x, y = (torch.as_tensor(a, dtype=torch.float32, device=device) for a in (seen, (labels - centre) / scale))
    batches = min(max(4, round(len(x) / recipe.batch_size)), recipe.partitions)
    steps, totals = recipe.epochs * batches, np.zeros((recipe.epochs, 3))

    with seeded(seed, one_thread=True):  # The batches are too small for two.
        network = ClusterGCN(x.shape[1], recipe, layer or dgl.nn.SAGEConv).to(device)
        weights = list(network.parameters())
        optimiser = torch.optim.AdamW(weights, weight_decay=recipe.weight_decay, fused=True)
        for step, batch in enumerate(cluster_batches(graph, recipe.partitions, batches, steps)):
            nodes = batch.ndata[dgl.NID].to(device)
            inputs, wanted = x.index_select(0, nodes), y.index_select(0, nodes)
            if recipe.known_labels:
                shown = torch.rand(len(nodes), device=device) < recipe.known_labels
                inputs[:, features.shape[1] :] *= shown[:, None]
                wanted[shown] = torch.nan
            learnt = wanted.isfinite().nonzero()[:, 0]
            if not len(learnt):
                continue
            output, wanted = network(batch.to(device), inputs).index_select(0, learnt), wanted[learnt]
            loss = _loss(output, wanted, recipe)
            optimiser.param_groups[0]["lr"] = recipe.rate_at((step + 0.5) / steps)
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, recipe.largest_gradient, foreach=True)
            optimiser.step()
            right = ((output[:, -1] > output[:, 0]) == wanted).sum().item()
            totals[step // batches] += loss.item() * len(wanted), right, len(wanted)
        with torch.no_grad():
            output = network.eval()(graph.to(device), x).double().cpu()

    curve = pd.DataFrame(totals, pd.RangeIndex(1, recipe.epochs + 1), ["loss", "accuracy", "jobs"])
    curve = curve.div(curve.pop("jobs"), axis=0)
    if recipe.classifies:
        return output.softmax(1)[:, 1].numpy(), curve
    if recipe.log_link:  # An exponential can overshoot without bound on a job unlike any in training.
        return (output[:, 0].exp().numpy() * scale).clip(max=np.nanmax(labels)), curve[["loss"]]
    return output[:, 0].numpy() * scale + centre, curve[["loss"]]


def _loss(output: torch.Tensor, wanted: torch.Tensor, recipe: Recipe) -> torch.Tensor:
    if recipe.classifies:
        return functional.nll_loss(output.log_softmax(1), wanted.long())
    if recipe.log_link:
        return functional.poisson_nll_loss(output[:, 0].double(), wanted)
    return functional.mse_loss(output[:, 0], wanted)


def _label_features(labels: np.ndarray) -> np.ndarray:
    """Whether each node has a label, and the label's logarithm and rank. Zeros mean that it is hidden."""
    columns = np.column_stack([np.log1p(labels), pd.Series(labels).rank()])
    columns = (columns - np.nanmean(columns, 0)) / (np.nanstd(columns, 0) + 1e-9)
    return np.column_stack([~np.isnan(labels), np.nan_to_num(columns)]).astype(np.float32)
