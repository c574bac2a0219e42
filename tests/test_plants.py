"""What distrl may assume of a plant, and what a failure may never earn."""

import gymnasium as gym
import numpy as np
import pytest

import distrl
from tests.carriages import Carriage, controller
from tests.conftest import QUICK, ROOT, answer

pytestmark = pytest.mark.usefixtures("no_pages")
TRIPS = f"{ROOT}/tests/carriages.py:Carriage"


@pytest.mark.parametrize(("offset", "where"), [(-1, []), (-10, ["--inline"])])
def test_the_winner_does_not_trip_to_escape_the_cost(offset, where):
    arguments = "--set", f"offset={offset}", "--no-transfer", "--budget", 1000, "--out", "run"
    (run,) = answer("transfer", TRIPS, *arguments, *where)["runs"]
    result = answer("evaluate", "run")
    assert run["failures"] > 0
    assert result["failures"] == 0
    # Doing nothing costs 150 beside the offset.
    assert result["mean_return"] - 100 * offset > -70


def test_a_source_does_not_trip_to_escape_the_cost(empty):
    (row,) = empty.add(TRIPS, settings={"source_steps": 60_000}).to_dict("records")
    result = empty.evaluate("Carriage")
    assert (row["solved"], result["failures"]) == (True, 0)
    assert -200 < row["mean_return"] < -100


@pytest.mark.parametrize("bounds", [(0, np.inf), (-np.inf, np.inf), (-3e38, 3e38)])
@pytest.mark.parametrize("command", ["add", "transfer"])
def test_an_unbounded_action_is_refused_before_any_step(empty, bounds, command):
    plant = Carriage()
    plant.action_space = gym.spaces.Box(*bounds, (1,))
    with pytest.raises(distrl.InputError, match="lacks a bound"):
        getattr(empty, command)(plant, **{"no_transfer": True} if command == "transfer" else {})
    assert not hasattr(plant, "state")


class Named(Carriage):
    sensor_names = ("position", "speed")


class Turned(gym.Env):
    sensor_names = ("speed", "position")
    observation_space, action_space = Carriage.observation_space, Carriage.action_space

    def reset(self, *, seed=None, options=None):
        self.inner = Carriage()
        return self.inner.reset(seed=seed)[0][::-1], {}

    def step(self, action):
        observation, *rest = self.inner.step(action)
        return observation[::-1], *rest


def test_sensors_in_another_order_are_never_taken_by_position(empty):
    empty.add(Named, policy=controller, settings=QUICK)
    own, turned = (empty.evaluate("Named", task=task, episodes=1) for task in (Named, Turned))
    assert turned["returns"] == own["returns"]
    with pytest.raises(distrl.InputError, match="pairs sensors by their places"):
        empty.transfer(Turned, same_sensors=True)


def test_the_gain_and_the_verdict_agree_where_rivals_are_abandoned(empty):
    def timid(observation):
        return np.clip([-0.3 * observation[0] - 1.5 * observation[1]], -10, 10)

    run = empty.transfer(Carriage, no_transfer=True, baseline=timid, budget=900, settings=QUICK)
    gain, rival = (run.summary["baseline"][key] for key in ("gain", "rival"))
    played = run.episodes[run.episodes.contestant == rival["contestant"]]
    assert rival["abandoned"] == (played.ending == "abandoned").sum()
    assert (run.episodes.ending == "abandoned").any()
    assert run.summary["verdict"].startswith("Keep") != bool(gain and gain["low"] > 0)
