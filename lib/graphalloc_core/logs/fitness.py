"""The data-fitness report: what reading a log used, repaired, set aside and could not know."""

import json
import warnings
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import Literal, SupportsInt, get_args

import msgspec
import pandas as pd

from graphalloc_core.errors import DataWarning, InputError
from graphalloc_core.wording import counted, listed, printable

ATTRIBUTE = "graphalloc_fitness"
MAX_LINES = 10_000

Kind = Literal["set aside", "warning", "repaired", "note"]
"""Gravest first."""


@dataclass
class Finding:
    """Rows or jobs that share one fault."""

    kind: Kind
    reason: str
    file: str
    count: int
    lines: list[int]
    """The first 10,000 line numbers."""

    def __str__(self) -> str:
        place = self.file
        if self.lines:
            shown = ", ".join(map(str, self.lines[:8])) + (", ..." if len(self.lines) > 8 else "")
            place += f", line{'s' * (len(self.lines) > 1)} {shown}"
        return printable(f"{place}{': ' * bool(place)}{self.reason} ({self.kind}: {self.count:,})")


@dataclass
class Match:
    """How much of the log one joined source covers."""

    source: str
    users: int
    matched_users: int
    matched_jobs: int
    unmatched: list[str]
    """The users, busiest first."""


@dataclass(repr=False)
class Fitness:
    """An account of every row: `rows_read == jobs + duplicates + step_rows + rows_set_aside`."""

    files: int = 0
    jobs: int = 0
    duplicates: int = 0
    step_rows: int = 0
    rows_set_aside: int = 0
    findings: list[Finding] = field(default_factory=list)
    matches: list[Match] = field(default_factory=list)

    @property
    def rows_read(self) -> int:
        """Job rows, step rows and rows set aside, in all files."""
        return self.jobs + self.duplicates + self.step_rows + self.rows_set_aside

    def table(self) -> pd.DataFrame:
        """The findings, gravest first: kind, reason, file, count and lines."""
        rows = [asdict(finding) for finding in self._sorted()]
        return pd.DataFrame(rows, columns=["kind", "reason", "file", "count", "lines"])

    def text(self) -> str:
        """The report, for people."""
        lines = [
            f"{self.rows_read:,} rows read from {counted(self.files, 'file')}: "
            f"{self.jobs:,} jobs, {self.step_rows:,} steps, {self.duplicates:,} repeats of a job, "
            f"{self.rows_set_aside:,} set aside."
        ]
        for match in self.matches:
            lines.append(
                f"{match.source}: matches {match.matched_users:,} of {match.users:,} users and "
                f"{match.matched_jobs / max(self.jobs, 1):.1%} of jobs."
                + (f" Unmatched: {listed(match.unmatched, most=5)}" if match.unmatched else "")
            )
        return "\n".join([*map(printable, lines), *(f"- {finding}" for finding in self._sorted())])

    def __repr__(self) -> str:
        return self.text()

    def _sorted(self) -> list[Finding]:
        """Gravest first. A finding with no lines is given once for all the files that share it."""
        groups: dict[object, list[Finding]] = {}
        for one in sorted(self.findings, key=lambda finding: get_args(Kind).index(finding.kind)):
            groups.setdefault(id(one) if one.lines else (one.kind, one.reason), []).append(one)
        return [
            replace(same[0], file=listed([f.file for f in same], most=3), count=sum(f.count for f in same))
            for same in groups.values()
        ]


@dataclass
class Notes:
    """Collects the findings of one file, or of one block of it, into a `Fitness`."""

    file: str = ""
    fitness: Fitness = field(default_factory=Fitness)

    def add(
        self, kind: Kind, reason: str, lines: Iterable[int] = (), count: SupportsInt | None = None
    ) -> None:
        """Record a fault at these lines. A reason quotes no name, because reports get shared."""
        numbers = [int(line) for line in islice(lines, None if count is None else MAX_LINES)]
        total = len(numbers) if count is None else int(count)
        if not total:
            return
        self.fitness.rows_set_aside += total * (kind == "set aside")
        for known in reversed(self.fitness.findings):
            if (known.kind, known.reason, known.file) == (kind, reason, self.file):
                known.count += total
                known.lines += numbers[: MAX_LINES - len(known.lines)]
                return
        self.fitness.findings.append(Finding(kind, reason, self.file, total, numbers[:MAX_LINES]))

    def absorb(self, other: "Notes") -> None:
        """Take over what a worker noted on one block of this file."""
        self.fitness.step_rows += other.fitness.step_rows
        for finding in other.fitness.findings:
            self.add(finding.kind, finding.reason, finding.lines, finding.count)


def fitness_report(log: pd.DataFrame, naming: Callable[[list[str]], list[str]] = list) -> Fitness:
    """The report that a table carries from its reading, with unmatched users as `naming` calls them."""
    if ATTRIBUTE not in log.attrs:
        raise InputError("This table carries no fitness report. Pass the one that read_log returned.")
    report = from_json(log.attrs[ATTRIBUTE])
    for match in report.matches:
        match.unmatched = naming(match.unmatched)
    return report


def to_json(fitness: Fitness) -> str:
    """The report as text, which pandas copies along with a table at no cost."""
    return json.dumps(asdict(fitness))


def from_json(text: str | bytes) -> Fitness:
    """The inverse of `to_json`."""
    return msgspec.convert(json.loads(text), Fitness)


def warn_of(fitness: Fitness) -> None:
    """Raise one DataWarning for each grave reason, however many files share it."""
    by_reason: dict[str, list[Finding]] = {}
    for finding in fitness.findings:
        if finding.kind in ("set aside", "warning"):
            by_reason.setdefault(finding.reason, []).append(finding)
    for first, *others in by_reason.values():
        more = f"; also in {counted(len(others), 'more file')}" if others else ""
        warnings.warn(f"{first}{more}", DataWarning, stacklevel=4)
