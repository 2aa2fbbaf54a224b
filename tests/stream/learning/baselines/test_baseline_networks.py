"""The three networks: what they sample is what they differentiate, and they learn."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from graphalloc import InputError
from graphalloc.stream.learning.baselines.device_choice import DeviceChoice
from graphalloc.stream.learning.baselines.hierarchical import GROUPS
from graphalloc.stream.learning.baselines.sequences import Batch, OperatorSequence, depth_first_positions
from graphalloc.stream.learning.baselines.training import (
    ARCHITECTURES,
    BaselineSettings,
    build_policy,
    place_greedily,
    train_baseline,
)
from graphalloc.stream.workloads import instances
from graphalloc_core.coarsening.generator import generate_graph
from graphalloc_core.simulator.cluster import Cluster
from graphalloc_core.simulator.problem import Problem


def generated_problems(*arguments):
    return [Problem.of(*case) for case in instances(*arguments)]


def problem_of(operators, devices, seed=0):
    graph = generate_graph((operators, operators), total_mips=1250 * devices, total_mbps=4000, seed=seed)
    return Problem.of(graph, Cluster(devices))


def opinionated(architecture, **options):
    """A fresh network's output layer is zero, which would hide most mistakes."""
    policy = build_policy(BaselineSettings(architecture=architecture, steps=0, hidden=8, **options))
    generator = torch.Generator().manual_seed(1)
    for parameter in policy.parameters():
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=generator)
    return policy


def batch_of(*problems):
    return Batch([OperatorSequence.of(problem) for problem in problems])


def test_order_is_topological():
    problem = problem_of(80, 4)
    position = OperatorSequence.of(problem).position
    assert sorted(position) == list(range(80))
    assert (position[problem.senders] < position[problem.receivers]).all()


def test_order_follows_the_heavier_branch_to_its_end_first():
    # 0 forks to the light branch 1 -> 2 and the heavy branch 3 -> 4.
    senders, receivers = np.int32([0, 1, 0, 3]), np.int32([1, 2, 3, 4])
    position = depth_first_positions(5, senders, receivers, np.array([1.0, 1.0, 9.0, 1.0]))
    assert np.argsort(position).tolist() == [0, 3, 4, 1, 2]


def test_order_accepts_a_cycle():
    position = depth_first_positions(3, np.int32([0, 1, 2]), np.int32([1, 2, 0]), np.ones(3))
    assert position.tolist() == [0, 1, 2]


def test_running_loads_end_as_the_simulators():
    problem = problem_of(40, 3)
    batch, choices = batch_of(problem), np.full((1, 40), -1)
    choice = DeviceChoice(batch.items, choices, np.random.default_rng(0))
    choice.place(0, torch.zeros(1, 40, 14))
    loads = problem.loads(batch.placements(choices[None])[0][0])
    share = max(problem.cpu.sum() / 3, problem.cpu.max())
    np.testing.assert_allclose(choice.loads[0] * share, [loads.cpu, loads.sent, loads.received])


@pytest.mark.parametrize("architecture", ["graph-enc-dec", "gdp"])
def test_samples_come_as_often_as_their_likelihood_says(architecture):
    policy, batch, rng = opinionated(architecture), batch_of(problem_of(4, 2)), np.random.default_rng(0)
    every = np.array(list(itertools.product(range(2), repeat=4)))
    with torch.no_grad():
        exact = policy(batch, every[None].copy(), rng).log_probability[0].exp().numpy()
        drawn = policy(batch, policy.blank_actions(batch, 10_000), rng).devices[0]
    assert exact.sum() == pytest.approx(1, abs=1e-5)
    assert exact.max() > 2 / 16
    np.testing.assert_allclose(np.bincount(drawn @ [8, 4, 2, 1], minlength=16) / 10_000, exact, atol=0.015)


def test_hierarchical_keeps_each_group_on_one_device():
    policy, batch = opinionated("hierarchical"), batch_of(problem_of(90, 5))
    rollout = policy(batch, policy.blank_actions(batch, 3), np.random.default_rng(0))
    for devices, actions in zip(rollout.devices[0], rollout.actions[0], strict=True):
        groups = actions[GROUPS:]
        assert 1 < len(set(groups)) <= GROUPS
        assert len(set(zip(groups, devices, strict=True))) == len(set(groups))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_padding_and_other_graphs_do_not_change_a_likelihood(architecture):
    policy, small, big = opinionated(architecture), problem_of(37, 3), problem_of(70, 6)
    alone = policy(batch_of(small), policy.blank_actions(batch_of(small), 2), np.random.default_rng(0))
    actions = policy.blank_actions(batch_of(big, small), 2)
    actions[1, :, : alone.actions.shape[2]] = alone.actions[0]
    together = policy(batch_of(big, small), actions, np.random.default_rng(1))
    torch.testing.assert_close(together.log_probability[1], alone.log_probability[0], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_without_running_loads_device_speeds_go_unseen(architecture):
    even = problem_of(60, 4)
    uneven = replace(even, cpu_capacity=np.array([3.7, 0.1, 0.1, 0.1]))
    blind, sighted = (opinionated(architecture, running_loads=sees) for sees in (False, True))
    assert np.array_equal(*place_greedily(blind, [even, uneven]))
    assert not np.array_equal(*place_greedily(sighted, [even, uneven]))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_training_improves_unseen_graphs(architecture):
    train, validation = (generated_problems("small", split, 40) for split in ("train", "validation"))
    settings = BaselineSettings(
        architecture=architecture, steps=25, hidden=16, learning_rate=0.01, validations=2
    )
    trained = train_baseline(train, validation, settings)
    placements = place_greedily(build_policy(settings, trained.weights), validation)
    achieved = np.mean([one.score(found) for one, found in zip(validation, placements, strict=True)])
    assert achieved == pytest.approx(trained.curve["validation"].max())
    assert achieved > trained.curve["validation"][0] + 0.2


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    problems = generated_problems("small", "train", 8)
    settings = BaselineSettings(
        architecture="hierarchical",
        steps=6,
        hidden=8,
        validations=3,
        memory=True,
        alternate=True,
        group_loads=True,
    )
    whole = train_baseline(problems, problems, settings)

    def die(record):
        if record["step"] == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_baseline(problems, problems, settings, checkpoint_dir=tmp_path, on_step=die)
    records = []
    resumed = train_baseline(problems, problems, settings, checkpoint_dir=tmp_path, on_step=records.append)
    assert [record["step"] for record in records] == [5, 6]
    assert resumed.curve.drop(columns="cpu_seconds").equals(whole.curve.drop(columns="cpu_seconds"))
    assert all(np.array_equal(resumed.weights[name], array) for name, array in whole.weights.items())


def test_alternating_leaves_the_grouper_alone_in_the_placers_turn():
    problems = generated_problems("small", "train", 8)
    settings = BaselineSettings(architecture="hierarchical", steps=4, hidden=8, alternate=True, validations=1)
    trained, before = train_baseline(problems, problems, settings), build_policy(settings).state_dict()
    moved = {
        name for name, array in trained.weights.items() if not np.array_equal(array, before[name].numpy())
    }
    assert moved
    assert not any(name.startswith("grouper.") for name in moved)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"architecture": "lstm"}, "unknown"),
        ({"samples": 1}, "samples is 1"),
        ({"alternate": True}, "no groups"),
    ],
)
def test_senseless_settings_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        BaselineSettings(**{"architecture": "gdp", "steps": 1} | options)
