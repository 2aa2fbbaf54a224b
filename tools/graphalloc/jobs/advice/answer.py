"""The advice on one job, for programs, terminals and Jupyter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from html import escape
from itertools import chain
from typing import Any

from graphalloc_core.wording import counted, duration, printable, size

JSON_VERSION = 1
SHOW = {"time": duration, "memory": size}
_Markup = Callable[[Any], list[str]]


@dataclass(frozen=True)
class Risks:
    """Probabilities for the job as now requested. `failure` includes the other two."""

    failure: float | None  # None if the model forecasts no risks
    timeout: float
    out_of_memory: float


@dataclass(frozen=True)
class ResourceAdvice:
    """Amounts are seconds, or MiB for the whole job; None where unknown."""

    requested: float | None
    advised: float | None
    action: str  # lower, raise, keep, or set where nothing was requested
    reason: str
    line: str | None  # the #SBATCH line to paste
    expected: float | None  # the median need
    low: float | None  # its 10th and 90th percentile
    high: float | None
    lower_bounds: bool  # like jobs were killed, so the need may be higher than shown


@dataclass(frozen=True)
class SimilarJob:
    """One of the user's earlier jobs. The fields are those of the log table."""

    job_id: str
    end: str
    state: str
    cpus: int
    runtime_s: float | None
    time_limit_s: float | None
    memory_mib: float | None
    req_mem_mib: float | None


@dataclass(frozen=True, repr=False)
class Advice:
    """What to ask for, and why. For an array, every figure is for one task."""

    user: str
    name: str
    partition: str | None
    cpus: int
    nodes: int
    array_tasks: int | None
    coverage: float
    history_until: str
    thin_history: bool
    risks: Risks
    time_s: ResourceAdvice
    memory_mib: ResourceAdvice
    similar_jobs: tuple[SimilarJob, ...]
    notes: tuple[str, ...]
    script: str  # the whole script with the advice applied
    diff: str  # the same as a patch; empty if nothing changes
    cores: ResourceAdvice | None = None  # counts; `expected` and its range are how many like jobs kept busy
    gpus: ResourceAdvice | None = None
    gpu_type: str | None = None
    obstacles: tuple[str, ...] = ()  # why it cannot start as requested
    ends_at_limit: bool = False  # by design, so that a timeout is no failure
    from_others: bool = False  # it rests on other users' jobs
    excluded: bool = False
    stale: bool = False

    @property
    def lines(self) -> list[str]:
        """The #SBATCH lines that change."""
        return [each.line for each in self.changeable().values() if each.line]

    def to_dict(self) -> dict[str, Any]:
        """What `graphalloc advise --json` prints: everything but the script and the patch."""
        content = {key: value for key, value in asdict(self).items() if key not in ("script", "diff")}
        lists = {key: list(content[key]) for key in ("similar_jobs", "notes", "obstacles")}
        return {"version": JSON_VERSION, **content, **lists, "lines": self.lines}

    def __repr__(self) -> str:
        paragraphs = self._paragraphs(prose=list, table=_aligned, code=list)
        return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs if lines)

    def _repr_html_(self) -> str:
        paragraphs = self._paragraphs(
            prose=lambda lines: [f"<p>{escape(printable(line))}</p>" for line in lines],
            table=_html_table,
            code=lambda lines: ["<pre>", escape("\n".join(lines)), "</pre>"],
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(chain(*paragraphs))}</div>'

    def _paragraphs(self, prose: _Markup, table: _Markup, code: _Markup) -> list[list[str]]:
        return [
            prose(self._heading()),
            table(self._amounts()),
            prose([f"{label}: {each.action} ({each.reason})." for label, each in self.changeable().items()]),
            prose([self._promise()]) + code(self.lines) if self.lines else [],
            prose(["Similar earlier jobs:"]) + table(self._evidence()) if self.similar_jobs else [],
            prose([f"Note: {note}" for note in self.notes]),
        ]

    def changeable(self) -> dict[str, ResourceAdvice]:
        """The advice on each thing that the job asks for, by its label."""
        found = {"Time": self.time_s, "Memory": self.memory_mib, "Cores": self.cores, "GPUs": self.gpus}
        return {label: each for label, each in found.items() if each}

    def _heading(self) -> list[str]:
        shape = counted(self.cpus, "CPU")
        if self.gpus:
            shape += f" and {counted(int(self.gpus.requested or 0), f'{self.gpu_type or str()} GPU'.strip())}"
        shape += f" on {self.nodes} nodes" * (self.nodes > 1)
        shape += f", for each of {self.array_tasks:,} array tasks" if self.array_tasks else ""
        return [
            f"{self.name} of {self.user}: {shape}. History up to {self.history_until}.",
            *(f"It cannot start as requested. {obstacle}" for obstacle in self.obstacles),
            f"Risk {'once it starts' if self.obstacles else 'as requested'}: {self.describe_risks()}.",
        ]

    def describe_risks(self) -> str:
        """The three risks in words."""
        if self.risks.failure is None:
            return "not forecast by this model"
        failure, timeout, memory = map(_percent, asdict(self.risks).values())
        if not self.ends_at_limit:
            return f"failure {failure} (timeout {timeout}, out of memory {memory})"
        other = _percent(self.risks.failure - self.risks.timeout)
        return f"failure {other} (out of memory {memory}), apart from ending at its time limit ({timeout})"

    def _promise(self) -> str:
        actions = {each.action for each in self.changeable().values()}
        if not actions & {"lower", "set"}:
            return "Lines to paste:"  # nothing shows how much a killed job needs, so a raise has no promise
        return f"Lines to paste together, for {100 * self.coverage:g}% coverage:"

    def _amounts(self) -> list[list[str]]:
        rows = [["", "requested", "expected", "80% range", "advised"]]
        for label, each, show in ("Time", self.time_s, duration), ("Memory", self.memory_mib, size):
            span = f"{show(each.low)} to {show(each.high)}" if each.expected is not None else "-"
            span += " or more" * each.lower_bounds
            rows.append([label, show(each.requested), show(each.expected), span, show(each.advised)])
        return rows

    def _evidence(self) -> list[list[str]]:
        rows = [["job", "ended", "state", "CPUs", "time", "limit", "memory", "asked"]]
        for job in self.similar_jobs:
            amounts = [*map(duration, (job.runtime_s, job.time_limit_s))]
            amounts += map(size, (job.memory_mib, job.req_mem_mib))
            rows.append([job.job_id, job.end, job.state, str(job.cpus), *amounts])
        return rows


def stamp(seconds: float) -> str:
    """A time of the log's, to the minute."""
    return (datetime(1970, 1, 1) + timedelta(seconds=float(seconds))).isoformat(" ", "minutes")


def _percent(share: float) -> str:
    return "<1%" if share < 0.005 else ">99%" if share >= 0.995 else f"{share:.0%}"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _html_table(rows: list[list[str]]) -> list[str]:
    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(row(cells, "td") for cells in rows[1:])
    return [f"<table><thead>{row(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"]
