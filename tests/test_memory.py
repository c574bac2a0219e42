import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distrl
from distrl.core.actions import ActionSet, Control
from distrl.core.episodes import episode_steps
from distrl.core.memory import Memory
from distrl.core.transitions import Transitions
from distrl.envs.checked import CheckedEnv
from distrl.transfer.ledger import Ledger
from distrl.transfer.memory_length import memory_need
from tests.conftest import ENVS, QUICK, answer, invoke
from tests.heaters import LINEAR, PI, PLANT, Heater, cost, episodes

pytestmark = pytest.mark.usefixtures("no_pages")


@given(st.integers(1, 5), st.lists(st.integers(1, 7), min_size=1, max_size=4))
def test_learners_see_the_stacked_observations_that_a_policy_will(length, sizes):
    rng, parts, expected = np.random.default_rng(0), [], []
    memory = Memory(2, ActionSet((Control(1, 3, False),)), length)
    for size in sizes:
        seen, actions = rng.normal(size=(size + 1, 2)), rng.normal(size=(size, 1))
        parts.append(episode_steps(seen, actions, [0] * size, "cut"))
        slots = [[*seen[0], 2, 0]] * length
        for observation, action in zip(seen, actions, strict=False):
            expected.append([*observation, *np.ravel(slots)])
            slots = [[*observation, *action, 1], *slots[:-1]]
    situated = memory.stack(Transitions.concatenate(parts))
    np.testing.assert_array_equal(situated.observations, expected)
    inside = np.flatnonzero(~situated.first_rows)
    np.testing.assert_array_equal(
        situated.next_observations[inside - 1], situated.observations[inside]
    )


@pytest.mark.parametrize(
    ("env", "delay"),
    [(Heater(), 0), (Heater(delay=1), 1), (Heater(delay=4), 4), (gym.make("Pendulum-v1"), 0)],
)
def test_the_length_that_is_picked_is_the_delay(env, delay, rng):
    ledger = Ledger(CheckedEnv(env, "plant"), 600, 0)
    ledger.follow(ledger.probe(600))
    need = memory_need(ledger.experience, rng)
    assert (need.length, need.plain) == (delay, delay > 0)


def test_a_delay_gets_a_memory_without_a_flag(empty):
    options = {"budget": 600, "no_transfer": True, "settings": LINEAR}
    blind, remembering = (empty.transfer(PLANT, memory=m, **options) for m in (0, None))
    assert blind.summary["memory"] == 0
    assert remembering.summary["memory"] >= 2
    costs = [cost(distrl.load_policy(run)) for run in (remembering, blind)]
    assert costs[0] < costs[1] < cost(PI())
    assert blind.summary["action_movement"] < 0.05
    with pytest.raises(distrl.InputError, match="remember earlier steps"):
        empty.transfer(PLANT, out=remembering.path, extend=200, add_as="plant", **options)
    assert distrl.load_run(remembering.path).target_steps == remembering.target_steps

    policy = distrl.load_policy(remembering)
    played, state = episodes(policy, count=2), None
    for step in range(40):
        actions, state = policy.predict([seen[step] for seen, _, _ in played], state)
        np.testing.assert_array_equal(actions, [taken[step] for _, taken, _ in played])
    restarted, _ = policy.predict([seen[0] for seen, _, _ in played], state, [True, False])
    assert restarted[0] == played[0][1][0]
    policy.predict([30, 50])
    with pytest.warns(match="no state"):
        policy.predict([30, 50])


def test_a_learner_that_is_not_distrls_own_gets_no_memory_unasked(empty):
    options = {"budget": 300, "no_transfer": True, "settings": QUICK}
    assert empty.transfer(PLANT, learner="lspi", **options).summary["memory"] == 0
    with pytest.raises(distrl.InputError, match="single observations"):
        empty.transfer("distrl/SingleMass-v0", learner="fvi", memory=2, **options)


def test_the_stored_policy_takes_the_actions_of_its_trials(empty):
    run = empty.transfer(PLANT, budget=400, memory=3, no_transfer=True, settings=QUICK)
    steps, policy = pd.read_parquet(run.path / "steps.parquet"), distrl.load_policy(run)
    tried = run.episodes.query("purpose == 'race' and contestant == @run.summary['chosen']")
    own = steps[steps.episode == tried.episode.iloc[0]]
    actions = [policy(seen)[0] for seen in own[["obs_0", "obs_1"]].to_numpy()]
    np.testing.assert_allclose(actions, own.action, atol=1e-4)


@pytest.mark.parametrize("task", ["CartPole-v1", f"{ENVS}:Thrusters", f"{ENVS}:Clocked"])
def test_memory_goes_with_sources_and_any_kind_of_task(library, task):
    options = ["--budget", 400, "--memory", 2, "--inline", "--settings", "quick.yaml"]
    (run,) = answer("transfer", task, *options, "--source", "mass")["runs"]
    assert run["memory"] == 2
    assert np.isfinite(answer("evaluate", run["path"], "--episodes", 1)["mean_return"])


@pytest.mark.parametrize("memory", ["long", "-1", "33", "1.5"])
def test_a_bad_memory_is_refused(memory):
    result = invoke("transfer", PLANT, "--no-transfer", "--memory", memory)
    assert result.exit_code == 2
    assert "from 0 to 32" in result.stderr
