"""Multilevel coarsening: score the streams, collapse the best, and do it again on the contracted graph.

The paper decides every stream at once, so its network cannot see how large a group is becoming. This one
can. Below come the rounds, the network and the training. Only the training needs torch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from graphalloc_core.coarsening.checkpoints import checkpoint_path
from graphalloc_core.coarsening.collapse import collapse
from graphalloc_core.coarsening.features import Features, batched, features, load_unit, with_pairs
from graphalloc_core.coarsening.metis import metis
from graphalloc_core.coarsening.packing import pack
from graphalloc_core.errors import InputError, require
from graphalloc_core.simulator.placer import Placer, run_checked
from graphalloc_core.simulator.problem import Problem

if TYPE_CHECKING:
    from torch import nn

    from graphalloc_core.coarsening.loop import OnStep, Trained
    from graphalloc_core.coarsening.modules import StreamNetwork

Array = Any  # NumPy's or torch's
Finish = Literal["never", "if few are left", "always"]

# ---- The rounds

MOST_ROUNDS = 100
# The least share of the groups that a round leaves: with more than three for each device, and near the end.
_KEPT, _KEPT_NEAR_THE_END = 0.7, 0.85


def few_too_many(devices: int) -> int:
    """With up to this many more groups than devices, the groups are too large for METIS to balance."""
    return min(2 * devices, 20)


class Coarsening:
    """One pass over a graph, round by round.

    Attributes:
        levels: The graph, and what each round has left of it.
        merges: For each round, the group at the next level of each node.
        candidates: The last level, whose streams are to be scored. Near the end it has added streams without
            traffic, so that groups can merge that share no stream.
        unit: What loads are measured in, at every level.
        done: Whether the last round has been.
    """

    def __init__(self, problem: Problem, rounds: int = MOST_ROUNDS, unit: float | None = None) -> None:
        self.levels: list[Problem] = []
        self.merges: list[np.ndarray] = []
        self.rounds, self.unit = rounds, unit or load_unit(problem)
        self._descend(problem)

    def advance(self, logits: np.ndarray, finish: Finish = "never") -> None:
        """Collapse the candidates with a positive logit, best first, until the round's share is left.

        With none positive the pass ends, unless `finish` makes the best merge on to one group a device.
        """
        n, devices = len(self.candidates.cpu), self.candidates.devices
        count = int(np.count_nonzero(logits > 0))
        reach = {"never": 0, "if few are left": few_too_many(devices), "always": n}[finish]
        if not count and 0 < n - devices <= reach:
            count = math.ceil((n - devices) / 10)
        if not count:
            self.done = True
            return
        best = (-logits).argsort()[:count]
        if len(self.levels) == self.rounds:
            merged = collapse(self.candidates, best)
        elif n > 3 * devices:
            merged = collapse(self.candidates, best, groups=min(n - 1, math.ceil(_KEPT * n)))
        else:  # Two merges that are each good can overload a group that they share, so only pairs merge.
            best = best[: max(1, n - math.ceil(_KEPT_NEAR_THE_END * n))]
            merged = collapse(replace(self.candidates, cpu=np.ones(n)), best, cpu_limit=2)
        self.merges.append(merged)
        self._descend(self.levels[-1].contract(self.merges[-1]))

    def fork(self, level: int) -> Coarsening:
        """A pass that has had the same first `level` rounds, and can go on differently."""
        other = Coarsening(self.levels[level], self.rounds - level, self.unit)
        other.levels, other.merges = self.levels[: level + 1], self.merges[:level]
        other.rounds = self.rounds
        return other

    def lifted(self, values: np.ndarray) -> np.ndarray:
        """Give each operator the value, such as the device, of its group at the last level."""
        for merged in reversed(self.merges):
            values = values[merged]
        return values

    def _descend(self, level: Problem) -> None:
        self.levels.append(level)
        near_the_end = 0 < len(level.cpu) - level.devices <= few_too_many(level.devices)
        self.candidates = with_pairs(level) if near_the_end and len(self.levels) < self.rounds else level
        self.done = not len(self.candidates.traffic) or len(self.levels) > self.rounds


# ---- The network, written once for NumPy (placing) and torch (training)


def forward(
    weights: Mapping[str, Array],
    graph: Any,
    dot: Callable[[Array, Array], Array],
    relu: Callable[[Array], Array],
    gather: Callable[[Array, Array], Array],
    scatter_mean: Callable[[Array, Array, int], Array],
) -> Array:
    """Each stream's logit of staying inside a device. In each layer, for a stream s from u to v:

    message_s = relu(W h_s + W h_u + W h_v)
    h_s      += message_s
    h_v      += W relu(W h_v + W (mean message into v) + W (mean message out of v))
    """

    def linear(name: str, values: Array) -> Array:
        return dot(values, weights[name])

    def affine(name: str, values: Array) -> Array:
        values = linear(name, values)
        values += weights[f"{name}_bias"]
        return values

    nodes, streams = relu(affine("nodes", graph.nodes)), relu(affine("streams", graph.streams))
    for layer in range(sum(name.startswith("sender") for name in weights)):
        messages = affine(f"stream{layer}", streams)
        messages += gather(linear(f"sender{layer}", nodes), graph.senders)
        messages += gather(linear(f"receiver{layer}", nodes), graph.receivers)
        messages = relu(messages)
        streams = streams + messages
        if f"node{layer}" in weights:  # Nothing reads the nodes after the last layer.
            update = affine(f"own{layer}", nodes)
            update += linear(f"inputs{layer}", scatter_mean(messages, graph.receivers, len(nodes)))
            update += linear(f"outputs{layer}", scatter_mean(messages, graph.senders, len(nodes)))
            nodes = nodes + linear(f"node{layer}", relu(update))
    return affine("output", relu(affine("hidden", streams)))[:, 0]


def _torch_network(example: Features, width: int, layers: int) -> nn.Module:
    import torch

    def mean(values: Array, rows: Array, n: int) -> Array:
        counts = torch.bincount(rows, minlength=n).clamp(min=1)
        return values.new_zeros(n, values.shape[1]).index_add_(0, rows, values) / counts[:, None]

    def gather(values: Array, rows: Array) -> Array:
        return values.index_select(0, rows)

    class Network(torch.nn.Module):
        def forward(self, graph: Any) -> Array:
            return forward(self._parameters, graph, torch.mm, torch.relu_, gather, mean)

    biased = ["nodes", "streams", "hidden", "output", *(f"stream{layer}" for layer in range(layers))]
    biased += [f"own{layer}" for layer in range(layers - 1)]
    plain = [f"{part}{layer}" for layer in range(layers) for part in ("sender", "receiver")]
    plain += [f"{part}{layer}" for layer in range(layers - 1) for part in ("inputs", "outputs", "node")]
    network, inputs = Network(), {"nodes": example.nodes.shape[1], "streams": example.streams.shape[1]}
    for name in (*biased, *plain):
        rows, columns = inputs.get(name, width), 1 if name == "output" else width
        setattr(network, name, torch.nn.Parameter(0.6 * torch.randn(rows, columns) / rows**0.5))
        if name in biased:
            setattr(network, f"{name}_bias", torch.nn.Parameter(torch.zeros(columns)))
    return network


# ---- The training

# The many levels above this number of streams cost most and differ least, so only a sample is learned from.
_STREAMS_ALWAYS_LEARNED = 150
# Standard deviations of the noise on logits: on the way to a remembered placement, and in a try.
_ORDER_NOISE, _TRY_NOISE = 0.5, 0.7


@dataclass(frozen=True, kw_only=True)
class MultilevelSettings:
    """Settings of `train_multilevel`.

    Attributes:
        steps: Each visits `graphs` graphs. Give every training graph ten visits or more.
        graphs: Graphs a step.
        batch: Levels an update.
        width: Length of a group's and of a stream's embedding. Unused with a network of your own.
        layers: Rounds of message passing. Likewise.
        learning_rate: AdamW's highest. It rises over the first twentieth of the run, and ends at zero.
        rounds: The most rounds in a pass. The last collapses every likely stream, so 1 is the paper's way.
        memory: False is an ablation: a graph keeps the better of METIS's placement and its latest try.
        all_features: False is an ablation: the network sees only the loads that the paper's does.
        validations: How often the run is validated and checkpointed.
        device: "cpu", "cuda", or "auto" for a GPU where there is one.
        seed: For the initial weights, the order of graphs and the noise.
    """

    steps: int = 600
    graphs: int = 24
    batch: int = 20
    width: int = 32
    layers: int = 3
    learning_rate: float = 4e-3
    rounds: int = MOST_ROUNDS
    memory: bool = True
    all_features: bool = True
    validations: int = 4
    device: str = "auto"
    seed: int = 0


def train_multilevel(
    train: Sequence[Problem],
    validation: Sequence[Problem],
    settings: MultilevelSettings,
    *,
    network: StreamNetwork | None = None,
    partitioner: Placer = metis,
    checkpoint_dir: str | Path | None = None,
    on_step: OnStep | None = None,
) -> Trained:
    """Train a multilevel coarsener from throughput alone.

    Each graph remembers its best placement, METIS's at first. A visit contracts the graph towards that
    placement, and at each level the network learns which streams it leaves uncut. From one of those levels
    the network then tries a noisy pass of its own, whose placement may take the remembered one's place.

    Args:
        train: The graphs to learn from, at the loads that the model will meet.
        validation: The graphs that choose the weights to keep, by the throughput of one pass.
        settings: The budget and the sizes.
        network: A torch module of your own that reads `GraphTensors` and returns a logit for each stream,
            or a class that makes one. It is given several graphs at once, as one.
        partitioner: Places the groups in validation. The tries are always placed by `pack`.
        checkpoint_dir: With it, a run that was killed resumes to the same result.
        on_step: Called after each step with a dict of "step", "training" (the loss) and, where the run was
            validated, "validation".

    Returns:
        The best weights, for `Coarsener` and `save_coarsener`, and the learning curve.
    """
    require("Training a coarsener", "torch")
    import torch

    from graphalloc_core.coarsening.loop import check_run, graph_for_step, run_training
    from graphalloc_core.coarsening.modules import GraphTensors, build_network, stream_logits
    from graphalloc_core.torch_setup import torch_device

    check_run(settings, train, validation)
    train = [problem for problem in train if len(problem.traffic)]
    if not train:
        raise InputError("no graph in train has a stream. Give graphs with streams to collapse.")
    seen = partial(features, all_features=settings.all_features)
    example = seen(train[0], load_unit(train[0]))
    chosen = partial(_torch_network, example, settings.width, settings.layers) if network is None else network
    device = torch_device(settings.device, lambda gpu: build_network(chosen, GraphTensors.of(*example, gpu)))
    module = build_network(chosen, GraphTensors.of(*example, device), settings.seed)
    optimiser = torch.optim.AdamW(module.parameters(), fused=True)
    first = np.cumsum([0, *(len(problem.cpu) for problem in train)])
    memory = {"placements": np.zeros(first[-1], np.int32), "worst_loads": np.full(len(train), np.inf)}

    def remembered(graph: int) -> np.ndarray:
        return memory["placements"][first[graph] : first[graph + 1]]

    def offer(graph: int, placement: np.ndarray) -> None:
        # The devices' worst load still tells placements apart where all of them sustain the full rate.
        worst = replace(train[graph], thread_load=0.0).worst_loads(placement)[0]
        if worst <= memory["worst_loads"][graph]:
            remembered(graph)[:], memory["worst_loads"][graph] = placement, worst

    def logits_of(graphs: Sequence[Features]) -> torch.Tensor:
        return stream_logits(module, GraphTensors.of(*batched(graphs), device))

    def side_by_side(passes: list[Coarsening], advance: Callable[[int, Features, np.ndarray], None]) -> None:
        """Take passes to their ends, with one call of the network for a round of them all."""
        module.eval()
        while going := [index for index, one in enumerate(passes) if not one.done]:
            graphs = [seen(passes[index].candidates, passes[index].unit) for index in going]
            with torch.no_grad():
                logits = logits_of(graphs).cpu().split([len(graph.streams) for graph in graphs])
            for index, graph, own in zip(going, graphs, logits, strict=True):
                advance(index, graph, own.numpy())

    def train_step(step: int) -> float:
        rng = np.random.default_rng([settings.seed, step, 2])
        visits = range(step * settings.graphs, (step + 1) * settings.graphs)
        visited = [graph_for_step(visit, len(train), settings.seed) for visit in visits]
        for graph in visited:
            if np.isinf(memory["worst_loads"][graph]):
                offer(graph, metis(train[graph]))

        # 1. Contract each graph towards its remembered placement, in the order that the network likes.
        guided = [Coarsening(train[graph], settings.rounds) for graph in visited]
        devices = [remembered(graph) for graph in visited]
        examples: list[tuple[Features, np.ndarray]] = []

        def towards_remembered(index: int, level: Features, logits: np.ndarray) -> None:
            uncut = devices[index][level.senders] == devices[index][level.receivers]
            if rng.random() < _share_learned(len(uncut)) or len(examples) < settings.batch:
                examples.append((level, uncut))
            order = np.exp(np.clip(logits + rng.normal(0, _ORDER_NOISE, len(logits)), -20, 20))
            guided[index].advance(order * uncut)
            if uncut.any():
                coarse = np.empty(len(guided[index].candidates.cpu), np.int32)
                coarse[guided[index].merges[-1]] = devices[index]
                devices[index] = coarse

        side_by_side(guided, towards_remembered)

        # 2. From one of those levels, try a noisy pass of the network's own.
        starts = [rng.integers(max(1, len(one.levels) - 3)) if settings.memory else 0 for one in guided]
        tries = [one.fork(int(level)) for one, level in zip(guided, starts, strict=True)]
        offsets, scales = rng.normal(-0.5, _TRY_NOISE, len(tries)), rng.uniform(0, _TRY_NOISE, len(tries))
        side_by_side(
            tries,
            lambda i, _, logits: tries[i].advance(logits + rng.logistic(offsets[i], scales[i], len(logits))),
        )
        for graph, one in zip(visited, tries, strict=True):
            if not settings.memory:
                memory["worst_loads"][graph] = np.inf
                offer(graph, metis(train[graph]))
            # Packing heeds links, so it finds better placements to learn from than METIS does.
            offer(graph, one.lifted(pack(one.levels[-1])))

        # 3. Learn from the levels of part 1: the cross-entropy of "this stream stays uncut".
        module.train()
        done, losses = (step + 0.5) / settings.steps, []
        optimiser.param_groups[0]["lr"] = settings.learning_rate * min(20 * done, 1, 1.6 * (1 - done))
        for batch in np.array_split(rng.permutation(len(examples)), -(-len(examples) // settings.batch)):
            levels, uncut = zip(*(examples[index] for index in batch), strict=True)
            # A decision at a coarse level moves more load, so it counts for more.
            sizes = [len(one) for one in uncut]
            weight = np.repeat([size**-0.75 / _share_learned(size) for size in sizes], sizes)
            logits = logits_of(levels)
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                logits, logits.new_tensor(np.concatenate(uncut)), logits.new_tensor(weight / weight.mean())
            )
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0, foreach=True)
            optimiser.step()
            losses.append(loss.item())
        return float(np.mean(losses))

    def validate() -> float:
        finish: Finish = "never" if partitioner is pack or settings.rounds == 1 else "if few are left"
        passes = [Coarsening(problem, settings.rounds) for problem in validation]
        side_by_side(passes, lambda index, _, logits: passes[index].advance(logits, finish))
        coarse = [one.levels[-1] for one in passes]
        return float(np.mean([one.score(run_checked(partitioner, "partitioner", one, 0)) for one in coarse]))

    path = checkpoint_path(checkpoint_dir, settings, train, validation, partitioner, module)
    run = run_training(module, optimiser, train_step, validate, settings, memory, path, on_step)
    # What placing must know of the run travels with the weights.
    how = {
        "rounds": settings.rounds,
        "all_features": settings.all_features,
        "own_network": network is not None,
    }
    stored = {f"multilevel_{name}": np.array(value, np.float32) for name, value in how.items()}
    return replace(run, weights=run.weights | stored)


def _share_learned(streams: int) -> float:
    return min(1.0, _STREAMS_ALWAYS_LEARNED / streams) ** 0.75
