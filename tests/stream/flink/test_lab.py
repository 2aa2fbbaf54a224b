"""The parts of benchmarks/flink_lab that need no Java."""

import json
from pathlib import Path

import pytest
from flink_lab import baselines, command
from flink_lab.cases import CASES
from flink_lab.workloads import workload_text

from graphalloc.stream import flink


def test_the_autoscaler_goes_by_the_busiest_task_and_ds2_by_the_mean(profile):
    job, window = baselines.read(profile(("read", "", [100], 3), ("count", "HASH", [20, 40, 20, 20], 10)))
    # At three times the rate, 4 x 0.4 x 3 / 0.7 is 6.9 tasks, raised to a divisor of 128; 3 / 0.7 is 4.3.
    assert baselines.autoscaler(job, window, 3, 0.7) == {"read": 2, "count": 8}
    assert baselines.ds2(job, window, 3, 0.7) == {"read": 2, "count": 5}


@pytest.mark.parametrize("operators", [10, 30])
def test_every_operator_of_a_workload_leads_to_its_sink(operators):
    rows = [line.split() for line in workload_text(operators, 0).splitlines()]
    assert len(rows) == operators
    assert {sender for row in rows for sender in row[5:]} == {row[0] for row in rows[:-1]}
    assert len({row[2] for row in rows}) > 4  # The work is unequal.


def test_without_java_the_validation_says_what_to_install(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(command.signal, "signal", lambda *_: None)
    assert command.main(["--out", str(tmp_path / "m.json")]) == 2
    assert "Install a JDK 17" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::graphalloc.DataWarning")
def test_the_published_measurements_are_of_the_plans_that_users_get():
    records = Path(__file__).parents[3] / "notebooks" / "stream" / "flink_records"
    cases = json.loads((records / "plans.json").read_text())["cases"]
    assert len(cases) >= 12
    for recorded in cases:
        case, name = CASES[recorded["case"]], recorded["case"].lower().replace(" ", "-")
        profile = records / "profiles" / f"{name}-{recorded['flink']}.json.gz"
        plan = flink.plan(profile, case.target, case.slots, 1, bandwidth_mbps=case.link_mbps or 10_000)
        run = recorded["runs"]["plan"]
        assert plan.vertices().set_index("name")["parallelism"].to_dict() == run["parallelism"], name
        assert (plan.task_managers, plan.max_rate) == (
            run["task_managers"],
            pytest.approx(recorded["max_rate"]),
        )
