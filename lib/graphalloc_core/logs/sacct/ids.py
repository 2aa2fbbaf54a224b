"""Which rows are steps, and of which job, even where ids are cut short or were left out."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphalloc_core.errors import InputError
from graphalloc_core.logs.cells import Cells
from graphalloc_core.logs.values import flags, piece

BATCH, EXTERN = -1, -2
_ONLY_JOBS = ("User", "UID", "Group", "GID", "Partition", "QOS", "Timelimit", "TimelimitRaw", "ReqTRES")
_ONLY_STEPS = ("NTasks", "MaxRSS", "AveRSS", "MaxVMSize", "AveVMSize", "TRESUsageInTot", "TRESUsageInMax")
_NO_IDS = (
    "no JobID, so jobs are numbered by line and steps are taken to follow their job; arrays, requeues and "
    "repeats in overlapping exports cannot be recognised"
)


class Ids(NamedTuple):
    """For each row."""

    text: pa.Array
    job: pa.Array
    """The id up to any dot or cut. Blank if there is none."""
    is_step: np.ndarray
    is_partial: np.ndarray
    """Whether `job` may be only the start of the job's id."""


def read_ids(cells: Cells) -> Ids:
    """The ids of a block of rows."""
    if "JobID" not in cells and "JobIDRaw" not in cells:
        is_step = _looks_like_step(cells)
        cells.tally("warning", _NO_IDS, ~is_step)
        if "User" not in cells and "UID" not in cells:
            reason = "no User, so there is no history of a user's jobs, and nothing to join users on"
            cells.tally("warning", reason, ~is_step)
        numbers = pc.if_else(is_step, "", pa.array(cells.lines).cast(pa.string()))
        return Ids(numbers, pa.repeat("", len(cells)), is_step, np.ones(len(cells), bool))
    text = cells.strings("JobID" if "JobID" in cells else "JobIDRaw")
    job = piece(text, ".", 0)
    is_step = pc.binary_length(job).to_numpy() < pc.binary_length(text).to_numpy()
    # An array's list of waiting tasks may be shortened with dots.
    if (is_list := flags(pc.match_substring(text, "["))).any():
        is_step[is_list] = flags(pc.match_substring(text.filter(is_list), "]."))
    is_partial = flags(pc.ends_with(job, "+")) if cells.fixed_width else np.zeros(len(cells), bool)
    if is_partial.any():
        is_step |= is_partial & ~is_list & _looks_like_step(cells)
        job = pc.if_else(is_partial, pc.utf8_slice_codeunits(job, 0, -1), job)
    return Ids(text, job, is_step, is_partial)


def step_numbers(steps: Cells, ids: pa.Array) -> np.ndarray:
    """Each step's number, or BATCH or EXTERN. One whose id does not show its number gets one of its own."""
    labels = pc.ascii_ltrim(ids, "0123456789_+").dictionary_encode()
    numbers = np.array([_step_number(label) for label in labels.dictionary.to_pylist()], float)
    numbers = numbers[labels.indices.to_numpy()]
    if (unnamed := np.isnan(numbers)).any():
        rows = steps.where(unnamed)
        named = [rows.matches("JobName", name) for name in ("^extern$", r"^(batch|interacti(ve|\+))$")]
        numbers[unnamed] = np.select(named, [EXTERN, BATCH], 2**32 + rows.lines)
    return numbers


def _step_number(label: str) -> float:
    if label[1:].isdecimal():
        return int(label[1:10])
    return {".e": EXTERN, ".b": BATCH, ".i": BATCH}.get(label[:2], np.nan)


def _looks_like_step(cells: Cells) -> np.ndarray:
    """By the fields that sacct fills only for jobs, or else by those that it fills only for steps."""
    if "JobIDRaw" in cells and not cells.matches("JobIDRaw", r"^\d*\+$").any():
        return cells.matches("JobIDRaw", r"\.")
    # Up to 20.11, steps repeat the job's ReqMem, with a letter for per CPU or per node.
    only_jobs = (*_ONLY_JOBS, *["ReqMem"] * (not cells.matches("ReqMem", "[cn]$").any()))
    if (is_job := _any_filled(cells, only_jobs)).any():
        return ~is_job
    is_named = cells.matches("JobName", r"^(batch|extern|interacti(ve|\+))$")
    is_measured = _any_filled(cells, _ONLY_STEPS)
    # A numbered step has any name, so names alone suffice only in a log that shows no steps at all.
    has_evidence = any(name in cells for name in (*only_jobs, *_ONLY_STEPS))
    if len(cells) and not has_evidence and (is_named.any() or "JobName" not in cells):
        raise InputError(
            f"{cells.reading.file}, line {cells.lines[0]}: with no whole JobID, no field here tells jobs "
            "from steps. Export again with `sacct -P` and JobID, or with Partition or Timelimit."
        )
    return is_named | is_measured


def _any_filled(cells: Cells, fields: tuple[str, ...]) -> np.ndarray:
    return np.any([cells.matches(field, ".") for field in fields], axis=0)
