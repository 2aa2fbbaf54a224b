"""Rows that a delimiter or a line break inside free text has split in the wrong places."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile

import numpy as np

from graphalloc_core.logs.sacct.fields import FREE_TEXT, SHAPES, USED, anchor

MAX_EXTRA_DELIMITERS = 1000
MAX_LINES_A_ROW = 1000
_MOST_LIST_ITEMS = 40
_MOST_ATTEMPTS = 8
UNSURE = b"\0?"

Row = tuple[bytes, ...]


@dataclass(frozen=True)
class Layout:
    """How one export's lines divide into fields. `sacct -p` adds a last field named ''."""

    names: tuple[str, ...]
    delimiter: bytes
    last_is_optional: bool = False

    @cached_property
    def used(self) -> dict[str, int]:
        """The position of each field that the log table is made from."""
        return {name: self.names.index(name) for name in dict.fromkeys(self.names) if name in USED}

    @cached_property
    def anchor_position(self) -> int:
        return self.names.index(anchor(self.names) or self.names[0])

    def fits(self, position: int, value: bytes) -> bool:
        """Whether the value could be this field's."""
        name = self.names[position]
        if name in FREE_TEXT:
            return True
        if shape := SHAPES.get(name):
            return shape.fullmatch(value.strip(b" ")) is not None
        return b"\n" not in value and bool(name or not value.strip())

    def sound_fields(self, line: bytes, most: int) -> int:
        """How many of the line's first `most` fields fit before one that does not."""
        pieces = line.split(self.delimiter)[: min(most, len(self.names))]
        return sum(takewhile(bool, map(self.fits, count(), pieces)))

    def begins_row(self, line: bytes) -> bool:
        """Whether the line reads as a row's start, up to a field that has to look like something."""
        needed = max(self.anchor_position, 1) + 1
        return self.sound_fields(line, needed) == needed

    def reaches_free_text(self, line: bytes) -> bool:
        """Whether the line is sound up to its first free text, where alone a row can break."""
        return bool(self.elastic) and self.sound_fields(line, self.elastic[0] + 1) > self.elastic[0]

    def are_two_rows(self, first: bytes, second: bytes) -> bool:
        """Whether no row can span these two lines."""
        marks = min(first.count(self.delimiter), second.count(self.delimiter))
        return marks >= len(self.names) - 1 - self.last_is_optional and self.begins_row(second)

    def readings(self, record: bytes) -> set[Row]:
        """The ways to give every field a value of its shape, as far as the used fields differ.

        One reading means the row is certain, and two that it is not. A comment that is not certain is
        `UNSURE` instead: it is not worth the job. The work is linear in the extra delimiters.
        """
        pieces = record.split(self.delimiter)
        extra = len(pieces) - len(self.names)
        if not 0 <= extra <= MAX_EXTRA_DELIMITERS:
            return set()

        def value(position: int, before: int, after: int) -> bytes:
            return self.delimiter.join(pieces[position + before : position + after + 1])

        if len(self.elastic) == 1:  # The usual case, in which there is no choice to make.
            (at,) = self.elastic
            row = [*pieces[:at], value(at, 0, extra), *pieces[at + extra + 1 :]]
            return {tuple(row[n] for n in self.used.values())} if all(map(self.fits, count(), row)) else set()
        # A shift is the number of extra delimiters in the fields so far. Each field has its ways from
        # one shift to the next, but free text, which can go from any shift to any later one.
        reached, ways = [{0}], []
        for position, name in enumerate(self.names):
            stretch = _MOST_LIST_ITEMS if position in self.elastic else 0
            ways.append(
                [
                    (before, after)
                    for before in (() if name in FREE_TEXT else reached[-1])
                    for after in range(before, min(before + stretch, extra) + 1)
                    if self.fits(position, value(position, before, after))
                ]
            )
            onward = range(min(reached[-1]), extra + 1) if name in FREE_TEXT else (way[1] for way in ways[-1])
            reached.append(set(onward))
            if not reached[-1]:
                return set()
        # Going back keeps the ways that also reach the row's end.
        shifts, choices = reached[-1] & {extra}, {}
        if not shifts:
            return set()
        for position in reversed(range(len(self.names))):
            if self.names[position] in FREE_TEXT:
                last = max(shifts)
                starts = {shift for shift in reached[position] if shift <= last}
                shortest = (max(starts), min(shift for shift in shifts if shift >= max(starts)))
                kept, shifts = [(min(starts), last), shortest], starts
            else:
                kept = [way for way in ways[position] if way[1] in shifts]
                shifts = {way[0] for way in kept}
            choices[position] = {value(position, *way) for way in kept}
        if len(choices.get(comment := self.used.get("Comment", -1), ())) > 1:
            choices[comment] = {UNSURE}
        return {tuple(pick(choices[position]) for position in self.used.values()) for pick in (min, max)}

    def may_end(self, record: bytes) -> bool:
        """Whether the fields after the last free text are sound: a cheap part of `readings`."""
        first = self.elastic[-1] + 1 if self.elastic else 0
        tail = record.rsplit(self.delimiter, len(self.names) - first)[first > 0 :]
        return len(tail) == len(self.names) - first and all(map(self.fits, count(first), tail))

    @cached_property
    def elastic(self) -> list[int]:
        """Fields that can hold the delimiter: free text, and lists or clocks if it is their mark."""
        marks = {b",": ("TRES", "NodeList"), b" ": ("State", "NodeList")}.get(self.delimiter, ())
        return [i for i, name in enumerate(self.names) if name in FREE_TEXT or any(m in name for m in marks)]

    @cached_property
    def ends_in_free_text(self) -> bool:
        return [name for name in self.names if name][-1] in FREE_TEXT


def rejoin(
    lines: Sequence[bytes], start: int, limit: int, whole: np.ndarray, layout: Layout
) -> tuple[int, set[Row]]:
    """Read the row that begins at `lines[start]` and ends by `limit`.

    Returns the line after it and its readings; with no readings, how far the search went. `whole` marks
    lines that are rows as they stand. They are never swallowed, so one damaged line cannot take its
    neighbours with it.
    """
    record, stop, attempts = lines[start], start + 1, 0
    found = layout.readings(record)
    if (found and not layout.ends_in_free_text) or not layout.reaches_free_text(record):
        return stop, found
    marks, is_row = record.count(layout.delimiter), bool(found)
    longest = first = stop, record
    while stop < min(len(lines), limit) and attempts < _MOST_ATTEMPTS:
        line = lines[stop]
        if whole[stop]:
            # Only a first field of free text can put a line's worth of fields after a break.
            if not is_row and layout.names[0] in FREE_TEXT and not layout.begins_row(record):
                return stop + 1, layout.readings(record + b"\n" + line)
            break
        if is_row and (not layout.ends_in_free_text or line.startswith(b"#") or layout.begins_row(line)):
            break
        if not is_row and (layout.readings(line) or _begins_broken_row(line, layout)):
            break
        record, stop, marks = record + b"\n" + line, stop + 1, marks + line.count(layout.delimiter)
        if not line.strip():
            continue
        is_row = marks >= len(layout.names) - 1 and layout.may_end(record)
        if is_row and not found:  # After that, further lines only lengthen the last field.
            found, first, attempts = layout.readings(record), (stop, record), attempts + 1
        if is_row := is_row and bool(found):
            longest = stop, record
    if not found:
        return stop, found
    return longest[0], found if longest == first else layout.readings(longest[1])


def _begins_broken_row(line: bytes, layout: Layout) -> bool:
    """Whether a short line starts with an id, and each of its pieces fits its field."""
    pieces = min(line.count(layout.delimiter) + 1, len(layout.names))
    return layout.anchor_position == 0 and layout.sound_fields(line, pieces) == pieces > 1
