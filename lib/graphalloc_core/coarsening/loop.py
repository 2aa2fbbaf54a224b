"""The loop around a training step: progress, validation, the best checkpoint and resuming."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from graphalloc_core.coarsening.checkpoints import read_arrays, write_arrays
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.cluster import is_whole
from graphalloc_core.simulator.problem import Problem
from graphalloc_core.torch_setup import seeded

Weights = dict[str, np.ndarray]
# Called after each step with "step", "training" and, where the run was validated, "validation".
OnStep = Callable[[dict[str, float]], object]


@dataclass(frozen=True)
class Trained:
    """What a training run leaves.

    Attributes:
        weights: Those that did best on the validation graphs.
        curve: A row for each validation: `step`, `cpu_seconds`, `training` (the mean of what the steps
            since the last row reported) and `validation` (mean relative throughput).
        best_step: The step at which `weights` were taken.
        cpu_seconds: For the whole run, validation included.
    """

    weights: dict[str, np.ndarray]
    curve: pd.DataFrame
    best_step: int
    cpu_seconds: float


def check_problems(train: Sequence[Problem], validation: Sequence[Problem]) -> None:
    """Refuse a run without problems to train and to validate on."""
    for name, problems in (("train", train), ("validation", validation)):
        if not len(problems):
            raise InputError(f"{name} is empty. Give at least one graph.")
        if not all(isinstance(problem, Problem) for problem in problems):
            raise InputError(f"{name} must hold problems. Make each with Problem.of(graph, cluster).")


def check_run(settings: Any, train: Sequence[Problem], validation: Sequence[Problem]) -> None:
    """Also refuse a setting that is negative, a fraction or a senseless zero."""
    check_problems(train, validation)
    for field in fields(settings):
        name, value = field.name, getattr(settings, field.name)
        may_be_zero = name in ("seed", "buffer_size")
        if field.type in ("int", int) and not is_whole(value):
            raise InputError(f"{name} is {value!r}. Give a whole number.")
        if type(value) in (int, float) and not (0 < value < np.inf or (may_be_zero and value == 0)):
            raise InputError(f"{name} is {value}. Give a number {'from' if may_be_zero else 'above'} 0.")


def graph_for_step(step: int, count: int, seed: int) -> int:
    """Each epoch visits every graph once, in an order that follows from the seed alone."""
    epoch, position = divmod(step, count)
    return int(np.random.default_rng([seed, epoch, 1]).permutation(count)[position])


def run_training(
    network: torch.nn.Module,
    optimiser: torch.optim.Optimizer,
    train_step: Callable[[int], float],
    validate: Callable[[], float],
    settings: Any,
    memory: Weights,
    path: Path | None,
    on_step: OnStep | None = None,
) -> Trained:
    """Take `settings.steps` steps, numbered from 0, validating first and then `settings.validations` times.

    A step must draw its random numbers from its own number and keep any other state in `memory`. A run that
    is killed then resumes from its last validation, saved at `path`, to the very same result.
    """
    steps, validations = settings.steps, settings.validations
    rows: list[list[float]] = []
    best: Weights = {}
    if path is not None and path.exists():
        rows, best = _restore(path, network, optimiser, memory)
    done = int(rows[-1][0]) if rows else 0
    started = time.process_time() - (rows[-1][1] if rows else 0.0)
    stops = sorted({round(steps * index / validations) for index in range(validations + 1)})

    notify = on_step or (lambda record: None)
    device = next(network.parameters()).device

    with tqdm(total=steps, initial=done, desc="training", unit="graph", leave=False, mininterval=1) as bar:
        for stop in stops[len(rows) :]:
            reported = []
            # Dropout draws from torch's generator, which so starts anew wherever a run can resume.
            with _repeatable(device), seeded(hash((settings.seed, stop))):
                network.train()
                for step in range(done + 1, stop + 1):
                    reported.append(train_step(step - 1))
                    bar.update()
                    if step < stop:
                        notify({"step": step, "training": reported[-1]})
                network.eval()
                done, score = stop, validate()
            if all(score > row[3] for row in rows):
                best = _arrays(network.state_dict())
            mean = float(np.mean(reported)) if reported else np.nan
            rows.append([stop, time.process_time() - started, mean, score])
            bar.set_postfix(validation=f"{score:.3f}", refresh=False)
            if path is not None:
                state = {str(index): _arrays(one) for index, one in optimiser.state_dict()["state"].items()}
                parts = {"network": _arrays(network.state_dict()), "best": best, "memory": memory, **state}
                arrays = {f"{part}/{name}": parts[part][name] for part in parts for name in parts[part]}
                write_arrays(path, arrays, {"kind": "training", "curve": json.dumps(rows)})
            notify({"step": stop, "training": reported[-1] if reported else np.nan, "validation": score})

    curve = pd.DataFrame(rows, columns=["step", "cpu_seconds", "training", "validation"])
    return Trained(best, curve, int(curve["step"][curve["validation"].idxmax()]), rows[-1][1])


@contextmanager
def _repeatable(device: torch.device) -> Iterator[None]:
    """A GPU adds scattered values in any order unless told not to; the CPU needs no telling."""
    if device.type == "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _arrays(tensors: dict[str, torch.Tensor]) -> Weights:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def read_checkpoint(path: Path) -> tuple[dict[str, Weights], list[list[float]]]:
    """The arrays of "network", "best", "memory" and each optimised parameter, and the curve's rows."""
    arrays, metadata = read_arrays(path)
    parts: dict[str, Weights] = {}
    for key, array in arrays.items():
        part, name = key.split("/", 1)
        parts.setdefault(part, {})[name] = array
    return parts, json.loads(metadata["curve"])


def _restore(
    path: Path, network: torch.nn.Module, optimiser: torch.optim.Optimizer, memory: Weights
) -> tuple[list[list[float]], Weights]:
    parts, rows = read_checkpoint(path)
    memory.update(parts.pop("memory", {}))
    best = parts.pop("best")
    tensors = {part: {name: torch.tensor(a) for name, a in named.items()} for part, named in parts.items()}
    network.load_state_dict(tensors.pop("network"))
    state = {int(index): named for index, named in tensors.items()}
    optimiser.load_state_dict({"state": state, "param_groups": optimiser.state_dict()["param_groups"]})
    return rows, best
