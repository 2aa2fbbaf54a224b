"""Rows of unparsed text held by column, and the reporting of values that cannot be read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphalloc_core.errors import InputError
from graphalloc_core.logs import times, values
from graphalloc_core.logs.fitness import Kind
from graphalloc_core.logs.lines import normalised, text_of
from graphalloc_core.logs.options import Reading

Part = dict[str, Any]
"""Some jobs, by log column: floats with NaN (times in seconds since 1970), or Arrow text."""

LOCAL_TIMES = "times have no zone and are kept as the clock showed them"
ZONED_TIMES = "times with a known zone are given in UTC"
_SAMPLE = 512


@dataclass
class Cells:
    """A batch of rows. A column that the file lacks reads as all missing."""

    columns: Mapping[str, Callable[[np.ndarray], pa.Array]]
    """For each column, what gives its bytes at some `rows`. So a column is copied only where it is used."""
    rows: np.ndarray
    lines: np.ndarray
    reading: Reading
    fixed_width: bool = False
    _distinct: dict[str, tuple[np.ndarray, pa.Array]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, columns: Mapping[str, Any], lines: Sequence[int] | np.ndarray, reading: Reading) -> Self:
        """From columns of str or bytes."""
        takers = {name: pa.array(cells, pa.binary()).take for name, cells in columns.items()}
        return cls(takers, np.arange(len(lines)), np.asarray(lines, np.int64), reading)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def where(self, mask: np.ndarray) -> Self:
        """These rows only."""
        return replace(self, rows=self.rows[mask], lines=self.lines[mask])

    def note(self, kind: Kind, reason: str, mask: np.ndarray) -> None:
        """Record a finding on the masked rows."""
        self.reading.add(kind, reason, self.lines[mask], np.count_nonzero(mask))

    def tally(self, kind: Kind, reason: str, mask: np.ndarray) -> None:
        """Count the masked rows, for a finding that is too common for its lines to matter."""
        self.reading.add(kind, reason, count=np.count_nonzero(mask))

    def strings(self, name: str) -> pa.Array:
        """The column as trimmed text, for one whose values seldom repeat."""
        return pc.ascii_trim_whitespace(_decoded(self._raw(name)))

    def text(self, name: str, tidy: Callable[[str], str] | None = None) -> pa.DictionaryArray:
        """The column as text, null where blank."""
        codes, distinct = self._encoded(name, is_text=True)
        if not tidy and not values.flags(pc.string_is_ascii(distinct)).all():
            tidy = normalised
        if tidy:
            distinct = pa.array([tidy(value) for value in distinct.to_pylist()], pa.string())
        blank = values.flags(pc.equal(distinct, ""))[codes]
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=blank), distinct)

    def matches(self, name: str, pattern: str) -> np.ndarray:
        """Where the regular expression is found."""
        if name not in self:
            return np.zeros(len(self), bool)
        codes, distinct = self._encoded(name)
        return values.flags(pc.match_substring_regex(distinct, pattern)).take(codes)

    def parse(self, name: str, parser: Callable[..., np.ndarray], *arguments: object) -> np.ndarray:
        """Floats from a parser of `values`, which sees each distinct text once."""
        if name not in self:
            return np.full(len(self), np.nan)
        codes, distinct = self._encoded(name)
        if len(distinct) == 1 and not distinct[0].as_py():  # As are a step's fields in the rows of jobs.
            return np.full(len(self), np.nan)
        parsed = parser(distinct, *arguments).take(codes)
        return self._checked(name, parsed, "Check the list of columns and the delimiter.", enough=5)

    def time(self, name: str) -> np.ndarray:
        """Timestamps, in seconds since 1970."""
        if name not in self:
            return np.full(len(self), np.nan)
        codes, distinct = self._encoded(name)
        seconds, local = (column[codes] for column in times.instants(distinct, self.reading.options))
        for row in np.flatnonzero(seconds == values.UNREADABLE)[:100]:
            if times.RELATIVE.fullmatch(value := distinct[codes[row]].as_py()):
                raise InputError(
                    f"{self.reading.file}, line {self.lines[row]}: {name} {value!r} is a relative time with "
                    "no date. Export again with SLURM_TIME_FORMAT=%s, or use `graphalloc export`."
                )
        self.tally("note", LOCAL_TIMES, local)
        self.tally("note", ZONED_TIMES, np.isfinite(seconds) & ~local)
        return self._checked(name, seconds, "Give its time_format, such as %d/%m/%Y %H:%M:%S.", enough=2)

    def _checked(self, name: str, parsed: np.ndarray, remedy: str, enough: int) -> np.ndarray:
        """Unreadable values become missing, unless they are `enough` to judge and most of the column."""
        bad = parsed == values.UNREADABLE
        if not bad.any():
            return parsed
        codes, distinct = self._encoded(name)
        if self.fixed_width:
            bad &= ~self.matches(name, r"\+$")  # Reported where the rows were cut into columns.
        if bad.sum() >= enough and bad.sum() > np.count_nonzero(np.isfinite(parsed)):
            row = bad.argmax()
            raise InputError(
                f"{self.reading.file}, line {self.lines[row]}: {distinct[codes[row]].as_py()[:40]!r} cannot "
                f"be read as {name}, nor can most of that column. {remedy}"
            )
        self.note("warning", f"{name} cannot be read, and is left missing", bad)
        return np.where(parsed == values.UNREADABLE, np.nan, parsed)

    def _raw(self, name: str) -> pa.Array:
        return self.columns[name](self.rows) if name in self else pa.repeat(b"", len(self))

    def _encoded(self, name: str, *, is_text: bool = False) -> tuple[np.ndarray, pa.Array]:
        if name not in self._distinct:
            raw = self._raw(name)
            if not raw.total_values_length:
                codes, raw = np.zeros(len(raw), np.int32), raw[:1]
            elif len(raw.slice(0, _SAMPLE).unique()) > _SAMPLE // 2 and not is_text:
                codes = np.arange(len(raw), dtype=np.int32)  # Too few repeats to pay for hashing.
            else:
                encoded = raw.dictionary_encode()
                codes, raw = encoded.indices.to_numpy(), encoded.dictionary
            self._distinct[name] = codes, pc.ascii_trim_whitespace(_decoded(raw))
        return self._distinct[name]


def first_known(*choices: np.ndarray) -> np.ndarray:
    """For each row, the first choice that is not NaN."""
    chosen = choices[0]
    for choice in choices[1:]:
        chosen = np.where(np.isnan(chosen), choice, chosen)
    return chosen


def _decoded(raw: pa.Array) -> pa.Array:
    try:
        return raw.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([text_of(value) for value in raw.to_pylist()], pa.string())
