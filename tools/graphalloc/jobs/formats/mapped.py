"""Any CSV or Parquet table of jobs, through a mapping from log columns to its own."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphalloc.jobs.formats.tables import csv_cells, fold_unchecked, parquet_cells
from graphalloc_core.errors import InputError
from graphalloc_core.io.tables import DELIMITERS, find_csv_header
from graphalloc_core.logs import columns, values
from graphalloc_core.logs.cells import Cells, Part, first_known
from graphalloc_core.logs.lines import text_of
from graphalloc_core.logs.options import Reading
from graphalloc_core.logs.sacct.fields import FIELDS, USED, anchor, identifies_jobs
from graphalloc_core.logs.sacct.steps import finish

# The other columns describe the queue at a poll after the submit, which a forecast must not see.
GRAHAM = {
    "job_id": "job_unique_id", "cluster": "cluster_id", "user": "account_id", "account": "account_id",
    "partition": "partition_id_x", "submit": "submit_time", "start": "start_time", "end": "end_time",
    "state": "state", "req_cpus": "req_cpus", "req_mem_mib": "req_mem_total",
    "time_limit_s": "time_limit_sec", "runtime_s": "elapsed_time", "req_nodes": "req_tres:node",
    "req_gpus": "req_tres:gres/gpu",
}  # fmt: skip

_TARGETS = (*columns.COLUMNS, *columns.PROFILE, *columns.QUESTIONS)
_LABELS = ("job_id", "cluster", "user", "group", "account", "partition", "qos", "failed_step")
_SECONDS = {"ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_BYTES = {"B": 1.0, "KiB": 2.0**10, "MiB": 2.0**20, "GiB": 2.0**30, "TiB": 2.0**40}
_RESOURCES = ("cpu", "mem", "node", "gres/gpu")
_HEADER_BYTES = 2**17

Sources = dict[str, tuple[str, str]]
"""For each log column, or else each sacct field: the table's own column, and the unit of bare numbers."""


def read_csv(head: bytes, reading: Reading) -> list[Part] | None:
    """Jobs by the user's mapping, Graham's, or the log's or sacct's own names; None if none applies."""
    options, is_quoted = reading.options, _is_quoted_sacct(head)
    if not (options.mapping or is_quoted or re.search(rb"(?i)job_(unique_)?id", head[:_HEADER_BYTES])):
        return None
    given = _checked(options.mapping or GRAHAM)
    tried: list[list[str]] = []

    def sources(header: list[str]) -> Sources:
        return given if options.mapping else _by_name(header, or_sacct=is_quoted) or given

    def is_header(cells: list[str]) -> bool:
        tried.append(cells)
        return not _absent(sources(cells), cells)

    text = "".join(map(text_of, head[:_HEADER_BYTES].splitlines(keepends=True)))
    marks = options.delimiter if options.delimiter and len(options.delimiter) == 1 else DELIMITERS
    if header := find_csv_header(text, reading.file, is_header, marks):
        batches = csv_cells(header, _positions(sources(header.cells), header.cells), reading)
        return _parts(batches, sources(header.cells), reading, decimal_comma=header.delimiter == ";")
    closest = min(tried, key=lambda cells: len(_absent(given, cells)), default=[])
    if options.mapping or "job_unique_id" in closest:
        _refuse_absent(given, closest, reading)
    return None


def read_parquet(source: pq.ParquetFile, reading: Reading) -> list[Part]:
    """Jobs by the user's mapping, or the log's or sacct's own names."""
    header = source.schema_arrow.names
    if not (sources := _checked(reading.options.mapping or {}) or _by_name(header, or_sacct=True)):
        raise InputError(
            f"{reading.file}: this table has no job_id and submit columns. Give a column mapping."
        )
    _refuse_absent(sources, header, reading)
    return _parts(parquet_cells(source, _positions(sources, header), reading), sources, reading)


def _is_quoted_sacct(head: bytes) -> bool:
    """Whether a spreadsheet or pandas has saved an export again; sacct itself never quotes."""
    header = re.search(
        rb'(?im)^(?!#).*?([,;\t|]?) *("?)(?:JobID(?:Raw)?|State)"? *([,;\t|]?).*$', head[: 2**16]
    )
    if not header or header[2]:
        return bool(header)
    mark = header[1] or header[3]
    return mark in (b",", b";", b"\t") and bool(
        re.search(rb'(?m)%s *"(?:[^"]|""){0,999}"(?:%s|$)' % (mark, mark), head)
    )


def _checked(mapping: Mapping[str, str]) -> Sources:
    sources = {}
    for target, source in mapping.items():
        if target not in (USED if identifies_jobs(mapping) else _TARGETS) or not isinstance(source, str):
            raise InputError(
                f"mapping: {target!r} must be a log column, mapped to the name of one of yours. "
                f"The log columns are {', '.join(_TARGETS)}. For a table with steps, map only sacct's "
                "fields, JobID among them."
            )
        name, _, unit = source.rpartition(":")
        scales = _SECONDS if target.endswith("_s") else _BYTES if target.endswith("_mib") else {}
        sources[target] = (name, unit) if name and unit in (*scales, *_RESOURCES) else (source, "")
    return sources


def _by_name(header: list[str], *, or_sacct: bool) -> Sources:
    """For a table that already has the log's column names, or sacct's."""
    folded = [name.casefold() for name in header]
    if "job_id" in folded and "submit" in folded:
        return {name: (name, "") for name in _TARGETS if name in folded}
    fields = [FIELDS[name] for name in folded if name in FIELDS]
    is_sacct = or_sacct and (identifies_jobs(fields) or (anchor(fields) and 2 * len(fields) > len(header)))
    return {name: (name, "") for name in USED if is_sacct and name in fields}


def _absent(sources: Sources, header: list[str]) -> list[str]:
    folded = {name.casefold() for name in header}
    return [name for name, _ in sources.values() if name.casefold() not in folded]


def _refuse_absent(sources: Sources, header: list[str], reading: Reading) -> None:
    if absent := _absent(sources, header):
        raise InputError(
            f"{reading.file}: no column named {', '.join(map(repr, absent))}. Correct the mapping; "
            f"a unit follows a colon and is one of {', '.join([*_SECONDS, *_BYTES])}."
        )


def _positions(sources: Sources, header: list[str]) -> dict[str, int]:
    """Where each column is, in any letter case: by sacct's name for it, or else by the table's."""
    folded = [name.casefold() for name in header]
    positions = {}
    for target, (name, _) in sources.items():
        position = header.index(name) if name in header else folded.index(name.casefold())
        positions[target if target in USED else name] = position
    return positions


def _parts(
    batches: Iterable[Cells], sources: Sources, reading: Reading, decimal_comma: bool = False
) -> list[Part]:
    if anchor(sources):
        return finish(map(fold_unchecked, batches), reading)
    return [_jobs(_job_rows(cells, sources), sources, decimal_comma) for cells in batches]


def _job_rows(cells: Cells, sources: Sources) -> Cells:
    """Leave out what a spreadsheet adds, such as a row of totals or units, and steps."""
    if "job_id" not in sources:
        return cells
    ids, _ = sources["job_id"]
    no_job = cells.matches(ids, r"(?i)^(|(grand |sub)?totals?:?|sum)$")
    step = cells.matches(ids, r"\d\.(batch|extern|interactive)$")
    if (numbered := cells.matches(ids, r"^[\d_+]+\.\d+$")).any():
        text = cells.strings(ids)
        step |= numbered & values.flags(pc.is_in(pc.replace_substring_regex(text, r"\.\d+$", ""), text))
    cells.note("set aside", "no job id", no_job)
    cells.note("set aside", "a step; map sacct's own field names to have steps folded in", step)
    return cells.where(~no_job & ~step)


def _jobs(cells: Cells, sources: Sources, decimal_comma: bool) -> Part:
    part: Part = {}
    for target, (source, unit) in sources.items():
        # pandas and spreadsheets write whole numbers as 101.0 once their column has had a gap.
        is_float = target in _LABELS and cells.matches(source, r"^(\d+[.,]0)?$").all()
        if target == "job_id":
            ids = cells.strings(source)
            part[target] = pc.utf8_slice_codeunits(ids, 0, -2) if is_float else ids
        elif is_float:
            part[target] = cells.text(source, lambda label: label[:-2])
        elif target in (*columns.TEXT_COLUMNS, *columns.PROFILE):
            part[target] = cells.text(source, values.state if target == "state" else None)
        elif target in columns.TIMES:
            part[target] = cells.time(source)
        else:
            part[target] = cells.parse(source, _numbers, target, unit, decimal_comma)
    if "job_id" not in part:
        part["job_id"] = pa.array(cells.lines).cast(pa.string())
        cells.reading.add("note", "no job_id is mapped, so the row's number stands for it", count=len(cells))
        part["distinct"] = np.ones(len(cells))
    unknown = np.full(len(cells), np.nan)
    start, end, runtime = (part.get(name, unknown) for name in ("start", "end", "runtime_s"))
    cpus = first_known(part.get("alloc_cpus", unknown), part.get("req_cpus", unknown))
    part["runtime_s"] = runtime = first_known(runtime, np.where(end >= start, end - start, np.nan))
    is_brief = (runtime < cells.reading.options.shortest_sampled_s) & (part.get("memory_mib", unknown) > 0)
    return {
        "end": start + runtime,
        "cpu_reserved_s": runtime * cpus,
        "memory_is_partial": is_brief * 1.0,
    } | part


def _numbers(text: pa.Array, target: str, unit: str, decimal_comma: bool) -> np.ndarray:
    if unit in _RESOURCES:
        return values.resource(text, unit)
    text = pc.replace_substring_regex(text, r"[\p{Zs}'\x{2019}](\d{3})", r"\1")  # As in 16 000.
    if decimal_comma:
        # Three digits after a comma or point could be thousands; that is left to be reported.
        text = pc.replace_substring_regex(text, r"^([1-9]\d{0,2})\.(\d{3})$", r"\1,\2")
        text = pc.replace_substring_regex(text, r"^(\d+),(\d\d?|\d{4,})$|^(0|\d{4,}),(\d+)$", r"\1\3.\2\4")
    if target in columns.FLAGS:
        text = pc.replace_substring(pc.replace_substring(pc.ascii_lower(text), "true", "1"), "false", "0")
    if target.endswith("_mib"):
        return values.size_mib(text, _BYTES[unit or "MiB"])
    if target in ("cpu_reserved_s", "cpu_used_s"):
        return values.duration(text, _SECONDS[unit or "s"], np.inf)
    if target.endswith("_s"):
        return values.duration(text, _SECONDS[unit or "s"])
    return values.count(text)
