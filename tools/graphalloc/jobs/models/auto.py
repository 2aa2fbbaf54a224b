"""`auto`: the refitted trees and a logistic regression, with risks that agree with the like jobs."""

import numpy as np

from graphalloc.jobs.history.cases import Cases, Past
from graphalloc.jobs.history.like import PEERS, RECENT
from graphalloc.jobs.models import logistic
from graphalloc.jobs.models.protocol import Forecasts
from graphalloc.jobs.models.trees import RefittedTrees

# How far a risk may lie from the like jobs' rate, in standard errors. Whether a program fits a request is
# best told by its own runs. Errors come in sudden bursts, and end as suddenly when a bug is mended.
_KILL_MARGIN, _ERROR_MARGINS = 1.0, (-2.0, 3.0)


class Auto(RefittedTrees):
    """The risk of failure is the mean of the two models', and the trees divide it among its causes."""

    def fit(self, past: Past) -> None:
        super().fit(past)
        if (fitted := logistic.fit(past)) is not None:
            self.learnt["logistic"] = fitted

    def predict(self, cases: Cases) -> Forecasts:
        found = super().predict(cases)
        fail = found.get("fail", np.zeros(len(cases)))
        fitted = self.learnt.get("logistic")
        blend = fail if fitted is None else (fail + logistic.predict(np.asarray(fitted), cases)) / 2
        kills = {cause: blend * found.get(cause, 0) / np.maximum(fail, 1e-12) for cause in ("timeout", "oom")}
        return found | _held_to_like_jobs(blend - sum(kills.values()), kills, cases)


def _held_to_like_jobs(error: np.ndarray, kills: Forecasts, cases: Cases) -> Forecasts:
    """Each risk moved into the Wilson interval of the like jobs, where a name shows that they are alike.

    Models know only the kinds of job that they were trained on, and a sweep may have broken today.
    """
    named, count = cases.column("like_named") == 1, cases.column("like_outcomes")
    shown = np.minimum(cases.column("like_count"), RECENT) * (cases.column("like_level") != PEERS)
    same = np.minimum(np.expm1(cases.column("request_count")), 5) * (cases.column("request_fail_last") == 1)
    for cause, resource, other in ("timeout", "time", "oom"), ("oom", "memory", "timeout"):
        rate = cases.column(f"like_{cause}")  # The latest weigh most.
        floors = [
            _wilson(rate, count, -_KILL_MARGIN),
            # The count that advice prints beside the risk.
            _wilson(cases.column(f"like_{resource}_kills") / np.maximum(shown, 1), shown, -_KILL_MARGIN),
            # One kill at exactly this request is too few for an interval, and outweighs any model.
            np.nan_to_num(cases.column(f"request_{cause}_mean5")) * same / (same + 0.5),
        ]
        spared = 1 - cases.column(f"like_{other}") * count / (count + 1)  # by the other cause
        held = np.max(
            [np.minimum(kills[cause], spared * _wilson(rate, count, _KILL_MARGIN)), *floors], axis=0
        )
        kills[cause] = np.where(named, held, kills[cause])
    low, high = (_wilson(cases.column("like_error"), count, margin) for margin in _ERROR_MARGINS)
    error = np.maximum(np.where(named, np.clip(error, low, high), error), 0)
    killed = kills["timeout"] + kills["oom"]
    return {"fail": np.minimum(error + killed, 1)} | {
        k: risk / np.maximum(killed, 1) for k, risk in kills.items()
    }


def _wilson(rate: np.ndarray, count: np.ndarray, z: float) -> np.ndarray:
    half = z * np.sqrt(np.maximum(count * rate * (1 - rate), 0) + z * z / 4)
    return (count * rate + z * z / 2 + half) / (count + z * z)
