"""What a forecaster is handed: `Cases` to forecast, and the `Past` to learn from."""

from __future__ import annotations

import difflib
from dataclasses import dataclass

import numpy as np

from graphalloc.jobs.history.features import features
from graphalloc.jobs.history.history import History
from graphalloc.jobs.history.jobs import Jobs
from graphalloc.jobs.history.keys import combine
from graphalloc.jobs.history.schedule import last_known
from graphalloc.jobs.history.windows import scope_key
from graphalloc_core.errors import InputError

_LONGEST_MEMORY = 250_000  # the latest ended jobs that are sampled from


@dataclass(frozen=True)
class Cases:
    """Jobs as they were submitted, for a forecaster to answer.

    Attributes:
        history: The log that their features look back on.
        jobs: Their requests, one array a column.
        now: For each, the last moment that it knows of, in seconds since 1970.
        features: [job, name], from what was known by then; NaN is unknown.
        names: The features' names.
    """

    history: History
    jobs: Jobs
    now: np.ndarray
    features: np.ndarray
    names: list[str]

    def __len__(self) -> int:
        return len(self.now)

    def column(self, name: str) -> np.ndarray:
        """One feature.

        Args:
            name: One of `names`.

        Returns:
            Its value for each job.
        """
        if name not in self.names:
            closest = ", ".join(difflib.get_close_matches(str(name), self.names, cutoff=0.3))
            raise InputError(f"There is no feature {name!r}. The closest of `cases.names` are: {closest}.")
        return self.features[:, self.names.index(name)].astype(float)

    def first_known(self, names: list[str], default: float | np.ndarray) -> np.ndarray:
        """Fall back from one feature to the next.

        Args:
            names: Features, the best first.
            default: For jobs that have none of them.

        Returns:
            For each job, the first that is known.
        """
        values = np.full(len(self), default)
        for column in map(self.column, reversed(names)):
            values = np.where(np.isnan(column), values, column)
        return values

    def earlier(self, scope: str, depth: int) -> np.ndarray:
        """Find the latest ended jobs that share something with each job.

        Args:
            scope: What they share, such as "user" or "request".
            depth: How many to find.

        Returns:
            [job, depth]: rows of `history`, newest first and then -1.
        """
        return self.history.windows(scope, self.jobs, self.now).latest(depth)


def cases_of(history: History, jobs: Jobs, now: np.ndarray) -> Cases:
    """The jobs with their features, each as of its `now`. Those of identical jobs are worked out once."""
    key = combine(scope_key(jobs, "request"), jobs.name, jobs.qos, jobs.in_array, now.view(np.uint64))
    _, first, place = np.unique(key, return_index=True, return_inverse=True)
    values, names = features(history, jobs.take(first), now[first])
    return Cases(history, jobs.requests(), now, values[place], names)


class Casebook:
    """The cases of a history's own jobs, each worked out when it is first wanted."""

    def __init__(self, history: History, period_s: float = 0) -> None:
        self.history, self.now = history, last_known(history.jobs, history.jobs.submit, period_s)
        self._names = cases_of(history, history.jobs.take(slice(0)), self.now[:0]).names
        self._features = np.empty((len(self.now), len(self._names)), np.float32)
        self._known = np.zeros(len(self.now), bool)

    def cases(self, rows: np.ndarray) -> Cases:
        """The jobs at `rows`."""
        jobs = self.history.jobs
        if len(new := rows[~self._known[rows]]):
            self._features[new] = cases_of(self.history, jobs.take(new), self.now[new]).features
            self._known[new] = True
        return Cases(
            self.history, jobs.take(rows).requests(), self.now[rows], self._features[rows], self._names
        )


@dataclass(frozen=True)
class Past:
    """The jobs that had ended by one of the moments at which models are refitted.

    Attributes:
        casebook: The log's jobs as they were submitted.
        moments: The times of all refits, in seconds since 1970.
        refit: The place of this one among them.
        seed: For the model's random choices.
    """

    casebook: Casebook
    moments: np.ndarray
    refit: int
    seed: int

    @property
    def now(self) -> float:
        """The last moment that is known."""
        return float(self.moments[self.refit])

    def rows(self, outcome: str) -> np.ndarray:
        """Find the jobs to learn an outcome from.

        Args:
            outcome: Such as "fail", "timeout", "oom", "runtime" or "memory".

        Returns:
            The rows of the jobs for which it is known by now.
        """
        history = self.casebook.history
        return np.flatnonzero((history.jobs.end <= self.now) & ~np.isnan(history.outcomes[outcome]))

    def outcome(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Read an outcome.

        Args:
            name: As for `rows`.
            rows: The jobs.

        Returns:
            0 or 1, or `log1p` of an amount; NaN where it is not known by now.
        """
        history = self.casebook.history
        return np.where(history.jobs.end[rows] <= self.now, history.outcomes[name][rows], np.nan)

    def cases(self, rows: np.ndarray) -> Cases:
        """Describe jobs as they were submitted.

        Args:
            rows: The jobs.

        Returns:
            Their cases.
        """
        return self.casebook.cases(rows)

    def sample(self, outcome: str | np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw training rows. A user's burst of one day counts for less, and so do old jobs.

        Args:
            outcome: An outcome's name, or the rows to draw from, in ascending order.
            size: About how many to draw.

        Returns:
            The rows, and their weights with a mean of 1.
        """
        rows = (self.rows(outcome) if isinstance(outcome, str) else outcome)[-_LONGEST_MEMORY:]
        if not len(rows):
            return rows, np.empty(0)
        jobs = self.casebook.history.jobs
        days = combine(jobs.user[rows], jobs.submit[rows] // 86400)
        _, which, sizes = np.unique(days, return_inverse=True, return_counts=True)
        weights = np.minimum(1, 10 / sizes[which]) ** 0.5 * np.exp2(np.linspace(-2, 0, len(rows)))
        weights /= weights.mean()
        probability = np.minimum(1, weights * size / len(rows)) if len(rows) > size else np.ones(len(rows))
        drawn = np.random.default_rng([self.seed, self.refit]).random(len(rows)) < probability
        weights = (weights / probability)[drawn]
        return rows[drawn], weights / weights.mean() if len(weights) else weights
