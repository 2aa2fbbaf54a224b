"""REINFORCE for the neural baselines, and greedy placement with the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch

from graphalloc.stream.learning.baselines.gdp import GeneralisedDevicePlacer
from graphalloc.stream.learning.baselines.graph_enc_dec import GraphEncoderDecoder
from graphalloc.stream.learning.baselines.hierarchical import HierarchicalPlacer
from graphalloc.stream.learning.baselines.policy import Policy
from graphalloc.stream.learning.baselines.sequences import Batch, OperatorSequence
from graphalloc_core.coarsening.checkpoints import checkpoint_path
from graphalloc_core.coarsening.loop import (
    OnStep,
    Trained,
    Weights,
    check_problems,
    graph_for_step,
    run_training,
)
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.problem import Problem
from graphalloc_core.torch_setup import seeded, torch_device

ARCHITECTURES = ("graph-enc-dec", "gdp", "hierarchical")

_OPERATORS_A_BATCH = 30_000
_STEPS_A_TURN = 25


@dataclass(frozen=True, kw_only=True)
class BaselineSettings:
    """A baseline network and how to train it.

    Attributes:
        architecture: One of `ARCHITECTURES`.
        steps: Gradient steps.
        graphs: Graphs in a step.
        samples: Placements drawn for each of them.
        hidden: Width of every layer; a multiple of 4.
        learning_rate: Adam's at the start. It falls linearly to zero.
        entropy: Weight of the entropy bonus, which also falls to zero.
        running_loads: Whether the decoder sees the load on each device so far. The original networks do not.
        memory: Whether a graph's best placement so far is replayed as one of its samples, as in the
            coarsener's loss.
        group_loads: Hierarchical only: whether groups carry their CPU load and traffic as features.
        alternate: Hierarchical only: whether grouper and placer take turns to learn.
        validations: How often the greedy policy is scored on the validation graphs.
        seed: Decides the first weights, the order of graphs and the samples.
        device: "cpu", "cuda", or "auto" for a GPU where there is one.
    """

    architecture: str
    steps: int
    graphs: int = 8
    samples: int = 8
    hidden: int = 32
    learning_rate: float = 0.002
    entropy: float = 0.002
    running_loads: bool = True
    memory: bool = False
    group_loads: bool = False
    alternate: bool = False
    validations: int = 10
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        if self.architecture not in ARCHITECTURES:
            raise InputError(f"architecture {self.architecture!r} is unknown. Choose from {ARCHITECTURES}.")
        for name, least in (("steps", 0), ("graphs", 1), ("samples", 2), ("validations", 1), ("seed", 0)):
            if getattr(self, name) < least:
                raise InputError(f"{name} is {getattr(self, name)}. Give {least} or more.")
        if self.hidden < 4 or self.hidden % 4:
            raise InputError(f"hidden is {self.hidden}. Give a positive multiple of 4.")
        if (self.group_loads or self.alternate) and self.architecture != "hierarchical":
            raise InputError(f"{self.architecture} has no groups. Leave out group_loads and alternate.")


def build_policy(settings: BaselineSettings, weights: Weights | None = None) -> Policy:
    """The network that `settings` describe, on the CPU, with these weights or seeded random ones."""
    hidden, running_loads = settings.hidden, settings.running_loads
    policy: Policy
    with seeded(settings.seed):
        if settings.architecture == "hierarchical":
            policy = HierarchicalPlacer(hidden, running_loads=running_loads, group_loads=settings.group_loads)
        elif settings.architecture == "gdp":
            policy = GeneralisedDevicePlacer(hidden, running_loads=running_loads)
        else:
            policy = GraphEncoderDecoder(hidden, running_loads=running_loads)
    if weights is not None:
        policy.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return policy


def place_greedily(policy: Policy, problems: Sequence[Problem]) -> list[np.ndarray]:
    """One placement a problem, taking the likeliest action at every step."""
    placements: list[np.ndarray] = []
    size = max(1, _OPERATORS_A_BATCH // max(len(problem.cpu) for problem in problems))
    for start in range(0, len(problems), size):
        batch = Batch([OperatorSequence.of(problem) for problem in problems[start : start + size]])
        with torch.inference_mode():
            rollout = policy(batch, policy.blank_actions(batch, 1), None)
        placements += [rows[0].astype(np.int32) for rows in batch.placements(rollout.devices)]
    return placements


def train_baseline(
    train: Sequence[Problem],
    validation: Sequence[Problem],
    settings: BaselineSettings,
    initial: Weights | None = None,
    checkpoint_dir: str | Path | None = None,
    on_step: OnStep | None = None,
) -> Trained:
    """Train a network that places operators directly, by REINFORCE.

    Args:
        train: The problems to learn from.
        validation: The problems on which the weights to keep are chosen.
        settings: The network and its budget.
        initial: Weights to continue from.
        checkpoint_dir: As for `train_coarsener`.
        on_step: As for `train_coarsener`.

    Returns:
        The weights, for `Baseline`, and the curve, whose `training` is the mean sampled reward.
    """
    check_problems(train, validation)
    policy = build_policy(settings, initial).to(torch_device(settings.device))
    optimiser = torch.optim.Adam(policy.parameters(), fused=True)
    sequence = cache(lambda index: OperatorSequence.of(train[index]))
    best_actions: Weights = {}

    def train_step(step: int) -> float:
        visits = range(step * settings.graphs, (step + 1) * settings.graphs)
        indices = [graph_for_step(visit, len(train), settings.seed) for visit in visits]
        batch = Batch([sequence(index) for index in indices])
        actions = policy.blank_actions(batch, settings.samples)
        for rows, index in zip(actions, indices, strict=True):
            if (remembered := best_actions.get(str(index))) is not None:
                rows[0, : len(remembered)] = remembered
        rollout = policy(batch, actions, np.random.default_rng([settings.seed, step]))
        placements = batch.placements(rollout.devices)
        reward = np.stack([train[index].score(rows) for index, rows in zip(indices, placements, strict=True)])
        if settings.memory:
            for index, rows, rewards in zip(indices, rollout.actions, reward, strict=True):
                length = policy.extra_actions + len(train[index].cpu)
                best_actions[str(index)] = rows[rewards.argmax(), :length].copy()

        # Each graph's samples are judged against one another, so easy and hard graphs count alike.
        advantage = (reward - reward.mean(1, keepdims=True)) / (reward.std(1, keepdims=True) + 1e-3)
        remaining = 1 - step / settings.steps
        assert rollout.log_probability is not None and rollout.entropy is not None
        objective = rollout.log_probability * policy.tensor(advantage.astype(np.float32))
        objective = objective + settings.entropy * remaining * rollout.entropy
        optimiser.zero_grad()
        (-objective.mean()).backward()
        if settings.alternate:
            resting = ("encoder", "decoder") if step // _STEPS_A_TURN % 2 else ("grouper",)
            for part in resting:
                policy.get_submodule(part).zero_grad()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        optimiser.param_groups[0]["lr"] = settings.learning_rate * remaining
        optimiser.step()
        return float(reward.mean())

    def validate() -> float:
        placements = place_greedily(policy, validation)
        return float(np.mean([one.score(found) for one, found in zip(validation, placements, strict=True)]))

    checkpoint = checkpoint_path(checkpoint_dir, settings, train, validation, policy)
    return run_training(policy, optimiser, train_step, validate, settings, best_actions, checkpoint, on_step)
