"""Gradient-boosted trees: the plain baseline, and an ensemble that is renewed as time passes."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from graphalloc.jobs.history.cases import Cases, Past
from graphalloc.jobs.models import forest
from graphalloc.jobs.models.anchors import anchor, anchored_features
from graphalloc.jobs.models.forest import Forest, sigmoid
from graphalloc.jobs.models.protocol import OUTCOMES, RISKS, SHARES, Forecasts

_MAIN = ("fail", "runtime", "memory")
_PLAIN_FEATURES = ["cpus", "nodes", "mem", "limit", "hour", "user_gap"] + [
    f"{scope}_{statistic}"
    for scope in ("user", "request")
    for statistic in (
        *("count", "age", "fail_last", "fail_mean5", "timeout_mean5", "oom_mean5"),
        *(f"{amount}_{which}" for amount in ("runtime", "memory") for which in ("last", "mean5", "max")),
        *(f"{share}_mean5" for share in SHARES.values()),
    )
]
_SETTINGS: dict[str, Any] = {
    "feature_fraction": 0.15,
    "max_bin": 31,
    "lambda_l2": 20,
    "bin_construct_sample_cnt": 4000,
}
_FOR_MAIN = {"learning_rate": 0.07, "num_leaves": 36, "num_iterations": 110}
# Few leaves and random thresholds carry departures from the anchor over better to new users.
_FOR_RUNTIME = _FOR_MAIN | {"learning_rate": 0.1, "num_leaves": 16, "extra_trees": True}
_FOR_OTHERS = {
    "learning_rate": 0.2,
    "num_leaves": 10,
    "num_iterations": 35,
    "feature_fraction": 0.6,
    "lambda_l2": 3,
}
# What the lesser outcomes are learnt from. Binning all features would take longer than their training.
_FOR_A_CAUSE = re.compile(
    r".*(timeout|oom|short|kills|error|_share_max|ends_at|like_outcomes)|(limit|mem|cpus)$"
)
_FOR_A_SHARE = re.compile(
    r".*(cpu_share|reserved_share|like_level)|(cpus|nodes|limit|partition|near_weight)$"
)
_PLAIN_JOBS, _MAIN_JOBS, _OTHER_JOBS = 500_000, 40_000, 5000


class PlainTrees:
    """Untuned LightGBM on the request and the user's recent outcomes."""

    def __init__(self) -> None:
        self.learnt: dict[str, Forest] = {}

    def fit(self, past: Past) -> None:
        for outcome in OUTCOMES:
            if len(rows := _training_rows(past, outcome)[-_PLAIN_JOBS:]):
                x, y = _plain(past.cases(rows)), past.outcome(outcome, rows)
                self.learnt[outcome] = forest.fit(x, y, None, binary=outcome in RISKS, seed=past.seed)

    def predict(self, cases: Cases) -> Forecasts:
        x = _plain(cases)
        return _with_causes({name: _answer(name, trees, x) for name, trees in self.learnt.items()})


class RefittedTrees:
    """A rolling ensemble on all history features.

    Each refit adds one member, trained on a fresh weighted sample, and retires the oldest. Members take turns
    at learning amounts as they are and as departures from their anchor. So one fit's cost buys both
    freshness and the accuracy of an average.
    """

    SHARES_BY_AGE = (0.4, 0.3, 0.2, 0.1)

    def __init__(self) -> None:
        self.learnt: dict[str, Forest] = {}  # by "REFIT OUTCOME"

    def fit(self, past: Past) -> None:
        earlier, self.learnt = self.learnt, {}
        for refit in range(past.refit, -1, -1)[: len(self.SHARES_BY_AGE)]:
            kept = {key: trees for key, trees in earlier.items() if key.startswith(f"{refit} ")}
            self.learnt |= kept or _member(replace(past, refit=refit))

    def predict(self, cases: Cases) -> Forecasts:
        main, found = (cases.features, anchored_features(cases)), {}
        for outcome in OUTCOMES:
            inputs, answers = main if outcome in _MAIN else (_narrow(cases, outcome),) * 2, []
            refits = [int(key.split()[0]) for key in self.learnt if key.endswith(f" {outcome}")]
            for refit in sorted(refits, reverse=True):
                trees, anchored = self.learnt[f"{refit} {outcome}"], _is_anchored(refit, outcome)
                answers.append(_answer(outcome, trees, inputs[anchored]) + anchored * anchor(cases, outcome))
            if answers:
                found[outcome] = np.average(answers, 0, self.SHARES_BY_AGE[: len(answers)])
        return _with_causes(found)


def _member(past: Past) -> dict[str, Forest]:
    forests = {}
    for outcome in OUTCOMES:
        size, settings = (_MAIN_JOBS, _FOR_MAIN) if outcome in _MAIN else (_OTHER_JOBS, _FOR_OTHERS)
        rows, weights = past.sample(_training_rows(past, outcome), size)
        if len(rows):
            cases, anchored = past.cases(rows), _is_anchored(past.refit, outcome)
            x = cases.features if outcome in _MAIN else _narrow(cases, outcome)
            fewest = int(np.clip(len(rows) // 100, 10, 40))
            if anchored and outcome == "runtime":
                settings, fewest = _FOR_RUNTIME, max(fewest, len(rows) // 200)
            forests[f"{past.refit} {outcome}"] = forest.fit(
                anchored_features(cases) if anchored and outcome in _MAIN else x,
                past.outcome(outcome, rows) - anchored * anchor(cases, outcome),
                weights,
                binary=outcome in RISKS,
                seed=past.seed + past.refit,
                min_data_in_leaf=fewest,
                **_SETTINGS | settings,
            )
    return forests


def _is_anchored(refit: int, outcome: str) -> bool:
    return refit % 2 == 0 or outcome in SHARES.values()


def _training_rows(past: Past, outcome: str) -> np.ndarray:
    """The rows to learn `outcome` from. A cause of failure is learnt among the jobs that failed."""
    rows = past.rows(outcome)
    return rows[past.outcome("fail", rows) == 1] if outcome in RISKS[1:] else rows


def _plain(cases: Cases) -> np.ndarray:
    return cases.features[:, [cases.names.index(name) for name in _PLAIN_FEATURES]]


def _narrow(cases: Cases, outcome: str) -> np.ndarray:
    wanted = _FOR_A_CAUSE if outcome in RISKS else _FOR_A_SHARE
    return cases.features[:, [bool(wanted.match(name)) for name in cases.names]]


def _answer(outcome: str, trees: Forest, x: np.ndarray) -> np.ndarray:
    return sigmoid(forest.score(trees, x)) if outcome in RISKS else forest.score(trees, x)


def _with_causes(found: Forecasts) -> Forecasts:
    if "timeout" not in found:
        return found
    both = np.maximum(found["timeout"] + found["oom"], 1)
    return found | {cause: found["fail"] * found[cause] / both for cause in RISKS[1:]}
