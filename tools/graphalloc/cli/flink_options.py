"""The options by which `graphalloc place` and `graphalloc flink` read a Flink job and place it for Flink."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphalloc.cli import complain
from graphalloc_core.errors import InputError

if TYPE_CHECKING:
    from graphalloc.stream import Cluster, PlacementResult, StreamGraph

_BEYOND_GROUPS = ("constraints", "current", "max_moves", "lost", "model", "size")


def add_reading_arguments(group: Any) -> None:
    """Add the options that say how to read a job, to a parser or to a group of its options."""
    group.add_argument("--earlier", metavar="FILE", help="an earlier snapshot of the same job's details")
    group.add_argument("--parallelism", type=int, metavar="N", help="for a plan that states none")
    add_polling_argument(group)


def add_polling_argument(group: Any) -> None:
    """Add the time between the two snapshots of a running job."""
    group.add_argument(
        "--poll-seconds",
        type=float,
        default=30.0,
        metavar="S",
        help="how long to watch an address (default: 30)",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the Flink options of `graphalloc place`."""
    parser.add_argument(
        "--source-rate", type=float, metavar="R", help="scale the sources to R tuples a second"
    )
    group = parser.add_argument_group(
        "Flink", "GRAPH may be a plan, job details, or a cluster's REST address."
    )
    group.add_argument("--costs", metavar="FILE", help="costs CSV; `graphalloc flink template` writes one")
    add_reading_arguments(group)
    group.add_argument(
        "--flink", metavar="FOLDER", help="keep to what stock Flink can apply, and write slot sharing groups"
    )


def load_graph(args: argparse.Namespace) -> "StreamGraph":
    """Read `args.graph`, a file or an address."""
    from graphalloc.stream import read_graph

    for option in _BEYOND_GROUPS if args.flink else ():
        value = getattr(args, option, None)
        if value or type(value) is int:
            raise InputError(f"--{option.replace('_', '-')} cannot be combined with --flink. Leave one out.")
    names = ("earlier", "costs", "parallelism", "source_rate", "poll_seconds")
    return read_graph(args.graph, **{name: getattr(args, name) for name in names})


def with_profiled_cores(args: argparse.Namespace, graph: "StreamGraph", cluster: "Cluster") -> "Cluster":
    """The cluster, whose devices have the cores of the profiled task managers unless their speed is given."""
    from graphalloc.stream.fields import amount
    from graphalloc.stream.flink.profiles.job import CORE_MIPS

    facts = graph.meta.get("flink")
    if args.cluster or args.mips is not None or not isinstance(facts, dict) or "cores" not in facts:
        return cluster
    cores = amount(facts["cores"], "the graph's meta.flink.cores")
    complain(
        "note", f"each device has the {cores:g} core(s) of a profiled task manager; --mips sets another size."
    )
    return replace(cluster, mips=cores * CORE_MIPS)


def write_outputs(args: argparse.Namespace, result: "PlacementResult") -> None:
    """Write the groups that --flink asks for, or say what a placement made without it lacks."""
    if args.flink:
        from graphalloc.stream.flink.export import GROUPS_FILE, write_groups

        groups = write_groups(result, args.flink).drop_duplicates("group")
        print(
            f"Wrote {Path(args.flink) / GROUPS_FILE}: {len(groups)} slot sharing group(s) on "
            f"{groups['task_managers'].sum()} task manager(s). Set taskmanager.numberOfTaskSlots to 1.",
            file=sys.stderr,
        )
        if len(groups) == 1:
            print("One group is what Flink does by default, so the groups change nothing.", file=sys.stderr)
    elif "flink" in result.graph.meta:
        print(
            "note: stock Flink cannot place single tasks. --flink FOLDER keeps to what it can, and "
            "`graphalloc flink plan` chooses parallelism and task managers.",
            file=sys.stderr,
        )
