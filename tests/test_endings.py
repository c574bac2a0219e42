"""Which terminations count as failures. Nothing here needs a good policy."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import distrl
from tests.carriages import Carriage, Docks
from tests.conftest import QUICK

pytestmark = pytest.mark.usefixtures("no_pages")


def short_run(task, budget=200, **options):
    settings = QUICK | {"rounds": 1, "practices": 1}
    library = distrl.Library(inline=True)
    return library.transfer(task, no_transfer=True, budget=budget, settings=settings, **options)


def terminations(run):
    return int((run.episodes.ending == "terminated").sum())


@pytest.mark.parametrize(
    "kwargs",
    [{}, {"on_trip": -50.0}, {"offset": 4.0, "on_trip": 1.0}, {"on_trip": 100.0, "told": True}],
    ids=str,
)
def test_every_trip_is_a_failure_and_returns_stay_the_tasks_own(kwargs):
    run = short_run(plant := Carriage(**kwargs))
    assert run.summary["failures"] == run.summary["endings"]["failure"] == plant.trips > 0
    assert run.summary["endings"]["goal"] == 0
    steps = pd.read_parquet(run.path / "steps.parquet")
    assert set(steps.reward[steps.terminated]) == {plant.on_trip}
    np.testing.assert_allclose(run.episodes["return"], steps.groupby("episode").reward.sum())


def test_is_success_tells_endings_with_one_reward_apart_even_after_a_resume():
    run = short_run(plant := Docks(), 300, out="run")
    run = short_run(plant, 300, out="run", extend=100)
    assert min(plant.dockings, plant.trips) > 0
    endings = run.summary["endings"]
    assert (endings["goal"], endings["failure"]) == (plant.dockings, plant.trips)


@pytest.mark.parametrize(("ending", "share"), [(None, 1), ("failure", 1), ("goal", 0)])
def test_the_user_decides_where_the_task_does_not(ending, share):
    run = short_run(Docks(told=False), ending=ending)
    assert run.summary["failures"] == share * terminations(run)
    assert terminations(run) > 0
    assert any("--ending goal" in note for note in run.summary["warnings"]) == (ending is None)


class Corridor(gym.Env):
    """Three steps to the right end it. `rewards` are those of a step, of a bump and of the end."""

    observation_space, action_space = gym.spaces.Box(0, 3, (1,)), gym.spaces.Discrete(2)

    def __init__(self, *rewards):
        self.rewards = rewards

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 1
        return np.float32([self.place]), {}

    def step(self, action):
        bumped = self.place == 0 and action == 0 and self.np_random.random() < 0.3
        self.place = max(0, self.place + 2 * action - 1)
        kind = 2 if self.place == 3 else int(bumped)
        return np.float32([self.place]), self.rewards[kind], kind == 2, False, {}


@pytest.mark.parametrize(
    ("rewards", "ending", "is_goal"),
    [
        ((-1, -1, -1), None, True),
        ((-1, -1, 0), None, True),
        ((-1, -100, -1), None, True),
        ((0, 0, 1), None, True),
        ((-1, -1, -1), "failure", False),
        ((-1, -1, -10), None, False),
        ((0, 0, 0), None, False),
        ((1, 1, 1), None, False),
    ],
    ids=str,
)
def test_rewards_show_a_goal_by_a_bonus_or_by_counting_only_time(rewards, ending, is_goal):
    run = short_run(Corridor(*rewards), ending=ending)
    assert terminations(run) > 0
    assert run.summary["endings"]["goal" if is_goal else "failure"] == terminations(run)
    assert (run.summary["success_rate"] is not None) == is_goal


class Jolted(Corridor):
    """One step pays more than the goal does, as a lander's legs can on touching the ground."""

    jolts = 1

    def step(self, action):
        observation, reward, ended, *rest = super().step(action)
        jolted = self.jolts and not ended
        self.jolts -= jolted
        return observation, 150.0 if jolted else reward, ended, *rest


def test_one_lucky_step_does_not_make_a_bonus_a_failure():
    run = short_run(Jolted(-1, -2, 100), 300)
    assert run.summary["endings"]["goal"] == terminations(run) > 0


def test_an_unknown_ending_is_refused():
    with pytest.raises(distrl.InputError, match="goal or failure"):
        short_run(Carriage, ending="trip")


def test_episodes_that_are_all_the_same_count_as_one():
    run = short_run(Carriage(length=10, own_seed=True), 400)
    own = run.episodes[
        (run.episodes.contestant == run.summary["chosen"]) & (run.episodes.purpose == "race")
    ]
    assert len(own) > 2
    assert run.summary["episodes"] == 1
    assert any("count as one" in note for note in run.summary["warnings"])


def test_evaluate_reads_endings_as_the_run_did():
    library, task = distrl.Library(inline=True), distrl.Task(Docks, {"told": False})
    for ending, key in (("goal", "goal"), (None, "failure")):
        run = short_run(task, ending=ending)
        result = library.evaluate(run.path, task=task, episodes=30)
        assert result["endings"][key] == 30 - result["endings"]["time_limit"] > 0
        assert result["failures"] == result["endings"]["failure"]
