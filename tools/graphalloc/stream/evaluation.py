"""Running several placers on the same graphs."""

import hashlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from graphalloc.stream.comparison import CASE_COLUMNS, CEILING, Comparison
from graphalloc.stream.methods import ANYTIME, resolve
from graphalloc.stream.placing import check_arguments, place
from graphalloc_core.errors import InputError
from graphalloc_core.simulator.placer import Placer
from graphalloc_core.simulator.problem import Problem

# A graph and a cluster, and optionally constraints.
Case = Sequence[Any]
Mapper = Callable[[Callable[..., Any], list[dict[str, Any]]], Sequence[Any]]

_CASES_A_CALL = 50


def compare(
    methods: Mapping[str, str | Placer | list[str | Placer]] | Sequence[str | Placer],
    cases: Sequence[Case] | Mapping[str, Sequence[Case]],
    *,
    time_limit: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    mapper: Mapper | None = None,
    beside: pd.DataFrame | None = None,
) -> Comparison:
    """Place every case with every method, by `place`.

    Args:
        methods: Names, `Method`s or placers, by label. A list under one label holds one method's models
            from several training runs; they get successive seeds, and their mean counts.
        cases: (graph, cluster) or (graph, cluster, constraints) tuples; or lists of those by setting.
        time_limit: As for `place`, for searches that have no budget of their own.
        steps: Likewise.
        seed: As for `place`.
        mapper: `experiments.sweep` to cache the work and spread it, or anything else that takes a
            function and a list of keyword arguments.
        beside: A `by_graph` table of an earlier comparison, whose methods are added without running them.
            It must hold all these cases.

    Returns:
        Every method's score on every graph, with tables and plots of them.
    """
    settings = _settings(cases, time_limit, steps, seed)
    runs: list[tuple[str, str, int, dict[str, Any]]] = [
        (label, setting, first, {"method": method, "seed": seed + run, "cases": some[first:][:_CASES_A_CALL]})
        for label, given in _labelled(methods).items()
        for run, method in enumerate(given)
        for setting, some in settings.items()
        for first in range(0, len(some), _CASES_A_CALL)
    ]
    # Only a search's calls name the budget, so that changing it leaves the others cached.
    budget = {"time_limit": time_limit, "steps": steps}
    calls: list[dict[str, Any]] = [
        call | (budget if resolve(call["method"])[0] in ANYTIME else {}) for *_, call in runs
    ]
    measured = mapper(measure, calls) if mapper else [measure(**call) for call in calls]
    known = pd.DataFrame(
        [
            (setting, number, _fingerprint(*case), case[0].source_rate, case[0].n_operators)
            for setting, some in settings.items()
            for number, case in enumerate(some)
        ],
        columns=[*CASE_COLUMNS, "operators"],
    )
    rows = pd.concat(
        table.assign(setting=setting, graph=first + np.arange(len(table)), method=label)
        for (label, setting, first, _), table in zip(runs, measured, strict=True)
    )
    scores = rows.merge(known)[[*known, "method", *measured[0]]]
    return Comparison(scores if beside is None else _with_earlier(scores, known, beside))


def measure(method: str | Placer, cases: Sequence[Case], **options: Any) -> pd.DataFrame:
    """Place each case; a row for each. Loads are those of the devices in use, at the rate sustained."""
    rows = []
    for graph, cluster, *constraints in cases:
        started = time.process_time()
        try:
            result = place(graph, cluster, method, constraints=next(iter(constraints), None), **options)
        except InputError as error:
            raise InputError(f"{graph!r}: {error}") from error
        cpu_seconds, used = time.process_time() - started, np.unique(result.placement)
        cpu = result.relative_throughput * result.loads.cpu[used]
        link = result.relative_throughput * np.maximum(result.loads.sent, result.loads.received)[used]
        rows.append(
            {
                "seed": options["seed"],
                "relative_throughput": result.relative_throughput,
                "upper_bound": result.upper_bound if result.method in ANYTIME else np.nan,
                "devices_used": len(used),
                "cpu_mean": cpu.mean(),
                "cpu_spread": cpu.std(),
                "link_mean": link.mean(),
                "link_spread": link.std(),
                "seconds": result.seconds,
                "cpu_seconds": cpu_seconds,
            }
        )
    return pd.DataFrame(rows)


def _labelled(methods: Any) -> dict[str, list[str | Placer]]:
    if isinstance(methods, list | tuple):
        names = [resolve(method)[0] for method in methods]
        if len(set(names)) < len(names):
            raise InputError(f"the methods' names repeat: {', '.join(names)}. Give a dict of them by label.")
        methods = dict(zip(names, methods, strict=True))
    if not isinstance(methods, Mapping) or not methods or [] in methods.values():
        raise InputError(f"methods is {methods!r}. Give names or placers by label, as {{'metis': 'metis'}}.")
    for label in methods:
        if not isinstance(label, str) or label in (CEILING, *CASE_COLUMNS):
            raise InputError(f"a method's label is {label!r}, which is no text or is taken. Choose another.")
    return {label: given if isinstance(given, list) else [given] for label, given in methods.items()}


def _settings(cases: Any, time_limit: Any, steps: Any, seed: Any) -> dict[str, list[Case]]:
    given = cases if isinstance(cases, Mapping) and cases else {"all": cases}
    settings = {name: list(some) if isinstance(some, Iterable) else [] for name, some in given.items()}
    for some in settings.values():
        if not some or not all(isinstance(case, list | tuple) and len(case) in (2, 3) for case in some):
            raise InputError("cases must list one or more (graph, cluster) pairs, or such lists by setting.")
        for graph, cluster, *constraints in some:
            check_arguments(graph, cluster, next(iter(constraints), None), time_limit, steps, seed)
    return settings


def _fingerprint(graph: Any, cluster: Any, constraints: Any = None) -> str:
    """Name a case by its loads, in single precision so that other machines' rounding changes nothing."""
    problem = Problem.of(graph, cluster)
    parts = (problem.cpu, problem.traffic, problem.senders, problem.receivers, problem.cpu_capacity)
    others = (
        problem.link_capacity,
        problem.slots,
        problem.pairwise,
        problem.transfer_cpu,
        problem.thread_load,
    )
    content = np.hstack([*parts, *others]).astype("<f4").tobytes() + repr(constraints).encode()
    # The letter keeps a spreadsheet or a CSV reader from taking it for a number.
    return "g" + hashlib.sha256(content).hexdigest()[:9]


def _with_earlier(scores: pd.DataFrame, known: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Add the table's other methods on the `known` cases."""
    if not isinstance(table, pd.DataFrame) or not set(CASE_COLUMNS) <= set(table):
        raise InputError(f"beside needs the columns {', '.join(CASE_COLUMNS)}. Make it with by_graph.")
    table = table.assign(upper_bound=table.get(CEILING, np.nan)).drop(columns=CEILING, errors="ignore")
    earlier = table.melt([*CASE_COLUMNS, "upper_bound"], var_name="method", value_name="relative_throughput")
    earlier = earlier.dropna(subset="relative_throughput").drop_duplicates(["fingerprint", "method"])
    if missing := int((~known["fingerprint"].isin(earlier["fingerprint"])).sum()):
        raise InputError(f"beside lacks {missing} of the {len(known)} cases. Give cases that it was made on.")
    earlier = known.merge(earlier[["fingerprint", "method", "relative_throughput", "upper_bound"]])
    return pd.concat([scores, earlier[~earlier["method"].isin(scores["method"])]], ignore_index=True)
