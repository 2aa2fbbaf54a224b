"""Say what became of a job or an array, why, and how to resubmit it; or list a user's recent jobs."""

import argparse

from graphalloc.cli.log_arguments import add_log_option, read_log_from
from graphalloc_core.errors import InputError

_LISTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ids",
        nargs="*",
        metavar="ID",
        help="a job, an array, or one task such as 123_4; with none, jobs are listed",
    )
    parser.add_argument(
        "--coverage", type=float, default=0.95, help="the share of jobs that should fit the advice"
    )
    group = parser.add_argument_group("choosing jobs")
    group.add_argument("-u", "--user", metavar="NAME", help="only this user's")
    group.add_argument("-M", "--cluster", metavar="NAME", help="only this cluster's")
    group.add_argument("-p", "--partition", metavar="NAME", help="only this partition's")
    group.add_argument(
        "--since", metavar="DATE", help=f"all that ended on or after this day, not the last {_LISTED}"
    )
    group.add_argument("--until", metavar="DATE", help="only those that ended on or before this day")
    add_log_option(parser, "a log file or folder, in place of asking sacct", required=False, joins=False)


def run(args: argparse.Namespace) -> int:
    from graphalloc.jobs.site.diagnosis import diagnose
    from graphalloc.jobs.site.efficiency import job_list
    from graphalloc.jobs.site.fetch import fetch_jobs, fetch_list
    from graphalloc.jobs.site.selection import select_jobs

    ids = [each for given in args.ids for each in given.split(",")]
    selection = {name: getattr(args, name) for name in ("user", "cluster", "partition", "since", "until")}
    if not ids and not any(selection.values()):
        raise InputError("No job was named. Give a job's id, or list a user's jobs with --user NAME.")
    if args.logs:
        log = read_log_from(args)
    elif ids:
        log = fetch_jobs(ids, args.cluster)
    else:
        log = fetch_list(args.user, args.cluster, args.since, args.until)
    chosen = select_jobs(log, **selection).index
    if ids:
        print(diagnose(log, ids, chosen, args.coverage))
    else:
        print(job_list(log, chosen, None if args.since else _LISTED))
    return 0
