"""The jobs of one user, cluster, partition or period."""

import datetime
import re
from contextlib import suppress

import pandas as pd

from graphalloc_core.errors import InputError
from graphalloc_core.wording import listed

Day = str | datetime.date | None


def select_jobs(
    log: pd.DataFrame,
    *,
    user: str | None = None,
    cluster: str | None = None,
    partition: str | None = None,
    since: Day = None,
    until: Day = None,
) -> pd.DataFrame:
    """Keep some of a log's jobs. A job belongs to the period in which it ended, so that periods add up.

    Args:
        log: A table as `read_log` returns.
        user: A login. This and the next two may list several, with commas between.
        cluster: A cluster's name.
        partition: A partition's name.
        since: The period's first day, such as "2026-03-01", or its first moment.
        until: Its last day, or its last moment. An unfinished job counts at the end of the log.

    Returns:
        The chosen rows. Choosing none is an error.
    """
    chosen = pd.Series(True, log.index)
    for column, names in {"user": user, "cluster": cluster, "partition": partition}.items():
        if names is None:
            continue
        known, wanted = log[column].dropna().unique(), str(names).lower().split(",")
        if not len(known):
            raise InputError(f"{column} {names}: the log names no {column}s. Export {column.title()}.")
        # A waiting job lists every partition that it may run in.
        if not (found := [each for each in known if set(each.lower().split(",")) & set(wanted)]):
            remedy = "Check the name." if column == "user" else f"It has {listed(sorted(known))}."
            raise InputError(f"{column} {names}: no such {column} in the log. {remedy}")
        chosen &= log[column].isin(found)
    first, last = period(since, until)
    ended = log["end"].fillna(log[["submit", "end"]].max().max())
    if first or last:
        chosen &= ended.between(first or ended.min(), last or ended.max())
    if not chosen.any():
        dates = (
            f" The log runs from {ended.min()} to {ended.max()}." if ended.notna().any() else " Export End."
        )
        raise InputError("No job in the log is in this selection." + dates * bool(first or last))
    return log[chosen]


def period(since: Day, until: Day) -> tuple[pd.Timestamp | None, pd.Timestamp | None]:
    """The first and last moments. A bare date or month counts whole, at either end."""
    first, last = (None if day is None else _span(str(day)) for day in (since, until))
    return first and first.start_time, last and last.end_time.floor("s")


def _span(text: str) -> pd.Period:
    with suppress(ValueError):
        # Any other order of day and month would be a guess.
        if re.fullmatch(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d)?)?)?", text):
            return pd.Period(text)
    raise InputError(f"{text!r} is not a date. Write it as 2026-03, 2026-03-01 or 2026-03-01T08:00.")
