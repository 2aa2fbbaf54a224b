"""Answer one submission: the rule's request, held to the site's limits and written in the script's style."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from graphalloc.jobs.advice import calibration, notes, rule, submission
from graphalloc.jobs.advice.answer import Advice, ResourceAdvice, Risks, SimilarJob, stamp
from graphalloc.jobs.advice.evidence import Busy, Evidence
from graphalloc.jobs.advice.reasons import Reasons, action
from graphalloc.jobs.advice.state import Site
from graphalloc.jobs.advice.submission import Change
from graphalloc.jobs.history.cases import cases_of
from graphalloc.jobs.history.history import History
from graphalloc.jobs.history.jobs import RESOURCES, STATES, Jobs, Resource
from graphalloc.jobs.history.like import FEWEST_LIKE_JOBS, PEERS, LikeJobs
from graphalloc.jobs.models.protocol import RISKS
from graphalloc.jobs.slurm.request import Ask, Request
from graphalloc.jobs.slurm.script import Script

_SHOWN_JOBS = 8


def consult(site: Site, own: Jobs, script: Script, request: Request, user: str, coverage: float) -> Advice:
    """The advice for one submission, from the shared part of a model and the user's own jobs."""
    history, now = History(own, site.summaries), np.array([site.facts.now])
    job = submission.as_job(site, own, request, user)
    rows = LikeJobs(history, job, now, "outcome").rows()[0]
    ended = own.take(rows[rows >= 0])
    seen = _with_script(Evidence.of(history, job, now), request, ended)
    if excluded := _is_excluded(site, request):
        why = "the site leaves such jobs alone"
        request = replace(
            request, time=replace(request.time, fixed=why), memory=replace(request.memory, fixed=why)
        )

    tolerances = calibration.tolerances(site.miss_rates, coverage)
    fewest = _fewest(site, script, request, rule.amount_for(seen, "memory", tolerances["memory"])[0])
    sizes = rule.size(seen, tolerances, fewest_cpus=fewest["cpus"], fewest_gpus=fewest["gpus"])
    reasons = Reasons(history, seen, sizes, tolerances)
    cpus, gpus = int(sizes.cpus[0]), int(np.fmin(sizes.gpus[0], request.gpus))
    counts = [
        submission.cpus_change(request, script, cpus) if cpus < request.cpus else None,
        submission.gpus_change(request, script, gpus) if gpus < request.gpus else None,
    ]
    # Memory that is asked for by the CPU or GPU keeps its total when their count changes.
    per = request.memory.setting.option
    units = {"mem-per-cpu": cpus, "mem-per-gpu": gpus}.get(per, request.memory.units)
    time_change, time = _amount(reasons, "time", request.time, 1, any(counts))
    memory_change, memory = _amount(reasons, "memory", request.memory, units, any(counts))
    cpu_advice = _count(request.cpus, cpus, counts[0], reasons.cores(), seen.busy_cpus)
    gpu_advice = _count(request.gpus, gpus, counts[1], reasons.gpus() if gpus else "", seen.busy_gpus)
    changes = [change for change in (time_change, memory_change, *counts) if change]

    obstacles, doubts = notes.obstacles(ended, request)
    said = [*notes.errors(ended), *request.notes, *doubts, *notes.overridden(changes)]
    for resource in () if excluded else RESOURCES:
        said += notes.over_limit(site, seen, request, resource, sizes.amounts[resource][0])
    said += notes.namesakes(own, job, ended)

    forecast = site.driver.predict(cases_of(history, job, now))
    risks = [round(float(np.nan_to_num(forecast[risk][0])), 4) for risk in RISKS]
    edited = script.edited(changes)
    return Advice(
        user=user,
        name=request.name,
        partition=request.partition,
        cpus=request.cpus,
        nodes=request.nodes,
        array_tasks=request.array_tasks,
        coverage=coverage,
        history_until=stamp(site.facts.now),
        thin_history=bool(seen.count[0] < FEWEST_LIKE_JOBS),
        risks=Risks(None if np.isnan(forecast["fail"][0]) else risks[0], risks[1], risks[2]),
        time_s=time,
        memory_mib=memory,
        similar_jobs=tuple(_similar_job(ended, row) for row in range(min(len(ended), _SHOWN_JOBS))),
        notes=tuple(said),
        script="".join(edited),
        diff=script.diff(edited) if changes else "",
        cores=None if excluded else cpu_advice,
        gpus=gpu_advice if request.gpus and not excluded else None,
        gpu_type=request.gpu_type,
        obstacles=tuple(obstacles),
        ends_at_limit=bool(seen.by_design[0] and not seen.hung[0]),
        from_others=bool(seen.level[0] == PEERS),
        excluded=excluded,
    )


def _with_script(seen: Evidence, request: Request, ended: Jobs) -> Evidence:
    """The evidence, with what only a script and the site's limits can tell."""
    # A script that asks to be warned of its limit, and whose like keep reaching it, saves its work.
    warned = "signal" in request.given and request.requeue is not False
    checkpoints = warned and ended.killed("time").sum() > len(ended) / 2
    longest = np.fmin(seen.longest_limit, request.time.most if math.isfinite(request.time.most) else np.nan)
    unlimited = "time" in request.given and math.isnan(request.time.amount)
    growth = np.where(unlimited & np.isfinite(ended.asked_time).any(), np.inf, seen.growth)
    return replace(seen, by_design=seen.by_design | checkpoints, longest_limit=longest, growth=growth)


def _is_excluded(site: Site, request: Request) -> bool:
    partitions = set((request.partition or "").split(","))
    return partitions <= set(site.settings.exclude_partitions) or site.settings.excludes_name(request.name)


def _fewest(site: Site, script: Script, request: Request, memory: float) -> dict[str, float]:
    """The least counts that the site allows; infinite where the lines for a cut cannot be written."""
    where = request.need, request.partition, request.qos
    fewest = dict.fromkeys(("cpus", "gpus"), 1.0)
    fewest |= {name: floor.amount for name, floor in site.limits.floors(*where).items() if name in fewest}
    # With fewer, Slurm would add CPUs to cover the memory.
    per_cpu = site.limits.partitions.get(site.limits.choose(*where), {}).get("maxmempercpu", math.inf)
    fewest["cpus"] = max(fewest["cpus"], np.ceil(np.nan_to_num(memory) / per_cpu))
    # Memory that is left to an unknown default may shrink with the count.
    tied = request.time.fixed or request.memory.fixed or request.memory.held or math.isnan(memory)
    places = {
        "cpus": submission.cpus_change(request, script, 1),
        "gpus": submission.gpus_change(request, script, 1),
    }
    return {name: max(count, 1) if places[name] and not tied else math.inf for name, count in fewest.items()}


def _amount(
    reasons: Reasons, resource: Resource, ask: Ask, units: int, fewer: bool
) -> tuple[Change | None, ResourceAdvice]:
    seen, wanted = reasons.seen, float(reasons.sizes.amounts[resource][0])
    # A default that stands needs a line only beside a new count, with which it could shrink.
    amount = ask.amount if wanted == seen.jobs.asked(resource)[0] and not fewer else wanted
    if not amount >= ask.amount and not math.isnan(amount):
        amount = float(np.fmin(max(amount + ask.lead, ask.least), ask.amount))
        amount = ask.amount if ask.held else amount
    if amount > ask.most:  # a limit never cuts below what like jobs need
        amount = ask.most if notes.least_needed(seen, resource) <= ask.most else ask.amount
    change, total = submission.amount_change(ask, amount, resource, units)

    reason = reasons.amount(resource)
    if ask.held and wanted < ask.amount:
        reason += f", but {ask.held}"
    if wanted > ask.most:
        reason += f"; {ask.limit} allows {'no more' if amount <= ask.most else 'less'}"
    if change and amount == ask.amount:
        reason += "; the line keeps the total for the new count"
    needs = seen.needs[resource]
    shown, retries = needs.each[0], needs.retries[0][np.isfinite(needs.retries[0])]
    if needs.kills[0] and len(retries):
        shown = np.where(shown > ask.amount, np.resize(retries, len(shown)), shown)
    low, expected, high = _range(shown, 0)
    return change, ResourceAdvice(
        requested=_known(ask.amount),
        advised=_known(total),
        action=action(ask.amount, amount) if change else "keep",
        reason=ask.fixed or reason,
        line=_line(change),
        expected=expected,
        low=low,
        high=high,
        lower_bounds=bool(needs.kills[0] and not len(retries) and low is not None),
    )


def _count(asked: int, advised: int, change: Change | None, reason: str, busy: Busy) -> ResourceAdvice:
    low, expected, high = _range(busy.each[0], 2)
    return ResourceAdvice(
        asked, advised, action(asked, advised), reason, _line(change), expected, low, high, False
    )


def _range(values: np.ndarray, decimals: int) -> list[float] | list[None]:
    known = values[np.isfinite(values)]
    enough = len(known) >= FEWEST_LIKE_JOBS
    return np.quantile(known, [0.1, 0.5, 0.9]).round(decimals).tolist() if enough else [None] * 3


def _line(change: Change | None) -> str | None:
    return f"#SBATCH {change[0].spelling}{change[1]}" if change else None


def _similar_job(jobs: Jobs, row: int) -> SimilarJob:
    return SimilarJob(
        job_id=jobs.job_id[row].decode("utf-8", "replace"),
        end=stamp(jobs.end[row]),
        state=STATES[jobs.state[row]],
        cpus=int(jobs.cpus[row]),
        runtime_s=_known(jobs.used_time[row]),
        time_limit_s=_known(jobs.asked_time[row]),
        memory_mib=_known(jobs.used_memory[row]),
        req_mem_mib=_known(jobs.asked_memory[row]),
    )


def _known(amount: float) -> float | None:
    return round(float(amount), 1) if math.isfinite(amount) else None
