"""Look up the names behind pseudonyms. It needs the log and the key that the report was made with."""

import argparse
import warnings

from graphalloc.cli.log_arguments import add_log_option, read_log_from
from graphalloc_core.errors import DataWarning
from graphalloc_core.wording import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pseudonyms", nargs="+", metavar="PSEUDONYM", help="such as user-0a1b2c3d4e5f")
    add_log_option(parser, "the report's log", required=True, joins=True)


def run(args: argparse.Namespace) -> int:
    from graphalloc.jobs.pseudonyms import look_up

    with warnings.catch_warnings(action="ignore", category=DataWarning):
        log = read_log_from(args)
    for pseudonym in args.pseudonyms:
        print(pseudonym, printable(look_up(pseudonym, log)))
    return 0
