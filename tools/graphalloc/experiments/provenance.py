"""The commit, package versions and hardware behind a result."""

import inspect
import json
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from graphalloc import __version__
from graphalloc.experiments.context import CHECKOUT, available_cores, results_folder
from graphalloc.spreadsheets import write_csv
from graphalloc_core.io.files import write_text


def provenance() -> dict[str, Any]:
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        **_commit(),
        "hardware": _hardware(),
        "versions": package_versions(),
    }


def package_versions() -> dict[str, str]:
    """Python, graphalloc and each installed package that it depends on."""
    names = [re.split(r"[^\w.-]", line)[0] for line in metadata.requires("graphalloc") or []]
    versions = {"python": platform.python_version(), "graphalloc": __version__}
    for name in names:
        with suppress(metadata.PackageNotFoundError):  # an extra that is not installed
            versions[name] = metadata.version(name)
    return versions


def _commit() -> dict[str, Any]:
    if CHECKOUT is None:
        # pip notes the commit when it installs from a git URL.
        origin = json.loads(metadata.distribution("graphalloc").read_text("direct_url.json") or "{}")
        return {"commit": origin.get("vcs_info", {}).get("commit_id"), "uncommitted_changes": None}
    try:
        commit = _git("rev-parse", "HEAD")
        changed = bool(_git("status", "--porcelain", "--", "lib", "tools", "notebooks", "benchmarks"))
    except (OSError, subprocess.CalledProcessError):
        return {"commit": None, "uncommitted_changes": None}
    return {"commit": commit, "uncommitted_changes": changed}


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True).stdout.strip()


def _hardware() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*:\s*(.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": model[1] if model else platform.processor(),
        "cores": available_cores(),
        "memory_gib": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30, 1),
    }


def publish_benchmark(name: str, table: pd.DataFrame) -> None:
    """Print a benchmark's table and store it, with the script's docstring, under results/full/benchmarks/.

    Args:
        name: The name of its CSV and JSON files.
        table: The measurements.
    """
    print(table.to_string(index=False))
    folder = results_folder() / "full" / "benchmarks"
    write_csv(table, folder / f"{name}.csv")
    script = sys.modules["__main__"]
    origin = {"script": Path(sys.argv[0]).stem, "method": inspect.getdoc(script) or ""}
    write_text(folder / f"{name}.json", json.dumps(origin | provenance(), indent=1) + "\n")
