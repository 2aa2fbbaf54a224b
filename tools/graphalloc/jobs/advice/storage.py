"""A model's files. Each user's recent jobs are an array of their own, so an answer reads no one else's."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from graphalloc.jobs.advice import migration
from graphalloc.jobs.advice.migration import STORED_ROW
from graphalloc.jobs.advice.state import Archive, Facts, Settings, Site, recalled
from graphalloc.jobs.history.jobs import RESOURCES, ROW, Jobs
from graphalloc.jobs.history.keys import user_key
from graphalloc.jobs.models.driver import Driver
from graphalloc.jobs.slurm.limits import Limits
from graphalloc_core.errors import InputError
from graphalloc_core.io.files import PathLike
from graphalloc_core.io.stored import Arrays, Metadata, StoredFormat

SHARED_FILE, USERS_FOLDER = "shared.model", "users"

FORMAT = StoredFormat(
    "graphalloc-advisor",
    3,
    "an advisor model",
    "Copy it again, or make one with `graphalloc fit`.",
    migrations={
        1: lambda content: _content(*migration.from_first_version(*content)),
        2: lambda content: migration.from_second_version(*content),
    },
)


def save(path: PathLike, site: Site, archive: Archive) -> None:
    """Write the whole model. A new file is private; a replaced one keeps its mode and group."""
    FORMAT.save(path, *_content(site, archive), private=True)


def load(path: PathLike) -> tuple[Site, Archive]:
    """Read the whole model."""
    arrays, metadata = FORMAT.load(path)
    if "archive" not in arrays:
        raise InputError(f"{path}: this is one part of a published model. Name its folder.")
    jobs = _unpacked([array for name, array in arrays.items() if not name.startswith("site/")])
    return _site(arrays, metadata), Archive(jobs, **json.loads(metadata["archive"]))


def load_for(path: PathLike, user: str) -> tuple[Site, Jobs]:
    """Read the shared part and one user's recent jobs, from a model file or a published folder."""
    own, folder = array_name(user_key(user)), Path(path).expanduser()
    shared = folder / SHARED_FILE if folder.is_dir() else path
    arrays, metadata = FORMAT.load(shared, only=lambda name: name.startswith("site/") or name == own)
    if "facts" not in metadata:
        raise InputError(f"{path}: this is one part of a published model. Name its folder.")
    if folder.is_dir() and (folder / own).exists():
        arrays |= FORMAT.load(folder / own)[0]
    return _site(arrays, metadata), _unpacked([arrays[own]] if own in arrays else [])


def refuse_to_replace_other_files(path: PathLike) -> None:
    """Guard against a slip such as naming an old log as the output."""
    target = Path(path).expanduser()
    if target.is_file() and target.stat().st_size:
        with target.open("rb") as file:
            if FORMAT.name.encode() not in file.read(2**24):
                raise InputError(
                    f"{path}: this file is not an advisor model. Name another, or remove it first."
                )


def shared_content(site: Site) -> tuple[Arrays, Metadata]:
    """What all users may read."""
    driver = site.driver
    if driver.name is None:
        raise InputError(
            "this advisor's forecaster is an object, and a model file holds no code. Advise from Python, or "
            "fit one of jobs.MODELS by name."
        )
    arrays = {f"site/risks/{resource}": risks for resource, risks in site.miss_rates.items()}
    if driver.fitted >= 0:
        arrays |= {f"site/model/{name}": array for name, array in driver.forecaster.learnt.items()}
    for scope, (keys, table) in site.summaries.items():
        arrays |= {f"site/keys/{scope}": keys, f"site/summaries/{scope}": table}
    parts = {name: asdict(getattr(site, name)) for name in ("settings", "limits", "facts")}
    model = [driver.name, driver.fitted]
    return arrays, {name: json.dumps(part) for name, part in (parts | {"model": model}).items()}


def _content(site: Site, archive: Archive) -> tuple[Arrays, Metadata]:
    arrays, metadata = shared_content(site)
    recent = recalled(archive.jobs)
    arrays |= dict(by_user(archive.jobs, recent))
    arrays["archive"] = _packed(archive.jobs, np.flatnonzero(~recent))
    plain = {name: value for name, value in vars(archive).items() if name != "jobs"}
    return arrays, metadata | {"archive": json.dumps(plain)}


def _site(arrays: Arrays, metadata: Metadata) -> Site:
    def under(folder: str) -> Arrays:
        return {name.removeprefix(folder): array for name, array in arrays.items() if name.startswith(folder)}

    name, fitted = json.loads(metadata["model"])
    driver = Driver(name)
    driver.fitted = fitted
    driver.forecaster.learnt |= under("site/model/")
    return Site(
        Settings(**json.loads(metadata["settings"])),
        Limits(**json.loads(metadata["limits"])),
        driver,
        Facts(**json.loads(metadata["facts"])),
        {scope: (keys, arrays[f"site/summaries/{scope}"]) for scope, keys in under("site/keys/").items()},
        {resource: arrays[f"site/risks/{resource}"] for resource in RESOURCES},
    )


def array_name(key: int) -> str:
    """Of one user's jobs; in a published folder, also the name of their file."""
    return f"{USERS_FOLDER}/{key:016x}"


def by_user(jobs: Jobs, chosen: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """The chosen jobs as one array for each user."""
    rows = np.flatnonzero(chosen)[np.argsort(jobs.user[chosen], kind="stable")]
    keys, starts = np.unique(jobs.user[rows], return_index=True)
    for key, own in zip(keys.tolist(), np.split(rows, starts[1:]), strict=True):
        yield array_name(key), _packed(jobs, own)


def _packed(jobs: Jobs, rows: np.ndarray) -> np.ndarray:
    table = np.empty(len(rows), STORED_ROW)
    table["place"] = rows
    for name, column in jobs.columns().items():
        table[name] = column[rows]
    return table.view(np.uint8)


def _unpacked(parts: list[np.ndarray]) -> Jobs:
    table = np.concatenate([np.empty(0, np.uint8), *parts]).view(STORED_ROW)
    order = np.argsort(table["place"])
    return Jobs(**{name: table[name][order] for name in ROW.names or ()})
