"""The arguments shared by every command that reads a job log."""

import argparse
from typing import TYPE_CHECKING, Any

from graphalloc_core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def add_log_arguments(parser: argparse.ArgumentParser, *, joins: bool = True) -> None:
    """Add LOG and the options of `read_log`."""
    parser.add_argument("logs", nargs="+", metavar="LOG", help="log files or folders, in any known format")
    _add_reading_arguments(parser, joins=joins)


def add_log_option(parser: argparse.ArgumentParser, meaning: str, *, required: bool, joins: bool) -> None:
    """The same as `--log`, for a command whose positional arguments are something else."""
    meaning += "; may be repeated"
    parser.add_argument("--log", dest="logs", action="append", metavar="LOG", required=required, help=meaning)
    _add_reading_arguments(parser, joins=joins)


def _add_reading_arguments(parser: argparse.ArgumentParser, *, joins: bool) -> None:
    parser.set_defaults(users=None, survey=None)
    group = parser.add_argument_group("reading the log")
    if joins:
        group.add_argument("--users", metavar="FILE", help="LDIF or CSV with department, role and project")
        group.add_argument("--survey", metavar="FILE", help="the experience survey, as CSV or xlsx")
    group.add_argument("--columns", metavar="FIELDS", help="for `sacct --noheader`: the list given to -o")
    group.add_argument("--delimiter", help="sacct's delimiter, where it is not found by itself")
    group.add_argument(
        "--map",
        action="append",
        metavar="COLUMN=YOURS",
        help="for another CSV or Parquet table, such as time_limit_s=walltime:min; repeat for each column",
    )
    group.add_argument("--timezone", metavar="ZONE", help="the zone of local times, to convert them to UTC")
    group.add_argument("--time-format", metavar="FORMAT", help="a strptime format, for unusual times")
    group.add_argument(
        "--sampling-interval",
        dest="sampling_interval_s",
        type=float,
        default=30.0,
        metavar="SECONDS",
        help="the site's JobAcctGatherFrequency (default 30); no cut rests on a run shorter than twice this",
    )


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options that describe the log's files."""
    plain = ("columns", "delimiter", "timezone", "time_format", "sampling_interval_s")
    return {name: getattr(args, name) for name in plain} | {"mapping": pairs(args.map, "--map")}


def inputs_of(args: argparse.Namespace) -> list[str | None]:
    """The files and folders that the arguments name for reading, to keep outputs off them."""
    return [*args.logs, args.users, args.survey]


def read_log_from(args: argparse.Namespace) -> "pd.DataFrame":
    """Read the log as the arguments say."""
    from graphalloc.jobs.log import read_log

    return read_log(args.logs, users=args.users, survey=args.survey, **reading_options(args))


def pairs(entries: list[str] | None, flag: str) -> dict[str, str] | None:
    """A repeated `KEY=VALUE` flag as a mapping."""
    for entry in entries or ():
        if "=" not in entry:
            raise InputError(f"{flag} {entry}: no equals sign. Write it as NAME=YOURS.")
    return dict(entry.split("=", 1) for entry in entries) if entries else None
