"""`compare`: several forecasters on the same jobs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from graphalloc.jobs.backtesting import backtest
from graphalloc.jobs.forecast_plots import Palette, calibration_curve, plot_curves, roc_curve
from graphalloc.jobs.history.encoding import in_submit_order
from graphalloc.jobs.models.driver import Driver
from graphalloc.jobs.models.protocol import RISKS, Forecaster
from graphalloc.jobs.scores import on_scale, scored, what_happened
from graphalloc_core.errors import DataWarning, InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Mapper = Callable[[Callable[..., Any], list[dict[str, Any]]], Sequence[Any]]


def compare(
    log: pd.DataFrame,
    models: Mapping[str, str | Forecaster | pd.DataFrame] | Sequence[str],
    *,
    test_fraction: float = 0.2,
    refits: int = 7,
    update_hours: float = 0,
    seed: int = 0,
    resamples: int = 300,
    mapper: Mapper | None = None,
) -> Comparison:
    """Backtest every model on the same jobs, without advice.

    Args:
        log: A table as `read_log` returns.
        models: By label: names, forecasters, or the tables of earlier backtests, which are not run again.
        test_fraction: As for `backtest`, as are the next three.
        refits: How often at most a model is refitted during the test period.
        update_hours: How often it is told of new jobs.
        seed: Fixes every random choice.
        resamples: For each interval.
        mapper: `experiments.sweep` to cache the work and spread it, or anything else that takes a
            function and a list of keyword arguments.

    Returns:
        The backtests, with their `scores`, paired gains (`table`) and figures.
    """
    if isinstance(models, list | tuple) and all(isinstance(name, str) for name in models):
        models = {name: name for name in models}
    if not isinstance(models, Mapping) or not models or not all(isinstance(label, str) for label in models):
        raise InputError("models: give names, forecasters or backtests by label, as {'trees': 'trees'}.")
    log = in_submit_order(log)
    given = {label: model for label, model in models.items() if isinstance(model, pd.DataFrame)}
    wanted = {label: model for label, model in models.items() if not isinstance(model, pd.DataFrame)}
    for model in wanted.values():
        Driver(model)  # refuses a wrong one before any work is done
    shared = {"test_fraction": test_fraction, "refits": refits, "update_hours": update_hours, "seed": seed}
    calls = [{"log": log, "model": model, "coverage": None, **shared} for model in wanted.values()]
    results = mapper(backtest, calls) if mapper else [backtest(**call) for call in calls]
    found = given | dict(zip(wanted, results, strict=True))
    tables = {label: found[label] for label in models}

    first = next(iter(tables))
    for label, table in tables.items():
        if not table.index.equals(tables[first].index):
            raise InputError(
                f"models: {label!r} and {first!r} cover different jobs. Use one log and test_fraction."
            )
    actual = what_happened(log, tables[first])
    forecasts = {label: on_scale(table, actual, label) for label, table in tables.items()}
    for label, table in forecasts.items():
        if not (actual[table.columns].nunique() > 1).any():
            message = f"{label!r} has no score: it forecasts nothing that varies among this log's test jobs."
            warnings.warn(message, DataWarning, stacklevel=2)
    return Comparison(tables, actual, forecasts, resamples, seed)


@dataclass(frozen=True, repr=False)
class Comparison:
    """Several models' backtests of the same jobs.

    Attributes:
        tables: Each model's backtest, by label.
        actual: What happened to the test jobs, on the scales that are scored.
        forecasts: Each model's forecasts, on the same scales.
        resamples: For each interval.
        seed: Fixes the resampling.
    """

    tables: dict[str, pd.DataFrame]
    actual: pd.DataFrame
    forecasts: dict[str, pd.DataFrame]
    resamples: int
    seed: int

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each `model` and `target`, with the columns of `score`."""
        return self._scored(None, "user", new_users=False)

    def table(
        self, against: str | None = None, *, resample: str = "user", new_users: bool = False
    ) -> pd.DataFrame:
        """The scores, and each model's `gain` over another with its paired interval `gain_low`, `gain_high`.

        Args:
            against: The model to gain over; by default "trees" if there is one, else the last.
            resample: "user" or "day": what the intervals draw whole.
            new_users: Score only the jobs of users who had submitted nothing before the test period.

        Returns:
            A row for each `model` and `target`. A gain is missing where the other does not forecast it.
        """
        against = against or ("trees" if "trees" in self.tables else list(self.tables)[-1])
        if against not in self.tables:
            raise InputError(f"against: there is no model {against!r}. Use one of: {', '.join(self.tables)}.")
        scores = (
            self.scores if resample == "user" and not new_users else self._scored(None, resample, new_users)
        )
        gains = self._scored(against, resample, new_users)[["model", "target", "score", "low", "high"]]
        names = {"score": "gain", "low": "gain_low", "high": "gain_high"}
        return scores.merge(gains.rename(columns=names), how="left", on=["model", "target"])

    def plot_roc(self, ax: Axes | None = None, palette: Palette = None, risk: str = "fail") -> Axes:
        """Draw each model's true against its false positive rate.

        Args:
            ax: Where to draw; by default a new figure.
            palette: The models to draw, with their colours; by default all.
            risk: "fail", "timeout" or "oom".

        Returns:
            The axes.
        """
        ax = plot_curves(self._curves(roc_curve, risk, palette), ax, palette, "lower right", marker="")
        ax.set(xlabel="false positive rate", ylabel="true positive rate")
        return ax

    def plot_calibration(self, ax: Axes | None = None, palette: Palette = None, risk: str = "fail") -> Axes:
        """Draw how often jobs met a risk against the probability that each model gave them.

        Args:
            ax: Where to draw; by default a new figure.
            palette: The models to draw, with their colours; by default all.
            risk: "fail", "timeout" or "oom".

        Returns:
            The axes.
        """
        ax = plot_curves(self._curves(calibration_curve, risk, palette), ax, palette, "upper left")
        ax.set(xlabel="forecast probability", ylabel="observed rate")
        return ax

    def __repr__(self) -> str:
        return f"Comparison(models={list(self.tables)}, jobs={len(self.actual)})"

    def _scored(self, against: str | None, resample: str, new_users: bool) -> pd.DataFrame:
        jobs = self.actual["new_user"] | (not new_users)
        rival = None if against is None else self.forecasts[against][jobs]
        options: dict[str, Any] = {"resample": resample, "resamples": self.resamples, "seed": self.seed}
        parts = {
            label: scored(self.actual[jobs], forecasts[jobs], rival, **options)
            for label, forecasts in self.forecasts.items()
            if label != against or len(self.forecasts) == 1
        }
        return pd.concat(parts, names=["model"]).reset_index("model").reset_index(drop=True)

    def _curves(self, curve: Callable[..., np.ndarray], risk: str, palette: Palette) -> dict[str, np.ndarray]:
        if risk not in RISKS:
            raise InputError(f"risk: {risk!r} is unknown. Choose 'fail', 'timeout' or 'oom'.")
        actual = self.actual[risk].dropna()
        return {
            label: curve(actual, table[risk].fillna(table[risk].mean()).loc[actual.index])
            for label, table in self.forecasts.items()
            if risk in table and actual.nunique() > 1 and (palette is None or label in palette)
        }
