"""A generated site whose jobs' needs are known, as `job`, `workflow` and the site report answer it."""

import contextlib
import io
import json
import re

import pandas as pd
import pytest

from graphalloc import jobs
from graphalloc.cli import main
from graphalloc.jobs import site
from graphalloc.jobs.slurm.syntax import parse_memory, parse_time

IDS = {
    "amdahl": 500001, "nfuser": 500180, "stage": 500120, "gpuphase": 500301, "farm": 500220, "llm": 500260,
    "loader": 500261, "short": 500686, "fluent": 500521, "twoclus": 500341, "stuck": 500626,
    "wholeidle": 500520,
}  # fmt: skip
HOUR = 3600


@pytest.fixture(scope="module")
def log(fault):
    return jobs.read_log(fault("sacct.txt.xz"))


@pytest.fixture(scope="module")
def said(fault):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["job", *map(str, IDS.values()), "--log", str(fault("sacct.txt.xz"))]) == 0
    return dict(zip(IDS, printed.getvalue().split("\n\n"), strict=True))


def options(text):
    lines = " ".join(re.findall(r"#SBATCH ([^#\n]*)", text))
    return dict(re.findall(r"--([\w-]+)=(\S+)", lines))


@pytest.mark.parametrize(
    ("user", "option", "serial_hours", "parallel_hours"),
    [("amdahl", "cpus-per-task", 3, 24), ("nfuser", "cpus-per-task", 3, 24), ("stage", "cpus-per-task", 2, 2),
     ("gpuphase", "gpus", 4, 4)],
)  # fmt: skip
def test_the_limit_fits_the_new_count(said, user, option, serial_hours, parallel_hours):
    lines = options(said[user])
    count = int(lines[option].removeprefix("a100:"))
    assert parse_time(lines["time"]) > 1.1 * HOUR * (serial_hours + parallel_hours / count)


@pytest.mark.parametrize(
    ("user", "standing", "words"),
    [
        ("farm", "mem", "peak 94.2 GiB"),
        ("llm", "gpus gres", "GPU memory 290.0 GiB"),
        ("loader", "cpus-per-task", "may starve the GPUs"),
        ("short", "mem", "too short"),
        ("fluent", "cpus-per-task mem", "saw only part"),
        ("stuck", "time", "It hung"),
        ("wholeidle", "cpus-per-task", "partition whole hands out whole nodes"),
    ],
)
def test_what_must_stand_does_and_the_cause_is_named(said, user, standing, words):
    assert not options(said[user]).keys() & standing.split() and words in said[user]


def test_a_job_that_timed_out_on_pasted_advice_gets_more(command, fault):
    path = fault("after-pasting.txt.xz")
    killed = jobs.read_log(path).query("user == 'amdahl' and state == 'TIMEOUT'").job_id.iloc[-1]
    assert parse_time(options(command("job", killed, "--log", path))["time"]) > 1.1 * HOUR * (3 + 24 / 11)


def test_a_job_learns_from_its_own_cluster(said):
    assert parse_time(options(said["twoclus"])["time"]) > 5.5 * HOUR


def test_the_three_commands_and_the_report_agree(said, log, fault, command, script):
    lines = options(said["nfuser"])
    by_job = parse_time(lines["time"]), parse_memory(lines["mem"]), int(lines["cpus-per-task"])
    steps = json.loads(command("workflow", fault("sacct.txt.xz"), "--attempts=1", "--json"))["steps"]
    assert tuple(steps["ASSEMBLE"][key] for key in ("time_s", "memory_mib", "cpus")) == by_job
    assert steps["INDEX"]["memory_mib"] == 8192

    path = script("-J nf-ASSEMBLE_(s99)", "-c 32", "--mem=64G", "-t 24:00:00")
    advice = jobs.Advisor.fit(log, model="last-five").advise(path, user="nfuser")
    assert (advice.time_s.advised, advice.memory_mib.advised, advice.cores.advised) == by_job

    remedies = site.rank_actions(site.job_usage(log), log).set_index(["user", "problem"]).remedy
    assert options("#SBATCH " + remedies["nfuser", "idle cores"]) == lines


def test_the_report_blames_only_what_was_seen_and_asked_for(log):
    use = site.job_usage(log)
    actions = site.rank_actions(use, log)
    problems = actions.groupby("user").problem.agg(set)
    assert problems["stuck"] == {"hung"} and problems["partition whole on hawk"] == {"whole nodes"}
    assert not {"farm", "short", "fluent", "wholeidle"} & set(problems.index)
    assert "stands" in actions.set_index(["user", "problem"]).remedy["llm", "idle GPUs"]
    totals = site.usage_totals(use, by="user").set_index(["user", "unit"])
    assert totals.lost["stuck", "core-hours"] == totals.allocated["stuck", "core-hours"]
    assert totals.idle["fluent"].sum() == totals.idle["short", "GiB-hours"] == 0


def test_a_node_is_suspect_on_its_own_cluster_alone(fault):
    log = jobs.read_log(fault("two-clusters.txt.xz"))
    suspects = site.suspect_nodes(log)
    assert suspects[["cluster", "node"]].to_numpy().tolist() == [["old", "c007"]]
    assert set(log.cluster[site.blamed_nodes(log, suspects).notna()]) == {"old"}


def test_a_failure_is_not_put_down_to_memory_where_the_flag_is_missing():
    log = site.generated_log(jobs=200).assign(state="FAILED")
    log["out_of_memory"] = pd.array([True, False, *[None] * (len(log) - 2)], "boolean")
    assert (site.job_usage(log)["outcome"] == "out of memory").sum() == 1
