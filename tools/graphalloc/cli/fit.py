"""Fit an advisor on a site's job history, or update one with new days."""

import argparse
import sys

from graphalloc.cli.advise import LIMITS_HELP, MODEL_HELP, default_model
from graphalloc.cli.log_arguments import add_log_arguments, reading_options
from graphalloc_core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_log_arguments(parser, joins=False)
    parser.add_argument("--out", metavar="MODEL", help=f"the model file to write {MODEL_HELP}")
    parser.add_argument("--update", action="store_true", help="add the logs to the model that --out names")
    parser.add_argument("--limits", metavar="FILE", action="append", help=LIMITS_HELP)
    parser.add_argument("--model", metavar="NAME", help="the forecaster, such as clustergcn (default: auto)")
    parser.add_argument(
        "--update-hours", type=float, metavar="H", help="how often you will run --update (default: 1)"
    )
    parser.add_argument("--seed", type=int, help="fixes every random choice (default: 0)")
    parser.add_argument("--keep-days", type=float, metavar="DAYS", help="forget jobs older than this")
    for what, example in ("partition", "ood"), ("name", "'sys/dashboard/*'"):
        parser.add_argument(
            f"--exclude-{what}",
            dest=f"exclude_{what}s",
            action="append",
            metavar=what.upper(),
            help=f"neither learn from nor advise jobs of this {what}, such as {example}; may be repeated",
        )
    parser.add_argument(
        "--publish", metavar="FOLDER", help="also write a copy in which users can read only their own jobs"
    )


def run(args: argparse.Namespace) -> int:
    from graphalloc.files import locked, refuse_overwriting
    from graphalloc.jobs.advice.advisor import Advisor
    from graphalloc.jobs.advice.storage import refuse_to_replace_other_files
    from graphalloc.jobs.log import read_log
    from graphalloc.jobs.models.driver import Driver

    fixed = {
        name: value
        for name in ("model", "update_hours", "seed")
        if (value := getattr(args, name)) is not None
    }
    if args.update and fixed:
        raise InputError(
            "--model, --update-hours and --seed are fixed by the first fit. Leave them out, or fit anew."
        )
    Driver(fixed.get("model", "auto"))  # refuses an unknown name before the log is read
    out = args.out or default_model()
    refuse_overwriting([out, args.publish], [*args.logs, *(args.limits or [])])
    refuse_to_replace_other_files(out)
    changeable = {
        name: getattr(args, name) for name in ("limits", "keep_days", "exclude_partitions", "exclude_names")
    }

    # Two updates that both read the old model would each write it back without the other's jobs.
    with locked(out, on_wait=lambda: print(f"{out}: waiting for another fit to finish", file=sys.stderr)):
        earlier = Advisor.load(out) if args.update else None
        log = read_log(args.logs, **reading_options(args))
        advisor = earlier.update(log, **changeable) if earlier else Advisor.fit(log, **fixed, **changeable)
        advisor.save(out)
        if args.publish:
            advisor.publish(args.publish)
    print(f"{out}: {repr(advisor).strip('<>').removeprefix('Advisor: ')}")
    return 0
