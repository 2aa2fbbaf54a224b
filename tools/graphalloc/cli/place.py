"""Place a stream graph on a cluster, and name the bottleneck and the bound."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphalloc.cli import flink_options
from graphalloc.files import refuse_overwriting
from graphalloc_core.errors import InputError
from graphalloc_core.io.files import atomic_path

if TYPE_CHECKING:
    from graphalloc.stream import Cluster

_DEVICE_OPTIONS = {"mips": "mips", "bandwidth": "bandwidth_mbps", "slots": "slots", "links": "links"}
_PICTURES = (".png", ".svg", ".pdf")
_OPERATORS_LISTED = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", metavar="GRAPH", help="native JSON, GraphML or a Flink job")
    cluster = parser.add_argument_group("cluster")
    either = cluster.add_mutually_exclusive_group(required=True)
    either.add_argument("--devices", type=int, metavar="N", help="this many equal devices")
    either.add_argument("--cluster", metavar="FILE", help="a cluster file, JSON or CSV")
    cluster.add_argument(
        "--mips", type=float, help="each device's speed (default: 1250, for each core of a Flink profile)"
    )
    cluster.add_argument(
        "--bandwidth", type=float, metavar="MBPS", help="each device's Mbit/s (default: 1000)"
    )
    cluster.add_argument("--slots", type=int, metavar="N", help="the most operators on a device")
    cluster.add_argument(
        "--links", choices=("interface", "pairwise"), help="the link model (default: interface)"
    )
    cluster.add_argument(
        "--transfer-ipb",
        type=float,
        metavar="N",
        help="instructions at each end for a byte between devices (default: 0; with --flink, Flink's)",
    )

    search = parser.add_argument_group("search")
    search.add_argument("--method", default="auto", help="auto (default), exact, metis, coarsen+metis...")
    search.add_argument("--time-limit", type=float, metavar="S", help="seconds (default: 1; 60 for exact)")
    search.add_argument("--steps", type=int, metavar="N", help="a step budget, for a repeatable result")
    search.add_argument("--seed", type=int, default=0)
    search.add_argument("--model", metavar="FILE", help="a checkpoint for a learned method")
    search.add_argument("--constraints", metavar="FILE", help="JSON with pinned, together and apart")
    search.add_argument("--size", action="store_true", help="find the fewest devices that sustain the rate")

    running = parser.add_argument_group("a running job")
    running.add_argument("--current", metavar="FILE", help="its placement, as written by --out or --json")
    running.add_argument("--max-moves", type=int, metavar="N", help="the most operators to move")
    running.add_argument(
        "--lost", action="append", default=[], metavar="DEVICE", help="a lost device; repeatable"
    )

    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help="print JSON in place of the report")
    output.add_argument("--out", metavar="FILE", help="write the placement, as JSON or .csv")
    output.add_argument(
        "--plot", metavar="FILE", help="draw it (with --size, the curve) as .png, .svg or .pdf"
    )
    flink_options.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from graphalloc import stream
    from graphalloc.stream import flink
    from graphalloc.stream.views.explanation import operators_by_device

    _check_combination(args)
    cluster, graph = _cluster(args), flink_options.load_graph(args)
    cluster = flink_options.with_profiled_cores(args, graph, cluster)
    options: dict[str, Any] = {"time_limit": args.time_limit, "steps": args.steps, "seed": args.seed}
    options["constraints"] = stream.read_constraints(args.constraints) if args.constraints else None
    sizing = stream.size(graph, cluster, **options) if args.size else None
    if sizing:
        result = sizing.result
    elif args.flink:
        del options["constraints"]  # Refused beside --flink.
        result = flink.place_groups(graph, cluster, args.method, **options)
    else:
        options["current"] = stream.read_placement(args.current) if args.current else None
        lost = [int(d) if d.isdecimal() and d not in (cluster.names or ()) else d for d in args.lost]
        result = stream.place(
            graph, cluster, args.method, max_moves=args.max_moves, lost=lost, model=args.model, **options
        )

    written = False
    try:
        if args.out:
            stream.write_placement(result, args.out)
        if args.plot:
            _save(sizing.plot().figure if sizing else result.plot(), Path(args.plot))
        flink_options.write_outputs(args, result)
        written = True
    finally:  # A file that cannot be written must not cost the answer.
        if args.json:
            print(json.dumps((sizing or result).to_dict(), indent=1))
        else:
            listing = "--out FILE or --json gives the device of each operator."
            if graph.n_operators <= _OPERATORS_LISTED or not written:
                listing = operators_by_device(result)
            print(*([sizing.explain()] if sizing else []), result.explain(), listing, sep="\n\n")
    return 0


def _check_combination(args: argparse.Namespace) -> None:
    """Refuse, before any work, options that would otherwise be ignored."""
    if args.cluster and (given := [name for name in _DEVICE_OPTIONS if getattr(args, name) is not None]):
        raise InputError(
            f"--{given[0]} describes the devices of --devices. With --cluster, put it in the file."
        )
    if args.size and (
        args.current or args.lost or args.model or args.max_moves is not None or args.method != "auto"
    ):
        raise InputError(
            "--size takes no --method, --model, --current, --max-moves or --lost. Leave them out."
        )
    if args.plot and Path(args.plot).suffix.lower() not in _PICTURES:
        raise InputError(
            f"--plot {args.plot}: unknown kind of picture. End the name in {', '.join(_PICTURES)}."
        )
    inputs = [args.graph, args.earlier, args.cluster, args.constraints, args.costs, args.model]
    refuse_overwriting([args.out, args.plot], inputs)
    # Only --out may replace --current: that keeps the file of a running job up to date.
    refuse_overwriting([args.plot], [args.current])


def _cluster(args: argparse.Namespace) -> "Cluster":
    from graphalloc.stream import Cluster, read_cluster

    if args.cluster is not None:
        cluster = read_cluster(args.cluster)
    else:
        values = {field: getattr(args, name) for name, field in _DEVICE_OPTIONS.items()}
        cluster = Cluster(
            args.devices, **{field: value for field, value in values.items() if value is not None}
        )
    return cluster if args.transfer_ipb is None else replace(cluster, transfer_ipb=args.transfer_ipb)


def _save(figure: Any, path: Path) -> None:
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=150)
