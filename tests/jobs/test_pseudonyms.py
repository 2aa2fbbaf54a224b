import pandas as pd
import pytest

from graphalloc import InputError, jobs

FRAME = pd.DataFrame(
    {"user": ["ada", None, "ada"], "group": "ada", "name": "secret", "department": "Physics"}
)


@pytest.fixture
def key(tmp_path, monkeypatch):
    def use(name):
        monkeypatch.setenv("GRAPHALLOC_KEY_FILE", str(tmp_path / name))
        return tmp_path / name

    return use


def test_names_are_replaced_consistently_under_a_private_key(key):
    path = key("new/one")
    masked = jobs.pseudonymise(FRAME)
    assert path.stat().st_mode & 0o777 == 0o600
    assert masked.equals(jobs.pseudonymise(FRAME))
    assert masked.user[0] == masked.user[2] and pd.isna(masked.user[1])
    assert masked.user[0][-12:] != masked.group[0][-12:]
    assert "secret" not in masked.to_csv() and "ada" not in masked.values
    assert (masked.department[0], FRAME.user[0]) == ("Physics", "ada")
    key("other")
    assert jobs.pseudonymise(FRAME).user[0] != masked.user[0]


def test_the_fitness_report_does_not_travel_with_a_masked_table():
    frame = FRAME.copy()
    frame.attrs["graphalloc_fitness"] = "ada"
    assert jobs.pseudonymise(frame).attrs == {}


def test_a_key_among_the_reports_or_a_short_one_is_refused(key):
    key("results/key")
    with pytest.raises(InputError, match="shared with the reports"):
        jobs.pseudonymise(FRAME)
    key("short").write_text("1234")
    with pytest.raises(InputError, match="can be guessed"):
        jobs.pseudonymise(FRAME)


def test_a_fitness_report_holds_real_names_only_on_request(tmp_path):
    (tmp_path / "log").write_text("JobID|User|MaxRSS\n1|ada|1M\n2|bob|1M\n")
    log = jobs.read_log(tmp_path / "log", users=pd.DataFrame({"user": ["ada"], "role": ["Faculty"]}))
    (pseudonym,) = jobs.fitness_report(log).matches[0].unmatched
    assert pseudonym == jobs.pseudonymise(log).user[1] and pseudonym in str(jobs.fitness_report(log))
    assert jobs.fitness_report(log, real_names=True).matches[0].unmatched == ["bob"]
