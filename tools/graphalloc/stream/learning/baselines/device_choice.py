"""The output layer that the baselines share: a choice among any number of devices.

The original networks end in a softmax with one learned row a device, which ties them to one
cluster size. Here a network emits weights over a description of each device instead.
"""

import numpy as np
import torch

from graphalloc.stream.learning.baselines.sequences import Items
from graphalloc_core.io.compiled import njit

DEVICE_FEATURES = 14
# The leading features say who the device is and which neighbours it holds. The rest are running loads.
IDENTITY_FEATURES = 6


class DeviceChoice:
    """Places the items of every row in order, and remembers what it saw for the gradient.

    `choices[row, item]` is -1 where the policy is to choose, or a device to replay. Consecutive
    rows are samples of the same row of `items`. With no `rng` the choice is greedy.
    `loads[row]` holds the CPU, sent and received load of each device so far.
    """

    def __init__(self, items: Items, choices: np.ndarray, rng: np.random.Generator | None) -> None:
        rows, width = choices.shape
        devices = int(items.devices.max())
        self.items, self.choices = items, choices
        self.chosen_features = np.zeros((rows, DEVICE_FEATURES), np.float32)
        self._draws = np.full((rows, width), -1.0) if rng is None else rng.random((rows, width))
        self.loads = np.zeros((rows, 3, devices))
        self._features = np.zeros((rows, 1 if rng is None else width, devices, DEVICE_FEATURES), np.float32)

    def place(self, start: int, weights: torch.Tensor) -> None:
        """Place the items from `start` on, one for each of `weights[row, item, feature]`."""
        _place_items(
            self.items,
            start,
            weights.detach().cpu().contiguous().numpy(),
            self._draws,
            self.loads,
            self._features,
            self.choices,
            self.chosen_features,
        )

    def history(self) -> torch.Tensor:
        """At each item, the features of the device that the item before it went to."""
        chosen = np.take_along_axis(self._features, np.maximum(self.choices, 0)[:, :, None, None], axis=2)
        history = np.roll(chosen[:, :, 0], 1, axis=1)
        history[:, 0] = 0
        return torch.from_numpy(history)

    def likelihood(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each row's log-probability and entropy, differentiable in the weights of all its items."""
        rows, width, devices, _ = self._features.shape
        repeats = rows // len(self.items.length)
        absent = np.arange(devices) >= self.items.devices.repeat(repeats)[:, None]
        present = np.arange(width) < self.items.length.repeat(repeats)[:, None]
        features = torch.from_numpy(self._features).to(weights.device)
        # Softmax over a short last axis is several times slower on a CPU than over a middle one.
        logits = torch.einsum("rtdf,rtf->rdt", features, weights)
        log_p = (logits - weights.new_tensor(absent * 1e4)[:, :, None]).log_softmax(1)
        index = torch.from_numpy(np.maximum(self.choices, 0)).to(weights.device)
        mask = weights.new_tensor(present)
        chosen = log_p.gather(1, index[:, None])[:, 0]
        entropy = -(log_p.clamp(min=-30).exp() * log_p).sum(1)
        return (chosen * mask).sum(1), (entropy * mask).sum(1)


@njit
def _place_items(
    items: Items,
    start: int,
    weights: np.ndarray,
    draws: np.ndarray,
    loads: np.ndarray,
    features: np.ndarray,
    choices: np.ndarray,
    chosen_features: np.ndarray,
) -> None:
    rows, width = choices.shape
    repeats = rows // len(items.length)
    inflow, outflow, logits = np.empty(loads.shape[2]), np.empty(loads.shape[2]), np.empty(loads.shape[2])
    for row in range(rows):
        graph = row // repeats
        devices = items.devices[graph]
        cpu, sent, received = loads[row, 0], loads[row, 1], loads[row, 2]
        cpu_capacity, link_capacity = items.cpu_capacity[graph], items.link_capacity[graph]
        for item in range(start, min(start + weights.shape[1], items.length[graph])):
            inflow[:], outflow[:] = 0.0, 0.0
            for stream in range(items.first[graph * width + item], items.first[graph * width + item + 1]):
                device = choices[row, items.earlier[stream]]
                inflow[device] += max(items.flow[stream], 0.0)
                outflow[device] += max(-items.flow[stream], 0.0)
            total_in, total_out = inflow.sum(), outflow.sum()
            worst = 1.0
            # A neighbour's link suffers unless the item joins it, so the runner-up is needed too.
            strained, strain, next_strain = -1, 0.0, 0.0
            for d in range(devices):
                worst = max(worst, cpu[d] / cpu_capacity[d], max(sent[d], received[d]) / link_capacity[d])
                link = max(sent[d] + inflow[d], received[d] + outflow[d]) / link_capacity[d]
                if link > strain:
                    strained, strain, next_strain = d, link, strain
                else:
                    next_strain = max(next_strain, link)
            seen = features[row, min(item, features.shape[1] - 1)]
            for d in range(devices):
                cut_in, cut_out = total_in - inflow[d], total_out - outflow[d]
                busy = (cpu[d] + items.cpu[graph, item]) / cpu_capacity[d]
                link = max(sent[d] + cut_out, received[d] + cut_in) / link_capacity[d]
                link_anywhere = max(link, next_strain if d == strained else strain)
                offset = abs(items.progress[graph, item] * devices - d - 0.5)
                seen[d, 0] = (inflow[d] + outflow[d]) / (total_in + total_out + 1e-12)
                seen[d, 1] = inflow[d] + outflow[d] > 0
                seen[d, 2] = item > 0 and choices[row, item - 1] == d
                seen[d, 3] = _squash(4 * (cut_in + cut_out))
                seen[d, 4] = _squash(offset)
                seen[d, 5] = (d + 0.5) / devices
                seen[d, 6] = cpu[d] == 0
                seen[d, 7] = _squash(busy)
                seen[d, 8] = _squash(link)
                seen[d, 9] = _squash(2 * max(busy - 1.0, 0.0))
                seen[d, 10] = _squash(2 * max(busy - 1.5, 0.0))
                seen[d, 11] = _squash(2 * max(link_anywhere - 1.0, 0.0))
                seen[d, 12] = _squash(8 * max(busy / worst - 1.0, 0.0))
                seen[d, 13] = _squash(8 * max(link_anywhere / worst - 1.0, 0.0))
                logits[d] = 0.0
                for feature in range(DEVICE_FEATURES):
                    logits[d] += seen[d, feature] * weights[row, item - start, feature]
            if choices[row, item] < 0:
                choices[row, item] = _draw(logits[:devices], draws[row, item])
            chosen = choices[row, item]
            chosen_features[row] = seen[chosen]
            cpu[chosen] += items.cpu[graph, item]
            for d in range(devices):
                if d != chosen:
                    sent[d] += inflow[d]
                    received[d] += outflow[d]
                    sent[chosen] += outflow[d]
                    received[chosen] += inflow[d]


@njit
def _squash(value: float) -> float:
    return 3 * value / (3 + value)


@njit
def _draw(logits: np.ndarray, uniform: float) -> int:
    if uniform < 0:
        return int(logits.argmax())
    cumulative = np.exp(logits - logits.max()).cumsum()
    return int(np.searchsorted(cumulative, uniform * cumulative[-1]))
