import numpy as np
import pandas as pd
import pytest

from graphalloc import jobs
from graphalloc.jobs import Advisor, backtest
from graphalloc.jobs.models import forest


def as_exported_at(log, moment):
    known = log[log["submit"] < moment].copy()
    known.loc[known["end"] >= moment, ["state", "end", "memory_mib"]] = ["RUNNING", pd.NaT, np.nan]
    return known


@pytest.fixture(scope="module")
def mixed_log(make_site, make_jobs):
    needs = np.random.default_rng(0).uniform(8000, 20_000, 50)
    parts = [make_site(1100, drift=lambda progress: 1 + 2 * progress), make_jobs(needs, every_hours=4.4)]
    log = pd.concat(parts).sort_values("submit", kind="stable", ignore_index=True)
    # A class of newcomers who run one script, so that the last one's advice rests on the others' jobs.
    log["account"], pupils = "lab", [*range(500, 800, 20), 1100]
    log.loc[pupils, "user"] = [f"pupil{row}" for row in pupils]
    log.loc[pupils, ["account", "state", "runtime_s", "memory_mib"]] = "class", "COMPLETED", 900.0, 700.0
    return log


@pytest.mark.parametrize(
    ("model", "hours"),
    [
        ("auto", 24),
        ("last-five", 0),
        ("last-five", 1),
        *((each, 0) for each in jobs.MODELS if each == "clustergcn"),
    ],
)
def test_the_backtest_is_what_an_updated_advisor_says(mixed_log, script, tmp_path, model, hours):
    log = mixed_log
    replayed = backtest(log, model, coverage=0.9, update_hours=hours)
    advisor = Advisor.fit(as_exported_at(log, log["submit"][700]), model=model, update_hours=hours or 1)
    actions = set()
    # These rows lie on both sides of a refit.
    for row in sorted({*range(920, len(log), 90), *log.index[920:][log["user"][920:] == "ada"][::4], 1100}):
        job = log.loc[row]
        advisor.update(as_exported_at(log, job["submit"].floor(f"{hours}h") if hours else job["submit"]))
        advisor.save(tmp_path / "model")
        advisor = Advisor.load(tmp_path / "model")
        path = script(f"-J sim -A {job['account']} -c 4 -t {job['time_limit_s'] / 60:.0f} --mem=16384")
        advice = Advisor.load(tmp_path / "model", user=job["user"]).advise(path, coverage=0.9)
        expected = replayed.loc[row]
        amounts = advice.time_s.advised, advice.memory_mib.advised
        assert amounts == (expected["advised_time_s"], expected["advised_memory_mib"])
        risks = advice.risks.failure, advice.risks.timeout, advice.risks.out_of_memory
        assert risks == tuple(round(expected[name], 4) for name in ("p_fail", "p_timeout", "p_oom"))
        actions.add("others" if advice.from_others else advice.time_s.action)
    assert {"lower", "raise", "others"} <= actions


def test_the_jobs_that_are_recalled_give_the_same_answer_as_all(make_jobs, script):
    needs = np.random.default_rng(0).uniform(1000, 16_000, 700)
    log = make_jobs(needs, every_hours=0.4)
    replayed = backtest(log, "last-five").iloc[-1]
    advisor = Advisor.fit(as_exported_at(log, log["submit"].iloc[-1]), model="last-five")
    advice = advisor.advise(script("-J sim -c 4 -t 240 --mem=16384"), user="ada")
    assert advice.time_s.advised == replayed["advised_time_s"]
    assert advice.risks.failure == round(replayed["p_fail"], 4)


def test_coverage_holds_when_jobs_turn_erratic(make_site):
    log = make_site(3000, drift=lambda progress: np.where(progress < 0.7, 0.4, 3))
    rows = jobs.replay_advice(log, coverages=[0.8, 0.95, 0.99], test_fraction=0.3)
    rates = jobs.advice_rates(rows).set_index(["resource", "policy"])
    loose, tight = rates.loc["all", "advisor 80%"], rates.loc["all", "advisor 95%"]
    assert tight["coverage"] >= 0.95 and tight["core_hour_coverage"] >= 0.9
    assert loose["coverage"] >= 0.8
    assert rates.loc[("memory", "advisor 95%"), "waste_cut"] > 0.6
    assert tight["coverage"] > rates.loc[("all", "recent-max+20%"), "coverage"]
    assert rates.loc[("all", "advisor 99%"), "coverage"] > tight["coverage"] >= loose["coverage"]


def test_following_the_advice_again_and_again_does_not_ratchet_it_down(make_jobs, script):
    rng, limit, killed = np.random.default_rng(1), 86_400.0, []
    advisor = Advisor.fit(make_jobs(3600 * np.exp(0.4 * rng.normal(size=30)), limit=limit), model="last-five")
    for week in range(1, 13):
        limit = advisor.advise(
            script(f"-J sim -c 4 -t {limit / 60:.0f} --mem=16G"), user="ada"
        ).time_s.advised
        jobs = make_jobs(3600 * np.exp(0.4 * rng.normal(size=25)), limit=limit, first_hour=168 * week)
        killed += list(jobs["state"] == "TIMEOUT")
        advisor.update(jobs)
    assert np.mean(killed) <= 0.05
    assert limit < 20_000


def test_coverage_counts_changed_jobs_and_a_kill_is_charged_its_reservation_and_a_rerun(make_jobs):
    # The last five: one that fits, one too long, one too large, and two of a user with no history.
    steady = make_jobs([3600] * 117 + [3600, 7200, 3600], memory=[1000] * 119 + [2000], cpus=2, every_hours=3)
    steady.loc[117:, ["submit", "start"]] = steady["submit"][117]
    log = pd.concat([steady, make_jobs([60] * 2, user="new", first_hour=400)], ignore_index=True)
    rates = jobs.advice_rates(jobs.replay_advice(log, test_fraction=5 / 122))
    time, _, together = rates[rates["policy"] == "advisor 95%"].itertuples()
    assert (together.jobs, together.changed, together.killed) == (5, 3, 2)
    assert (together.coverage, together.core_hour_coverage) == pytest.approx((1 / 3, 1 / 4))
    assert time.saved == 2 * (2.5 - 1.5 + 2.5) and time.core_hours_lost == 2 * 1.5


def test_the_stored_trees_predict_as_lightgbm_does():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 4)).astype(np.float32)
    labels = (rows.sum(axis=1) > 0).astype(float)
    rows[::3, 0] = np.nan
    trees = forest.fit(rows, labels, None, binary=True, seed=0, num_iterations=20)
    rows[::5, 1] = np.nan  # missing where training had none
    np.testing.assert_array_equal(forest.score(np.asarray(trees), rows), forest.score(trees, rows))


def test_the_promise_is_kept_on_a_real_trace(real_data):
    log = jobs.read_trace(real_data / "jobs/lanl-cm5").iloc[:60_000]
    rates = jobs.advice_rates(jobs.replay_advice(log, test_fraction=0.1)).set_index(["resource", "policy"])
    together = rates.loc["all", "advisor 95%"]
    assert together["changed"] > 500
    assert together["coverage"] >= 0.95 and together["core_hour_coverage"] >= 0.9
