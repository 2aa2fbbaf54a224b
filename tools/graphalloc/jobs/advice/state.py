"""What an advisor knows: the part that all users share, and the jobs that it is updated from."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np

from graphalloc.jobs.advice.calibration import MissRates, miss_rates
from graphalloc.jobs.history.cases import Casebook, Past
from graphalloc.jobs.history.features import shared_summaries
from graphalloc.jobs.history.history import History, Summaries
from graphalloc.jobs.history.jobs import TRAITS, UNSCORED, Jobs
from graphalloc.jobs.history.schedule import refit_moments
from graphalloc.jobs.history.windows import among_latest, still_recalled
from graphalloc.jobs.models.driver import Driver
from graphalloc.jobs.slurm.limits import Limits

MOST_RECALLED = 10_000  # jobs of one user, which bounds the time and memory of an answer


@dataclass(frozen=True)
class Settings:
    """What the site chose."""

    period_s: float
    seed: int
    keep_days: float | None = None
    exclude_partitions: list[str] = field(default_factory=list)
    exclude_names: list[str] = field(default_factory=list)  # patterns, as in a shell

    def excludes_name(self, name: str) -> bool:
        """Whether jobs of this name are left out."""
        return any(fnmatchcase(name, pattern) for pattern in self.exclude_names)


@dataclass(frozen=True)
class Facts:
    """What is known of the log as a whole."""

    jobs: int
    users: int
    first: float
    now: float  # its last event
    traits: list[str]  # those of TRAITS that it records
    partitions: list[int]  # keys, the most used first
    qos: list[int]
    clusters: list[int]


@dataclass(frozen=True)
class Site:
    """All that an answer needs besides the user's own jobs. It holds no job."""

    settings: Settings
    limits: Limits
    driver: Driver
    facts: Facts
    summaries: Summaries
    miss_rates: MissRates


@dataclass(frozen=True)
class Archive:
    """Everybody's jobs."""

    jobs: Jobs
    horizon: float = 0  # jobs whose last event came before this have been forgotten
    forgotten: int = 0  # how many of those had completed or failed
    lacks_traits: bool = False  # it comes from a model of an earlier format
    uids: list[int] = field(default_factory=list)  # of the users seen, to publish their files

    def with_jobs(self, newer: Jobs, keep_days: float | None) -> Archive:
        """This archive with newer records of jobs, and without those that are too old."""
        jobs = self.jobs.merged(newer.take(_last_events(newer) >= self.horizon) if self.horizon else newer)
        if keep_days is None:
            return replace(self, jobs=jobs)
        horizon = max(self.horizon, _last_events(jobs).max() - keep_days * 86_400)
        old = _last_events(jobs) < horizon
        forgotten = self.forgotten + int(np.count_nonzero(old & (jobs.state != UNSCORED)))
        return replace(self, jobs=jobs.take(~old), horizon=float(horizon), forgotten=forgotten)


def learn(archive: Archive, driver: Driver, settings: Settings, limits: Limits) -> Site:
    """Bring the forecaster and the calibration up to the archive's last event."""
    history, moments = History(archive.jobs), refit_moments(archive.jobs, archive.forgotten)
    driver.fit(Past(Casebook(history), moments, len(moments) - 1, settings.seed))
    return site_of(history, driver, settings, limits)


def site_of(history: History, driver: Driver, settings: Settings, limits: Limits) -> Site:
    """The shared part as it stands at the history's last event."""
    jobs, now = history.jobs, history.jobs.events[-1:]
    facts = Facts(
        jobs=len(jobs),
        users=len(np.unique(jobs.user)),
        first=float(jobs.submit[0]),
        now=float(now[0]),
        traits=[trait for trait in TRAITS if jobs.records(trait)],
        partitions=_most_used_first(jobs.partition),
        qos=_most_used_first(jobs.qos),
        clusters=_most_used_first(jobs.cluster),
    )
    summaries = shared_summaries(history, facts.now)
    return Site(settings, limits, driver, facts, summaries, miss_rates(history, now, settings.period_s))


def recalled(jobs: Jobs) -> np.ndarray:
    """Whether each job bears on its user's next one."""
    return among_latest(jobs.user, np.where(still_recalled(jobs), jobs.submit, np.nan), MOST_RECALLED)


def _last_events(jobs: Jobs) -> np.ndarray:
    return np.fmax(jobs.submit, np.fmax(jobs.start, jobs.end))


def _most_used_first(keys: np.ndarray) -> list[int]:
    distinct, counts = np.unique(keys, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")].tolist()
