"""What the trainers ask of a network: it reads `GraphTensors` and returns a logit for each stream."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from graphalloc_core.errors import InputError, require
from graphalloc_core.torch_setup import seeded

if TYPE_CHECKING:
    import dgl

# A module, or a class or function that makes one when called without arguments.
StreamNetwork = nn.Module | Callable[[], nn.Module]


@dataclass(frozen=True)
class GraphTensors:
    """What a network's `forward` is given. Each trainer has its own features, so begin with `nn.LazyLinear`.

    Attributes:
        nodes: A row of features for each operator, or for each group of operators.
        streams: A row of features for each stream.
        senders: The row of `nodes` that each stream leaves.
        receivers: The row of `nodes` that each stream enters.
    """

    nodes: torch.Tensor
    streams: torch.Tensor
    senders: torch.Tensor
    receivers: torch.Tensor

    @classmethod
    def of(
        cls,
        nodes: np.ndarray,
        streams: np.ndarray,
        senders: np.ndarray,
        receivers: np.ndarray,
        device: torch.device | str = "cpu",
    ) -> GraphTensors:
        """Convert NumPy arrays.

        Args:
            nodes: A row of features for each node.
            streams: A row of features for each stream.
            senders: The node that each stream leaves.
            receivers: The node that each stream enters.
            device: Where to put the tensors.

        Returns:
            The features as 32-bit floats and the indices as 64-bit integers.
        """
        features = (torch.as_tensor(rows, dtype=torch.float32, device=device) for rows in (nodes, streams))
        ends = (torch.as_tensor(end, dtype=torch.int64, device=device) for end in (senders, receivers))
        return cls(*features, *ends)

    def to_dgl(self) -> dgl.DGLGraph:
        """Make a graph for DGL's layers.

        Returns:
            The nodes and streams in the same order, with "features" in `ndata` and in `edata`.
        """
        require("to_dgl", "dgl")
        import dgl

        graph = dgl.graph((self.senders, self.receivers), num_nodes=len(self.nodes))
        graph.ndata["features"], graph.edata["features"] = self.nodes, self.streams
        return graph


def build_network(
    network: StreamNetwork, example: GraphTensors, seed: int = 0, weights: dict[str, np.ndarray] | None = None
) -> nn.Module:
    """A copy of the network, in evaluation mode on the example's device, with `weights` if there are any."""
    with seeded(seed), torch.no_grad():
        module = deepcopy(network) if isinstance(network, nn.Module) or not callable(network) else network()
        if not isinstance(module, nn.Module):
            raise InputError(f"network is {module!r}. Give a torch module, or a class that makes one.")
        stream_logits(module.to(example.nodes.device).eval(), example)  # Lazy layers take their sizes.
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(f"{type(module).__name__} has no parameters to train.")
    if weights is not None:
        try:
            module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        except RuntimeError as error:
            cause = " ".join(str(error).split()[5:])[:200]
            raise InputError(
                f"the weights do not fit {type(module).__name__} ({cause}). "
                "Give the network that they were trained with."
            ) from None
    return module


def stream_logits(module: nn.Module, graph: GraphTensors) -> torch.Tensor:
    """The module's logit for each stream, which it may return as a vector or as a column."""
    logits, count = module(graph), len(graph.streams)
    shape = tuple(logits.shape) if isinstance(logits, torch.Tensor) else type(logits).__name__
    if shape not in ((count,), (count, 1)):
        raise InputError(
            f"{type(module).__name__} returned {shape} for {len(graph.nodes)} nodes and {count} streams. "
            "Return a tensor with one logit for each stream."
        )
    return logits.reshape(count)
