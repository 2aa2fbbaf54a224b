"""The HPCGCN paper's network (section IV-B), as a stack of DGL's layers."""

import inspect
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import nn

from graphalloc_core.clustergcn.clusters import dgl
from graphalloc_core.clustergcn.recipe import Recipe
from graphalloc_core.errors import InputError

Layer = Callable[..., nn.Module]

# What some of DGL's layers require beside their two widths.
_LAYER_ARGUMENTS = {"aggregator_type": "mean", "num_heads": 1, "k": 2}


class ClusterGCN(nn.Module):
    """Graph layers, with ReLU between them and dropout before the last."""

    def __init__(self, inputs: int, recipe: Recipe, layer: Layer) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_made(layer, *widths) for widths in pairwise((inputs, *recipe.widths)))
        self.activation = nn.ReLU() if recipe.relu else nn.Identity()
        self.dropout = recipe.dropout

    def forward(self, graph: dgl.DGLGraph, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers[:-1]:
            x = self.activation(_mean_of_heads(layer(graph, x)))
        if self.training and self.dropout:  # On a CPU, nn.Dropout takes three times as long.
            x = x * torch.rand_like(x).ge_(self.dropout).div_(1 - self.dropout)
        return _mean_of_heads(self.layers[-1](graph, x))


def _mean_of_heads(x: torch.Tensor) -> torch.Tensor:
    return x.mean(1) if x.dim() == 3 else x


def _made(layer: Layer, inputs: int, outputs: int) -> nn.Module:
    """The layer, tried once so that a wrong one is refused with a message."""
    try:
        required = [p.name for p in inspect.signature(layer).parameters.values() if p.default is p.empty][2:]
        made = layer(inputs, outputs, **{k: v for k, v in _LAYER_ARGUMENTS.items() if k in required})
        shape = made(dgl.graph(([0, 1], [0, 1])), torch.zeros(2, inputs)).shape
        if shape[-1] != outputs:
            raise TypeError(f"it gives {shape[-1]} outputs where {outputs} were asked for")
    except (TypeError, AttributeError) as error:
        raise InputError(
            f"layer: {error}. Give a class or function that takes (inputs, outputs) and makes a module whose "
            "forward takes (graph, features), such as dgl.nn.GraphConv."
        ) from error
    return made
