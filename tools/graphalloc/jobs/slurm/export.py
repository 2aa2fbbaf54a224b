"""Export a site's accounting through sacct, in a form that reads back without doubt.

The files are the only state: a window is done when its file is there, so a run may be stopped at any
moment. A window that has not yet settled is marked `.open` and is fetched again by the next run. One
from which PrivateData may have left out other users is marked `.own`, and is fetched again with full rights.
"""

import fcntl
import gzip
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from graphalloc.jobs.slurm import sacct
from graphalloc_core.errors import DataWarning, InputError
from graphalloc_core.io.files import PathLike, atomic_path, open_binary

_FILE_NAME = re.compile(r"sacct_(\d{4}-\d\d-\d\d)_(\d{4}-\d\d-\d\d)(\.open)?(\.own)?\.txt\.gz")
_TOO_MUCH = re.compile("(?i)too wide|too large|size limit")
_SHORTEST_QUERY = timedelta(minutes=30)
# The controller queues records while the database is busy, so the last hour may still change.
_SETTLING = timedelta(hours=1)
_DAY = timedelta(days=1)
_JOBS_A_QUERY = 500


class _Window(NamedTuple):
    first: date
    last: date
    is_open: bool
    is_own: bool


def export(
    folder: PathLike,
    *,
    start: date | None = None,
    end: date | None = None,
    days: int = 1,
    clusters: str | None = None,
) -> list[Path]:
    """Fetch the days from `start` to `end` that the folder lacks, and return the files written."""
    folder = Path(folder).expanduser()
    if days < 1:
        raise InputError(f"--days {days}: a window needs at least one day.")
    start = start or min((window.first for window in _windows_in(folder).values()), default=None)
    if start is None:
        raise InputError(f"{folder}: no earlier export to continue. Give the first day with --start.")
    end = min(end or date.today(), date.today())
    if not date(1970, 1, 2) <= start <= end:
        raise InputError(f"--start {start}: not between 1970 and the last day, {end}. Correct the dates.")
    scope, sees_everyone = sacct.scope(clusters), sacct.sees_everyone()
    with _claimed(folder, clusters):
        _mark_unchecked(folder)
        done = {
            day
            for window in _windows_in(folder).values()
            if not window.is_open and not (window.is_own and sees_everyone is not False)
            for day in _days(window.first, window.last)
        }
        wanted = list(_windows([day for day in _days(start, end) if day not in done], days))
        progress = tqdm(wanted, desc="sacct", unit="window", disable=None)
        written = [_fetch(folder, first, last, scope, sees_everyone) for first, last in progress]
    if doubt := _doubt(folder, sees_everyone):
        warnings.warn(f"{folder}: {doubt}", DataWarning, stacklevel=2)
    return written


def _doubt(folder: Path, sees_everyone: bool | None) -> str | None:
    windows = _windows_in(folder)
    if sees_everyone is False:
        return f"{sacct.hidden_jobs()} Until then the export is partial; the same command completes it."
    if not any(any(_users_in(path)) for path in windows):
        # sacct says nothing about a cluster that does not exist.
        return "sacct found no jobs. Check the dates, --clusters, and that you may see all users' jobs."
    if sees_everyone is None and all(window.is_own for window in windows.values()):
        return "sacct showed only your own jobs, perhaps because of PrivateData. The next run asks again."
    return None


def _days(first: date, last: date) -> list[date]:
    return [first + number * _DAY for number in range((last - first).days + 1)]


def _is_open(day: date) -> bool:
    return datetime.now() < datetime.combine(day + _DAY, time()) + _SETTLING


def _windows(missing: list[date], days: int) -> Iterator[tuple[date, date]]:
    """Runs of consecutive days. An open day goes alone, so that no settled one is fetched twice."""
    run: list[date] = []
    for day in missing:
        if run and (len(run) == days or day != run[-1] + _DAY or _is_open(day)):
            yield run[0], run[-1]
            run = []
        run.append(day)
    if run:
        yield run[0], run[-1]


def _windows_in(folder: Path) -> dict[Path, _Window]:
    named = {path: name for path in folder.glob("sacct_*") if (name := _FILE_NAME.fullmatch(path.name))}
    return {
        path: _Window(date.fromisoformat(name[1]), date.fromisoformat(name[2]), bool(name[3]), bool(name[4]))
        for path, name in named.items()
    }


def _users_in(path: Path) -> Iterator[str]:
    """The user of each job in a window's file."""
    with open_binary(path) as lines:
        header = lines.readline()
        names = header.rstrip(b"\n").split(b"\x1f")
        for cells in (line.rstrip(b"\n").split(b"\x1f") for line in lines if line != header):
            # Steps have no user, and a line with no job id is the rest of a name or comment.
            if re.fullmatch(rb"\d[^.]*", cells[0]) and len(cells) >= len(names) - 1:
                yield cells[names.index(b"User")].decode(errors="replace") if b"User" in names else "?"


def _shows_others(path: Path) -> bool:
    me = sacct.caller()
    return any(user != me for user in _users_in(path))


def _marked_own(path: Path) -> Path:
    return path.with_name(path.name.replace(".txt.gz", ".own.txt.gz"))


def _mark_unchecked(folder: Path) -> None:
    """Earlier versions did not look for PrivateData, so their windows are judged once by their content."""
    if not (checked := folder / ".checked").exists():
        for path, window in _windows_in(folder).items():
            if not window.is_own and not _shows_others(path):
                path.rename(_marked_own(path))
        checked.touch()


@contextmanager
def _claimed(folder: Path, clusters: str | None) -> Iterator[None]:
    """One run at a time, and always for the same clusters: otherwise days would wrongly count as done."""
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)  # It will hold every user's activity.
        claim = open(folder / ".clusters", "a+")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error.strerror}). Choose another folder.") from None
    with claim:
        try:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder}: another export is writing here. Wait for it to end.") from None
        except OSError:
            pass  # Some parallel file systems have no locks; each file is still written whole.
        claim.seek(0)
        if (earlier := claim.read()) != (clusters or "") and _windows_in(folder):
            raise InputError(
                f"{folder}: holds an export of {earlier or 'the local cluster'}. "
                "Give the same --clusters, or another folder."
            )
        claim.truncate(0)
        claim.write(clusters or "")
        claim.flush()
        for leftover in folder.glob(".sacct_*.partial"):
            leftover.unlink()
        yield


def _fetch(folder: Path, first: date, last: date, scope: list[str], sees_everyone: bool | None) -> Path:
    path = folder / f"sacct_{first}_{last}{'.open' * _is_open(last)}.txt.gz"
    # Marked until it is known to be whole, so that a kill leaves no partial window that counts as done.
    written = path if sees_everyone else _marked_own(path)
    with atomic_path(written) as temporary, gzip.open(temporary, "wb", compresslevel=4) as output:
        _fetch_span(datetime.combine(first, time()), datetime.combine(last + _DAY, time()), scope, output)
    if sees_everyone is None and _shows_others(written):
        written = written.replace(path)
    for other, window in _windows_in(folder).items():
        is_covered = other != written and first <= window.first and window.last <= last
        # The database may have purged the jobs that a partial window holds.
        if is_covered and (window.is_open or any(_users_in(written)) or not any(_users_in(other))):
            other.unlink()
    return written


def _fetch_span(opens: datetime, closes: datetime, scope: list[str], output: gzip.GzipFile) -> None:
    """Halve a span that the site refuses, as MaxQueryTimeRange=1-0 does the 25-hour day of autumn."""
    try:
        for query in _queries(opens, closes, scope):
            output.write(sacct.run(*scope, *query))
    except InputError as error:
        if not _TOO_MUCH.search(str(error)) or closes - opens < 2 * _SHORTEST_QUERY:
            raise InputError(
                f"{error} Finished windows are kept: mend the cause and run the same command again."
            ) from None
        middle = opens + (closes - opens) / 2
        _fetch_span(opens, middle, scope, output)
        _fetch_span(middle, closes, scope, output)


def _queries(opens: datetime, closes: datetime, scope: list[str]) -> Iterator[list[str]]:
    """What to ask for one window. The reader merges the jobs that these repeat."""
    yield _between(opens, closes)
    # A plain window leaves out jobs that were cancelled before they became eligible.
    yield ["--noheader", "--allocations", "--state=CANCELLED", *_between(opens, closes)]
    # It also leaves out steps that ended earlier, and TotalCPU sums only the steps that are shown.
    brief = *scope[:-1], "--format=JobIDRaw,Start,End", "--noheader", "--allocations"
    listing = sacct.printed(*brief, *_between(opens, closes))
    rows = re.findall(r"(?m)^(\d+)\x1f(\d+)\x1f(\d+)$", listing)
    begun_earlier = sorted(
        (int(start), job)
        for job, start, end in rows
        if 0 < int(start) < opens.timestamp() <= int(end) <= closes.timestamp()
    )
    for at in range(0, len(begun_earlier), _JOBS_A_QUERY):
        starts, ids = zip(*begun_earlier[at : at + _JOBS_A_QUERY], strict=True)
        earliest = datetime.fromtimestamp(starts[0] - 3600)
        yield ["--noheader", f"--jobs={','.join(ids)}", *_between(earliest, closes)]


def _between(opens: datetime, closes: datetime) -> list[str]:
    return [f"--starttime={opens:%Y-%m-%dT%H:%M:%S}", f"--endtime={closes:%Y-%m-%dT%H:%M:%S}"]
