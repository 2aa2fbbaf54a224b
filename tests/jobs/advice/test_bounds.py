"""The bounds that the policy holds any forecaster to."""

import numpy as np
import pandas as pd

from graphalloc.jobs import Advisor
from graphalloc.jobs.advice import calibration
from graphalloc.jobs.advice.policy import TOLERANCES

HOUR = 3600
REQUEST = "-c 4 -t 240 --mem=16G"


def test_no_cut_below_what_a_running_job_has_had(make_jobs, script):
    def advice(hours_so_far):
        log = make_jobs([600] * 31)
        running = log.index[-1]
        log.loc[running, ["submit", "start"]] = log["end"].iloc[-2] - pd.Timedelta(hours=hours_so_far)
        log.loc[running, ["state", "end", "runtime_s"]] = "RUNNING", pd.NaT, np.nan
        return Advisor.fit(log).advise(script(f"-J sim {REQUEST}"), user="ada").time_s

    assert 2 * HOUR < advice(2).advised < 2.5 * HOUR
    assert advice(3.9).action == "keep"
    assert "still running after 03:54:00" in advice(3.9).reason
    assert advice(40).advised < HOUR  # ten times its limit: the end was never recorded


def test_a_name_that_is_only_a_number_is_no_new_program(make_jobs, script):
    log = make_jobs([600] * 8, name=[str(number) for number in range(8)])
    advisor = Advisor.fit(log)
    numbered = advisor.advise(script(f"-J 8 {REQUEST}"), user="ada").memory_mib
    assert numbered.action == "lower"
    assert "under any name" in numbered.reason
    assert advisor.advise(script(f"-J other {REQUEST}"), user="ada").thin_history


def test_runs_named_by_uuid_are_told_apart_by_their_comment(make_jobs, script):
    def rule(comment, memory, first_hour):
        names = [f"{run:08x}-3a52-4c1e-9d55-7f2a9be01c44" for run in range(12)]
        return make_jobs([600] * 12, memory=memory, name=names, first_hour=first_hour).assign(comment=comment)

    advisor = Advisor.fit(pd.concat([rule("rule_sort", 20_000, 0), rule("rule_stats", 500, 1)]))
    sort, stats = (
        advisor.advise(script(f"-J 0b7c1f6e-aa52-4c1e-9d55-7f2a9be01c44 --comment={c} {REQUEST}"), user="ada")
        for c in ("rule_sort", "rule_stats")
    )
    assert (sort.memory_mib.action, stats.memory_mib.action) == ("raise", "lower")


def test_a_long_tail_keeps_more_room_than_steady_runs(make_jobs, script):
    def advised(needs):
        advisor = Advisor.fit(make_jobs(needs, limit=240.0 * HOUR))
        return advisor.advise(script("-J sim -c 4 -t 10-0 --mem=16G"), user="ada").time_s.advised

    # Both have a longest run of an hour.
    assert advised([HOUR] * 40) < 1.4 * HOUR
    assert advised([60, 200, HOUR, 600] * 10) > 2 * HOUR


def test_one_miss_on_a_huge_job_does_not_stop_advice():
    record = np.zeros(2000, calibration.VERDICT)
    record["time"], record["core_s"] = len(TOLERANCES), 1.0
    record["time"][1500], record["core_s"][1500] = 0, 1000.0  # a third of all work, missed at any setting
    assert TOLERANCES[calibration.dial(calibration.needed_risks(record, "time"), 0.95)] > 0.05
