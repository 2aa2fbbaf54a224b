"""Parts of files become one table: each job attempt once, in submit order.

Work goes a column at a time, so that a large log is never in memory twice.
"""

import mmap
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphalloc_core.logs import columns
from graphalloc_core.logs.cells import LOCAL_TIMES, ZONED_TIMES, Part, first_known
from graphalloc_core.logs.fitness import Notes
from graphalloc_core.logs.values import flags
from graphalloc_core.wording import printable

TEXT = (*columns.TEXT_COLUMNS, *columns.PROFILE)
_ONE_ATTEMPT_PEAKS = (*columns.PEAKS, "cpu_used_s")
_ONE_JOB = ("job_id", "cluster", "user")
_ROWS_WORTH_A_MAPPING = 2_000
_MAPPING_FLAGS = mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0)  # Linux spares a fault for each page.


def size(part: Part) -> int:
    """The number of rows."""
    return len(next(iter(part.values())))


def merge(parts: list[Part], notes: Notes) -> Part:
    """Join the parts, which are emptied. Where exports overlap, the most advanced copy of a job wins.

    Besides log columns a part may have `distinct`, set where the id is not whole and so identifies nothing.
    """
    log = joined(parts) if len(parts) > 1 else parts[0]
    copies = size(log)
    raw_id = _numbers(log, "raw_id")
    if not np.isnan(raw_id).all():
        _drop_repeats(log, raw_id)
    if np.isnan(raw_id).any():
        _drop_repeats(log, _codes(log["job_id"].dictionary_encode()))
    order = np.lexsort((_numbers(log, "raw_id"), _numbers(log, "submit")))
    for helper in ("distinct", "occurrence"):
        log.pop(helper, None)
    for name in log:
        log[name] = log[name].take(order)
        pa.default_memory_pool().release_unused()
    _link_attempts(log)
    notes.fitness.jobs = size(log)
    notes.fitness.duplicates += copies - size(log)
    _review(log, notes)
    return log


def joined(parts: list[Part]) -> Part:
    """The parts, which are emptied, end to end. A column that one of them lacks is missing there.

    Numbers get memory of their own, which goes back to the system when they are joined again. On the heap
    they would be stranded among scratch arrays, and a large log would take twice the room.
    """
    sizes = [size(part) for part in parts]
    whole: Part = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        pieces = [(part.pop(name, None), rows) for part, rows in zip(parts, sizes, strict=True)]
        sample = next(piece for piece, _ in pieces if piece is not None)
        if isinstance(sample, np.ndarray):
            filled = [np.full(rows, np.nan, np.float32) if piece is None else piece for piece, rows in pieces]
            whole[name] = np.concatenate(filled, out=_own_memory(sum(sizes), np.result_type(*filled)))
        else:
            filled = [pa.nulls(rows, sample.type) if piece is None else piece for piece, rows in pieces]
            whole[name] = pa.chunked_array(filled).combine_chunks()
        if len(parts) > 1:
            pa.default_memory_pool().release_unused()
    return whole


def _own_memory(rows: int, dtype: np.dtype) -> np.ndarray:
    if rows < _ROWS_WORTH_A_MAPPING:
        return np.empty(rows, dtype)
    return np.frombuffer(mmap.mmap(-1, rows * dtype.itemsize, _MAPPING_FLAGS), dtype)


def _numbers(log: Part, name: str) -> np.ndarray:
    return log[name] if name in log else np.broadcast_to(np.nan, size(log))


def _codes(text: pa.DictionaryArray) -> np.ndarray:
    """A number for each text, the same for equal texts; NaN for null."""
    canonical = text.dictionary.dictionary_encode().indices.take(text.indices)
    return canonical.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _drop_repeats(log: Part, ids: np.ndarray) -> None:
    # Ids come round again, so the submit time is part of the key. A log that has none falls
    # back on the start, and then on the id's turn within its file.
    when = first_known(*(_numbers(log, name) for name in ("submit", "start", "occurrence")))
    keys = [np.where(_numbers(log, "distinct") == 1, np.nan, ids), np.nan_to_num(when)]
    if "cluster" in log and len(log["cluster"].drop_null().unique()) > 1:
        keys.append(np.nan_to_num(_codes(log["cluster"]), nan=-1))
    order = np.lexsort(keys)
    repeats = np.ones(max(len(order) - 1, 0), bool)
    for key in keys:
        repeats &= np.diff(key[order]) == 0
    if not repeats.any():
        return
    group = np.cumsum(np.append(True, ~repeats))
    in_group = np.append(False, repeats) | np.append(repeats, False)
    copies, group = order[in_group], group[in_group]
    progress = np.nan_to_num(_numbers(log, "runtime_s")[copies], nan=-1)
    copies = copies[np.lexsort((progress, ~np.isnan(_numbers(log, "end")[copies]), group))]
    starts = np.flatnonzero(np.append(True, np.diff(group) > 0))
    kept = np.sort(np.append(order[~in_group], copies[starts]))
    slots = np.searchsorted(kept, copies[starts])
    for name, column in log.items():
        rows = kept.copy()
        rows[slots] = copies[_best_copy(name, column.take(copies), starts)]
        log[name] = column.take(rows)


def _best_copy(name: str, values: np.ndarray | pa.Array, starts: np.ndarray) -> np.ndarray:
    """Within each group of copies, the last that knows the value; for a peak, the largest.

    A window of an export may lack some steps, so a figure is a lower bound only if it is one in every copy.
    """
    if not isinstance(values, np.ndarray):
        fit = flags(values.is_valid())
    elif name in (*_ONE_ATTEMPT_PEAKS, *columns.LOWER_BOUNDS):
        best = (np.fmin if name in columns.LOWER_BOUNDS else np.fmax).reduceat(values, starts)
        fit = values == np.repeat(best, np.diff(starts, append=len(values)))
    else:
        fit = ~np.isnan(values)
    return np.maximum(np.maximum.reduceat(np.where(fit, np.arange(len(values)), 0), starts), starts)


def _link_attempts(log: Part) -> None:
    """Number a requeued job's rows. A later one may resume a checkpoint, so the others' use matters."""
    if "state" not in log:
        return
    goes_on = pc.is_in(log["state"].dictionary, value_set=pa.array(columns.REQUEUED_STATES))
    goes_on = flags(goes_on.take(log["state"].indices))
    if not goes_on.any():
        return
    rows = np.flatnonzero(flags(pc.is_in(log["job_id"], value_set=log["job_id"].filter(goes_on))))
    keys = [log[name].take(rows).cast(pa.string()).to_pandas() for name in _ONE_JOB if name in log]
    same_id = pd.Series(goes_on[rows]).groupby(keys, dropna=False)
    job = [*keys, (~same_id.shift(fill_value=False)).groupby(keys, dropna=False).cumsum()]  # Ids come round.
    found = {"attempt": pd.Series(rows).groupby(job, dropna=False).cumcount() + 1}
    for name in ("runtime_s", "memory_mib"):
        most = pd.Series(_numbers(log, name)[rows]).fillna(-1).groupby(job, dropna=False).cummax()
        found[f"earlier_{name}"] = most.groupby(job, dropna=False).shift().where(lambda known: known >= 0)
    for name, column in found.items():
        log[name] = np.array(_numbers(log, name))
        log[name][rows] = np.fmax(log[name][rows], column)


def _review(log: Part, notes: Notes) -> None:
    """Findings about the table as a whole."""
    if "state" in log:
        counts: Counter[str] = Counter()
        for found in log["state"].drop_null().value_counts().to_pylist():
            counts[found["values"]] += found["counts"]
        unknown = {word: count for word, count in counts.items() if word not in columns.STATES}
        if unknown:
            listed = ", ".join(printable(word[:30]) for word in sorted(unknown)[:10])
            notes.add("warning", f"unknown states, kept as they are: {listed}", count=sum(unknown.values()))
        active = sum(counts[word] for word in columns.UNFINISHED_STATES)
        notes.add("note", "jobs had not ended at the export, so their usage is not final", count=active)
    ran = ~np.isnan(_numbers(log, "runtime_s")) | ~np.isnan(_numbers(log, "start"))
    unsampled = ran & np.isnan(_numbers(log, "memory_mib")) & np.isnan(_numbers(log, "max_rss_mib"))
    notes.add("note", "jobs ran but their memory was not sampled, so it is missing", count=unsampled.sum())
    for before, after in (("submit", "start"), ("start", "end")):
        backwards = np.count_nonzero(_numbers(log, after) < _numbers(log, before))
        notes.add("note", f"jobs have {after} before {before}; a clock changed, perhaps", count=backwards)
    if {LOCAL_TIMES, ZONED_TIMES} <= {finding.reason for finding in notes.fitness.findings}:
        reason = "local times are mixed with UTC, so a job may appear twice: give the site's timezone"
        notes.add("warning", reason, count=1)


def names_of(log: Part) -> list[str]:
    """The table's columns in order: every log column, and the joined ones that were given."""
    return [*columns.COLUMNS, *(name for name in (*columns.PROFILE, *columns.QUESTIONS) if name in log)]


def typed(name: str, column: Any, length: int) -> pa.Array:
    """A column in its public type, with null for missing."""
    if name in TEXT:
        return pa.nulls(length, pa.large_string()) if column is None else column.cast(pa.large_string())
    numbers = np.full(length, np.nan) if column is None else column.astype(float, copy=False)
    if name in columns.TIMES:
        nanoseconds = np.round(np.nan_to_num(numbers) * 1e6).astype(np.int64) * 1000
        return pa.array(nanoseconds, pa.timestamp("ns"), mask=np.isnan(numbers))
    if name == "attempt":
        return pa.array(np.fmax(numbers, 1))
    return pa.array(numbers > 0) if name in columns.FLAGS else pa.array(numbers, from_pandas=True)


def to_frame(log: Part) -> pd.DataFrame:
    """The table for pandas; `log` is emptied."""
    length = size(log)
    series = {}
    for name in names_of(log):
        if name in (*TEXT, *columns.TIMES, *columns.FLAGS, "attempt"):
            series[name] = typed(name, log.pop(name, None), length).to_pandas()
        else:  # Numbers need no detour through Arrow.
            series[name] = np.array(log.pop(name), float) if name in log else np.full(length, np.nan)
    return pd.DataFrame(series, copy=False)
