"""Tasks with Dict observations, sparse rewards and `is_success`, as panda-gym's are."""

import json
import runpy
from types import SimpleNamespace

import numpy as np
import pytest

import distrl
from distrl.core.episodes import Episode
from distrl.envs.checked import CheckedEnv
from distrl.envs.parallel import Copies
from distrl.sources.course import Course
from distrl.sources.evaluator import Evaluator
from distrl.sources.fleet import Fleet
from distrl.transfer.standings import Candidate, within_reach_of_the_best
from tests.conftest import QUICK, ROOT, answer, command, invoke
from tests.reaching import Reach

REACH = f"{ROOT / 'tests' / 'reaching.py'}:Reach"


def share_reached(policy, env, episodes=50):
    """Played with Gymnasium alone."""
    reached = 0
    for seed in range(episodes):
        (observation, _), terminated, truncated = env.reset(seed=seed), False, False
        while not (terminated or truncated):
            observation, _, terminated, truncated, _ = env.step(policy(observation))
        reached += terminated
    return reached / episodes


@pytest.fixture(scope="module")
def reaching(tmp_path_factory):
    library = distrl.Library(tmp_path_factory.mktemp("reaching"), inline=True)
    library.add(REACH, settings=QUICK | {"source_steps": 16_000, "family_updates": 500})
    return library


def towards_goals_on_the_right(seen):
    return (10 * (seen[:, 2:4] - seen[:, :2])).clip(-1, 1) * np.sign(seen[:, 2:3])


@pytest.mark.parametrize("kwargs", [{}, {"dense": True}, {"ends": False}], ids=str)
def test_a_simulators_success_rate_is_what_the_task_tells(kwargs):
    with Copies(lambda: CheckedEnv(Reach(**kwargs), "reach")) as copies:
        outcomes = Evaluator(Fleet(copies), 0).play(towards_goals_on_the_right, 200, "test")
    assert outcomes.success_rate == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(("ending", "known"), [(None, True), ("failure", False), ("goal", True)])
def test_a_simulator_that_tells_nothing_has_a_success_rate_if_ending_is_its_goal(
    ending, known, rng
):
    with Copies(lambda: CheckedEnv(Reach(tells=False), "reach", ending=ending)) as copies:
        fleet = Fleet(copies)
        fleet.price_failures(fleet.collect(towards_goals_on_the_right, 50, rng), 0.99)
        outcomes = Evaluator(fleet, 0).play(towards_goals_on_the_right, 200, "test")
    assert outcomes.success_rate == (pytest.approx(0.5, abs=0.1) if known else None)


@pytest.mark.parametrize(("tells", "rounds"), [(True, 5), (False, 8)])
def test_solving_needs_no_patience_once_the_task_reports_success(tells, rounds, rng):
    class Skilled:
        policy = SimpleNamespace(act=lambda seen: (10 * (seen[:, 2:4] - seen[:, :2])).clip(-1, 1))

        def round_steps(self, action_set):
            return 80

        def round(self, fleet, history, count, trend, rng):
            return fleet.collect(self.policy.act, count // fleet.count, rng), self

        def snapshot(self, action_set):
            return self

    with Copies(lambda: CheckedEnv(Reach(tells=tells), "reach")) as copies:
        course = Course(Skilled(), (fleet := Fleet(copies)).collect(Skilled.policy.act, 1, rng))
        assert len(list(course.go_on(fleet, Evaluator(fleet, 0), -18, 2000, 640, 0))) == rounds


def test_an_entry_has_its_success_rate_and_the_names_of_its_keys(reaching):
    shown = reaching.show("Reach")
    assert shown["solved"] and shown["success_rate"] == reaching.list().success_rate[0] > 0.9
    assert shown["sensor_names"][1:3] == ["observation_1", "desired_goal_0"]
    table = invoke("list", "--library", reaching.path).stdout
    assert "success" in table and f"{shown['success_rate']:.0%}" in table


@pytest.mark.parametrize("kwargs", [{}, {"dense": True}, {"speed": 0.012}], ids=str)
def test_a_ranking_forecasts_the_success_rate(reaching, no_pages, kwargs):
    table = reaching.rank(REACH, set=kwargs, same_sensors=True, out="ranking")
    reaching.export("Reach", "policy.py")
    real = share_reached(runpy.run_path("policy.py")["policy"], Reach(**kwargs))
    assert table.success_rate[0] == pytest.approx(real, abs=0.25)
    assert table.predicted_high[0] <= 0


def test_a_ranking_has_no_success_rate_without_a_goal(reaching, no_pages):
    (row,) = answer("rank", "Pendulum-v1", "--probe", 200, "--library", reaching.path, "--inline")
    assert row["success_rate"] is None and row["predicted_return"] < 0


def test_a_run_reaches_goals_and_says_how_often(reaching, no_pages):
    given = dict(set={"speed": 0.06}, budget=200, settings=QUICK, compare=True)
    run = reaching.transfer(REACH, out="distrl-runs/slow", **given)
    summary = run.summary
    assert summary["failures"] == 0 < summary["endings"]["goal"]
    assert share_reached(distrl.load_policy(run.path), Reach(speed=0.06)) > 0.8
    assert answer("runs")[0]["success_rate"] == summary["success_rate"] > 0.8
    assert f"{summary['success_rate']:.0%}" in invoke("runs").stdout
    assert 0 <= summary["comparison"]["no_transfer_success_rate"] <= summary["success_rate"]


def test_one_start_beside_the_goal_does_not_make_every_other_episode_hopeless():
    def candidate(steps):
        episode = Episode(0, "race", "", steps, 1.0 - steps, "terminated", steps, False, True)
        return Candidate("", "plain", None, {}, episodes=[episode], forecast=-np.ones((3, 4)))

    field, floor = within_reach_of_the_best([candidate(1), candidate(4)], -15, 20)
    assert floor < -4 and field[1].returns == [-3]


def test_what_c_has_buffered_stays_out_of_the_json(reaching, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    given = "--set", "chatty=true", "--probe", 50, "--same-sensors", "--library", reaching.path
    result = command("rank", REACH, *given, "--inline", "--json")
    assert json.loads(result.stdout)[0]["source"] == "Reach"
    assert "argv[0]=" in result.stderr
