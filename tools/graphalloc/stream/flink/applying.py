"""Rescaling a running job: the checks before, the measurement after, and the way back."""

import time
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import numpy as np

from graphalloc.stream.fields import amount, shown
from graphalloc.stream.flink.deployment import Deployment
from graphalloc.stream.flink.layout import group_widths
from graphalloc.stream.flink.profiles.job import Job
from graphalloc.stream.flink.profiles.profiler import Answer, Checkpoints, cluster_options, poll_job
from graphalloc.stream.flink.profiles.reading import measured_job
from graphalloc.stream.flink.profiles.rest import RestClient
from graphalloc.stream.flink.profiles.window import Snapshot
from graphalloc.stream.flink.settings import rescale_request
from graphalloc_core.errors import InputError
from graphalloc_core.wording import counted

# Rates that differ by less than this share are taken as equal.
_NOISE = 0.05


@dataclass(frozen=True)
class Outcome:
    """What `Plan.apply` measured and did.

    Attributes:
        status: "sustained" if the job carried the target; "not sustained" if it is held back below it, but no
            worse than it was; "untested" if it keeps up with an input below the target; "restored" if it got
            worse and has its old parallelism again; or "unchanged" if there was nothing to send.
        text: The same in words.
        rate_before: The records a second that the sources read just before the request.
        rate_after: The same at the planned parallelism, if the job ran at it.
    """

    status: str
    text: str
    rate_before: float | None = None
    rate_after: float | None = None


def rescale(
    address: str,
    profiled: Snapshot,
    parallelism: dict[str, int],
    planned: Deployment,
    target: float,
    poll_seconds: float,
    timeout_seconds: float,
) -> Outcome:
    """Take the `profiled` job to this parallelism, if that is safe, and back again if it gets worse."""
    job = _RunningJob(address, profiled.jid, amount(timeout_seconds, "the timeout"))
    old = _parallelism(profiled)

    def check() -> None:
        reason = job.differs_from(profiled) or (job.lacks_checkpoint() if parallelism != old else "")
        if reason := reason or job.lacks_room(profiled, planned):
            raise InputError(f"nothing was sent, because {reason}")

    check()
    if parallelism == old:
        return Outcome("unchanged", "The job already has the planned parallelism, so nothing was sent.")
    before = job.measure(poll_seconds)
    check()  # Time has passed.
    job.request(parallelism)
    after = None
    try:
        job.wait_for(parallelism)
        time.sleep(poll_seconds)  # It replays from the checkpoint, and its caches are cold.
        after = job.measure(poll_seconds)
        if not _is_worse(before, after, target):
            return _judged(before, after, target)
        harm = f"it read {after.rate:,.0f} records/s, against {before.rate:,.0f} before"
    except InputError as error:
        harm = str(error).rstrip(".")
    try:
        job.request(old)
        job.wait_for(old)
    except InputError as error:
        raise InputError(
            f"the job got worse ({harm}), and could not be restored: {error} Its old parallelism was {old}."
        ) from None
    text = f"The job got worse: {harm}. Its old parallelism is restored."
    return Outcome("restored", text, before.rate, after.rate if after else None)


def _falls_behind(job: Job) -> bool:
    return job.is_held_back or job.input_rate > (1 + _NOISE) * job.rate


def _is_worse(before: Job, after: Job, target: float) -> bool:
    # A job that was draining a backlog read more than it has to.
    owed = min(before.rate, max(target, before.input_rate))
    # Without a backlog to look at, a job that has stalled cannot be told from an input that has.
    has_stalled = after.backlog is None and after.rate < owed / 2
    return has_stalled or (_falls_behind(after) and after.rate < (1 - _NOISE) * owed)


def _judged(before: Job, after: Job, target: float) -> Outcome:
    reads = f"the job reads {after.rate:,.0f} records/s, against {before.rate:,.0f} before"
    if after.rate >= (1 - _NOISE / 2) * target:
        status, text = "sustained", f"The target of {target:,.0f} is sustained: {reads}."
    elif _falls_behind(after):
        status = "not sustained"
        text = f"The target of {target:,.0f} is not sustained: {reads}, and is held back. Plan again."
    else:
        status = "untested"
        text = f"Whether {target:,.0f} is sustained is untested, since less arrives: {reads}, and keeps up."
    return Outcome(status, f"Rescaled. {text}", before.rate, after.rate)


def _parallelism(snapshot: Snapshot) -> dict[str, int]:
    return {vertex.id: vertex.parallelism for vertex in snapshot.vertices}


class _RunningJob:
    """The job at an address. Each check answers with what is wrong, or with nothing."""

    def __init__(self, address: str, job_id: str, timeout_seconds: float) -> None:
        self.client, self.timeout_seconds = RestClient(address), timeout_seconds
        self.client.job_id = self.client.job_id or job_id
        self.path = f"/jobs/{quote(self.client.job_id, safe='')}"

    def differs_from(self, profiled: Snapshot) -> str:
        try:
            now = self.client.get(self.path, Snapshot)
        except InputError as error:
            return f"the profiled job was not found. {error} If it was submitted anew, profile it again."
        if now.jid != profiled.jid:
            return f"job {shown(now.jid)} is not the one that was profiled. Profile it, and plan again."
        if now.state != "RUNNING":
            return f"the job's state is {shown(now.state)}. Wait until it runs."
        if _parallelism(now) != _parallelism(profiled):
            return "the job's vertices or their parallelism have changed since the profile. Profile it again."
        return ""

    def lacks_checkpoint(self) -> str:
        latest = {}
        with suppress(InputError):  # A job that takes no checkpoints answers 404.
            latest = self.client.get(f"{self.path}/checkpoints", Checkpoints).latest
        if "completed" not in latest:
            return (
                "no checkpoint has completed. A rescale restarts from the last one, so the job would lose "
                "its state. Set execution.checkpointing.interval, or wait for the first checkpoint."
            )
        if "failed" in latest and latest["failed"].id > latest["completed"].id:
            return (
                "the last checkpoint failed, so the job would restart from an older one. Wait for the next."
            )
        return ""

    def lacks_room(self, profiled: Snapshot, planned: Deployment) -> str:
        managers = self.client.get("/taskmanagers", Answer).taskmanagers
        groups = np.unique([vertex.group for vertex in profiled.vertices], return_inverse=True)[1]
        held = int(group_widths(np.array([vertex.parallelism for vertex in profiled.vertices]), groups).sum())
        slots = sum(each.slots_number for each in managers)
        if all(each.free_slots >= 0 for each in managers):  # Other jobs may hold some.
            slots = min(slots, held + sum(each.free_slots for each in managers))
        needed = int(group_widths(planned.tasks.widths, planned.groups).sum())
        sizes = {each.slots_number for each in managers}
        # Flink fills larger task managers, which would then carry more than planned.
        is_crowded = max(sizes, default=0) > planned.slots and needed > planned.slots
        if slots < needed or is_crowded:
            each = " or ".join(map(str, sorted(sizes))) or 0
            return (
                f"the plan needs {counted(needed, 'slot')}, on {counted(len(planned.cores), 'task manager')} "
                f"of {planned.slots} each. The cluster has {len(managers)} of {each}, with {slots} for this "
                "job. A rescale cannot change that: start the task managers first."
            )
        mode = "taskmanager.load-balance.mode"
        if planned.balanced and cluster_options(self.client).get(mode, "").upper() != "TASKS":
            return f"the plan relies on {mode}: TASKS. Restart the cluster with it first."
        return ""

    def measure(self, seconds: float) -> Job:
        return measured_job(poll_job(self.client, seconds), self.client.root, None, None, needs_counters=True)

    def request(self, parallelism: dict[str, int]) -> None:
        try:
            self.client.request(
                f"{self.path}/resource-requirements", "PUT", json=rescale_request(parallelism)
            )
        except InputError as error:
            raise InputError(
                f"{error} Rescaling in place needs jobmanager.scheduler: adaptive. Without it, only Flink 1 "
                "can take the plan, from the written settings."
            ) from None

    def wait_for(self, parallelism: dict[str, int]) -> None:
        deadline = time.monotonic() + self.timeout_seconds
        while True:
            now = self.client.get(self.path, Snapshot)
            started = all(vertex.status in ("RUNNING", "FINISHED", "") for vertex in now.vertices)
            if started and now.state == "RUNNING" and _parallelism(now) == parallelism:
                return
            if now.state in ("FAILED", "CANCELED", "FINISHED") or time.monotonic() > deadline:
                raise InputError(
                    f"it did not come to run at the requested parallelism (state {shown(now.state)})."
                )
            time.sleep(min(1, self.timeout_seconds / 10))
