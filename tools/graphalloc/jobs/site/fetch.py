"""Asking sacct for some jobs, and for the few others that help to explain them."""

import re
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

import pandas as pd
from dateutil.tz import tzlocal

from graphalloc.jobs.log import read_log
from graphalloc.jobs.site.diagnosis import rows_of
from graphalloc.jobs.site.selection import period
from graphalloc.jobs.slurm import sacct
from graphalloc_core.errors import DataWarning, InputError
from graphalloc_core.logs.columns import TIMES

_HISTORY_HOURS, _NODE_HOURS = 14 * 24, 11  # either side; MaxQueryTimeRange is often one day


def fetch_list(user: str | None, cluster: str | None, since: str | None, until: str | None) -> pd.DataFrame:
    """The jobs of a period, by default the last two weeks."""
    first, last = period(since, until)
    first = first or (last or pd.Timestamp.now()) - pd.Timedelta(hours=_HISTORY_HOURS)
    query = [f"--starttime={first:%FT%T}", f"--endtime={last:%FT%T}" if last else "--endtime=now"]
    if (log := _ask(sacct.scope(cluster), *query, *[f"--user={user}"] * bool(user))) is None:
        remedy = sacct.hidden_jobs() or "Give an earlier --since."
        raise InputError(f"sacct knows no job{f' of {user}' if user else ''} since {first:%F}. {remedy}")
    return _in_local_time(log)


def fetch_jobs(job_ids: list[str], cluster: str | None) -> pd.DataFrame:
    """The jobs; their owners' others; and after a failure everyone's of that day, to judge nodes."""
    for job_id in job_ids:
        if not re.fullmatch(r"\d{1,10}(?:[_+]\d{1,10})?(?:\.\w+)?", job_id, re.ASCII):
            raise InputError(
                f"job {job_id!r}: not a job id. Write it as 123, or 123_4 for a task of an array."
            )
    scope = sacct.scope(cluster)
    asked = _ask(scope, "--jobs=" + ",".join(job_id.partition(".")[0] for job_id in job_ids))
    for job_id in job_ids:
        with suppress(InputError):
            if asked is not None and len(rows_of(asked, job_id)):
                continue
        raise InputError(f"job {job_id}: sacct knows no such job. {sacct.hidden_jobs() or 'Check the id.'}")
    assert asked is not None

    found, queries = [asked], []
    if len(users := asked["user"].dropna().unique()):
        queries.append((f"--user={','.join(users)}", *_window(asked["submit"].max(), _HISTORY_HOURS)))
    if pd.notna(failed_at := asked["end"][asked["state"].isin(["FAILED", "NODE_FAIL"])].max()):
        queries.append(("--allocations", *_window(failed_at, _NODE_HOURS)))
    for query in queries:
        try:
            found.append(_ask(scope, *query))
        except InputError as error:
            warnings.warn(f"Other jobs could not be consulted: {error}", DataWarning, stacklevel=2)
    log = pd.concat(found, ignore_index=True).drop_duplicates(["cluster", "job_id", "submit"])
    return _in_local_time(log.sort_values("submit", kind="stable", ignore_index=True))


def _in_local_time(log: pd.DataFrame) -> pd.DataFrame:
    local = {name: log[name].dt.tz_localize("UTC").dt.tz_convert(tzlocal()) for name in TIMES}
    return log.assign(**{name: times.dt.tz_localize(None) for name, times in local.items()})


def _window(around: pd.Timestamp, hours: int) -> list[str]:
    """Relative to now, so that no time zone matters."""
    ago = max(int(time.time() - around.timestamp()), 0)
    return [f"--starttime=now-{ago + hours * 3600}", f"--endtime=now-{max(ago - hours * 3600, 0)}"]


def _ask(scope: list[str], *query: str) -> pd.DataFrame | None:
    if b"\n" not in (text := sacct.run(*scope, *query)).strip():
        return None
    # Warnings about how to export are for whoever chose the query.
    with (
        tempfile.NamedTemporaryFile() as file,
        warnings.catch_warnings(action="ignore", category=DataWarning),
    ):
        Path(file.name).write_bytes(text)
        return read_log(file.name)
