"""`sacct --json`, read a job at a time and turned into the rows that `sacct -P` would print."""

import re
from collections.abc import Iterator
from typing import Any

from graphalloc.jobs.formats.json_stream import json_jobs
from graphalloc.jobs.formats.tables import fold_unchecked
from graphalloc_core.logs.cells import Cells
from graphalloc_core.logs.options import Reading
from graphalloc_core.logs.sacct.steps import Folded

_BATCH_ROWS = 20_000
_NO_VALUE = (0xFFFFFFFE, 0xFFFFFFFF)
_STEP_LABEL = re.compile("batch|extern|interactive|[0-9]+")
_CPU_MS = re.compile(r"\bcpu=(\d+)")
_FLAGS_SHOWN = ("REQUEUED", "RESIZING", "REVOKED", "SPECIAL_EXIT")


def read_sacct_json(reading: Reading) -> Iterator[Folded]:
    """The file's jobs. Findings count them from 1, in the place of lines."""
    rows: list[dict[str, Any]] = []
    lines: list[int] = []
    for line, value in enumerate(json_jobs(reading.file, reading), 1):
        try:
            rows += _rows(value)
        except (TypeError, ValueError, KeyError, ArithmeticError):
            reading.add("set aside", "not a job as `sacct --json` describes one", [line])
        lines += [line] * (len(rows) - len(lines))
        if len(rows) >= _BATCH_ROWS:
            yield _folded(rows, lines, reading)
            rows, lines = [], []
    if rows:
        yield _folded(rows, lines, reading)


def _folded(rows: list[dict[str, Any]], lines: list[int], reading: Reading) -> Folded:
    columns = {
        field: ["" if (value := row.get(field)) is None else str(value) for row in rows]
        for field in set().union(*rows)
    }
    return fold_unchecked(Cells.of(columns, lines, reading))


def _rows(job: dict) -> list[dict[str, Any]]:
    job_id, steps = _job_id(job), _get(job, "steps") or []
    cpu_us = _microseconds(job) or sum(map(_microseconds, steps))  # In 22.05 the total is zero.
    per_cpu, per_node = (_get(job, "required", f"memory_per_{unit}") for unit in ("cpu", "node"))
    row = {
        "JobID": job_id,
        "JobIDRaw": int(job["job_id"]),
        "JobName": _get(job, "name"),
        "Cluster": _get(job, "cluster"),
        "User": _get(job, "user") or _get(job, "association", "user"),
        "Group": _get(job, "group"),
        "Account": _get(job, "account"),
        "Partition": _get(job, "partition"),
        "QOS": _get(job, "qos"),
        "State": _state(job),
        "ExitCode": _exit_code(job),
        "Submit": _get(job, "time", "submission"),
        "Start": _get(job, "time", "start"),
        "End": _get(job, "time", "end"),
        "ElapsedRaw": _get(job, "time", "elapsed"),
        "TimelimitRaw": _get(job, "time", "limit"),
        "TotalCPU": f"0:{cpu_us // 1000 / 1000:.3f}",
        "ReqCPUS": _get(job, "required", "CPUs"),
        "ReqMem": f"{per_cpu}Mc" if per_cpu else f"{per_node}Mn" if per_node else None,
        "ReqTRES": _tres_list(_get(job, "tres", "requested")),
        "AllocTRES": _tres_list(_get(job, "tres", "allocated")),
        "NNodes": _get(job, "allocation_nodes"),
        "NodeList": _get(job, "nodes"),
        "Restarts": _get(job, "restart_cnt"),
        "FailedNode": _get(job, "failed_node"),
        "Comment": _get(job, "comment", "job"),
    }
    return [row, *(_step(step, job_id, number) for number, step in enumerate(steps))]


def _step(step: dict, job_id: str, number: int) -> dict[str, Any]:
    label = _get(step, "step", "id", "step_id")
    label = str(_get(step, "step", "id") if label is None else label).rpartition(".")[2]
    # Despite the key, "requested" under a step is what it used, in bytes.
    used = _get(step, "tres", "requested")
    peak, mean = _amounts(_get(used, "max")), _amounts(_get(used, "average"))
    return {
        "JobID": f"{job_id}.{label if _STEP_LABEL.fullmatch(label) else number}",
        "JobName": _get(step, "step", "name"),
        "State": _state(step),
        "ExitCode": _exit_code(step),
        "Start": _get(step, "time", "start"),
        "ElapsedRaw": _get(step, "time", "elapsed"),
        "NNodes": _get(step, "nodes", "count"),
        "NTasks": _get(step, "tasks", "count"),
        "MaxRSS": peak.get("mem"),
        "MaxVMSize": peak.get("vmem"),
        "AveRSS": mean.get("mem"),
        "AveVMSize": mean.get("vmem"),
        "AvePages": mean.get("pages"),
        "TRESUsageInTot": _CPU_MS.sub(
            lambda ms: f"cpu=0:{int(ms[1]) / 1000}", _tres_list(_get(used, "total"))
        ),
    }


def _get(value: Any, *keys: str) -> Any:
    """A nested value or None, with newer versions' `{set, infinite, number}` unwrapped."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, dict) and "number" in value:
        value = value["number"] if value.get("set", True) and not value.get("infinite") else None
    return None if value in _NO_VALUE else value


def _job_id(job: dict) -> str:
    raw, task = int(job["job_id"]), _get(job, "array", "task_id")
    if not isinstance(job.get("time"), dict):
        raise KeyError("time")  # squeue and scontrol print jobs too, in another shape.
    if (array := _get(job, "array", "job_id")) and task is not None:
        return f"{array:d}_{task:d}"
    if array and (tasks := _get(job, "array", "task")):
        return f"{array:d}_[{_task_list(tasks)}]"
    if leader := _get(job, "het", "job_id"):
        return f"{leader:d}+{_get(job, 'het', 'job_offset') or 0:d}"
    return str(raw)


def _task_list(tasks: str) -> str:
    """Waiting tasks, which some versions print as a bit mask."""
    if not str(tasks).startswith("0x"):
        return tasks
    runs = re.finditer("1+", f"{int(tasks, 16):b}"[::-1])
    return ",".join(f"{run.start()}" + f"-{run.end() - 1}" * (len(run[0]) > 1) for run in runs)


def _state(record: dict) -> Any:
    state = _get(record, "state", "current") or _get(record, "state")
    if not isinstance(state, list):
        return state if isinstance(state, str) else None
    # The list is a base state and its flags; sacct's text shows these flags in the state's place.
    return next((word for word in _FLAGS_SHOWN if word in state), state[0] if state else None)


def _exit_code(job: dict) -> str | None:
    """None where 22.05 says SUCCESS, as it does for any exit that was not by a signal."""
    if signal := _get(job, "exit_code", "signal", "signal_id"):
        return f"0:{signal}"
    if _get(job, "exit_code", "status") in (None, "SUCCESS"):
        return None
    return f"{_get(job, 'exit_code', 'return_code') or 0}:{_get(job, 'exit_code', 'signal', 'id') or 0}"


def _microseconds(record: dict) -> int:
    total = _get(record, "time", "total")
    return int(_get(total, "seconds") or 0) * 10**6 + int(_get(total, "microseconds") or 0)


def _amounts(entries: list | None) -> dict[str, int]:
    return {
        entry["type"] + (f"/{entry['name']}" if entry.get("name") else ""): count
        for entry in entries or ()
        if (count := int(entry["count"] or 0)) >= 0
    }


def _tres_list(entries: list | None) -> str:
    return ",".join(f"{name}={count}" for name, count in _amounts(entries).items())
