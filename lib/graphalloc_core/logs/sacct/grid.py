"""Delimited text indexed by NumPy, so that a column is copied only for the rows that need it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from graphalloc_core.logs.lines import positions_of

_LINE_FEED = ord("\n")


class Grid(Sequence[bytes]):
    """A block's lines, and where every field of each one ends. A row has `width` fields."""

    def __init__(self, block: bytes, delimiter: bytes, width: int) -> None:
        self.is_closed = block.endswith(b"\n")
        self._delimiter = self._mark = delimiter
        if len(delimiter) > 1:
            spare = (bytes([byte]) for byte in (*range(255, 244, -1), *range(9)) if byte not in block)
            self._mark = next(spare, b"\xff")
            block = block.replace(delimiter, self._mark)
        self._content = block if self.is_closed else block + b"\n"
        ends = positions_of(self._content, self._mark[0], _LINE_FEED)
        self._ends = np.concatenate([[-1], ends, ends[-1:].repeat(width)], dtype=np.int32)
        self._last = np.searchsorted(ends, positions_of(self._content, _LINE_FEED)) + 1
        self.fields = np.diff(self._last, prepend=0)
        self._first = self._last - self.fields

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, line: Any) -> Any:
        text = self._content[self._ends[self._first[line]] + 1 : self._ends[self._last[line]]]
        return text.replace(self._mark, self._delimiter)

    def bounds(self, lines: np.ndarray, first: int, count: int) -> np.ndarray:
        """Where `count` fields of each line are divided. Each boundary has a row, to be read in one run."""
        ends = sliding_window_view(self._ends[first:], count + 1)[self._first[lines]]
        return np.minimum(ends.T, self._ends[self._last[lines]], order="C")

    def between(self, before: np.ndarray, stops: np.ndarray) -> pa.Array:
        """The field between two rows of `bounds`; empty where a line has too few."""
        starts = np.minimum(before + 1, stops)
        if np.array_equal(starts, stops):  # As are half the fields of a job's row, or of a step's.
            return pa.repeat(b"", len(stops))
        # Every second string of this array is a wanted one; the others are the gaps.
        offsets = np.empty(2 * len(starts) + 1, np.int32)
        offsets[0:-1:2], offsets[1::2], offsets[-1] = starts, stops, len(self._content)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._content)]
        with_gaps = pa.Array.from_buffers(pa.binary(), 2 * len(starts), buffers)
        return pc.take(with_gaps, np.arange(0, 2 * len(starts), 2, dtype=np.uint32), boundscheck=False)
