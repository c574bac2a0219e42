"""Environments that would give a wrong result without any error."""

import gymnasium as gym
import numpy as np
import pytest

import distrl
from distrl.envs.examination import examine
from distrl.envs.parallel import Copies
from distrl.operations.resolve import resolve
from tests.conftest import QUICK
from tests.user_envs import Carriage, Clocked, Shared, normalised

pytestmark = pytest.mark.usefixtures("no_pages")


class GloballyNoisy(Carriage):
    def sense(self):
        return self.state + np.random.normal(0, 0.05, 2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("task", "shared", "clocks"),
    [
        (Shared, True, ()),
        (Carriage, False, ()),
        (GloballyNoisy, False, ()),
        ("FrozenLake-v1", False, ()),
        ("CliffWalking-v1", False, ()),
        ("MountainCar-v0", False, ()),
        (Clocked, False, (2,)),
        (lambda: Clocked(0), False, (2,)),
        (lambda: Clocked(0, restarts=True), False, ()),
    ],
)
def test_the_examination_finds_sharing_and_clocks_and_nothing_else(task, shared, clocks, seed):
    with Copies(resolve(task)[0].build) as copies:
        found = examine(copies, np.random.default_rng(seed))
    assert (found.shared, found.clocks.sensors) == (shared, clocks)


def test_a_shared_simulator_is_solved_on_one_copy(empty, caplog):
    settings = {"live_source_steps": 1500, "dbn_updates": 50, "rounds": 2}
    entry = empty.show(empty.add(Shared, settings=settings)["name"][0])
    assert "all drive one simulator" in caplog.text
    assert 1000 < entry["source_steps"] < entry["source_steps"] + entry["evaluation_steps"] <= 1500
    assert entry["mean_return"] > -35


@pytest.mark.parametrize(("now", "restarts"), [(1.8e9, False), (0, False), (0, True)])
def test_a_clock_is_named_and_ignored(empty, now, restarts):
    run = empty.transfer(Clocked(now, restarts), budget=400, no_transfer=True, settings=QUICK)
    assert any("stamp" in warning for warning in run.summary["warnings"]) != restarts
    states = np.random.default_rng(0).normal(size=(50, 3))
    today, tomorrow = (
        distrl.load_policy(run).predict(np.add(states, [0, 0, t]))[0] for t in (0, 9e4)
    )
    assert np.array_equal(today, tomorrow) != restarts


def test_a_sources_clock_is_named_and_ignored(empty):
    empty.add(Clocked, settings=QUICK)
    assert "stamp" in empty.show("Clocked")["notes"][0]
    options = {"budget": 300, "same_sensors": True, "settings": QUICK}
    run = empty.transfer(Clocked(1.9e9), **options)
    assert np.isfinite(run.episodes["return"]).all()


class Scaled(gym.ObservationWrapper):
    def __init__(self, moves):
        super().__init__(Carriage())
        self.obs_mean, self.n, self.moves = np.zeros(2), 0, moves

    def observation(self, observation):
        if self.moves:
            self.n += 1
            self.obs_mean += (observation - self.obs_mean) / self.n
        return observation - self.obs_mean


def test_statistics_that_still_move_are_refused_and_frozen_ones_are_not(empty):
    options = {"budget": 100, "no_transfer": True, "settings": QUICK}
    for env, named in [
        (normalised(), "NormalizeObservation"),
        (lambda: gym.wrappers.NormalizeReward(Carriage()), "NormalizeReward"),
        (Scaled(moves=True), "failed at reset: The wrapper Scaled"),
    ]:
        with pytest.raises(distrl.InputError, match=named):
            empty.transfer(env, **options)
    assert empty.transfer(Scaled(moves=False), **options).target_steps == 100
