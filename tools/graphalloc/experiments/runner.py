"""`graphalloc reproduce`: run the notebooks that are out of date, and build the report."""

import itertools
import json
import os
import re
import shutil
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from graphalloc.experiments import cache, context, ownership, reads
from graphalloc.experiments.context import Run
from graphalloc.experiments.execution import NotebookFailed, execute
from graphalloc.experiments.inputs import LOOKED_UP
from graphalloc.experiments.kernels import READS, preloading
from graphalloc.experiments.notebooks import PROFILES, Notebook, check_overrides, find_notebooks
from graphalloc.experiments.ownership import EXECUTED, FAILED, PAGE, RECORD
from graphalloc.experiments.pages import write_pages
from graphalloc.experiments.progress import say, status_line
from graphalloc.experiments.provenance import provenance
from graphalloc.experiments.sharing import clean_notebook, path_scrubber
from graphalloc.files import locked
from graphalloc_core.errors import InputError
from graphalloc_core.io.files import write_text
from graphalloc_core.io.fingerprint import checksum, fingerprint

Step = tuple[Notebook, dict[str, Any]]

_RECORD_VERSION = 2
_STARTING_WORKERS = threading.Lock()


def reproduce(
    profile: str,
    only: Sequence[str],
    overrides: Mapping[str, str],
    sweep: Sequence[str],
    out: Path | None,
    workers: int | None,
    scheduler: str | None,
) -> tuple[list[Path], list[NotebookFailed]]:
    """Run the notebooks, and return each report's index and the failures. A failure stops no other notebook.

    `sweep` is a parameter's name and its values. Each value gets a report of its own.
    """
    if profile not in PROFILES:
        raise InputError(f"Unknown profile {profile!r}. Choose from {', '.join(PROFILES)}.")
    notebooks = find_notebooks(context.NOTEBOOKS, only)
    check_overrides(notebooks, [*overrides, *sweep[:1]])
    home = (out or context.results_folder() / profile).expanduser().resolve()
    parent = home if out else home.with_name(f"{profile}-sweep")
    swept = {parent / quote(f"{sweep[0]}={v}", safe="=,"): {**overrides, sweep[0]: v} for v in sweep[1:]}
    plans = {
        folder: [(notebook, notebook.parameters(profile, given)) for notebook in notebooks]
        for folder, given in (swept or {home: dict(overrides)}).items()
    }
    # One notebook fills the cores that another leaves idle.
    side_by_side = (workers or context.available_cores()) > 1
    if workers is None:
        # Smoke stages are shorter than a worker's start-up, and each worker holds its own torch.
        workers = 1 if profile == "smoke" else min(context.available_cores(), 8)
    if workers < 1:
        raise InputError(f"The number of workers must be at least 1, not {workers}.")
    private = context.cache_folder()
    for folder in plans:
        if private.resolve().is_relative_to(folder):
            raise InputError(
                f"{folder}: the cache, {private}, would be shared with a report here. "
                "Choose another folder, or move the cache with GRAPHALLOC_CACHE."
            )
        ownership.check_report(folder, [notebook.name for notebook in notebooks])
    if scheduler and scheduler != "slurm":
        from graphalloc.experiments.workers import connect

        connect(scheduler)  # A wrong address should fail now, not in every notebook.

    failures = []
    for folder in dict.fromkeys([home, *plans]):
        if ownership.remove_earlier_cache(folder):
            say(f"Removed an earlier release's cache from {folder}, since it could hold real names.")
    for folder, plan in plans.items():
        run = Run(folder, private, Path.cwd(), workers, scheduler, profile)
        with status_line():
            failures += _run_all(plan, run, side_by_side)
        with locked(_private_path(run, "report")):
            write_pages(folder, profile)
    return [folder / PAGE for folder in plans], failures


def _run_all(plan: list[Step], run: Run, side_by_side: bool) -> list[NotebookFailed]:
    failures: list[NotebookFailed] = []
    numbers, stop = itertools.count(1), threading.Event()

    def in_turn(take: Callable[[], Step]) -> None:
        while not stop.is_set():
            try:
                notebook, parameters = take()
            except IndexError:
                return
            try:
                outcome = _bring_up_to_date(notebook, parameters, run, stop)
            except NotebookFailed as failure:
                outcome = "failed"
                failures.append(failure)
            if not stop.is_set():
                say(f"[{next(numbers)}/{len(plan)}] {notebook.name}: {outcome}")

    # Neighbours share trainings, so two threads start from opposite ends.
    last = deque(step for step in plan if step[0].runs_last(run.profile))
    first = deque(step for step in plan if step not in last)
    # Ctrl-C is for this thread alone. Kernels and workers inherit the others' block.
    deaf = partial(signal.pthread_sigmask, signal.SIG_BLOCK, [signal.SIGINT])
    with preloading(len(plan)), ThreadPoolExecutor(2, initializer=deaf) as pool:
        try:
            list(pool.map(in_turn, [first.popleft, first.pop] if side_by_side else [first.popleft]))
            pool.submit(in_turn, last.popleft).result()
        finally:
            stop.set()
    return failures


def _private_path(run: Run, purpose: str, name: str = "") -> Path:
    return run.cache / "notebooks" / fingerprint(str(run.out / name))[:32] / purpose


def _bring_up_to_date(notebook: Notebook, parameters: dict[str, Any], run: Run, stop: threading.Event) -> str:
    folder = run.out / notebook.name
    # The receipt is in the cache, so that a fresh clone computes the committed results again.
    receipt, work = (_private_path(run, purpose, notebook.name) for purpose in ("receipt.json", "work"))
    software, source = cache.installed_software(), notebook.source()
    variables = {
        name: text
        for name, text in sorted(os.environ.items())
        if re.search(f"['\"]{re.escape(name)}['\"]", source)
    }
    settings = [cache.settings(), variables, str(context.data_folder()), run.profile, parameters]
    cells = [(cell["source"], cell["metadata"].get("tags")) for cell in notebook.cells]

    def state() -> str:
        outputs = {name: checksum(folder / name) for name in ownership.files_in(folder) if name != PAGE}
        return fingerprint(software, settings, cells, outputs)

    with locked(receipt, lambda: say(f"Waiting for another run of {notebook.name}")):
        Path(f"{folder}{FAILED}").unlink(missing_ok=True)
        with suppress(OSError, ValueError):  # no receipt, or a damaged one
            seen = json.loads(receipt.read_text())
            if seen["state"] == state() and reads.unchanged(seen["reads"]):
                return "up to date"
        started, staging = time.monotonic(), work / "outputs"
        shutil.rmtree(work, ignore_errors=True)
        staging.mkdir(parents=True)
        _run_notebook(
            notebook, parameters, replace(run, staging=staging, notebook=notebook.name), staging, stop
        )
        with locked(_private_path(run, "report")):
            ownership.replace_folder(run.out, notebook.name, staging)
        write_text(receipt, json.dumps({"state": state(), "reads": json.loads((work / READS).read_text())}))
        shutil.rmtree(work)
    return f"done in {time.monotonic() - started:.0f} s"


def _run_notebook(
    notebook: Notebook, parameters: dict[str, Any], run: Run, staging: Path, stop: threading.Event
) -> None:
    started, origin = time.monotonic(), provenance()
    if run.workers > 1 or run.scheduler:
        from graphalloc.experiments.workers import start_cluster

        with _STARTING_WORKERS:
            run = replace(run, cluster=start_cluster(run.scheduler, run.workers))
    executed, looked_up = staging / EXECUTED, staging.with_name(LOOKED_UP)
    looked_up.touch()
    try:
        execute(notebook, parameters, run, executed, stop)
    except NotebookFailed as failure:
        if executed.exists() and not stop.is_set():
            clean_notebook(
                executed, Path(f"{run.out / notebook.name}{FAILED}"), path_scrubber(run, parameters.values())
            )
            if not failure.bad_input:
                raise NotebookFailed(f"{failure}\n  The traceback is in {executed}") from None
        raise
    inputs = [json.loads(line) for line in dict.fromkeys(looked_up.read_text().splitlines())]
    scrub = path_scrubber(run, [*parameters.values(), *(item["path"] for item in inputs)])
    for message in dict.fromkeys(clean_notebook(executed, executed, scrub)):
        say(f"Left out of the report of {notebook.name}: {' '.join(message.split())[:500]}")
    record = {
        "version": _RECORD_VERSION,
        "notebook": notebook.name,
        "profile": run.profile,
        "parameters": parameters,
        "inputs": inputs,
        "outputs": ownership.files_in(staging),
        "seconds": round(time.monotonic() - started, 1),
    }
    write_text(staging / RECORD, json.dumps(scrub(record) | origin, indent=1) + "\n")
