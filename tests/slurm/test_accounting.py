"""Jobs run on real Slurm; the export, every form of sacct and the join must give back what was submitted."""

import shutil
import sys
import time
from datetime import date, timedelta

import pandas as pd
import pytest

from graphalloc import DataWarning, InputError, jobs
from graphalloc.cli import main
from graphalloc.jobs.slurm.export import export

AWKWARD_NAME = "a|b\nnaïve"
YESTERDAY = date.today() - timedelta(days=1)
FIELDS = "JobID,JobName,User,State,Submit,Start,Elapsed,Timelimit,ReqTRES,NTasks,MaxRSS,TRESUsageInTot"
COMPARED = [
    "name",
    "user",
    "state",
    "submit",
    "runtime_s",
    "time_limit_s",
    "req_mem_mib",
    "max_rss_mib",
    "memory_mib",
]


def hold(mib):
    return f"{sys.executable} -S -c \"import time; x = b'x' * ({mib} << 20); time.sleep(4)\""


@pytest.fixture(scope="module")
def submitted(slurm):
    """Each job's id, by name, once all have ended. The timeout takes 60 to 90 seconds."""
    slurm.run("sacctmgr", "--immediate", "add", "user", "daemon", "nobody", "account=root")
    plans = {
        "timeout": (["--time=1"], "sleep 600"),
        "ok": (["--time=1-02:03", "--mem=300M", "--comment=rule|a\nb"], hold(100)),
        "exit1": (["--time=5"], "srun true; srun -J solve sh -c 'exit 3'; exit 1"),
        "overmem": (["--mem=50M"], hold(200)),
        "parallel": (["--ntasks=4", "--mem-per-cpu=150"], f"srun {hold(40)}; srun -n1 {hold(80)}"),
        "farm": (["--ntasks=2", "--mem=500M"], f"srun --exact -n1 --mem=200M {hold(100)} & " * 2 + "wait"),
        "array": (["--array=1-2"], "test $SLURM_ARRAY_TASK_ID = 1"),
        AWKWARD_NAME: ([], "true"),
        "daemon": (["--uid=daemon", "--gid=daemon", "--chdir=/"], "true"),
        "nobody": (["--uid=nobody", "--gid=nogroup", "--chdir=/"], "true"),
        "cancelled": (["--hold", "--ntasks=16"], "true"),
        "requeued": (
            ["--requeue"],
            'test -n "$SLURM_RESTART_COUNT" || { sleep 2; scontrol requeue $SLURM_JOB_ID; sleep 60; }',
        ),
    }
    ids = {
        name: slurm.submit(f"--job-name={name}", "--output=/dev/null", "--time=10", *options, script=script)
        for name, (options, script) in plans.items()
    }
    slurm.run("scancel", ids["cancelled"])  # It was never eligible, which hides it from a plain query.
    slurm.wait(ids["timeout"])
    slurm.run("scontrol", "update", f"job={ids['requeued']}", "StartTime=now", check=False)
    slurm.wait(*ids.values())
    return ids


def ours(log, submitted):
    """Other tests submit to the same cluster."""
    return log[log.job_id.str.split("_").str[0].isin(submitted.values())]


@pytest.fixture
def exported(submitted, slurm_clients, tmp_path):
    assert main(["export", "--out", str(tmp_path / "log"), "--start", str(YESTERDAY)]) == 0
    return tmp_path / "log"


def test_the_export_gives_back_what_was_submitted(exported, submitted):
    log = jobs.read_log(exported)
    assert jobs.fitness_report(log).rows_set_aside == 0
    log = ours(log, submitted)
    assert log.groupby("name").state.agg(sorted).to_dict() == {
        **dict.fromkeys(["ok", "parallel", "farm", AWKWARD_NAME, "daemon", "nobody"], ["COMPLETED"]),
        **dict.fromkeys(["exit1", "overmem"], ["FAILED"]),
        "timeout": ["TIMEOUT"],
        "cancelled": ["CANCELLED"],
        "array": ["COMPLETED", "FAILED"],
        "requeued": ["COMPLETED", "REQUEUED"],
    }
    assert set(log.job_id[log.name == "array"]) == {f"{submitted['array']}_{task}" for task in (1, 2)}
    assert log.name[log.out_of_memory].tolist() == ["overmem"]
    ok, parallel, timeout, cancelled = (
        log[log.name == n].iloc[0] for n in ("ok", "parallel", "timeout", "cancelled")
    )
    assert (ok.time_limit_s, ok.req_mem_mib) == (86400 + 2 * 3600 + 3 * 60, 300)
    assert 100 < ok.memory_mib < 130
    assert (ok.comment, ok.nodelist, ok.alloc_mem_mib, ok.alloc_gpus) == ("rule|a\nb", "node", 300, 0)
    failed = log.loc[log.name == "exit1", ["failed_step", "failed_step_name", "failed_step_exit_code"]]
    assert failed.values.tolist() == [["1", "solve", "3:0"]]
    # Four tasks of 40 MiB outweigh one of 80, which is the largest task.
    assert (parallel.req_cpus, parallel.req_mem_mib, parallel.cpu_reserved_s) == (
        4,
        600,
        4 * parallel.runtime_s,
    )
    assert 80 < parallel.max_rss_mib < 110 and 160 < parallel.memory_mib < 260  # With the batch step.
    farm = log[log.name == "farm"].iloc[0]
    assert farm.steps_at_once == 2 and 200 < farm.memory_mib < 300 and farm.max_rss_mib < 130
    assert parallel.steps_at_once == 1 and ok.memory_is_partial  # Four seconds, at the usual 30 a sample.
    first, second = log[log.name == "requeued"].itertuples()
    assert (second.attempt, second.earlier_runtime_s) == (2, first.runtime_s)
    assert timeout.runtime_s >= timeout.time_limit_s == 60
    assert cancelled[["start", "runtime_s"]].isna().all() and cancelled.req_cpus == 16


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        (["-P", "-o", FIELDS], None),
        (["-p", "--delimiter=;;", "-o", FIELDS], None),
        (["-nP", "-o", FIELDS], FIELDS),
        (["-P", "-o", "ALL"], None),
        (["-o", wide := FIELDS.replace("JobName", "JobName%30").replace("TRES,", "TRES%60,") + "%120"], None),
        (["-n", "-o", wide], wide),
        (["--json"], None),
    ],
    ids=["parsable", "closing", "no-header", "all", "fixed", "fixed-no-header", "json"],
)
@pytest.mark.filterwarnings("ignore:.*fixed-width output cuts")
def test_every_form_agrees_with_the_export(exported, submitted, slurm, tmp_path, options, columns):
    printed = slurm.run("sacct", "-aD", "-j", ",".join(submitted.values()), *options, env={"TZ": "UTC"})
    (tmp_path / "form").write_text(printed.stdout)
    found, expected = (
        ours(log, submitted).sort_values(["job_id", "submit"], ignore_index=True)[COMPARED]
        for log in (jobs.read_log(tmp_path / "form", columns=columns), jobs.read_log(exported))
    )
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3)


def test_default_widths_are_known_for_output_with_no_header(submitted, slurm):
    from graphalloc_core.logs.sacct.fields import FIELDS as KNOWN
    from graphalloc_core.logs.sacct.fixed import Ruler

    names = [KNOWN[name.lower()] for name in slurm.run("sacct", "-e").stdout.split()]
    rule = slurm.run("sacct", "-o", ",".join(names)).stdout.splitlines()[1]
    widths = Ruler.of([(name, None) for name in names]).widths
    assert dict(zip(names, widths, strict=True)) == dict(zip(names, map(len, rule.split()), strict=True))


def test_allocations_only_is_noticed(submitted, slurm, tmp_path):
    (tmp_path / "log").write_text(
        slurm.run("sacct", "-aXP", "-S", YESTERDAY, "-o", f"{FIELDS},TotalCPU").stdout
    )
    with pytest.warns(DataWarning, match="sacct -X"):
        assert jobs.read_log(tmp_path / "log").cpu_used_s.isna().all()


def test_a_rerun_fetches_only_open_days_and_adds_new_jobs(exported, slurm):
    before = jobs.read_log(exported)
    slurm.wait(new := slurm.submit("--output=/dev/null", script="true"))
    slurm.wait_until(
        lambda: new in slurm.run("sacct", "-nX", "-o", "JobID").stdout.split(), "the job's start record"
    )
    settled = set(exported.glob("*[0-9].txt.gz"))
    assert settled.isdisjoint(export(exported))
    after = jobs.read_log(exported)
    assert set(after.job_id) - set(before.job_id) == {new}
    assert len(after) == len(before) + 1


def test_a_job_that_spans_midnight_keeps_its_early_steps(slurm_clients, tmp_path, monkeypatch):
    burn = f"{sys.executable} -S -c 'import time\nwhile time.process_time() < 1: pass'"
    slurm_clients.wait(
        job := slurm_clients.submit("--output=/dev/null", script=f"srun {burn}; sleep 6; srun {burn}")
    )
    printed = slurm_clients.run(
        "sacct", "-nP", "-o", "Start", "-j", f"{job}.1", env={"SLURM_TIME_FORMAT": "%s"}
    )
    # A time zone in which midnight fell between the two steps.
    midnight = int(printed.stdout.split()[-1]) - 3
    with monkeypatch.context() as patch:
        patch.setenv("TZ", time.strftime("TEST+%H:%M:%S", time.gmtime(midnight)))
        time.tzset()
        export(tmp_path, start=date.today() - timedelta(days=1))
    time.tzset()
    first_day, second_day = (
        jobs.read_log(path).set_index("job_id") for path in sorted(tmp_path.glob("sacct*"))
    )
    assert first_day.cpu_used_s[job] < 1.9 < second_day.cpu_used_s[job]
    assert jobs.read_log(tmp_path).set_index("job_id").cpu_used_s[job] == second_day.cpu_used_s[job]


def test_an_unknown_cluster_is_not_a_silent_success(slurm_clients, tmp_path):
    with pytest.warns(DataWarning, match="found no jobs"):
        export(tmp_path, start=YESTERDAY, clusters="absent")


def test_a_database_that_is_down_leaves_no_window(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm.client_env(tmp_path, "AccountingStoragePort=6820")["SLURM_CONF"])
    with pytest.raises(InputError, match="sacct .* failed"):
        export(tmp_path, start=YESTERDAY)
    assert not list(tmp_path.glob("*.gz"))


def test_the_join_with_a_live_directory(exported, submitted, slapd, tmp_path):
    (tmp_path / "survey.csv").write_text("Username;Q1;Q2;Q3\nDAEMON;a;Novice;None\ndaemon;b;Novice;None\n")
    plain = jobs.read_log(exported)
    users = jobs.read_users(
        "ldaps://localhost:3636/dc=test", names=plain.user, ca_file=slapd.folder / "cert.pem"
    )
    log = jobs.read_log(exported, users=users, survey=tmp_path / "survey.csv")
    pd.testing.assert_frame_equal(log[plain.columns], plain)
    by_user = log.drop_duplicates("user").set_index("user")
    assert by_user.department.dropna().to_dict() == {"root": "Génie civil", "daemon": "Physics"}
    assert by_user.q1.dropna().to_dict() == {"daemon": 2}
    assert jobs.fitness_report(log, real_names=True).matches[0].unmatched == ["nobody"]


def test_private_data_is_noticed_and_made_good_once_rights_are_granted(submitted, slurm):
    """The clients run as `daemon`; the test's own process stays root."""
    (folder := slurm.folder / "private").mkdir()
    shutil.chown(folder, "daemon")
    script = "import os, sys, graphalloc.cli.export, graphalloc.jobs.slurm.export, graphalloc.cli as cli"
    script += "; os.setgid(1); os.setuid(1); sys.exit(cli.main(sys.argv[1:]))"
    last_autumn = {"TZ": "America/Chicago"}

    def exported(out, *days, env=None):
        said = slurm.run(sys.executable, "-c", script, "export", "--out", folder / out, *days, env=env).stderr
        return said, sorted(path.name for path in (folder / out).glob("sacct*"))

    days = ("--start", date.today() - timedelta(days=3))
    said, names = exported("log", *days)
    assert "PrivateData hides other users' jobs from daemon" in said
    assert all(".own" in name for name in names)
    with pytest.warns(DataWarning, match="other users' jobs"):
        assert set(jobs.read_log(folder / "log").user) == {"daemon"}

    # MaxQueryTimeRange is a day, which binds all but operators, and this day had 25 hours.
    said, names = exported("autumn", "--start", "2024-11-03", "--end", "2024-11-03", env=last_autumn)
    assert len(names) == 1

    slurm.run("sacctmgr", "--immediate", "modify", "user", "daemon", "set", "AdminLevel=Operator")
    try:
        said, names = exported("log", *days)
    finally:
        slurm.run("sacctmgr", "--immediate", "modify", "user", "daemon", "set", "AdminLevel=None")
    assert not said and len(names) == 4 and not any(".own" in name for name in names)
    assert set(jobs.read_log(folder / "log").user) >= {"root", "daemon", "nobody"}
