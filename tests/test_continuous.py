"""Continuous controls through every command, on a task that is too large to discretise."""

import runpy

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import distrl
from distrl.alignment.action_map import ActionMap
from distrl.core.actions import ActionSet, Control
from distrl.core.affine import Affine
from distrl.policies.actors import ContinuousActor
from distrl.policies.network import Network
from distrl.store.entries import read_entry
from distrl.store.shelf import Shelf
from tests.conftest import ENVS, QUICK, answer, invoke
from tests.user_envs import Thrusters

SHORT = QUICK | {"learner_updates": 1200, "rounds": 2, "practices": 2, "discount": 0.9}
# The source's policy pushes the third mass the wrong way, and must learn not to.
REVERSED = {"gains": [1.0, 0.7, -1.0]}


@pytest.fixture(scope="module")
def thrusters(tmp_path_factory):
    library = distrl.Library(tmp_path_factory.mktemp("thrusters"), inline=True)
    library.add(
        f"{ENVS}:Thrusters",
        name="thrusters",
        settings=SHORT | {"source_steps": 16_000, "family_updates": 2000},
    )
    return library


@pytest.fixture(scope="module")
def run(thrusters, tmp_path_factory):
    options = {"budget": 600, "same_sensors": True, "settings": SHORT, "set": REVERSED}
    options["learner"] = "actor-critic"
    return thrusters.transfer("thrusters", out=tmp_path_factory.mktemp("run") / "run", **options)


def mean_return(policy, **physics):
    env, total = Thrusters(**physics), 0.0
    for seed in range(20):
        observation, done = env.reset(seed=seed)[0], False
        while not done:
            observation, reward, _, done, _ = env.step(policy(observation))
            total += reward
    return total / 20


def controller(observation):
    return np.clip(-2 * observation, -1, 2)


def test_add_learns_a_continuous_policy_and_stores_what_transfer_needs(thrusters):
    shown, source = (
        thrusters.show("thrusters"),
        read_entry(Shelf(thrusters.path), "thrusters").source,
    )
    assert (shown["policy_kind"], shown["solved"]) == ("continuous", True)
    assert shown["source_steps"] <= 16_000
    assert mean_return(source.policy.act) > 2 * mean_return(controller)
    predicted = source.family.machine.predict(source.probe)[:, :-1]
    assert np.abs(predicted - source.probe.changes).mean() < 0.1 * np.abs(predicted).mean()


def test_transfer_improves_on_the_source_from_its_corrected_dynamics(thrusters, run):
    source = read_entry(Shelf(thrusters.path), "thrusters").source
    best = mean_return(lambda seen: controller(seen * [1, 1, -1]), **REVERSED)
    unchanged = mean_return(source.policy.act, **REVERSED)
    assert unchanged < 5 * best
    assert (mean_return(distrl.load_policy(run), **REVERSED) - unchanged) / (best - unchanged) > 0.7
    assert (run.summary["policy_kind"], run.target_steps) == ("continuous", 600)
    held_out = pd.read_parquet(run.path / "held_out.parquet").query("sensor == 1")
    assert np.polyfit(held_out.predicted_change, held_out.real_change, 1)[0] == pytest.approx(
        1, abs=0.15
    )
    assert "× action_2" in (run.path / "report.html").read_text()


def test_the_sources_policy_takes_over_the_probe(thrusters, no_pages):
    run = thrusters.transfer(
        "thrusters", set={"gains": 1.1}, budget=2500, settings=QUICK | {"rounds": 1}
    )
    early = run.episodes[run.episodes.target_steps <= 500]
    assert early.groupby("purpose").steps.sum().to_dict() == {"probe": 200, "race": 300}
    assert early.contestant.iloc[-1].startswith("mapped policy from thrusters (unchanged")


def test_the_exported_policy_and_predict_act_as_the_loaded_one(thrusters, run, rng):
    thrusters.export(run, "policy.py")
    seen, policy = 3 * rng.normal(size=(50, 3)), distrl.load_policy(run)
    actions = policy.predict(seen)[0]
    np.testing.assert_allclose(runpy.run_path("policy.py")["predict"](seen)[0], actions, atol=1e-5)
    assert all(action in Thrusters.action_space for action in actions)
    assert len(np.unique(actions)) > 100


def test_a_run_becomes_a_source_that_can_start_an_actor_critic(thrusters, empty, no_pages):
    empty.transfer(f"{ENVS}:Thrusters", budget=200, no_transfer=True, add_as="mine", settings=QUICK)
    run = empty.transfer("mine", budget=200, same_sensors=True, settings=QUICK)
    tried = pd.read_parquet(run.path / "contestants.parquet").contestant
    assert tried.str.startswith("seeded learner from mine (actor-critic").any()


def test_a_brought_controller_keeps_its_return(empty):
    settings = QUICK | {"source_steps": 6000}
    entry = empty.add(f"{ENVS}:Thrusters", policy=controller, settings=settings).iloc[0]
    assert entry.policy_kind == "continuous"
    assert entry.return_lost < 0.05 * abs(entry.policy_return)


def test_a_log_gives_a_continuous_policy(empty, run, no_pages):
    empty.export(run, "steps.parquet")
    settings = SHORT | {"learner_updates": 4000}
    learned = empty.transfer("steps.parquet", no_transfer=True, settings=settings)
    assert learned.summary["policy_kind"] == "continuous"
    idle = mean_return(lambda seen: np.zeros(3), **REVERSED)
    assert mean_return(distrl.load_policy(learned), **REVERSED) > 0.85 * idle


def test_same_sensors_searches_for_no_map_and_skips_other_shapes(library, monkeypatch, no_pages):
    monkeypatch.setattr("distrl.ranking.fitting.align", None)
    options = ["--same-sensors", "--inline", "--settings", "quick.yaml", "--budget", 100]
    (run,) = answer("transfer", "MountainCar-v0", *options)["runs"]
    assert set(distrl.load_run(run["path"]).ranking.source) <= {"car", "mass"}
    assert "none has them" in invoke("transfer", "Acrobot-v1", *options).stderr
    assert "--same-sensors" in invoke("transfer", "pole", "--no-transfer", *options).stderr


def test_the_actor_critic_refuses_discrete_controls(empty):
    with pytest.raises(distrl.InputError, match="needs continuous controls"):
        empty.transfer("CartPole-v1", learner="actor-critic", no_transfer=True)


def test_a_hidden_order_and_scale_of_controls_is_found(thrusters, no_pages):
    def hidden():
        space = gym.spaces.Box(-10, 20, (3,))
        return gym.wrappers.TransformAction(
            Thrusters(), lambda action: action[[2, 0, 1]] / 10, space
        )

    run = thrusters.transfer(hidden, budget=600, settings=QUICK | {"rounds": 1})
    policy = distrl.load_policy(run)
    assert run.summary["chosen_kind"] != "plain"
    assert mean_return(lambda seen: policy(seen)[[2, 0, 1]] / 10) > 3 * mean_return(controller)


def test_a_continuous_actor_is_carried_to_discrete_actions():
    source, target = ActionSet((Control(-2, 2, False),)), ActionSet((Control(0, 2, True),))
    network = Network(Affine.linear(np.eye(1)), (np.eye(1),), (np.zeros(1),))
    actor = ContinuousActor(network, Affine.linear(2 * np.eye(1)), *source.bounds)
    actions = ActionMap.by_effect(
        source, target, np.array([[1.0], [0], [-1]]), source.discretised_features
    )
    assert actions.carry(actor).act(np.array([[-3], [0.1], [3]])).ravel().tolist() == [2, 1, 0]
