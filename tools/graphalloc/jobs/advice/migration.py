"""Models of earlier format versions. Their jobs, limits and settings are all kept."""

import json
import zlib
from dataclasses import replace

import numpy as np

from graphalloc.jobs.advice.calibration import TOLERANCES
from graphalloc.jobs.advice.state import Archive, Settings, Site, site_of
from graphalloc.jobs.history.history import History
from graphalloc.jobs.history.jobs import RESOURCES, ROW, TIMES, TRAITS, Jobs
from graphalloc.jobs.history.keys import EMPTY_TEXT, combine
from graphalloc.jobs.history.windows import Index
from graphalloc.jobs.models.driver import Driver
from graphalloc.jobs.slurm.limits import Limits
from graphalloc_core.errors import InputError
from graphalloc_core.io.stored import Arrays, Metadata

STORED_ROW = np.dtype([*ROW.descr, ("place", "<i8")])
_SINCE_THIRD_VERSION = (
    *("cluster", "gpu_memory", "held_cpus", "held_nodes"),
    *("tasks", "steps", "requeued", "memory_partial", "cpu_partial"),
)


def from_first_version(arrays: Arrays, metadata: Metadata) -> tuple[Site, Archive]:
    """An advisor that answers from like jobs alone, until its next update fits the forecaster."""
    crc = zlib.crc32(metadata.get("settings", "").encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(array.data, zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), crc))
    if metadata.get("crc32") != str(crc):
        raise InputError("the model file is damaged or cut off. Copy it again, or run `graphalloc fit`.")

    columns = {name[8:]: array for name, array in arrays.items() if name.startswith("history/")}
    columns["job_id"] = columns["job_id"].view(f"S{columns['job_id'].shape[1]}").ravel()
    columns["in_array"] = np.char.find(columns["job_id"], b"_") >= 0
    columns |= {name: np.where(np.isinf(columns[name]), np.nan, columns[name]) for name in TIMES}
    columns |= {name: columns[name] * (columns[name] != EMPTY_TEXT) for name in ("name", "stem")}
    jobs = Jobs.of(len(columns["submit"]), **columns).with_hours()

    old = json.loads(metadata["settings"])
    settings = Settings(old["period_s"], old["seed"])
    site = site_of(History(jobs), Driver("auto"), settings, Limits(**old["limits"]))
    return site, Archive(jobs, lacks_traits=True)


def from_second_version(arrays: Arrays, metadata: Metadata) -> tuple[Arrays, Metadata]:
    """A whole model or one published file. Each tolerance is taken at its word until an update."""
    if metadata.get("version") != "2":
        return arrays, metadata  # the first version is rebuilt in today's form at once
    second = np.dtype([each for each in STORED_ROW.descr if each[0] not in _SINCE_THIRD_VERSION])
    kept = {name: a for name, a in arrays.items() if not name.startswith(("record", "site/model/need "))}
    for name in [name for name in kept if not name.startswith("site/")]:
        old = kept[name].view(second)
        rows, unknown = np.empty(len(old), STORED_ROW), Jobs.of(len(old))
        for column in STORED_ROW.names or ():
            rows[column] = getattr(unknown, column) if column in _SINCE_THIRD_VERSION else old[column]
        kept[name] = rows.view(np.uint8)
    if "facts" not in metadata:
        return kept, metadata

    kept |= {f"site/risks/{resource}": TOLERANCES[None] for resource in RESOURCES}
    kept["site/keys/granted"] = np.empty(0, np.uint64)
    kept["site/summaries/granted"] = np.full((1, 2), np.nan)
    parts = {name: json.loads(metadata[name]) for name in ("facts", "model", "archive") if name in metadata}
    parts["facts"]["clusters"], parts["model"] = [0], parts["model"][:2]
    parts.get("archive", {})["lacks_traits"] = True
    return kept, metadata | {name: json.dumps(part) for name, part in parts.items()}


def with_traits(old: Jobs, newer: Jobs) -> Jobs:
    """Version 2 kept no cluster, and version 1 no account, partition or GPUs, so no new job would be alike.

    Each takes them from its user's latest new job of that name, else of any name, else the latest of all.
    """
    source, always = np.full(len(old), len(newer) - 1), np.full(len(old), np.inf)
    for columns in ("user",), ("user", "stem"):
        keys = [combine(*(getattr(jobs, column) for column in columns)) for jobs in (newer, old)]
        latest = Index(keys[0], newer.submit).find(keys[1], always).latest(1)[:, 0]
        source = np.where(latest >= 0, latest, source)
    found = {trait: getattr(newer, trait)[source] for trait in TRAITS if not old.records(trait)}
    # Only a job of the same name vouches for these. A wrong guess would put jobs on hardware they never saw.
    unmatched = (newer.user[source] != old.user) | (newer.stem[source] != old.stem)
    for trait in {"name", "stem", "comment", "gpu_type", "gpus"} & set(found):
        found[trait][unmatched] *= 0
    return replace(old, **found)
