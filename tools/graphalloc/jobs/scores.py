"""Scores of the forecast protocol, with intervals from resampling users or days."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from graphalloc.jobs.backtesting import AMOUNT_COLUMNS, RISK_COLUMNS
from graphalloc.jobs.history.encoding import encode, in_submit_order
from graphalloc.jobs.history.history import outcomes
from graphalloc.statistics import auc_of_ranks, bootstrap_interval, r2, ranks_with_class
from graphalloc_core.errors import DataWarning, InputError

COLUMNS = RISK_COLUMNS | AMOUNT_COLUMNS
SCORE_COLUMNS = ["target", "metric", "jobs", "score", "low", "high", "missing"]


def score(log: pd.DataFrame, table: pd.DataFrame, *, resample: str = "user", seed: int = 0) -> pd.DataFrame:
    """Score a backtest: AUC for each risk, and R² of `log1p` over completed jobs for each amount.

    Args:
        log: The log that was backtested.
        table: What `backtest` returned, or a table with some of its columns.
        resample: "user" or "day": what the intervals draw whole.
        seed: Fixes the resampling.

    Returns:
        A row for each target that the table forecasts and that varies in the log, with `metric`, `jobs`,
        `score`, and the 95% interval `low` to `high`. `missing` counts the jobs with no forecast. They are
        scored as if given the mean of the other forecasts, with a warning.
    """
    log = in_submit_order(log)
    actual = what_happened(log, table)
    return scored(actual, on_scale(table, actual), resample=resample, seed=seed).set_index("target")


def what_happened(log: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """The targets of a table's jobs, on the scales that are scored, in the table's order.

    `user` and `day` group the jobs, and `new_user` marks those of users who had submitted nothing before.
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"table: a {type(table).__name__} is not a backtest. Give what jobs.backtest returns."
        )
    first = len(log) - len(table)
    same_ids = "job_id" not in log or "job_id" not in table or first < 0
    same_ids = same_ids or np.array_equal(
        *(each["job_id"].astype(str).fillna("") for each in (table, log.iloc[first:]))
    )
    if first < 0 or not table.index.equals(log.index[first:]) or not same_ids:
        raise InputError("table: its rows are not the log's last jobs. Pass the log that was backtested.")
    jobs = encode(log)
    test = jobs.take(slice(first, None))
    groups = {
        "user": test.user,
        "day": test.submit // 86400,
        "new_user": ~np.isin(test.user, jobs.user[:first]),
    }
    known = outcomes(test)
    return pd.DataFrame(groups | {target: known[target] for target in COLUMNS})


def on_scale(table: pd.DataFrame, actual: pd.DataFrame, label: str = "table") -> pd.DataFrame:
    """The table's forecasts by target, on the scales that are scored. A column with none is left out."""
    if not set(COLUMNS.values()) & set(table.columns):
        raise InputError(
            f"{label}: it has no forecasts. Name its columns among {', '.join(COLUMNS.values())}."
        )
    found = pd.DataFrame(index=actual.index)
    for target, column in COLUMNS.items():
        if column not in table or table[column].isna().all():
            continue
        values = pd.to_numeric(table[column], errors="coerce").to_numpy(float, na_value=np.nan)
        wrong = ~np.isfinite(values) | ((values < 0) & (target in AMOUNT_COLUMNS))
        if len(given := table[column][wrong].dropna()):
            raise InputError(
                f"{label}, column {column!r}: {given.iloc[0]!r} is no forecast. Give an amount or NaN."
            )
        found[target] = values if target in RISK_COLUMNS else np.log1p(values)
        if missing := np.count_nonzero(wrong & actual[target].notna()):
            warnings.warn(
                f"{label}, column {column!r}: {missing:,} of {actual[target].count():,} scored jobs have no "
                "forecast. They count as if given the mean of the other forecasts.",
                DataWarning,
                stacklevel=3,
            )
    return found


def scored(
    actual: pd.DataFrame,
    forecasts: pd.DataFrame,
    against: pd.DataFrame | None = None,
    *,
    resample: str = "user",
    resamples: int = 300,
    seed: int = 0,
) -> pd.DataFrame:
    """A row of SCORE_COLUMNS for each target; with `against`, of the gain over those forecasts."""
    if resample not in ("user", "day"):
        raise InputError(f"resample: {resample!r} is unknown. Choose 'user' or 'day'.")
    tables, rows = [forecasts] if against is None else [forecasts, against], []
    for target in COLUMNS:
        known = actual[target].notna().to_numpy()
        if actual[target].nunique() < 2 or any(target not in table for table in tables):
            continue
        truth, groups = actual[target].to_numpy()[known], actual[resample].to_numpy()[known]
        filled = [table[target].fillna(table[target].mean()).to_numpy()[known] for table in tables]
        statistic, arrays = _statistic(target, truth, filled)
        found = bootstrap_interval(statistic, *arrays, groups=groups, resamples=resamples, seed=seed)
        metric, missing = "AUC" if target in RISK_COLUMNS else "R²", forecasts[target][known].isna().sum()
        rows.append((target, metric, len(truth), *found, missing))
    return pd.DataFrame(rows, columns=SCORE_COLUMNS)


def _statistic(
    target: str, truth: np.ndarray, forecasts: list[np.ndarray]
) -> tuple[Callable[..., float], list[np.ndarray]]:
    """The score of the first forecasts, less that of the second if any; and the arrays to resample."""
    if target in RISK_COLUMNS:
        return lambda own, *other: auc_of_ranks(own) - sum(map(auc_of_ranks, other)), [
            ranks_with_class(truth, each) for each in forecasts
        ]
    return lambda y, own, *other: r2(y, own) - sum(r2(y, each) for each in other), [truth, *forecasts]
