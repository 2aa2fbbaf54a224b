"""A plan for a Flink job, and the ways to read and apply it."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphalloc.stream.flink import plan_views
from graphalloc.stream.flink.applying import Outcome, rescale
from graphalloc.stream.flink.deployment import Deployer, Deployment, Limit
from graphalloc.stream.flink.export import GROUP_FILES, group_files
from graphalloc.stream.flink.profiles.job import CORE_MIPS, FLINK_TRANSFER_IPB
from graphalloc.stream.flink.profiles.profiler import POLL_SECONDS
from graphalloc.stream.flink.profiles.tasks import expand
from graphalloc.stream.flink.ranges import Range, ceiling_range, rate_range
from graphalloc.stream.flink.settings import FILES, Settings, rescale_request, write_files
from graphalloc.stream.simulation import Simulation, simulate
from graphalloc_core.errors import InputError
from graphalloc_core.io.files import PathLike
from graphalloc_core.simulator.cluster import Cluster

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """What `plan` found. Rates are predicted records a second over all sources.

    Attributes:
        deployer: The model of the job and its task managers.
        rate: The target.
        input_rate: What is taken to arrive: the rate that was given, or what the sources report if more.
        utilisation: How busy anything may be at the target.
        before: The job as it runs.
        after: The job as planned.
        max_state_bytes: The most state that a task manager was allowed.
        cores_are_given: Whether the user gave a task manager's cores.
        highest_rate: Where the plan misses the target, the most that any parallelism and cluster give.
        reason: What limits that.
        curve: The highest rate on each number of task managers, with the best parallelism for it.
        with_groups: The plan with slot sharing groups, where they clearly beat Flink's own filling.
        warnings: What the profile and the plan leave in doubt.
    """

    deployer: Deployer
    rate: float
    input_rate: float
    utilisation: float
    before: Deployment
    after: Deployment
    max_state_bytes: float
    cores_are_given: bool
    highest_rate: float | None = None
    reason: Limit | None = None
    curve: dict[int, float] = field(default_factory=dict)
    with_groups: "Plan | None" = None
    warnings: tuple[str, ...] = ()

    @property
    def parallelism(self) -> dict[str, int]:
        """Each vertex's parallelism, by its id."""
        ids = (vertex.id for vertex in self.deployer.scaling.job.vertices)
        return dict(zip(ids, self.after.tasks.widths.tolist(), strict=True))

    @property
    def task_managers(self) -> int:
        """How many task managers the plan takes."""
        return len(self.after.cores)

    @property
    def slots(self) -> int:
        """The slots of each; fewer than were offered where the job must spread over more cores or links."""
        return self.after.slots

    @property
    def cores(self) -> float:
        """The cores of each task manager."""
        return self.deployer.cores

    @property
    def max_rate(self) -> float:
        """The rate at which something in the planned job is busy all the time."""
        return self.after.growth * self.deployer.scaling.rate

    @property
    def max_rate_range(self) -> tuple[float, float]:
        """The range in which the planned job's true highest rate should lie, in nine cases of ten."""
        return self._range.low, self._range.high

    @property
    def verdict(self) -> str:
        """Either "reachable" or "out of reach" where the whole range agrees, and otherwise "uncertain"."""
        if self._range.low >= self.rate * (1 - 1e-6):
            return "reachable"
        return "out of reach" if not self.feasible and self._best_range.high < self.rate else "uncertain"

    @property
    def catch_up_seconds(self) -> float | None:
        """The time in which the planned job clears its backlog; None if there is none, or it never would."""
        return self._catch_up(self.max_rate)

    @property
    def feasible(self) -> bool:
        """Whether `max_rate` reaches the target, with or without the headroom that was asked for."""
        return self.max_rate >= self.rate * (1 - 1e-6)

    @property
    def limit(self) -> Limit:
        """What sets `max_rate`."""
        return self.deployer.limit(self.after)

    @property
    def changes(self) -> bool:
        """Whether the plan differs from the job as it runs."""
        settings = self._settings
        return settings.rescales or bool(settings.cluster_options or settings.cores)

    @property
    def settings(self) -> dict[str, str]:
        """The options to change, among those that the profiled Flink heeds; none if the target is missed."""
        return self._settings.options if self.feasible else {}

    def vertices(self) -> "pd.DataFrame":
        """A row for each vertex: its parallelism, and its busiest task's load at the target, then and now.

        Returns:
            The `vertices` of `to_dict`, as a table.
        """
        import pandas as pd

        return pd.DataFrame(self.to_dict()["vertices"])

    def explain(self) -> str:
        """The plan in words, with a table of the vertices and the curve.

        Returns:
            What the command prints.
        """
        return plan_views.as_text(self.to_dict())

    def plot(self) -> "Figure":
        """Draw the loads at the target, before and after, and the curve of task managers against rate.

        Returns:
            A Matplotlib figure.
        """
        return plan_views.draw(self.to_dict())

    def simulate(self) -> Simulation:
        """The planned tasks at the target, for `explain` and `plot` task by task.

        Returns:
            The simulation, on the cores that the fixed cost leaves.
        """
        scaling = self.deployer.scaling
        job = scaling.rescaled(self.after.tasks.widths)
        for vertex in job.vertices:
            vertex.rate = vertex.rate and vertex.rate * self.rate / scaling.rate
        link = self.deployer.bandwidth_mbps
        mips = (self.cores - self.deployer.fixed_cores) * CORE_MIPS
        cluster = Cluster(self.task_managers, mips, link, transfer_ipb=FLINK_TRANSFER_IPB)
        return simulate(expand(job), cluster, self.after.placement)

    def write(self, folder: PathLike) -> list[str]:
        """Write what changes, for config.yaml, the SQL client and Kubernetes, and the rescale request.

        An earlier plan's files are removed. A plan that misses its target writes none of its own.

        Args:
            folder: Where to write. A plan with groups goes to the folder `with-groups` inside.

        Returns:
            The names of the files and folders written.
        """
        written = write_files(folder, self._settings.files() if self.feasible else {})
        inner, texts = Path(folder).expanduser() / "with-groups", {}
        if (grouped := self.with_groups) and grouped.feasible:
            keys = [f"vertex.{id_}" for id_ in self.parallelism]
            texts = grouped._settings.files() | group_files(
                keys, self.deployer.scaling.labels, grouped.after.groups
            )
        if write_files(inner, texts, FILES + GROUP_FILES):
            return [*written, inner.name]
        with suppress(OSError):  # It is absent, or holds files of the user's.
            inner.rmdir()
        return written

    def apply(
        self, address: str, *, poll_seconds: float = POLL_SECONDS, timeout_seconds: float = 900
    ) -> Outcome:
        """Rescale the running job, profile it again, and restore its old parallelism if it got worse.

        Nothing is sent unless the plan reaches its target, the job is still the one profiled, a checkpoint
        has completed, and the cluster has the slots. The job must run under the adaptive scheduler.

        Args:
            address: The REST address of the cluster or of the job.
            poll_seconds: How long to watch the job before, to let it settle, and to watch it after.
            timeout_seconds: How long the job may take to run again after a request.

        Returns:
            What was measured and done.
        """
        if not self.feasible:
            raise InputError(
                f"the plan is not predicted to reach the target, so nothing was sent. Plan for at most "
                f"{math.floor(self.max_rate):,} records a second, and apply that."
            )
        job, target = self.deployer.scaling.job, min(self.rate, self.input_rate)
        return rescale(
            address, job.snapshot, self.parallelism, self.after, target, poll_seconds, timeout_seconds
        )

    def to_dict(self) -> dict[str, Any]:
        """The plan as JSON values. Loads are demand over capacity at the target.

        Returns:
            What the command prints with --json.
        """
        scaling, growth = self.deployer.scaling, self.rate / self.deployer.scaling.rate
        settings = self._settings
        next_step = self._range.to_raise_low if self.feasible else self._best_range.to_lower_high
        vertices = [
            {
                "id": scaling.job.vertices[v].id,
                "name": scaling.labels[v],
                "parallelism_before": int(scaling.current[v]),
                "parallelism": int(self.after.tasks.widths[v]),
                "busy_before": float(self.before.tasks.threads[v] * growth),
                "busy": float(self.after.tasks.threads[v] * growth),
                "hot_share": float(scaling.hot[v]),
                "unmeasured": scaling.job.vertices[v].unmeasured or None,
                "state_bytes": scaling.job.vertices[v].details.state_bytes,
                "group": int(self.after.groups[v]),
            }
            for v in scaling.flink_order
        ]
        return {
            "job": scaling.job.name,
            "flink_version": scaling.job.snapshot.flink_version,
            "rate": self.rate,
            "profiled_rate": scaling.rate,
            "utilisation": self.utilisation,
            "load": self.rate / self.max_rate,
            "input_rate": self.input_rate,
            "backlog": scaling.job.backlog,
            "catch_up_seconds": self.catch_up_seconds,
            "catch_up_range": [self._catch_up(rate) for rate in self.max_rate_range[::-1]],
            "held_by_max_scale_down": self._could_shrink(growth),
            "verdict": self.verdict,
            "measure_next": next_step if self.verdict == "uncertain" else None,
            "feasible": self.feasible,
            "changes": self.changes,
            "parallelism": self.parallelism,
            **self._summary(self.after, self._range),
            "max_state_bytes": self.max_state_bytes or None,
            "fixed_cores": self.deployer.fixed_cores,
            "cores": self.cores,
            "bandwidth_mbps": self.deployer.bandwidth_mbps,
            "before": self._summary(self.before, rate_range(self.deployer, self.before, is_running=True))
            | {"observed": self.before.observed},
            "highest_rate": self.highest_rate,
            "highest_rate_range": [self._best_range.low, self._best_range.high],
            "reason": self.reason and vars(self.reason),
            "vertices": vertices,
            "curve": [{"task_managers": count, "max_rate": rate} for count, rate in self.curve.items()],
            "with_groups": self.with_groups and self.with_groups.to_dict(),
            "settings": self.settings,
            "rescale_request": rescale_request(self.parallelism)
            if self.feasible and settings.rescales
            else None,
            "warnings": list(self.warnings),
        }

    @cached_property
    def _settings(self) -> Settings:
        old, new, snapshot = self.before, self.after, self.deployer.scaling.job.snapshot
        rescales = not np.array_equal(old.tasks.widths, new.tasks.widths)
        return Settings(
            self.parallelism,
            self.task_managers,
            rescales=rescales,
            slots=None if old.slots == new.slots and (old.observed or not rescales) else new.slots,
            cores=self.cores if self.cores_are_given and set(old.cores) != {self.cores} else None,
            balances=new.balanced and not old.balanced,
            version=snapshot.version,
            is_adaptive=snapshot.scheduler == "Adaptive",
        )

    @cached_property
    def _range(self) -> Range:
        return rate_range(
            self.deployer, self.after, is_running=not self.changes, knows_cores=self.cores_are_given
        )

    @cached_property
    def _best_range(self) -> Range:
        """The range of the most that any parallelism gives."""
        by_devices = self.highest_rate if self.reason and self.reason.kind in ("cpu", "network") else None
        return ceiling_range(self.deployer, by_devices)

    def _could_shrink(self, growth: float) -> bool:
        """Whether the loads would fit one task manager fewer, which the bound on scaling down forbids."""
        scaling, tasks, fewer = self.deployer.scaling, self.after.tasks, self.task_managers - 1
        needs = np.where(
            scaling.is_unmeasured, scaling.least, tasks.threads * tasks.widths * growth / self.utilisation
        )
        has_cores = self.after.loads.cpu.sum() * growth <= self.utilisation * fewer
        return bool(has_cores and needs.max() <= fewer * self.slots < scaling.bound.max())

    def _catch_up(self, rate: float) -> float | None:
        backlog = self.deployer.scaling.job.backlog
        return backlog / (rate - self.input_rate) if backlog and rate > self.input_rate else None

    def _summary(self, deployment: Deployment, rates: Range) -> dict[str, Any]:
        profiled, loads = self.deployer.scaling.rate, deployment.loads
        return {
            "task_managers": len(deployment.cores),
            "slots": deployment.slots,
            "max_rate": deployment.growth * profiled,
            "max_rate_range": [rates.low, rates.high],
            "state_bytes": sorted(deployment.state.tolist(), reverse=True),
            "limit": vars(self.deployer.limit(deployment)),
            "cpu_load": self.deployer.cpu_load(deployment, self.rate / profiled),
            "network_load": float(max(loads.sent.max(), loads.received.max())) * self.rate / profiled,
        }

    def __repr__(self) -> str:
        return self.explain()
