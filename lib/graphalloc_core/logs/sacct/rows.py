"""Delimited sacct lines become cells. Clean rows are split by NumPy, and only the rest by Python."""

import re
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphalloc_core.logs.cells import Cells
from graphalloc_core.logs.lines import MAY_BE_CUT, cut_off
from graphalloc_core.logs.options import Reading
from graphalloc_core.logs.sacct.fields import FREE_TEXT, anchor_pattern
from graphalloc_core.logs.sacct.grid import Grid
from graphalloc_core.logs.sacct.repair import MAX_LINES_A_ROW, UNSURE, Layout, Row, rejoin
from graphalloc_core.logs.values import flags

_LINES_AFTER_A_FAILURE = 12
_STEP_ID = re.compile(rb"\d\.(?:batch|extern|interactive)\b|^\d[\d_+]*\.\d+\b")


def split_rows(block: bytes, first_line: int, layout: Layout, reading: Reading) -> tuple[Cells, list[int]]:
    """The block's rows, and the lines of rows set aside that may have been jobs."""
    grid = Grid(block, layout.delimiter, len(layout.names))
    whole = grid.fields == len(layout.names)
    if layout.last_is_optional:
        short = grid.fields == len(layout.names) - 1
        whole |= short
        if layout.names[-1]:
            reading.add(
                "note", f"rows end before {layout.names[-1]}, which is left missing", count=short.sum()
            )
    anchors = grid.between(*grid.bounds(np.flatnonzero(whole), layout.anchor_position, 1))
    pattern = anchor_pattern(layout.names[layout.anchor_position])
    whole[whole] = flags(pc.match_substring_regex(anchors, f"^ *(?:{pattern}) *$"))
    if not layout.names[-1]:
        # Text after the closing delimiter means that the row holds one too many.
        after = grid.between(*grid.bounds(np.flatnonzero(whole), len(layout.names) - 1, 1))
        whole[whole] = flags(pc.match_substring_regex(after, "^ *$"))
    mended, lost = _mend(grid, first_line, whole, layout, reading)
    if layout.names[-1] and not grid.is_closed:
        reading.add("warning", MAY_BE_CUT, [first_line + len(whole) - 1])
    whole[list(mended)] = True
    lines = np.flatnonzero(whole)
    bounds, is_mended = grid.bounds(lines, 0, len(layout.names)), np.isin(lines, list(mended))

    def column(index: int, position: int, rows: np.ndarray) -> pa.Array:
        values = grid.between(*bounds[position : position + 2].take(rows, axis=1))
        # A row can go wrong only from its first elastic field on.
        if not mended or position < min(layout.elastic, default=0):
            return values
        wrong = is_mended[rows]
        right = [mended[line][index] for line in lines[rows[wrong]].tolist()]
        if right == values.filter(wrong).to_pylist():
            return values
        return pc.replace_with_mask(values, pa.array(wrong), pa.array(right, pa.binary()))

    columns = {name: partial(column, index, at) for index, (name, at) in enumerate(layout.used.items())}
    return Cells(columns, np.arange(len(lines)), first_line + lines, reading), lost


def _mend(
    lines: Grid, first_line: int, whole: np.ndarray, layout: Layout, reading: Reading
) -> tuple[dict[int, Row], list[int]]:
    """Rebuild the rows around lines that are not whole, and clear `whole` where lines were used."""
    mended: dict[int, Row] = {}
    lost, done, searched = [], 0, 0
    for start in np.flatnonzero(~whole).tolist():
        line = lines[start]
        if start < done or not line.replace(layout.delimiter, b"").strip():
            continue
        if line.startswith(b"#") and (layout.names[0] not in FREE_TEXT or layout.delimiter not in line):
            reading.add("note", "comment lines were skipped", [first_line + start])
            continue
        is_unclosed = start == len(lines) - 1 and not lines.is_closed
        if is_unclosed and layout.anchor_position == 0 and layout.fits(0, line):
            raise cut_off(reading.file, first_line + start)  # Only an id, not the rest of a name.
        # Lines that one search has passed in vain are not searched at length again for each of them.
        limit = start + (MAX_LINES_A_ROW if start >= searched else _LINES_AFTER_A_FAILURE)
        stop, readings = rejoin(lines, start, limit, whole, layout)
        if not readings:
            stop, searched = start + 1, max(searched, stop)
        if not readings and (owner := _continued_row(lines, start, done, whole, layout)) is not None:
            longer = rejoin(lines, owner, owner + MAX_LINES_A_ROW, whole, layout)
            if longer[0] > start:
                start, (stop, readings) = owner, longer
        whole[start:stop], done = False, stop
        if len(readings) == 1:
            if UNSURE in (row := readings.pop()):
                reading.add("note", "a comment that reads two ways is left missing", [first_line + start])
            mended[start] = tuple(b"" if value == UNSURE else value for value in row)
            reading.add("repaired", "a delimiter or line break inside free text", [first_line + start])
            continue
        if stop == len(lines) and not lines.is_closed and layout.begins_row(line) and not readings:
            raise cut_off(reading.file, first_line + start)
        reading.add("set aside", _fault(line, bool(readings), layout), [first_line + start])
        if not _STEP_ID.search(line):
            lost.append(first_line + start)
    return mended, lost


def _continued_row(lines: Grid, start: int, done: int, whole: np.ndarray, layout: Layout) -> int | None:
    """The whole line above, if its last field is free text that this line may continue."""
    above = start - 1
    while above >= done and not lines[above].strip():
        above -= 1
    return above if layout.ends_in_free_text and above >= done and whole[above] else None


def _fault(line: bytes, ambiguous: bool, layout: Layout) -> str:
    if ambiguous:
        return "an extra delimiter that more than one field could hold; `graphalloc export` avoids this"
    found = line.count(layout.delimiter) + 1
    if found == len(layout.names):
        return f"no {layout.names[layout.anchor_position]} where the header has it".replace("JobID", "job id")
    comparison = "more" if found > len(layout.names) else "fewer"
    return f"{comparison} fields than the header, and no way to mend them"
