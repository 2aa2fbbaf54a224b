import numpy as np
import pandas as pd
import pytest

from graphalloc.jobs.history.cases import Casebook
from graphalloc.jobs.history.encoding import encode
from graphalloc.jobs.history.history import History
from graphalloc.jobs.history.windows import DEPTH, Index
from graphalloc.jobs.site.generated import generated_log


def features_of(log):
    cases = Casebook(History(encode(log))).cases(np.arange(len(log)))
    return pd.DataFrame(cases.features, columns=cases.names)


@pytest.fixture(scope="module")
def log():
    return generated_log(jobs=1500, seed=1)


@pytest.fixture(scope="module")
def tiny():
    """Times are seconds. When job 4 is submitted, 0 has ended, 1 is just ending, 2 runs and 3 waits."""
    return pd.DataFrame(
        [
            ("1", "ada", "lab", "fit_01", 0, 0, 99, "COMPLETED"),
            ("2", "ada", "lab", "fit_02", 10, 20, 200, "FAILED"),
            ("3", "ada", "lab", "fit_03", 20, 150, 900, "FAILED"),
            ("4", "ada", "lab", "fit_04", 30, 500, 600, "FAILED"),
            ("5_7", "ada", "lab", "fit_05", 200, 210, 220, "FAILED"),
            ("6", "ada", "lab", "plot", 200, 200, 200, "FAILED"),
            ("7", "bob", "lab", "plot", 200, 200, 201, "FAILED"),
        ],
        columns=["job_id", "user", "group", "name", "submit", "start", "end", "state"],
    )


def test_only_outcomes_from_strictly_before_are_used(tiny):
    job = features_of(tiny).iloc[4]
    assert job["user_fail_mean"] == 0 and job["user_count"] == pytest.approx(np.log1p(1))
    assert job["user_runtime_last"] == pytest.approx(np.log1p(99))
    # Its clock stands at the last event before it, which is the start of job 2 at 150.
    assert job["user_age"] == pytest.approx(np.log1p(51))


def test_jobs_in_flight_are_counted(tiny):
    job = np.expm1(features_of(tiny).iloc[4])
    counts = job[["user_running", "user_queued", "user_unfinished", "user_longest_survival", "user_gap"]]
    assert list(counts) == pytest.approx([2, 1, 3, 130, 120], rel=1e-5)
    assert job["in_array"] > 0


def test_like_names_and_groups_stand_in_for_missing_history(tiny):
    table = features_of(tiny)
    assert np.isnan(table.loc[5, "name_runtime_mean"])
    assert table.loc[4, "name_runtime_mean"] == pytest.approx(np.log1p(99))
    assert np.isnan(table.loc[6, "user_runtime_mean"])
    assert table.loc[6, "team_runtime_mean"] == pytest.approx(np.log1p(99))


def test_a_job_whose_clock_ran_backwards_does_not_see_itself(tiny):
    alone = features_of(tiny.iloc[:1].assign(start=-50, end=-10)).iloc[0]
    assert np.isnan(alone["user_fail_last"]) and alone["user_count"] == 0


def test_features_agree_with_a_plain_loop(log):
    table = features_of(log)
    for row in range(100, len(log), 47):
        job = log.iloc[row]
        ended = log[(log["user"] == job["user"]) & (log["end"] < job["submit"])].sort_values(
            "end", kind="stable"
        )
        runtimes = np.log1p(ended["runtime_s"].where(ended["state"] == "COMPLETED"))
        recent = runtimes.tail(64).dropna().tail(24)
        expected = [recent.tail(5).mean(), recent.mean(), recent.max(), runtimes.tail(256).mean()]
        found = table.loc[row, [f"user_runtime_{name}" for name in ("mean5", "mean", "max", "long")]]
        assert list(found) == pytest.approx(expected, abs=1e-3, nan_ok=True)


def test_features_are_those_of_an_export_made_at_that_moment(log):
    whole = features_of(log)
    for row in (400, 900, 1499):
        then, now = log.iloc[: row + 1].copy(), log["submit"].iloc[row]
        unfinished = ~(then["end"] < now)
        then.loc[unfinished, ["runtime_s", "memory_mib", "max_rss_mib", "cpu_used_s", "cpu_reserved_s"]] = (
            np.nan
        )
        then.loc[unfinished, ["end", "state"]] = pd.NaT, "RUNNING"
        then.loc[then["start"] >= now, "start"] = pd.NaT
        np.testing.assert_array_equal(features_of(then).iloc[row], whole.iloc[row])


def test_features_are_the_same_in_a_small_batch_whose_loops_are_not_compiled(log):
    few = Casebook(History(encode(log))).cases(np.arange(0, len(log), 40))
    np.testing.assert_array_equal(few.features, features_of(log).iloc[::40])


def test_windows_match_a_plain_loop():
    rng = np.random.default_rng(0)
    keys, times = rng.integers(3, size=400), rng.integers(60, size=400).astype(float)
    times[::7] = np.nan
    wanted, moments = rng.integers(-1, 5, size=40), rng.integers(70, size=40).astype(float)
    for key, now, found in zip(
        wanted, moments, Index(keys, times).find(wanted, moments).latest(), strict=True
    ):
        rows = [row for row in range(400) if keys[row] == key and times[row] <= now]
        latest = sorted(rows, key=lambda row: (times[row], row), reverse=True)
        assert found.tolist() == (latest + [-1] * DEPTH)[:DEPTH]
