"""`History`: a log's jobs with their outcomes, indexed for looking back from any moment."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from graphalloc.jobs.history.jobs import COMPLETED, FAILED, OUT_OF_MEMORY, TIMEOUT, UNSCORED, Jobs
from graphalloc.jobs.history.trust import Measured, measured
from graphalloc.jobs.history.windows import HOURLY_SCOPES, Index, Windows, scope_key

# For each shared scope, its sorted keys and a row of statistics for each; one more row is for other keys.
Summaries = Mapping[str, tuple[np.ndarray, np.ndarray]]


class History:
    """With `summaries`, the jobs need only be one user's: those stand in for everybody else's."""

    def __init__(self, jobs: Jobs, summaries: Summaries | None = None) -> None:
        self.jobs, self.summaries = jobs, summaries
        self._indexes: dict[tuple[str, str], Index] = {}
        self._keys: dict[str, np.ndarray] = {}

    @cached_property
    def outcomes(self) -> dict[str, np.ndarray]:
        """Each job's own outcomes on the features' scales."""
        return outcomes(self.jobs)

    @cached_property
    def measured(self) -> Measured:
        """What each job used, and which of it can be trusted."""
        return measured(self.jobs)

    @cached_property
    def outcome_table(self) -> np.ndarray:
        """`outcomes` as [job, outcome]."""
        return np.column_stack(list(self.outcomes.values()))

    @cached_property
    def traits(self) -> tuple[np.ndarray, np.ndarray]:
        """`sizes_and_labels` of every job."""
        return sizes_and_labels(self.jobs)

    def shared(self, scope: str, jobs: Jobs, statistics: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Statistics of other users' jobs as a model file has them: in single precision, or from `summaries`.

        They must be the scope's last ones, in their stored order.
        """
        if self.summaries is None:
            return {name: column.astype(np.float32).astype(float) for name, column in statistics.items()}
        known, table = self.summaries[scope]
        place, beyond = (np.searchsorted(known, scope_key(jobs, scope), side) for side in ("left", "right"))
        stored = table[np.where(beyond > place, place, -1)].astype(float).T
        return dict(zip(statistics, stored[-len(statistics) :], strict=True))

    def windows(self, scope: str, jobs: Jobs, now: np.ndarray, event: str = "end") -> Windows:
        """For each of `jobs`, the jobs of its scope that had met `event` by its `now`.

        The events are "submit", "start" and "end"; "outcome", an end in completion or failure; and "need",
        an end in completion or at a limit.
        """
        if (scope, event) not in self._indexes:
            past = self.jobs
            times = {"submit": past.submit, "start": past.start}.get(event, past.end)
            left_out = {"outcome": [UNSCORED], "need": [UNSCORED, FAILED]}.get(event, [])
            kept = ~np.isin(past.state, left_out) & (past.opens_hour | (scope not in HOURLY_SCOPES))
            if scope not in self._keys:
                self._keys[scope] = scope_key(past, scope)
            self._indexes[scope, event] = Index(self._keys[scope], np.where(kept, times, np.nan))
        return self._indexes[scope, event].find(scope_key(jobs, scope), now)


def outcomes(jobs: Jobs) -> dict[str, np.ndarray]:
    """Risks as 0 or 1, amounts as `log1p` of seconds or MiB. Usage counts only where the job completed."""
    scored = np.where(jobs.state == UNSCORED, np.nan, 1.0)
    completed = np.where(jobs.state == COMPLETED, 1.0, np.nan)
    runtime, memory, cpu_used, cpu_reserved = (
        np.log1p(used * completed)
        for used in (jobs.used_time, jobs.used_memory, jobs.cpu_used, jobs.cpu_reserved)
    )
    return {
        "fail": (jobs.state != COMPLETED) * scored,
        "timeout": (jobs.state == TIMEOUT) * scored,
        "oom": (jobs.state == OUT_OF_MEMORY) * scored,
        "runtime": runtime,
        "memory": memory,
        "cpu_used": cpu_used,
        "cpu_reserved": cpu_reserved,
        "elapsed": np.log1p(jobs.used_time.astype(float)),
        "limit_share": runtime - np.log1p(jobs.asked("time")),
        "memory_share": memory - np.log1p(jobs.asked("memory")),
        "cpu_share": cpu_used - runtime - log_cpus(jobs),
        "reserved_share": cpu_reserved - runtime - log_cpus(jobs),
        "time_need": np.log1p(jobs.need["time"]),
        "memory_need": np.log1p(jobs.need["memory"]),
    }


def log_cpus(jobs: Jobs) -> np.ndarray:
    """The logarithm of the CPUs requested."""
    return np.log(jobs.cpus.astype(float))


def sizes_and_labels(jobs: Jobs) -> tuple[np.ndarray, np.ndarray]:
    """What the nearness of two requests is measured on."""
    sizes = np.column_stack([jobs.cpus, jobs.gpus, jobs.asked("memory"), jobs.asked("time")])
    labels = np.column_stack(
        [jobs.name, jobs.program, jobs.comment, jobs.partition ^ jobs.qos ^ jobs.gpu_type]
    )
    return np.nan_to_num(np.log1p(sizes)), labels
