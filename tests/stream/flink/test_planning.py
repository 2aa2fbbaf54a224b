import json
import math

import numpy as np
import pytest
import yaml

from graphalloc import DataWarning, InputError
from graphalloc.cli import main
from graphalloc.stream import flink

pytestmark = pytest.mark.filterwarnings("ignore::graphalloc.DataWarning")
READ = ("read", "", [100], 0.1)
OVERRIDES = "pipeline.jobvertex-parallelism-overrides"


def test_threads_set_the_parallelism_and_slots_the_task_managers(profile):
    job = profile(READ, ("call", "REBALANCE", [100], 6), ("count", "HASH", [50, 50], 4), cpu=[0.01])
    plan = flink.plan(job, 1000)
    # 6 busy threads over 0.7 are 9 tasks. 4 over 0.7 are 6, and the next divisor of 128 is 8.
    assert plan.parallelism == {"read": 1, "call": 9, "count": 8}
    assert (plan.task_managers, plan.slots, plan.feasible) == (3, 4, True)
    assert plan.max_rate == pytest.approx(1500)
    assert (plan.limit.kind, plan.limit.vertex) == ("thread", "call")
    assert plan.to_dict()["before"]["max_rate"] == pytest.approx(100 / 0.6)
    assert flink.plan(job, 1000, utilisation=1).parallelism["call"] == 6


def test_shared_cores_need_more_task_managers_than_threads_do(profile):
    job = profile(READ, *((name, "REBALANCE", [100], 1) for name in "abcd"))
    plan = flink.plan(job, 500, slots=4, cores=1)
    # Each step is half a thread, but together they are 2.05 cores, which at 0.7 is three task managers.
    assert plan.task_managers == 3
    assert plan.task_managers == math.ceil(max(plan.parallelism.values()) / plan.slots)
    assert plan.max_rate >= 500 / 0.7


def test_a_non_parallel_vertex_puts_the_target_out_of_reach(faults):
    plan = flink.plan(faults / "flink-orders.json", 150_000, 4, 4)
    assert not plan.feasible
    assert plan.max_rate == pytest.approx(70_000) == plan.highest_rate
    assert (plan.reason.kind, plan.parallelism[plan.reason.vertex]) == ("non-parallel vertex", 1)
    assert "out of reach" in plan.explain()
    assert "Rank[13]" in plan.reason.text


def test_a_target_within_reach_but_not_within_the_utilisation_says_so(faults):
    plan = flink.plan(faults / "flink-orders.json", 60_000, 4, 4)
    assert plan.feasible
    assert "70% utilisation cannot be kept" in " ".join(plan.explain().split())
    assert sorted(plan.vertices()["busy"])[-2] <= 0.7


def test_a_hot_key_caps_the_rate_and_buys_no_useless_slots(profile):
    plan = flink.plan(profile(READ, ("count", "HASH", [15, 55, 15, 15], 10), cpu=[0.01]), 1000)
    # The key is 40% of the records, and a task with one key group has a 128th of the rest too.
    assert plan.highest_rate == pytest.approx(100 / (0.4 + 0.6 / 128))
    assert (plan.feasible, plan.reason.kind, plan.parallelism["count"]) == (False, "hot key", 16)


def test_noise_in_few_records_is_no_hot_key(profile):
    job = profile(("read", "", [0.5], 1), ("count", "HASH", [0.1, 0.2, 0.1, 0.1], 1000), cpu=[0.01])
    assert flink.plan(job, 10).feasible


@pytest.mark.parametrize(
    ("source", "changes", "kind", "highest"),
    [
        ([50, 50], {"maxParallelism": 3}, "max parallelism", 300),
        ([40, 60], {"splits": 5}, "splits", 500),
        ([50, 50, 0], {}, "splits", 200),
        ([100], {"maxParallelism": 1}, "non-parallel vertex", 1000 / 9),
    ],
)
def test_what_holds_a_source_back(profile, source, changes, kind, highest):
    cost = 9 if len(source) == 1 else 10
    job = profile(("read", "", source, cost), ("end", "REBALANCE", [100], 0), cpu=[0.01], read=changes)
    plan = flink.plan(job, 1000)
    assert (plan.reason.kind, plan.max_rate) == (kind, pytest.approx(highest))


def test_a_narrow_source_is_widened_for_its_link(profile):
    # At the target the source sends 800 Mbit/s. On two task managers half of that crosses the link.
    job = profile(READ, ("call", "REBALANCE", [50, 50], 0.9), cpu=[0.01], size=100_000)
    plan = flink.plan(job, 1000, slots=1, cores=8, bandwidth_mbps=400)
    assert (plan.parallelism, plan.task_managers, plan.limit.kind) == ({"read": 2, "call": 2}, 2, "network")
    assert plan.max_rate == pytest.approx(2000)


def test_the_network_puts_a_funnel_out_of_reach(profile):
    steps = (("read", "", [50, 50], 0.7), ("end", "GLOBAL", [100], 0))
    plan = flink.plan(profile(*steps, cpu=[0.01], size=100_000), 5000, slots=1, cores=8, bandwidth_mbps=1000)
    # The last link carries 1,250 a second. Of two readers' records half cross it, and of three two thirds.
    assert (plan.feasible, plan.max_rate, plan.task_managers) == (False, pytest.approx(2500), 2)
    assert plan.reason.kind == "network"


def test_forward_edges_keep_equal_ends_unless_one_cannot_rise(profile):
    steps = (READ, ("call", "FORWARD", [100], 5))
    assert flink.plan(profile(*steps, cpu=[0.01]), 400).parallelism == {"read": 3, "call": 3}
    with pytest.warns(DataWarning, match="forward edge into 'call' gets unequal ends"):
        plan = flink.plan(profile(*steps, cpu=[0.01], read={"maxParallelism": 1}), 400)
    assert plan.parallelism == {"read": 1, "call": 3}
    in_sql = profile(*steps, cpu=[0.01], read={"maxParallelism": 1, "name": "Rank[3]"})
    assert "forward edge holds" in flink.plan(in_sql, 400).reason.text


def test_the_jobs_own_slot_sharing_groups_take_slots_of_their_own(profile):
    steps = (("read", "", [100], 4), ("call", "REBALANCE", [100], 4))
    plan = flink.plan(profile(*steps, cpu=[0.01], call={"slotSharingGroupId": "other"}), 500)
    assert (plan.parallelism, plan.task_managers) == ({"read": 3, "call": 3}, 2)


def test_balancing_parts_non_parallel_vertices_and_groups_do_where_it_cannot(profile):
    steps = (READ, ("a", "GLOBAL", [100], 1), ("b", "GLOBAL", [100], 1))
    plan = flink.plan(profile(*steps, job={"flink-version": "2.3.0"}), 600, slots=2, cores=1)
    assert (plan.task_managers, plan.settings["taskmanager.load-balance.mode"]) == (2, "TASKS")
    assert plan.with_groups is None
    assert "No slot sharing groups" in plan.explain()
    stuck = flink.plan(profile(*steps, job={"flink-version": "1.20.5"}), 600, slots=2, cores=1)
    assert (stuck.feasible, stuck.reason.kind) == (False, "cpu")
    assert (stuck.with_groups.feasible, stuck.with_groups.task_managers) == (True, 2)


def test_a_job_that_fits_is_left_as_it_is(profile):
    plan = flink.plan(profile(READ, ("call", "REBALANCE", [25] * 4, 1), cpu=[0.1]), 120)
    assert (plan.changes, plan.parallelism["call"]) == (False, 4)
    assert plan.explain().startswith("Nothing would change")


def random_job(rng, profile):
    steps = [("read", "", rng.dirichlet([5, 5]) * 100, 0.3)]
    for name in "abcd":
        strategy = str(rng.choice(["HASH", "HASH", "REBALANCE", "RESCALE", "FORWARD", "GLOBAL", "BROADCAST"]))
        tasks = {"FORWARD": len(steps[-1][2]), "GLOBAL": 1}.get(strategy, rng.integers(1, 5))
        rates = rng.dirichlet([8 if strategy == "HASH" else 1000] * tasks) * sum(steps[-1][2])
        steps.append((name, strategy, rates * (tasks if strategy == "BROADCAST" else 1), rng.uniform(0, 0.8)))
    return profile(*steps, size=10_000, job={"flink-version": "2.3.0"})


@pytest.mark.parametrize("seed", range(25))
def test_the_simulator_agrees_task_by_task_and_the_plan_keeps_its_promises(profile, seed):
    rng = np.random.default_rng(seed)
    slots, cores = rng.integers(1, 5, 2).tolist()
    plan = flink.plan(random_job(rng, profile), rng.uniform(200, 4000), slots, cores, bandwidth_mbps=200)
    simulated, after = plan.simulate(), plan.after
    growth = plan.rate / plan.to_dict()["profiled_rate"]
    for name in ("cpu", "sent", "received", "thread"):
        assert getattr(simulated.loads, name) == pytest.approx(getattr(after.loads, name) * growth)
    tasks_on = np.zeros((len(plan.parallelism), plan.task_managers))
    np.add.at(tasks_on, (after.tasks.vertex_of, after.placement), 1)
    assert tasks_on.max() <= plan.slots <= slots
    assert plan.feasible or plan.highest_rate / 1.1 - 1e-6 <= plan.max_rate <= plan.highest_rate + 1e-6
    assert plan.curve[plan.task_managers] >= plan.max_rate - 1e-6


def test_the_command_writes_what_flink_reads(faults, tmp_path, capsys):
    command = [
        "flink",
        "plan",
        str(faults / "flink-orders.json"),
        "--rate",
        "45000",
        "--slots",
        "4",
        "--cores",
        "2",
    ]
    assert main([*command, "--json", "--out", str(tmp_path), "--plot", str(tmp_path / "plan.svg")]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert answer["feasible"]
    assert answer["max_rate"] >= 45_000 / 0.7
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    pairs = (pair.split(":") for pair in config[OVERRIDES].split(","))
    assert {id_: int(tasks) for id_, tasks in pairs} == answer["parallelism"]
    deployment = yaml.safe_load((tmp_path / "flinkdeployment.yaml").read_text())["spec"]
    assert deployment == {"flinkConfiguration": config, "taskManager": {"resource": {"cpu": 2}}}
    assert f"SET '{OVERRIDES}' = '{config[OVERRIDES]}';" in (tmp_path / "settings.sql").read_text()
    assert json.loads((tmp_path / "rescale.json").read_text()) == answer["rescale_request"]
    assert "<svg" in (tmp_path / "plan.svg").read_text()


@pytest.mark.parametrize(("version", "is_warned"), [("1.20.5", False), ("2.3.0", True), ("", True)])
def test_the_report_and_the_files_say_where_flink_ignores_the_overrides(
    profile, tmp_path, version, is_warned
):
    job = profile(READ, ("call", "REBALANCE", [100], 6), cpu=[0.01], job={"flink-version": version})
    plan = flink.plan(job, 400)
    plan.write(tmp_path)
    files = [
        (tmp_path / name).read_text() for name in ("config.yaml", "settings.sql", "flinkdeployment.yaml")
    ]
    assert ["FLINK-38770" in text for text in (plan.explain(), *files)] == [is_warned] * 4


def test_writing_replaces_an_earlier_plan_but_not_the_users_own_config(faults, tmp_path):
    plan = flink.plan(faults / "flink-orders.json", 1000, 4, 4)
    plan.write(tmp_path)
    plan.write(tmp_path)
    (tmp_path / "config.yaml").write_text("rest.port: 8081\n")
    with pytest.raises(InputError, match="config.yaml exists"):
        plan.write(tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "rest.port: 8081\n"


def test_a_parallelism_in_a_costs_file_is_kept_and_written(profile, save, tmp_path):
    job, costs = profile(READ, ("count", "HASH", [100], 1)), save("id,parallelism\ncount,3\n", "costs.csv")
    assert flink.plan(job, 100, 4, 4, costs=costs).parallelism["count"] == 3
    place = ["place", str(job), "--costs", str(costs), "--devices", "3", "--flink", str(tmp_path / "out")]
    assert main([*place, "--method", "metis"]) == 0
    assert "read:1,count:3" in (tmp_path / "out" / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 4, 4), "rate is 0"),
        ((math.nan, 4, 4), "rate is nan"),
        ((100, 2.5, 4), "slots is 2.5"),
        ((100, 4, -1), "cores is -1"),
        ((100, 4, 4, 70), "utilisation is 70"),
        ((100,), "does not describe its task managers"),
    ],
)
def test_bad_arguments(faults, arguments, message):
    with pytest.raises(InputError, match=message):
        flink.plan(faults / "flink-orders.json", *arguments)


def test_jobs_that_cannot_be_planned(faults, profile, save, details):
    with pytest.raises(InputError, match="execution plan lacks the vertex ids"):
        flink.plan(faults / "flink-info-one-line.txt", 100, 4, 4)
    with pytest.raises(InputError, match="no busy time is known"):
        flink.plan(save(details(10)["plan"]), 100, 4, 4)
    with pytest.raises(InputError, match="one chain"):
        flink.plan(profile(READ), 100, 4, 4)
    with pytest.raises(InputError, match="not an id that Flink gives"):
        flink.plan(profile(READ, ("a'; DROP", "HASH", [100], 1)), 100, 4, 4).to_dict()


def test_skew_may_use_half_of_the_headroom_where_that_halves_the_task_managers(profile):
    job = profile(READ, ("count", "HASH", [20, 40, 20, 20], 8), cpu=[0.01])
    # The key has 20% of the records. At 330 a second, 8 tasks leave its own 79% busy, and 16 tasks 66%.
    plan = flink.plan(job, 330)
    assert (plan.parallelism["count"], plan.task_managers, plan.strict_task_managers) == (8, 2, 4)
    assert "above the 70% utilisation: the load is 79%" in " ".join(plan.explain().split())
    assert flink.plan(job, 330, strict=True).max_rate >= 330 / 0.7
    assert flink.plan(job, 360).parallelism["count"] > 8  # 86% is too much.


@pytest.mark.parametrize(
    ("cost", "cpu", "task_managers"),
    [(1, [0.26], 1), (1, [0.29], 2), (2.5, [], 2), (10, [0.01], 2)],
    ids=["CPU at 78%", "CPU at 87%", "no CPU time", "even threads at 75%"],
)
def test_only_loads_that_a_profile_overstates_may_pass_the_utilisation(profile, cost, cpu, task_managers):
    job = profile(READ, ("call", "REBALANCE", [50, 50], cost), cpu=cpu)
    assert flink.plan(job, 300, slots=4, cores=1).task_managers == task_managers


def test_an_asynchronous_vertex_is_in_doubt_until_its_cost_is_given(profile, save):
    job = profile(READ, ("call", "REBALANCE", [100], 0.1), cpu=[0.01], call={"name": "async wait operator"})
    assert "waits asynchronously" in flink.plan(job, 380).warnings[0]
    corrected = flink.plan(job, 380, costs=save("id,busy_us_per_record\ncall,5000\n", "costs.csv"))
    assert (corrected.parallelism["call"], corrected.warnings) == (3, ())
