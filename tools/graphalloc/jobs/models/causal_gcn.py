"""A graph network as a forecaster. Training takes torch and DGL; forecasting takes NumPy alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from graphalloc.jobs.history.cases import Cases, Past
from graphalloc.jobs.history.jobs import COMPLETED, OUT_OF_MEMORY, TIMEOUT
from graphalloc.jobs.history.windows import SCOPES
from graphalloc.jobs.models.anchors import anchor, anchored_features, failure_log_odds
from graphalloc.jobs.models.causal_network import AMOUNTS, RISK_OUTPUTS, first_weights, messages, outputs
from graphalloc.jobs.models.protocol import Forecasts
from graphalloc_core.errors import InputError, require

# For each scope of the history, how many of its latest ended jobs have an edge into a job. All are the
# user's own jobs, which is all that an advisor may read.
_EDGES = {"user": 3, "request": 3, "name": 2, "habit": 4}
_TRAINING_JOBS = 60_000


@dataclass
class CausalGCN:
    """Scores any later job, of any user, from its features and the messages of the jobs that link to it.

    `MODELS` lists it as "clustergcn", after its way of training. It is not the HPCGCN paper's network.

    Args:
        edges: For each scope of `Cases.earlier`, how many jobs it links. With none there is no graph.
        relational: Give each scope its own mean and weights, as in R-GCN, instead of one mean of all.
    """

    edges: Mapping[str, int] = field(default_factory=_EDGES.copy)
    relational: bool = False
    learnt: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if unknown := set(self.edges) - set(SCOPES):
            raise InputError(f"edges: unknown {sorted(unknown)}. Choose from {', '.join(SCOPES)}.")

    def fit(self, past: Past) -> None:
        """Train the network.

        Args:
            past: The ended jobs to learn from.
        """
        require("Training a graph forecaster", "torch", "dgl")
        from graphalloc.jobs.models.causal_training import train

        rows, importance = past.sample("fail", _TRAINING_JOBS)
        if not len(rows):
            return
        cases, history = past.cases(rows), past.casebook.history
        departures = np.column_stack([past.outcome(name, rows) for name in AMOUNTS]) - _anchors(cases)
        features = anchored_features(cases)
        scaling = _scaling(features[:: -(-len(rows) // 10_000)])
        x, states, odds = _inputs(features, scaling), history.jobs.state[rows] - COMPLETED, _odds(cases)
        senders, sent, shares = self._neighbours(cases)

        rng = np.random.default_rng([past.seed, past.refit])
        weights = first_weights(x.shape[1], sent.shape[2], shares.shape[1], rng)
        # Start from the site's own rates of each state, which a short log has too few steps to learn.
        counts = np.bincount(states, minlength=RISK_OUTPUTS) + 0.25
        weights["head bias"][:RISK_OUTPUTS] = np.log(counts / counts.sum()) - odds.mean(axis=0)
        data = {"x": x, "messages": sent, "shares": shares, "odds": odds}
        data |= {"state": states, "amounts": departures, "importance": importance}
        inside = np.isin(senders, rows)
        edges = np.searchsorted(rows, senders[inside]), np.nonzero(inside)[0]
        known = {"known": ~np.isnan(departures).all(axis=0)}
        self.learnt = train(weights, data, edges, int(rng.integers(2**31))) | scaling | known

    def predict(self, cases: Cases) -> Forecasts:
        """Forecast jobs, in NumPy.

        Args:
            cases: The jobs.

        Returns:
            An array for each target; none before the first fit.
        """
        if not self.learnt:
            return {}
        # Double precision, rounded afterwards, so that no job's result depends on the others in its batch.
        x = _inputs(anchored_features(cases), self.learnt).astype(float)
        found = outputs(self.learnt, x, *self._neighbours(cases)[1:]).astype(np.float32)
        logits, levels = found[:, :RISK_OUTPUTS] + _odds(cases), found[:, RISK_OUTPUTS:] + _anchors(cases)
        risks = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).T
        return {
            "fail": risks[1:].sum(axis=0),
            "timeout": risks[TIMEOUT - COMPLETED],
            "oom": risks[OUT_OF_MEMORY - COMPLETED],
            **{name: levels[:, i] for i, name in enumerate(AMOUNTS) if self.learnt["known"][i]},
        }

    def _neighbours(self, cases: Cases) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[job, edge]: the history's rows that link to each job, or -1; then `sent` and `shares`."""
        slots = [cases.earlier(scope, depth) for scope, depth in self.edges.items()]
        senders = np.hstack([np.empty((len(cases), 0), int), *slots])
        linked, places = np.unique(senders[senders >= 0], return_inverse=True)
        distinct = messages(cases.history, linked)
        sent = np.zeros((*senders.shape, distinct.shape[1]))
        sent[senders >= 0] = distinct[places]
        groups = np.repeat(np.arange(len(slots)), [slot.shape[1] for slot in slots]) * self.relational
        shares = (senders >= 0)[:, None, :] * (groups == np.arange(groups.max(initial=0) + 1)[:, None])
        return senders, sent, shares / np.maximum(shares.sum(axis=2, keepdims=True), 1)


def _anchors(cases: Cases) -> np.ndarray:
    return np.column_stack([anchor(cases, name) for name in AMOUNTS])


def _odds(cases: Cases) -> np.ndarray:
    """The user's own log-odds of failure, which each failed state's logit starts from."""
    return np.outer(failure_log_odds(cases), np.arange(RISK_OUTPUTS) > 0)


def _scaling(sample: np.ndarray) -> dict[str, np.ndarray]:
    """The features that vary, their centre and scale, and one for each pattern of being unknown."""
    varies = np.flatnonzero(np.fmax.reduce(sample) > np.fmin.reduce(sample))
    patterns = {np.isnan(sample[:, column]).tobytes(): column for column in varies}
    return {
        "varies": varies,
        "centre": np.nanmean(sample[:, varies], axis=0),
        "scale": np.nanstd(sample[:, varies], axis=0) + 0.1,
        "flagged": np.array(list(patterns.values()), int),
    }


def _inputs(features: np.ndarray, scaling: Mapping[str, np.ndarray]) -> np.ndarray:
    scaled = ((features.take(scaling["varies"], axis=1) - scaling["centre"]) / scaling["scale"]).clip(-5, 5)
    scaled[np.isnan(scaled)] = 0
    ones = np.ones((len(features), 1), bool)  # keeps the width above 0
    return np.hstack([scaled, np.isnan(features.take(scaling["flagged"], axis=1)), ones])
