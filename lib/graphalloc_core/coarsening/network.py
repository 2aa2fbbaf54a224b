"""The paper's network: an edge-aware encoder (section IV-A) and an edge-collapsing head (section IV-B)."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from graphalloc_core.coarsening.modules import GraphTensors
from graphalloc_core.simulator.problem import Problem


def graph_tensors(problem: Problem, raw: bool = False, device: torch.device | str = "cpu") -> GraphTensors:
    """An operator's features f_v are its CPU load and the traffic it emits; a stream's f_uv, its traffic."""

    def features(load: np.ndarray, typical: float) -> np.ndarray:
        # Loads span orders of magnitude: the logarithm tells light ones apart, the linear scale heavy ones.
        scales = [load] if raw else [np.minimum(load / typical, 20) / 4, np.log(load / typical + 1e-3) / 2]
        return np.column_stack(scales)

    emitted = np.bincount(problem.senders, problem.traffic, len(problem.cpu))
    nodes = np.hstack([features(problem.cpu, 0.03), features(emitted, 0.3)])
    return GraphTensors.of(nodes, features(problem.traffic, 0.2), problem.senders, problem.receivers, device)


class Hop(nn.Module):
    """One round of messages. Both directions share W1 and W2, and each has its own W_edge."""

    def __init__(self, inputs: int, size: int, stream_features: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.message = nn.Linear(2 * inputs, size)  # W1
        self.edge = nn.Linear(stream_features, 2 * size, bias=False) if stream_features else None
        self.update = nn.Linear(inputs + size, size)  # W2

    def forward(self, upstream: Tensor, downstream: Tensor, graph: GraphTensors) -> tuple[Tensor, Tensor]:
        w1 = self._unpadded(self.message, upstream.shape[1], downstream.shape[1])
        w2 = self._unpadded(self.update, upstream.shape[1], len(w1))
        # W1 h_u, where h_u = [h_u(up) : h_u(down)]
        projected = linear(torch.cat([upstream, downstream], dim=1), w1, self.message.bias)
        edge_up, edge_down = (None, None) if self.edge is None else self.edge.weight.chunk(2)

        def half(view: Tensor, neighbours: Tensor, owners: Tensor, w_edge: Tensor | None) -> Tensor:
            # m_uv = tanh(W1 h_u + W_edge f_uv)
            messages = projected.index_select(0, neighbours)
            messages = (messages if w_edge is None else messages.addmm_(graph.streams, w_edge.T)).tanh_()
            # h_v = tanh(W2 [h_v : mean of m_uv over the neighbours u])
            degree = owners.bincount(minlength=len(view)).clamp(min=1)
            mean = torch.zeros_like(projected).index_add_(0, owners, messages) / degree[:, None]
            return linear(torch.cat([view, mean], dim=1), w2, self.update.bias).tanh_()

        return (
            half(upstream, graph.senders, graph.receivers, edge_up),
            half(downstream, graph.receivers, graph.senders, edge_down),
        )

    def _unpadded(self, layer: nn.Linear, left: int, right: int) -> Tensor:
        """The weights for a pair of these lengths. Where hops share weights, f_v counts as padded with 0."""
        if left == self.inputs:
            return layer.weight
        columns = [*range(left), *range(self.inputs, self.inputs + right)]
        return layer.weight.index_select(1, torch.tensor(columns, device=layer.weight.device))


class CoarseningNetwork(nn.Module):
    """Gives each stream the logit of collapsing it. `ReinforceSettings` explains the arguments."""

    def __init__(
        self,
        node_size: int = 512,
        edge_size: int = 128,
        hops: int = 2,
        encoder_edge_features: bool = True,
        head_edge_features: bool = True,
        raw_features: bool = False,
        shared_hops: bool = False,
        scaled_initialisation: bool = True,
    ) -> None:
        super().__init__()
        size, scales = node_size // 2, 1 if raw_features else 2
        inputs = [max(size, 2 * scales)] if shared_hops else [2 * scales] + [size] * (hops - 1)
        layers = [Hop(width, size, scales * encoder_edge_features) for width in inputs]
        self.hops = nn.ModuleList(layers * hops if shared_hops else layers)
        self.head = nn.Linear(node_size, edge_size, bias=False)
        self.tail = nn.Linear(node_size, edge_size, bias=False)
        self.edge = nn.Linear(scales, edge_size, bias=False) if head_edge_features else None
        self.merge = nn.Linear((2 + head_edge_features) * edge_size, edge_size)
        self.hidden = nn.Linear(edge_size, edge_size)
        self.output = nn.Linear(edge_size, 1)
        if scaled_initialisation:
            # Torch's default shrinks the signal at each of these many layers, which slows the start.
            for parameter in self.parameters():
                if parameter.ndim == 2:
                    nn.init.normal_(parameter, std=parameter.shape[1] ** -0.5)
            # The untrained model collapses few streams, so its samples start near plain METIS.
            nn.init.zeros_(self.output.weight)
            nn.init.constant_(self.output.bias, -1.0)

    @classmethod
    def fitting(cls, weights: dict[str, np.ndarray]) -> CoarseningNetwork:
        """An untrained network with the sizes, ablations and features that these weights have."""
        edge_size, node_size = weights["head.weight"].shape
        updates = [array for name, array in weights.items() if name.endswith(".update.weight")]
        shared = updates[0].shape[1] >= node_size and all(np.array_equal(one, updates[0]) for one in updates)
        ablations = "hops.0.edge.weight" in weights, "edge.weight" in weights
        return cls(node_size, edge_size, len(updates), *ablations, "raw_features" in weights, shared)

    def forward(self, graph: GraphTensors) -> Tensor:
        upstream = downstream = graph.nodes
        for hop in self.hops:
            upstream, downstream = hop(upstream, downstream, graph)
        nodes = torch.cat([upstream, downstream], dim=1)
        # h_uv = W1(merge) [W_head h_u : W_tail h_v : W_edge f_uv]
        parts = [
            self.head(nodes).index_select(0, graph.senders),
            self.tail(nodes).index_select(0, graph.receivers),
        ]
        if self.edge is not None:
            parts.append(self.edge(graph.streams))
        streams = self.merge(torch.cat(parts, dim=1))
        # P(collapse u, v) = sigmoid(MLP(W2(merge) h_uv)). W2(merge) is the MLP's first layer.
        return self.output(self.hidden(streams).tanh()).squeeze(1)
