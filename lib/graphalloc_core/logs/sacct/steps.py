"""Steps are folded into the job row before them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphalloc_core.logs import merge
from graphalloc_core.logs.cells import Cells, Part, first_known
from graphalloc_core.logs.columns import FAILED_STEP, HELD, LOWER_BOUNDS, PEAKS, REQUEST
from graphalloc_core.logs.options import Reading
from graphalloc_core.logs.sacct.ids import read_ids, step_numbers
from graphalloc_core.logs.sacct.jobs import is_one_of, job_columns, peaks
from graphalloc_core.logs.sacct.timeline import add_up, step_columns
from graphalloc_core.logs.values import flags

# A job's failed step is folded like a peak: as the rank of that step, which leads back to its text.
_PEAKS = (*PEAKS, "failure")
_JOB_ABOVE = ""  # The owner of steps that open a block and have no whole id.
_RANKS_A_KIND = 2.0**40
_COUNTS = (*REQUEST, *HELD, "req_gpus", "alloc_cpus", "runtime_s", "out_of_memory", "tasks", "steps_at_once")


class Folded(NamedTuple):
    """One block's jobs, and the steps whose job row is somewhere else. Both have a `line`."""

    jobs: Part
    strays: Part
    unadded: Part
    """Steps of this block's jobs that may have more elsewhere, with their job's `line`."""
    failures: pa.Table
    lost_lines: list[int]
    is_timeless: bool


def fold(cells: Cells, lost_lines: list[int]) -> Folded:
    """Fold a block. No step is joined to a job across one of `lost_lines`, which may be its own job's."""
    ids, owner_ids, is_step, is_partial = read_ids(cells)
    job_cells, step_cells = cells.where(~is_step), cells.where(is_step)
    job_ids, owner_ids = ids.filter(~is_step), owner_ids.filter(is_step)
    jobs = {"job_id": job_ids, "line": job_cells.lines, **job_columns(job_cells), **peaks(job_cells)}
    _identify(jobs, job_cells, is_partial[~is_step])

    owner = np.cumsum(~is_step)[is_step] - 1
    joined = owner >= 0
    joined[joined] = flags(pc.equal(job_ids.take(owner[joined]), owner_ids.filter(joined)))
    if (unsure := is_partial[is_step]).any():
        rows = np.flatnonzero(unsure & (owner >= 0))
        pairs = zip(job_ids.take(owner[rows]).to_pylist(), owner_ids.take(rows).to_pylist(), strict=True)
        joined[rows] = [job.startswith(start) for job, start in pairs]
        owner_ids = pc.if_else(unsure, pc.if_else(owner < 0, _JOB_ABOVE, "?"), owner_ids)
    if lost_lines:
        joined[joined] = _are_unparted(job_cells.lines[owner[joined]], step_cells.lines[joined], lost_lines)
    rank, failures = _failures(step_cells)
    lacks_cpu_time = ~joined
    lacks_cpu_time[joined] = ~(jobs["cpu_used_s"][owner[joined]] > 0)
    steps = peaks(step_cells) | {"failure": rank}
    steps |= step_columns(step_cells, step_numbers(step_cells, ids.filter(is_step)), lacks_cpu_time)
    jobs["has_steps"] = np.zeros(len(job_cells), bool)
    _take_peaks(jobs, owner[joined], _rows(steps, joined), cells.reading)
    # The last job's steps may go on in the next block, and where rows are out of order so may any job's.
    is_whole = joined & (owner < len(job_cells) - 1) & joined[owner >= 0].all()
    add_up(jobs, owner[is_whole], _rows(steps, is_whole), cells.reading)
    unadded = _rows(steps, joined & ~is_whole) | {"line": job_cells.lines[owner[joined & ~is_whole]]}
    strays = _rows(steps, ~joined) | {"job_id": owner_ids.filter(~joined), "line": step_cells.lines[~joined]}
    is_timeless = len(job_cells) > 0 and bool(np.isnan(jobs["submit"]).all())
    return Folded(_compact(jobs), strays, unadded, failures, lost_lines, is_timeless)


def _rows(steps: Part, mask: np.ndarray) -> Part:
    return steps if mask.all() else {name: column[mask] for name, column in steps.items()}


def _take_peaks(jobs: Part, owners: np.ndarray, steps: Part, reading: Reading) -> None:
    reading.fitness.step_rows += len(owners)
    jobs["has_steps"][owners] = True
    for name in steps.keys() & _PEAKS:
        if name not in jobs:
            jobs[name] = np.full(merge.size(jobs), np.nan)
        np.fmax.at(jobs[name], owners, steps[name])


def _compact(jobs: Part) -> Part:
    """The same numbers in as little memory as holds them exactly."""
    for name in _COUNTS:
        if np.array_equal(narrow := jobs[name].astype(np.float32), jobs[name], equal_nan=True):
            jobs[name] = narrow
    return merge.joined([_without_empty(jobs, _PEAKS)])


def _without_empty(jobs: Part, names: Iterable[str]) -> Part:
    empty = [name for name in names if isinstance(jobs.get(name), np.ndarray) and np.isnan(jobs[name]).all()]
    return {name: column for name, column in jobs.items() if name not in empty}


def _failures(steps: Cells) -> tuple[np.ndarray, pa.Table]:
    """Each failed step's rank, and its description by rank. The first numbered step ranks highest."""
    failed = steps.matches("State", "^(?:FAILED|OUT_OF|TIMEOUT|NODE_FAIL)")
    # A step that a signal ends shows as cancelled. Slurm's own are TERM and KILL.
    cancelled = steps.matches("State", "^CANCELLED")
    failed[cancelled] = ~steps.where(cancelled).matches("ExitCode", "^(?:0:(?:0|9|15))?$")
    rows = steps.where(failed)
    labels = pc.replace_substring_regex(
        rows.strings("JobID" if "JobID" in rows else "JobIDRaw"), r"^[^.]*\.?", ""
    )
    kind = flags(pc.match_substring_regex(labels, r"^\d")) * 1 + flags(pc.not_equal(labels, "extern"))
    rank = np.full(len(steps), np.nan)
    rank[failed] = (kind + 1) * _RANKS_A_KIND - rows.lines
    texts = [pc.if_else(pc.equal(labels, ""), None, labels), rows.text("JobName"), rows.text("ExitCode")]
    described = {name: text.cast(pa.string()) for name, text in zip(FAILED_STEP, texts, strict=True)}
    return rank, pa.table({"rank": rank[failed], **described})


def _identify(jobs: Part, cells: Cells, is_cut: np.ndarray) -> None:
    raw = cells.strings("JobIDRaw" if "JobIDRaw" in cells else "JobID")
    jobs["raw_id"] = pc.if_else(pc.ascii_is_decimal(raw), raw, "nan").cast(pa.float64()).to_numpy()
    if is_cut.any():
        jobs["distinct"] = (is_cut & np.isnan(jobs["raw_id"])).astype(float)
    reason = "rows stand for several array tasks that never ran, and count as one job each"
    cells.tally("note", reason, flags(pc.match_substring(jobs["job_id"], "[")))


def finish(blocks: Iterable[Folded], reading: Reading) -> list[Part]:
    """A file's jobs, once stray steps have found their jobs."""
    if not (folded := list(blocks)):
        return []
    jobs = merge.joined([block.jobs for block in folded])
    strays = merge.joined([block.strays for block in folded])
    unadded = [block.unadded for block in folded]
    if merge.size(strays):
        unadded.append(_adopt(jobs, strays, [line for block in folded for line in block.lost_lines], reading))
    _add_up_the_rest(jobs, merge.joined(unadded), reading)
    del jobs["line"]
    _settle(jobs, reading)
    if "failure" in jobs:
        failures = pa.concat_tables(block.failures for block in folded).combine_chunks()
        rows = pc.index_in(pa.array(jobs.pop("failure")), value_set=failures["rank"])
        jobs |= {name: failures[name].combine_chunks().dictionary_encode().take(rows) for name in FAILED_STEP}
    if any(block.is_timeless for block in folded):
        # With no times to tell them apart, rows of one file that share an id are different attempts.
        ids = jobs["job_id"].to_pandas()
        jobs["occurrence"] = ids.groupby(ids).cumcount().to_numpy(float)
    return [_without_empty(jobs, jobs)]


def _adopt(jobs: Part, strays: Part, lost_lines: list[int], reading: Reading) -> Part:
    """The stray steps that have a job: the latest row above with their id, or failing that the next."""
    ids, lines = strays.pop("job_id"), strays.pop("line")
    steps = pd.DataFrame({"id": ids.to_pandas(), "line": lines})
    rows = np.flatnonzero(flags(pc.is_in(jobs["job_id"], value_set=ids)))
    named = pd.DataFrame(
        {"id": jobs["job_id"].take(rows).to_pandas(), "line": jobs["line"][rows], "row": rows}
    )
    above, below = (
        pd.merge_asof(steps, named, on="line", by="id", direction=way)["row"]
        for way in ("backward", "forward")
    )
    just_above = np.searchsorted(jobs["line"], lines) - 1
    owners = np.where(steps["id"] == _JOB_ABOVE, just_above, above.fillna(below).fillna(-1)).astype(int)
    adopted = owners >= 0
    adopted[adopted] = _are_unparted(jobs["line"][owners[adopted]], lines[adopted], lost_lines)
    reading.add("set aside", "a step whose job row is absent or set aside", lines[~adopted])
    _take_peaks(jobs, owners[adopted], _rows(strays, adopted), reading)
    return _rows(strays, adopted) | {"line": jobs["line"][owners[adopted]]}


def _add_up_the_rest(jobs: Part, steps: Part, reading: Reading) -> None:
    rows, owners = np.unique(np.searchsorted(jobs["line"], steps.pop("line")), return_inverse=True)
    some = {name: column.take(rows) for name, column in jobs.items()}
    add_up(some, owners, steps, reading)
    for name in some.keys() & (*PEAKS, *LOWER_BOUNDS, "cpu_used_s"):
        if name not in jobs:
            jobs[name] = np.full(merge.size(jobs), np.nan, some[name].dtype)
        jobs[name][rows] = some[name]


def _are_unparted(job_lines: np.ndarray, step_lines: np.ndarray, lost_lines: list[int]) -> np.ndarray:
    """A row set aside in between may be a later attempt under the same id, and the step's true owner."""
    return np.searchsorted(lost_lines, job_lines) == np.searchsorted(lost_lines, step_lines)


def _settle(jobs: Part, reading: Reading) -> None:
    """What can be said only once a job has all its steps."""
    has_steps = jobs.pop("has_steps")
    # A job cancelled in the second that it started shows no time, but it has steps or used some CPU.
    never_ran = jobs.pop("never_ran") & ~has_steps & ~(jobs["cpu_used_s"] > 0)
    reading.add("note", "jobs never ran, so their start and usage are missing", count=never_ran.sum())
    if not has_steps.any() and np.isnan(jobs.get("memory_mib", np.nan)).all():
        reason = "no step rows, as from `sacct -X`, so memory and CPU use are missing; export with steps"
        reading.add("warning", reason, count=np.count_nonzero(~never_ran))
    jobs["cpu_used_s"][~has_steps & (jobs["cpu_used_s"] == 0)] = np.nan
    for name in ("start", "runtime_s", "cpu_reserved_s", "cpu_used_s", "alloc_cpus", *HELD):
        jobs[name][never_ran] = np.nan
    if "gpu_peak_util" in jobs or "gpu_mem_mib" in jobs:
        _settle_gpu_use(jobs)
    if "memory_mib" in jobs:
        is_brief = jobs["runtime_s"] < reading.options.shortest_sampled_s
        jobs["memory_is_partial"][is_brief] = 1
        jobs["memory_is_partial"][np.isnan(jobs["memory_mib"])] = np.nan
    else:
        del jobs["memory_is_partial"]
    jobs["cpu_reserved_s"][:] = first_known(
        jobs["cpu_reserved_s"], jobs["runtime_s"].astype(float) * jobs["alloc_cpus"]
    )
    if "exit_code" in jobs and "memory_mib" in jobs:
        # Without cgroups, Slurm enforces memory by SIGKILL and records a plain failure.
        killed = is_one_of(jobs["exit_code"], "0:9", "9:0", "137:0") & is_one_of(jobs["state"], "FAILED")
        held = first_known(jobs["alloc_mem_mib"], jobs["req_mem_mib"])
        jobs["out_of_memory"][killed & (jobs["memory_mib"] > held)] = 1


def _settle_gpu_use(jobs: Part) -> None:
    """Busy GPUs become a share of those held. Shards on one node are all of one GPU."""
    unknown = np.full(merge.size(jobs), np.nan)
    peak, memory = jobs.get("gpu_peak_util", unknown), jobs.get("gpu_mem_mib", unknown)
    gpus = first_known(jobs["alloc_gpus"], jobs["req_gpus"])
    gpus = np.where(
        ~(gpus > 0) & (jobs.get("alloc_gpu_shards", unknown) > 0), np.fmax(jobs["alloc_nodes"], 1), gpus
    )
    is_blind = ~(gpus > 0)
    if "gpu_type" in jobs:
        # The driver measures nothing on a slice of a GPU (MIG), and Slurm then records zero.
        sliced = pc.match_substring_regex(jobs["gpu_type"].dictionary, r"\dg\.\d+gb")
        is_blind |= flags(sliced.take(jobs["gpu_type"].indices)) & (peak == 0)
    for name, busy in (
        ("gpu_util", first_known(jobs.get("gpu_util", unknown), peak)),
        ("gpu_peak_util", peak),
    ):
        jobs[name] = np.minimum(busy / np.where(is_blind, np.nan, gpus), 1)
    jobs["gpu_mem_mib"] = np.where(is_blind & (memory == 0), np.nan, memory)
