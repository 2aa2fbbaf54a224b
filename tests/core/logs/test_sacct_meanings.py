"""The right value for each way that sacct spells one."""

import pandas as pd
import pytest
from pytest import approx

from graphalloc_core.errors import InputError

NAN = float("nan")


def same(value):
    return approx(value, nan_ok=True)


@pytest.mark.parametrize(
    ("text", "mib"),
    [("2048K", 2), ("3M", 3), ("2G", 2048), ("1.50T", 1.5 * 2**20), ("1P", 2**30), ("1048576", 1)]
    + [("", NAN), ("0", NAN)],
)
def test_units_are_powers_of_1024_and_a_bare_size_is_bytes(job, text, mib):
    assert job({"MaxRSS": text}).max_rss_mib == same(mib)


@pytest.mark.parametrize(
    ("text", "mib"),
    [
        ("512Mc", 2048),  # On four CPUs.
        ("1Gn", 2048),  # On two nodes.
        ("1.50Gc", 6144),
        ("600M", 600),  # From 21.08, the whole job.
        ("2147486648Mn", 12000),  # 2**31 flags 3000 MiB for each CPU.
        *((odd, NAN) for odd in ("0", "0n", "0?", "16?", "18446744073709551616.00M", "18014398509481984G")),
    ],
)
def test_requested_memory(job, text, mib):
    assert job(ReqMem=text, ReqCPUS=4, NNodes=2).req_mem_mib == same(mib)


def test_the_suffix_is_decided_for_each_value(read):
    log = read("JobID|ReqMem|NCPUS|NNodes\n1|1Gc|4|2\n2|1Gn|4|2\n3|1G|4|2\n")
    assert log.req_mem_mib.tolist() == [4096, 2048, 1024]


def test_memory_per_cpu_with_no_cpu_count_is_reported(read, finding):
    log = read("JobID|ReqMem\n1|1Gc\n")
    assert log.req_mem_mib.isna().all()
    assert finding(log, "per CPU or node").lines == [2]


def test_the_request_from_tres(job):
    found = job(ReqMem="0?", ReqTRES="billing=9,cpu=4,gres/gpu:a100=2,gres/gpumem=9G,mem=62.50G,node=2")
    assert (found.req_cpus, found.req_nodes, found.req_mem_mib, found.req_gpus) == (4, 2, 64000, 2)


def test_max_rss_is_the_largest_of_the_job_row_and_its_steps(job):
    assert job({"MaxRSS": "5M"}, {"MaxRSS": ""}, {"MaxRSS": "3M"}).max_rss_mib == 5
    assert job({"MaxRSS": "5M"}, MaxRSS="9M").max_rss_mib == 9


def test_the_memory_of_a_step_is_its_total(job):
    wide = {"MaxRSS": "45M", "NTasks": 4, "TRESUsageInTot": "cpu=00:00:01,mem=170M,vmem=900M"}
    found = job(wide, {"MaxRSS": "80M", "NTasks": 1, "TRESUsageInTot": "mem=80M"})
    assert (found.memory_mib, found.max_rss_mib) == (170, 80)
    assert job(wide | {"TRESUsageInTot": "energy=0,vmem=900M"}).memory_mib == 180


def test_the_other_sampled_columns(job):
    step = {"AveRSS": "2M", "AveVMSize": "3M", "MaxVMSize": "4M", "AvePages": "2K"}
    found = job(step, {"AveRSS": "1M", "AvePages": "0"})
    assert (found.ave_rss_mib, found.ave_vm_mib, found.max_vm_mib, found.ave_pages) == (2, 3, 4, 2048)


def test_raw_limits_are_minutes_and_other_raw_times_seconds(job):
    found = job(TimelimitRaw=90, ElapsedRaw=90, CPUTimeRAW=360)
    assert (found.time_limit_s, found.runtime_s, found.cpu_reserved_s) == (5400, 90, 360)


@pytest.mark.parametrize("field", ["Timelimit", "TimelimitRaw"])
@pytest.mark.parametrize("word", ["UNLIMITED", "Partition_Limit", "PARTITION_LIMIT", "INVALID"])
def test_words_for_no_limit_are_missing_and_no_fault(read, field, word):
    log = read(f"JobID|{field}\n1|{word}\n")
    assert log.time_limit_s.isna().all()
    assert "cannot be read" not in log.attrs["graphalloc_fitness"]


def test_cpu_time_is_reserved_and_total_cpu_is_not_summed_again(job):
    found = job({"TotalCPU": "00:10.5"}, {"TotalCPU": "00:20"}, TotalCPU="00:30.5", Elapsed="01:00", NCPUS=4)
    assert (found.cpu_used_s, found.cpu_reserved_s) == (30.5, 240)


def test_cpu_time_of_a_large_job_may_be_centuries(job):
    assert job(CPUTime="90000-00:00:00").cpu_reserved_s == 90000 * 86400


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("25:34.179", 1534.179), ("01:09:48", 4188), ("2-01:24:56", 177896), ("213503982334601-07:00:11", NAN)],
)
def test_durations_even_past_the_limit(job, text, seconds):
    assert job(Elapsed=text, Timelimit="00:01:00").runtime_s == same(seconds)


@pytest.mark.parametrize(
    "text",
    ["2024-03-01T12:00:00", "2024-03-01T14:00:00+0200", "2024-03-01T07:00:00-05:00", "1709294400"]
    + ["2024/3/1 12:00", "2024-03-01 12:00:00 UTC", "Fri Mar  1 12:00:00 2024", "1 March 2024 12:00"],
)
def test_times(job, text):
    assert job(Submit=text).submit == pd.Timestamp("2024-03-01 12:00")


@pytest.mark.parametrize("word", ["Unknown", "None", "", "0"])
def test_words_for_no_time(job, word):
    assert job(End=word).end is pd.NaT


@pytest.mark.parametrize("text", ["05:13:38", "Ystday 20:14", "Mon 08:00", "6 Jun 12:00"])
def test_relative_times_are_refused(job, text):
    with pytest.raises(InputError, match="line 2: Submit .* relative time.*SLURM_TIME_FORMAT"):
        job(Submit=text)


def test_a_timezone_converts_local_times_and_leaves_epochs(read):
    log = read("JobID|Submit\n1|2024-07-01T07:00:00\n1|1719835200\n", timezone="America/Chicago")
    assert log.submit.tolist() == [pd.Timestamp("2024-07-01 12:00")]


def test_mixed_local_and_utc_times_are_reported(read, finding):
    assert finding(read("JobID|Submit\n1|2024-07-01T07:00:00\n1|1719835200\n"), "mixed").kind == "warning"


def test_day_first_dates_need_their_format(read):
    text = "JobID|Submit\n" + "".join(f"{n}|01/02/2024 10:00\n" for n in range(1, 7))
    with pytest.raises(InputError, match="line 2.*time_format"):
        read(text)
    assert read(text, time_format="%d/%m/%Y %H:%M").submit[0] == pd.Timestamp("2024-02-01 10:00")


@pytest.mark.parametrize(
    ("text", "state"),
    [("TIMEOUT", "TIMEOUT"), ("CANCELLED by 123", "CANCELLED"), ("CANCELLED+", "CANCELLED")]
    + [("OUT_OF_ME+", "OUT_OF_MEMORY"), ("CANCELLED by 1+", "CANCELLED"), ("CANCELLED b+", "CANCELLED")],
)
def test_the_state_is_the_outcome_whatever_the_exit_code(job, text, state):
    assert job(State=text, ExitCode="0:0").state == state


def test_an_unknown_state_is_kept_and_reported(read, finding):
    log = read("JobID|State\n1|MELTED by 4321\n2|COMPLETED\n")
    assert log.state.tolist() == ["MELTED", "COMPLETED"]
    assert finding(log, "unknown states").reason.endswith("MELTED")


def test_three_signs_of_running_out_of_memory(job):
    killed = {"State": "FAILED", "ExitCode": "0:9", "ReqMem": "50M"}
    assert job(State="OUT_OF_MEMORY").out_of_memory
    assert job({"State": "OUT_OF_MEMORY"}, {"State": "COMPLETED"}, State="COMPLETED").out_of_memory
    assert job({"MaxRSS": "206M"}, **killed).out_of_memory
    assert not job({"MaxRSS": "3M"}, **killed).out_of_memory
    assert not job({"MaxRSS": "206M"}, **killed | {"ExitCode": "1:0"}).out_of_memory


@pytest.mark.parametrize(
    "sign", [{"AllocTRES": ""}, {"NodeList": "None assigned"}, {"Start": "None", "NodeList": ""}, {}]
)
def test_a_job_that_never_ran_has_no_start_or_usage(job, sign):
    moment = "2024-03-01T12:00:00"
    found = job(
        **{"State": "CANCELLED", "Start": moment, "End": moment, "Elapsed": "00:00:00", "NCPUS": 2} | sign
    )
    assert found[["start", "runtime_s", "cpu_reserved_s", "alloc_cpus"]].isna().all()
    assert found.end == pd.Timestamp(moment)


def test_a_job_that_ran_for_no_time_did_run(job):
    moment = "2024-03-01T12:00:00"
    assert job(State="CANCELLED", Start=moment, End=moment, AllocTRES="cpu=1").runtime_s == 0


def test_a_running_job_has_no_end_and_no_cpu_time_yet(job):
    found = job(
        {"TotalCPU": "00:00:00"}, State="RUNNING", Start="1709294400", Elapsed="10:00", TotalCPU="00:00:00"
    )
    assert found[["end", "cpu_used_s"]].isna().all()


def test_ids_stay_text_and_every_kind_of_step_is_folded(read, finding):
    ids = ["5_1", "5_1.batch", "5_1.extern", "5_1.interactive", "5_1.0", "51", "16+0", "16+0.0", "16+1"]
    ids += ["13_[1-100%5]", "14_[1,3,5...]"]
    log = read(
        "JobID|MaxRSS\n"
        + "".join(f"{one}|{f'{n}M' * ('.' in one[-12:] and '[' not in one)}\n" for n, one in enumerate(ids))
    )
    rss = log.set_index("job_id").max_rss_mib
    assert sorted(rss.index) == sorted(["5_1", "51", "16+0", "16+1", "13_[1-100%5]", "14_[1,3,5...]"])
    assert rss.dropna().to_dict() == {"5_1": 4, "16+0": 7}
    assert finding(log, "several array tasks").count == 2


def test_a_requeue_is_two_attempts_each_with_its_own_steps(read):
    log = read(
        "JobID|State|Submit|MaxRSS\n24|REQUEUED|1700000000|\n24.batch|CANCELLED|1700000001|9M\n"
        "24|COMPLETED|1700000900|\n24.batch|COMPLETED|1700000901|2M\n"
    )
    assert log[["state", "max_rss_mib"]].values.tolist() == [["REQUEUED", 9], ["COMPLETED", 2]]


def test_an_id_may_recur_on_another_cluster_or_with_no_times(read):
    assert len(read("JobID|Cluster|Submit\n1|a|1700000000\n1|b|1700000000\n1|a|1700000000\n")) == 2
    assert len(read("JobID|State\n1|REQUEUED\n1|COMPLETED\n")) == 2


def test_a_waiting_array_gives_way_to_the_task_that_took_its_raw_id(read):
    log = read(
        "JobID|JobIDRaw|State|Submit|End\n13_2|13|COMPLETED|1700000000|1700000500\n"
        "13_[1-2]|13|PENDING|1700000000|Unknown\n13_1|14|FAILED|1700000000|1700000400\n"
    )
    assert log[["job_id", "state"]].values.tolist() == [["13_2", "COMPLETED"], ["13_1", "FAILED"]]


def test_a_thousands_mark_is_not_a_decimal_point(job):
    assert pd.isna(job(TimelimitRaw="2.880").time_limit_s)


def test_an_unreadable_value_is_missing_and_its_line_is_given(read, finding):
    log = read("JobID|Elapsed\n1|00:01:00\n2|soon\n3|-00:05\n")
    assert log.runtime_s.tolist() == same([60, NAN, NAN])
    assert finding(log, "Elapsed cannot be read").lines == [3, 4]


def test_durations_of_eight_characters_in_every_form_share_a_column(read):
    seconds = {"01:02:03": 3723, "1:02.125": 62.125, "1-2:3:04": 93784, "5:06": 306, "99:59:59": 359999}
    seconds |= {"INFINITE": -1, "01:02;03": -1, "01:0/:03": -1}
    log = read("JobID|Elapsed\n" + "".join(f"{n}|{text}\n" for n, text in enumerate(seconds, 1)))
    assert log.runtime_s.fillna(-1).tolist() == list(seconds.values())
