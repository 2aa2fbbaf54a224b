"""A CSV or Parquet table of any length, as batches of cells."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphalloc_core.errors import InputError
from graphalloc_core.io.tables import Header, csv_records
from graphalloc_core.logs.cells import Cells
from graphalloc_core.logs.lines import MAY_BE_CUT, blocks, cut_off, text_of
from graphalloc_core.logs.options import Reading
from graphalloc_core.logs.sacct.fields import anchor, anchor_pattern
from graphalloc_core.logs.sacct.steps import Folded, fold
from graphalloc_core.logs.values import flags

_BATCH_ROWS = 50_000


def csv_cells(header: Header, wanted: Mapping[str, int], reading: Reading) -> Iterator[Cells]:
    """The wanted columns of the rows below the header."""
    is_closed = True

    def text_lines() -> Iterator[str]:
        nonlocal is_closed
        for first_line, block in blocks(reading.file):
            is_closed = block.endswith(b"\n")
            yield from map(text_of, islice(io.BytesIO(block), max(header.line - first_line, 0), None))

    def cells(values: list[str], lines: list[int]) -> Cells:
        return Cells.of({name: values[at :: len(wanted)] for at, name in enumerate(wanted)}, lines, reading)

    records = csv_records(text_lines(), header.delimiter, reading.file, header.line)
    line, heading = next(records)
    width = max(position for position, cell in enumerate(header.cells) if cell) + 1
    values: list[str] = []  # Row after row, in one list, which costs the garbage collector nothing.
    lines: list[int] = []
    for line, row in records:
        if row == heading or not any(map(str.strip, row)):
            continue
        if len(row) < width and not is_closed:
            raise cut_off(reading.file, line)
        if len(row) != len(heading) and row[0].startswith("#"):
            reading.add("note", "comment lines were skipped", [line])
        elif len(row) < width or any(row[len(heading) :]):
            reading.add("set aside", "the row and the header have different numbers of fields", [line])
        else:
            values += map(row.__getitem__, wanted.values())
            lines.append(line)
        if len(lines) == _BATCH_ROWS:
            yield cells(values, lines)
            values, lines = [], []
    if not is_closed and len(heading) - 1 in wanted.values():
        reading.add("warning", MAY_BE_CUT, [line])
    yield cells(values, lines)


def parquet_cells(source: pq.ParquetFile, wanted: Mapping[str, int], reading: Reading) -> Iterator[Cells]:
    """The wanted columns as text, so that they are checked as CSV's are. Findings count rows from 1."""
    header, first_row = source.schema_arrow.names, 1
    for batch in source.iter_batches(columns=sorted({header[at] for at in wanted.values()})):
        text = {name: _as_text(batch[header[at]], header[at], reading) for name, at in wanted.items()}
        yield Cells.of(text, first_row + np.arange(len(batch)), reading)
        first_row += len(batch)


def fold_unchecked(cells: Cells) -> Folded:
    """Fold rows whose ids have not been looked at, setting aside those that have none."""
    field = anchor(cells.columns) or "JobID"
    # A spreadsheet or pandas may have made all ids `101.0`. A step is alone only in a last batch.
    is_last_step = len(cells) == 1 and cells.lines[0] >= 100
    if field.startswith("JobID") and not is_last_step and cells.matches(field, r"^(\d+\.0)?$").all():
        take = cells.columns[field]
        plain = {field: lambda rows: pc.replace_substring_regex(take(rows), r"\.0\s*$", "")}
        cells = replace(cells, columns={**cells.columns, **plain})
    valid = flags(pc.match_substring_regex(cells.strings(field), f"^(?:{anchor_pattern(field)})$"))
    cells.note("set aside", f"no {field} where the header has it".replace("JobID", "job id"), ~valid)
    return fold(cells.where(valid), cells.lines[~valid].tolist())


def _as_text(column: pa.Array, name: str, reading: Reading) -> pa.Array:
    if pa.types.is_duration(column.type):
        seconds = pc.divide(column.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
        return pc.binary_join_element_wise("0:", seconds.cast(pa.string()), "").fill_null("")
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    try:
        return column.cast(pa.string()).fill_null("")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(
            f"{reading.file}: column {name!r} holds {column.type}. Map text, numbers or times."
        ) from None
