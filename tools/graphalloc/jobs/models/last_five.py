"""The last-five rule: the mean of the user's last five ended jobs with this request, else with any."""

import numpy as np

from graphalloc.jobs.history.cases import Cases, Past
from graphalloc.jobs.models.protocol import OUTCOMES, Forecasts


class LastFive:
    """A user with no ended job gets the site's mean as of the last fit."""

    def __init__(self) -> None:
        self.learnt = {"site_means": np.full(len(OUTCOMES), np.nan)}

    def fit(self, past: Past) -> None:
        known = [past.outcome(outcome, past.rows(outcome)) for outcome in OUTCOMES]
        self.learnt["site_means"] = np.array([values.mean() if len(values) else np.nan for values in known])

    def predict(self, cases: Cases) -> Forecasts:
        return {
            outcome: cases.first_known([f"request_{outcome}_mean5", f"user_{outcome}_mean5"], mean)
            for outcome, mean in zip(OUTCOMES, self.learnt["site_means"], strict=True)
        }
