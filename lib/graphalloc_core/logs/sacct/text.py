"""sacct text in any shape: finds each header, then reads the blocks below it on a few threads."""

import os
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, pairwise

import numpy as np

from graphalloc_core.logs.lines import blocks, count_lines, positions_of
from graphalloc_core.logs.options import Options, Reading
from graphalloc_core.logs.sacct.fields import anchor
from graphalloc_core.logs.sacct.fixed import Ruler, split_fixed
from graphalloc_core.logs.sacct.messages import without_messages
from graphalloc_core.logs.sacct.repair import MAX_LINES_A_ROW, Layout
from graphalloc_core.logs.sacct.rows import split_rows
from graphalloc_core.logs.sacct.shapes import Shape, first_shape, header_shape, with_optional_last
from graphalloc_core.logs.sacct.steps import Folded, fold

_MAX_THREADS = 4
_DATA_FIELD = re.compile(rb"\d\d")


def read_sacct_text(head: bytes, reading: Reading) -> Iterator[Folded]:
    """The file's jobs, a block at a time."""
    pending: deque[tuple[Future[Folded], Reading]] = deque()

    def read(line: int, text: bytes, shape: Shape, own: Reading) -> Folded:
        if isinstance(shape, Layout):
            return fold(*split_rows(text, line, shape, own))
        return fold(*split_fixed(text, line, shape, own))

    def oldest() -> Folded:
        future, own = pending.popleft()
        folded = future.result()
        reading.absorb(own)
        return folded

    threads = min(_MAX_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool:
        for section in _sections(*first_shape(head, reading), reading):
            own = Reading(reading.file, options=reading.options)
            pending.append((pool.submit(read, *section, own), own))
            if len(pending) > threads:
                yield oldest()
        while pending:
            yield oldest()


def _sections(shape: Shape | None, heading: str, reading: Reading) -> Iterator[tuple[int, bytes, Shape]]:
    """Runs of whole rows with their shape. Exports joined by `cat` bring a new header part-way."""
    line, text = 1, b""
    for (first_line, block), (next_line, following) in pairwise(chain(blocks(reading.file), [(0, b"")])):
        text += without_messages(block, first_line, reading)
        while found := _next_header(text, shape, heading, reading.options):
            start, stop, new_shape = found
            if following and text.find(b"\n", start) == len(text) - 1:
                break  # The rule of a fixed-width header is still to come.
            if shape and start:
                yield line, text[:start], shape
            line, text, shape = line + count_lines(text[:stop]), text[stop:], new_shape
            if isinstance(shape, Layout):
                shape = with_optional_last(shape, text[: 2**16].split(b"\n")[:-1], share=0.5)
        # Seeing that the next block begins a row spares copying this one. A header must wait for its rule.
        below = b"" if found else following[: following.find(b"\n")]
        if shape and following and (cut := _row_boundary(text, below, shape)):
            yield line, text[:cut], shape
            line, text = next_line - count_lines(text[cut:]), text[cut:]
    if shape and text:
        yield line, text, shape


def _row_boundary(text: bytes, below: bytes, shape: Shape) -> int:
    """The last place where the text can end without dividing a row that spans lines."""
    stop = text.rfind(b"\n")
    for _ in range(4 * MAX_LINES_A_ROW):
        start = text.rfind(b"\n", 0, max(stop, 0)) + 1
        if stop < 0 or shape.are_two_rows(text[start:stop], below):
            break
        stop, below = start - 1, text[start:stop]
    return stop + 1


def _next_header(
    text: bytes, shape: Shape | None, heading: str, options: Options
) -> tuple[int, int, Shape] | None:
    """The start and end of the first header in the text, with the shape that it states."""
    stop = 0
    for at in _places_of(heading[:5].lower().encode(), text):
        if at < stop:
            continue
        start, stop = text.rfind(b"\n", 0, at) + 1, text.find(b"\n", at) + 1 or len(text) + 1
        line = text[start : stop - 1]
        if isinstance(shape, Layout) and _DATA_FIELD.search(line):
            continue  # A script or a name that mentions a job id.
        below = text[stop : stop + len(line) + 64].partition(b"\n")[0]
        found = header_shape(line.removeprefix(b"\xef\xbb\xbf"), below, options)
        if found and anchor(found.names):
            return start, stop + (len(below) + 1) * isinstance(found, Ruler), found
    return None


def _places_of(word: bytes, text: bytes) -> list[int]:
    """Where the word stands, in any case. Unlike `bytes.find`, NumPy lets the workers run meanwhile."""
    data, at = np.frombuffer(text, np.uint8), positions_of(text, word[0], word.upper()[0])
    at = at[at <= len(text) - len(word)]
    for offset, letter in enumerate(word[1:], 1):
        at = at[data[at + offset] | 0x20 == letter]
    return at.tolist()
