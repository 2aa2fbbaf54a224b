"""Report how fit a job log is for use: rows set aside, gaps, and unmatched users."""

import argparse
import warnings

from graphalloc.cli.log_arguments import add_log_arguments, inputs_of, read_log_from
from graphalloc.files import refuse_overwriting
from graphalloc_core.errors import DataWarning


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_log_arguments(parser)
    parser.add_argument("--findings", metavar="CSV", help="also write each finding with its line numbers")
    parser.add_argument("--real-names", action="store_true", help="show user names, not pseudonyms")


def run(args: argparse.Namespace) -> int:
    from graphalloc.jobs.pseudonyms import fitness_report
    from graphalloc.spreadsheets import write_csv

    refuse_overwriting([args.findings], inputs_of(args))
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # The report repeats them.
        report = fitness_report(read_log_from(args), real_names=args.real_names)
    print(report.text())
    if args.findings:
        write_csv(report.table(), args.findings)
    return 0
