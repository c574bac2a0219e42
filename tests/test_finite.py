import numpy as np
import pytest
from scipy.optimize import linprog

import distrl
from distrl.core.privileges import FiniteModel, estimate_table
from distrl.core.sampling import collect
from distrl.envs.parallel import open_envs
from distrl.envs.privileged import transition_table
from distrl.operations.resolve import resolve
from distrl.policies.exploration import uniform
from distrl.thesis.finite.bisimulation import TOLERANCE, bisimulation_classes, bisimulation_metric
from distrl.thesis.finite.tables import optimal_values
from distrl.thesis.finite.transfer import transfer_policy
from tests.conftest import QUICK, answer, invoke

DISCOUNT = 0.8


def random_model(rng, states):
    transitions = rng.dirichlet(np.full(states, 0.5), (states, 2))
    return FiniteModel(transitions, rng.random((states, 2)), True)


def iterated_values(model, policy=None):
    values = np.zeros(len(model.rewards))
    for _ in range(200):
        actions = model.rewards + DISCOUNT * model.transitions @ values
        values = actions.max(1) if policy is None else actions[np.arange(len(policy)), policy]
    return values


def kantorovich(costs, first, second):
    rows, columns = costs.shape
    sums = np.vstack([np.kron(np.eye(rows), np.ones(columns)), np.tile(np.eye(columns), rows)])
    return linprog(costs.ravel(), A_eq=sums, b_eq=np.append(first, second)).fun


def test_the_metric_is_zero_exactly_on_planted_bisimilar_states(rng):
    small, planted = random_model(rng, 3), np.array([0, 1, 1, 2, 0, 2, 2])
    split = rng.random((7, 2, 7))
    split /= (split @ np.eye(3)[planted])[..., planted]
    large = FiniteModel(
        small.transitions[planted][..., planted] * split, small.rewards[planted], True
    )
    same, classes = planted[:, None] == planted, bisimulation_classes(large)
    np.testing.assert_array_equal(classes[:, None] == classes, same)
    np.testing.assert_array_equal(bisimulation_metric(large, large, DISCOUNT) < TOLERANCE, same)


def test_the_metric_is_the_fixed_point_of_the_linear_program(rng):
    first, second = random_model(rng, 4), random_model(rng, 3)
    metric = bisimulation_metric(first, second, DISCOUNT)
    for s, t in np.ndindex(metric.shape):
        backups = [
            abs(first.rewards[s, a] - second.rewards[t, a])
            + DISCOUNT * kantorovich(metric, first.transitions[s, a], second.transitions[t, a])
            for a in range(2)
        ]
        assert max(backups) == pytest.approx(metric[s, t], abs=TOLERANCE * (1 - DISCOUNT))


@pytest.mark.parametrize("seed", range(12))
def test_the_metric_bounds_values_and_phillips_bounds_the_loss(seed):
    rng = np.random.default_rng(seed)
    source, other, share = random_model(rng, 5), random_model(rng, 5), 0.5 ** (seed % 6)
    target = FiniteModel(
        share * other.transitions + (1 - share) * source.transitions,
        share * other.rewards + (1 - share) * source.rewards,
        True,
    )
    ours, theirs = iterated_values(target), iterated_values(source)
    np.testing.assert_allclose(optimal_values(target, DISCOUNT), ours)
    gaps = np.abs(ours[:, None] - theirs)
    assert (gaps <= bisimulation_metric(target, source, DISCOUNT) + TOLERANCE).all()
    best = (source.rewards + DISCOUNT * source.transitions @ theirs).argmax(1)
    for policy in (best, rng.integers(2, size=5)):
        found = transfer_policy(source, policy, target, DISCOUNT)
        loss = (ours - iterated_values(target, found.policy)).max()
        assert found.loss == pytest.approx(loss, abs=1e-8)
        assert loss <= found.bound


def test_a_table_estimated_from_steps_nears_the_tasks_own(rng):
    (recipe,) = resolve("FrozenLake-v1")
    with open_envs(recipe.build, 8, rng) as envs, recipe.build() as env:
        steps, exact = collect(envs, uniform(envs.action_set, rng), 3000), transition_table(env)
    estimated, often = estimate_table(steps, envs.action_set), [0, 1, 4]
    np.testing.assert_allclose(estimated.transitions[often], exact.transitions[often], atol=0.06)


def test_frozen_lake_4x4_to_8x8_shows_the_bound_beside_the_true_loss(no_pages):
    quick = ["--inline", "--settings", "quick.yaml"]
    answer("add", "FrozenLake-v1", *quick)
    target = ["FrozenLake-v1", "--set", "map_name=8x8", "--measure", "bisimulation", *quick]
    (run,) = answer("transfer", *target, "--budget", 200)["runs"]
    assert run["read_table"]
    assert 0 < run["loss_bound"]["true_loss"] <= run["loss_bound"]["bound"]
    shown = invoke("rank", *target).stdout
    assert "bound on loss" in shown
    assert f"{run['loss_bound']['true_loss']:.4g}" in shown


def test_a_discrete_task_finds_its_own_copy_first_and_close(empty):
    tasks = [
        distrl.Task("FrozenLake-v1", {"is_slippery": True}, "slippery"),
        distrl.Task("FrozenLake-v1", {"is_slippery": False}, "firm"),
        distrl.Task("CliffWalking-v1", {"max_episode_steps": 50}, "cliff"),
    ]
    empty.add(*tasks, settings=QUICK | {"source_steps": 16_000})
    for task in tasks:
        table = empty.rank(distrl.Task(task.env, task.kwargs))
        assert (table.source[0], table.close[0], table.close[2]) == (task.name, True, False)
        assert table.score[0] < table.score[1] - 0.5
    # Only the goal pays, and the rewards of the other steps give no scale.
    assert 0 <= empty.rank(tasks[1], source="firm").predicted_high[0] <= 1.5
