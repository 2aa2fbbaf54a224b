"""What a forecaster is. The built-in ones meet this protocol as a user's own does."""

from typing import Protocol, runtime_checkable

import numpy as np

from graphalloc.jobs.history.cases import Cases, Past

RISKS = ("fail", "timeout", "oom")
# CPU time is runtime x CPUs x a share, so models learn the share and reuse their runtime forecast.
SHARES = {"cpu_reserved": "reserved_share", "cpu_used": "cpu_share"}
OUTCOMES = (*RISKS, "runtime", "memory", *SHARES.values())

Forecasts = dict[str, np.ndarray]


@runtime_checkable
class Forecaster(Protocol):
    """A model that is alternately fitted and asked."""

    def fit(self, past: Past) -> None:
        """Learn from the jobs that have ended.

        `past.refit` rises from call to call, but may start anywhere. For a backtest to replay an advisor,
        the result must depend on `past` alone, however much of it is kept from earlier calls.

        Args:
            past: The jobs that had ended by this refit, with their outcomes.
        """

    def predict(self, cases: Cases) -> Forecasts:
        """Forecast some jobs.

        Args:
            cases: The jobs as they were submitted, with their features.

        Returns:
            An array for any of these keys. `fail`, and its parts `timeout` and `oom`, are probabilities.
            `runtime` and `memory` are `log1p` of seconds and MiB, should the job complete.
        """
