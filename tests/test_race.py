"""Which sources a race keeps and credits, given what their contestants returned."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from distrl.cluster.inline import InlineWorkers
from distrl.core.episodes import Episode
from distrl.envs.checked import CheckedEnv
from distrl.loop.ledger import Ledger
from distrl.loop.race import Race
from distrl.loop.standings import Contestant, estimate, repeats_itself
from distrl.loop.transfer import _trials


def finished_race(kind, returned, close, monkeypatch):
    """A source's contestant beside a plain learner that returns -500. Random is near -1,200."""
    ledger = Ledger(CheckedEnv(gym.make("Pendulum-v1"), "pendulum"), 1000, 0)
    ledger.probe(1000)
    race = Race(ledger, InlineWorkers())
    race.kin = {"source"} if close else set()
    for own_kind, sources, value in (("plain", {}, -500), (kind, {"source": 1.0}, returned)):
        episodes = [Episode(0, "race", own_kind, 200, value, "truncated", 0)] * 3
        predicted = np.full((1, 200), value / 200)
        race.contestants.append(
            Contestant(own_kind, own_kind, None, sources, None, episodes, predicted)
        )
    monkeypatch.setattr(race, "_predict", lambda contestants: None)
    race.run(1000)
    return race


@pytest.mark.parametrize(
    ("kind", "returned", "close", "kept", "credited"),
    [
        ("seeded", -500, True, True, True),
        ("seeded", -500, False, False, False),
        ("seeded", -150, False, True, False),
        ("mapped", -150, False, True, True),
        ("mapped", -500, False, True, False),
        ("mapped", -800, False, False, False),
        ("mapped", -800, True, True, False),
        ("mapped", -1600, True, False, False),
    ],
)
def test_a_distant_source_needs_more_evidence_than_a_close_one(
    kind, returned, close, kept, credited, monkeypatch
):
    race = finished_race(kind, returned, close, monkeypatch)
    assert (bool(race.promising_sources()), bool(race.guides)) == (kept, credited)


def random_steps(env_id, **physics):
    ledger = Ledger(CheckedEnv(gym.make(env_id, **physics), env_id), 300, 0)
    ledger.probe(300)
    return ledger


@pytest.mark.parametrize(
    ("env_id", "physics", "repeats"),
    [
        ("FrozenLake-v1", {"is_slippery": False}, True),
        ("FrozenLake-v1", {"is_slippery": True}, False),
        ("CartPole-v1", {}, False),
    ],
)
def test_only_a_task_without_chance_repeats_itself(env_id, physics, repeats):
    assert repeats_itself(random_steps(env_id, **physics).history.steps) == repeats


@pytest.mark.parametrize(
    ("env_id", "winner"), [("CliffWalking-v1", "mapped"), ("CliffWalkingSlippery-v1", "plain")]
)
def test_one_episode_overrules_the_model_only_where_there_is_no_luck(env_id, winner, monkeypatch):
    race = Race(random_steps(env_id, max_episode_steps=200), InlineWorkers())
    for kind, returns, forecast in (("plain", [-200, -200], -200), ("mapped", [-150], -9000)):
        episodes = [Episode(0, "race", kind, 200, value, "truncated", 0) for value in returns]
        predicted = np.full((1, 200), forecast / 200)
        race.contestants.append(Contestant(kind, kind, None, {}, None, episodes, predicted))
    monkeypatch.setattr(race, "_predict", lambda contestants: None)
    race.run(300)
    assert race.leader().kind == winner


@pytest.mark.parametrize(("ample", "owed"), [(False, [3, 0, 2]), (True, [3, 0, 2, 1])])
def test_a_map_that_the_model_scorns_is_tried_if_the_budget_is_ample(ample, owed):
    maps = [
        Contestant(number, "mapped", None, {"source": 1.0}, predicted=np.full((1, 1), forecast))
        for number, forecast in enumerate([-5, -9, -7, -1])
    ]
    maps[2].uncharted = True
    trials = _trials([SimpleNamespace(name="source")], maps, ample)
    assert [contestant.name for contestant in trials] == owed


@pytest.mark.parametrize("lost_starts", [1, 4, 10])
@pytest.mark.parametrize("last_is_cut", [False, True])
def test_a_charge_for_leaving_the_model_does_not_outweigh_real_episodes(lost_starts, last_is_cut):
    def contestant(name, returns, lost_starts):
        predicted = np.full((10, 100), -1.0)
        predicted[10 - lost_starts :, 50] = -20_000
        episodes = [
            Episode(n, "race", name, 100, r, "terminated", 0) for n, r in enumerate(returns)
        ]
        return Contestant(name, "mapped", None, {}, None, episodes, predicted)

    lands = contestant("lands", [257, 171, 277, 268], lost_starts)
    crashes = contestant("crashes", [-22, -40], 0)
    if last_is_cut:
        lands.episodes.append(Episode(9, "race", "lands", 20, 10, "cut", 0))
    means = estimate([lands, crashes], random_return=-280).means
    assert means[0] > means[1]
    assert abs(means[0] - np.mean(lands.returns)) < 150
