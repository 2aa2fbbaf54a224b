"""The paper's training: REINFORCE with a memory of each graph's best samples (sections III and IV-C)."""

# ruff: noqa: E402
from __future__ import annotations

from graphalloc_core.errors import InputError, require

require("Training a coarsener", "torch")

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from inspect import signature
from pathlib import Path

import numpy as np
import torch

from graphalloc_core.coarsening.checkpoints import checkpoint_path
from graphalloc_core.coarsening.collapse import spanning_streams
from graphalloc_core.coarsening.greedy import collapse_and_place, restored_network
from graphalloc_core.coarsening.loop import OnStep, Trained, Weights, check_run, graph_for_step, run_training
from graphalloc_core.coarsening.memory import SampleBuffer
from graphalloc_core.coarsening.metis import metis
from graphalloc_core.coarsening.migration import adopt_released_checkpoint
from graphalloc_core.coarsening.modules import StreamNetwork, build_network, stream_logits
from graphalloc_core.coarsening.network import CoarseningNetwork, graph_tensors
from graphalloc_core.simulator.placer import Placer
from graphalloc_core.simulator.problem import Problem
from graphalloc_core.torch_setup import torch_device

# A policy can rank streams well and still give none a probability of a half, so validation tries these.
_THRESHOLDS = (0.0, -0.4, -0.8)
# Or its logits bunch, and each of those collapses all streams or none. So it also tries leaving these shares.
_SHARES_LEFT = (0.25, 0.45)


@dataclass(frozen=True, kw_only=True)
class ReinforceSettings:
    """Settings of `train_coarsener`. The defaults are tuned, and `paper` switches every departure off.

    Attributes:
        steps: Graphs seen, one a step.
        node_size: Length of an operator's embedding, both directions together.
        edge_size: Length of a stream's embedding.
        hops: Rounds of message passing.
        encoder_edge_features: False is the paper's ablation "without edge-encoding".
        head_edge_features: False is its ablation "without edge-collapsing".
        samples: On-policy samples a step.
        buffer_size: Best samples remembered for each graph.
        metis_guided: Whether each graph's buffer starts with METIS's partition.
        learning_rate: Adam's, at the first step.
        validations: How often the run is validated and checkpointed.
        device: "cpu", "cuda", or "auto" for a GPU where there is one.
        seed: For the initial weights, the order of graphs and the samples.
        raw_features: Whether loads go in as they are, and not on a linear and a logarithmic scale.
        shared_hops: Whether all hops share their weights.
        scaled_initialisation: Whether the first weights keep the signal's size, in place of torch's default.
        rate_decay: Whether the learning rate falls in a straight line to a tenth.
        rate_by_width: Whether layers with more than 32 inputs get a smaller learning rate.
        normalised_advantages: Whether advantages are scaled, and those of on-policy samples centred.
        tuned_threshold: Whether validation chooses the logit above which a stream collapses. Otherwise 0.
    """

    steps: int = 2400
    node_size: int = 512
    edge_size: int = 128
    hops: int = 2
    encoder_edge_features: bool = True
    head_edge_features: bool = True
    samples: int = 3
    buffer_size: int = 3
    metis_guided: bool = True
    learning_rate: float = 3e-3
    validations: int = 10
    device: str = "auto"
    seed: int = 0
    raw_features: bool = False
    shared_hops: bool = False
    scaled_initialisation: bool = True
    rate_decay: bool = True
    rate_by_width: bool = True
    normalised_advantages: bool = True
    tuned_threshold: bool = True

    @classmethod
    def paper(cls, epochs: int = 20, graphs: int = 1200) -> ReinforceSettings:
        """The paper to the letter, validated after every epoch.

        Args:
            epochs: The paper takes 20 from scratch, then 10 on large graphs and 3 on extra-large ones.
            graphs: How many training graphs there are. The paper has 1,200, and 800 large ones.

        Returns:
            Settings with no departure. `dataclasses.replace` switches single ones back on.
        """
        return cls(
            steps=epochs * graphs,
            validations=epochs,
            learning_rate=0.001,
            raw_features=True,
            shared_hops=True,
            scaled_initialisation=False,
            rate_decay=False,
            rate_by_width=False,
            normalised_advantages=False,
            tuned_threshold=False,
        )


def train_coarsener(
    train: Sequence[Problem],
    validation: Sequence[Problem],
    settings: ReinforceSettings,
    *,
    network: StreamNetwork | None = None,
    initial: Weights | None = None,
    partitioner: Placer = metis,
    checkpoint_dir: str | Path | None = None,
    on_step: OnStep | None = None,
) -> Trained:
    """Train the paper's coarsening model.

    Args:
        train: The problems to learn from.
        validation: The problems on which the weights to keep are chosen.
        settings: The network's sizes, the budget and the departures from the paper.
        network: A torch module that maps `GraphTensors` to a logit a stream, or a class that makes one, in
            place of the paper's network. A copy is trained.
        initial: Weights to continue from, as in the paper's curriculum. They bring their own sizes,
            ablations and features.
        partitioner: Places the groups. A sample's reward is the relative throughput of that placement.
        checkpoint_dir: Where each validation is saved, so that the same call resumes a killed run.
        on_step: Called after each step with a dict of "step", "training" and, at times, "validation".

    Returns:
        The weights, for `GreedyCoarsener`, and the curve, whose `training` is the mean on-policy reward.
    """
    check_run(settings, train, validation)
    policy = _make_policy(settings, network, initial, train[0])
    raw = hasattr(policy, "raw_features")
    example = partial(graph_tensors, train[0], raw)
    device = torch_device(settings.device, lambda gpu: build_network(policy, example(device=gpu)))
    policy, tensors = policy.to(device), partial(graph_tensors, raw=raw, device=device)
    graphs = [tensors(problem) for problem in train]
    optimiser = torch.optim.Adam(_parameter_groups(policy, settings.rate_by_width), fused=True)
    buffer = SampleBuffer(train, settings.buffer_size)

    def reward(problem: Problem, collapsed: np.ndarray) -> float:
        return problem.score(collapse_and_place(problem, collapsed, partitioner))[0]

    def train_step(step: int) -> float:
        index = graph_for_step(step, len(train), settings.seed)
        problem, rng = train[index], np.random.default_rng([settings.seed, step, 2])
        if settings.metis_guided and step < len(train):
            guide = spanning_streams(problem, metis(problem))
            buffer.add(index, guide, reward(problem, guide), guided=True)

        # The policy flips a coin for each stream. A step has fresh samples and the best ones so far.
        coins = torch.distributions.Bernoulli(logits=stream_logits(policy, graphs[index]))
        fresh = rng.random((settings.samples, len(problem.traffic))) < coins.probs.numpy(force=True)
        fresh_rewards = np.array([reward(problem, collapsed) for collapsed in fresh])
        remembered, remembered_rewards = buffer.samples(index)
        for collapsed, earned in zip(fresh, fresh_rewards, strict=True):
            buffer.add(index, collapsed, earned)

        # J = 1/N sum_n log pi(sample n) (r_n - b), where the baseline b is the mean reward.
        rewards = np.concatenate([fresh_rewards, remembered_rewards])
        advantages = rewards - rewards.mean()
        if settings.normalised_advantages:
            advantages /= (rewards.std() + 0.01) * max(1, len(problem.traffic))
            # On-policy gradients average to zero, so the advantage that those samples share is only noise.
            advantages[: len(fresh)] -= advantages[: len(fresh)].mean()
        log_probabilities = coins.log_prob(coins.logits.new_tensor(np.vstack([fresh, remembered]))).sum(dim=1)
        loss = -(log_probabilities * coins.logits.new_tensor(advantages)).mean()

        optimiser.zero_grad()
        loss.backward()
        decay = 1 - 0.9 * step / settings.steps if settings.rate_decay else 1
        for group in optimiser.param_groups:
            group["lr"] = settings.learning_rate * group["share"] * decay
        optimiser.step()
        return float(fresh_rewards.mean())

    @torch.no_grad()
    def validate() -> float:
        logits = [stream_logits(policy, tensors(problem)).numpy(force=True) for problem in validation]
        thresholds = [0.0]
        if settings.tuned_threshold:
            thresholds = [*_THRESHOLDS, *np.quantile(np.concatenate([[0.0], *logits]), _SHARES_LEFT)]
        scores = [
            np.mean([reward(p, own > np.float32(one)) for p, own in zip(validation, logits, strict=True)])
            for one in thresholds
        ]
        policy.get_buffer("threshold").fill_(thresholds[np.argmax(scores)])
        return float(max(scores))

    checkpoint = checkpoint_path(checkpoint_dir, settings, train, validation, partitioner, policy)
    if checkpoint is not None and network is None:
        adopt_released_checkpoint(checkpoint, settings, train, validation, initial, partitioner)
    return run_training(policy, optimiser, train_step, validate, settings, buffer.arrays, checkpoint, on_step)


def _make_policy(
    settings: ReinforceSettings, network: StreamNetwork | None, initial: Weights | None, example: Problem
) -> torch.nn.Module:
    """The network, with buffers for what its weights need beside them to place a graph."""
    if settings.node_size < 4 or settings.node_size % 2:
        raise InputError(f"node_size is {settings.node_size}: give an even number from 4, half a direction.")
    raw = settings.raw_features if initial is None else "raw_features" in initial
    if initial is not None:
        policy = restored_network(initial, network)
    else:
        options = {name: getattr(settings, name) for name in signature(CoarseningNetwork).parameters}
        chosen = partial(CoarseningNetwork, **options) if network is None else network
        policy = build_network(chosen, graph_tensors(example, raw), settings.seed)
    if hasattr(policy, "threshold") or hasattr(policy, "raw_features"):
        raise InputError("the trainer adds threshold and raw_features to the network. Rename yours.")
    policy.register_buffer("threshold", torch.zeros(1))
    if raw:
        policy.register_buffer("raw_features", torch.ones(1))
    return policy


def _parameter_groups(policy: torch.nn.Module, by_width: bool) -> list[dict[str, object]]:
    """Adam moves a layer's output in proportion to its width, so wide layers need a smaller rate."""
    shares: dict[float, list[torch.Tensor]] = {}
    for parameter in policy.parameters():
        inputs = parameter.shape[1] if by_width and parameter.ndim == 2 else 1
        shares.setdefault(min(1.0, 32 / inputs), []).append(parameter)
    return [{"params": parameters, "share": share} for share, parameters in shares.items()]
