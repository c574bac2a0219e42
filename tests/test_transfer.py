import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import distrl
from distrl.transfer.forecasts import Forecasts
from distrl.transfer.tried_sources import SourceChoice
from tests.conftest import ENVS, QUICK, answer, command, invoke, mean_return, snapshot

pytestmark = pytest.mark.usefixtures("no_pages")
COUNTING = distrl.Task(f"{ENVS}:Counting", {"tally": "tally"})


def steps_taken():
    return Path("tally").stat().st_size


def test_a_few_steps_give_a_good_policy(car_run):
    assert car_run.summary["sources"][0]["name"] == "car"
    assert mean_return(distrl.load_policy(car_run.path), "MountainCar-v0") > -135
    assert car_run.summary["return_basis"] == "fresh episodes"
    assert list(car_run.metrics.metric)[::4] == ["jumpstart", "time_to_threshold"]
    assert car_run.episodes.steps.sum() == car_run.target_steps <= 1000
    assert distrl.load_run(car_run.path).summary == car_run.summary


def test_acrobot_is_solved_with_a_library_of_other_families(solved):
    run = solved.transfer("Acrobot-v1", budget=2500, settings={"rounds": 2})
    assert run.ranking.source[0] == "car"
    assert mean_return(distrl.load_policy(run), "Acrobot-v1", 10) > -130


def test_where_nothing_can_help_the_run_says_so(solved):
    run = solved.transfer(f"{ENVS}:Pointless", budget=300, settings=QUICK)
    assert run.summary["sources"] == []
    assert "No source helped" in run.summary["verdict"]
    assert any("no better than random" in warning for warning in run.summary["warnings"])


@pytest.mark.parametrize("budget", [100, 437])
def test_every_target_step_is_counted(solved, budget):
    run = solved.transfer(COUNTING, budget=budget, settings=QUICK)
    assert run.target_steps == steps_taken() == budget


def test_measuring_is_counted_apart_and_changes_no_choice(solved):
    options = {"budget": 200, "source": "car", "settings": QUICK | {"rounds": 1}}
    compared = solved.transfer(COUNTING, compare=True, **options)
    assert compared.target_steps + compared.summary["measuring_steps"] == steps_taken()
    plain = solved.transfer(COUNTING, **options)
    assert len({(run.path / "policy.safetensors").read_bytes() for run in (compared, plain)}) == 1
    before = steps_taken()
    assert (
        answer("evaluate", plain.path, "--episodes", 2)["measuring_steps"] == steps_taken() - before
    )


def test_data_reuses_a_ranking_and_a_run_once_each(solved):
    solved.rank(COUNTING, probe=200, out="ranking")
    first = solved.transfer(COUNTING, budget=100, data="ranking", settings=QUICK)
    assert "probe" not in set(first.episodes.purpose)
    second = solved.transfer(COUNTING, budget=100, data=["ranking", first], settings=QUICK)
    assert (second.summary["data_steps"], second.target_steps, steps_taken()) == (300, 100, 400)


def test_a_solved_target_becomes_a_source_at_no_further_step(library):
    options = {"budget": 800, "source": "car", "out": "run", "resume": True, "settings": QUICK}
    first = library.transfer(COUNTING, **options)
    for _ in range(2):
        assert library.transfer(COUNTING, add_as="mine", **options).summary == first.summary
    assert steps_taken() == 800
    assert library.rank("MountainCar-v0", exclude="car").source[0] == "mine"


def test_one_failing_target_does_not_stop_the_rest(library):
    options = [
        "--budget",
        100,
        "--seeds",
        2,
        "--inline",
        "--settings",
        "quick.yaml",
        "--no-transfer",
    ]
    result = invoke("transfer", f"{ENVS}:OldStyle", "Nope-v0", "pole", *options, "--json")
    assert result.exit_code == 2
    runs = json.loads(result.stdout)["runs"]
    assert [(run["target"], run["seed"]) for run in runs] == [("pole", 0), ("pole", 1)]


def test_steps_survive_an_exception_in_the_environment(solved):
    failing = distrl.Task(f"{ENVS}:Faulty", {"fault": "raise", "after": 45})
    with pytest.raises(distrl.InputError, match=r"belt snapped.*45 steps taken are kept in run"):
        solved.transfer(failing, out="run")
    assert len(pd.read_parquet("run/steps.parquet")) == 44
    run = solved.transfer(
        f"{ENVS}:Pointless", budget=100, data="run", no_transfer=True, settings=QUICK
    )
    assert run.summary["data_steps"] == 44


def test_json_is_alone_on_stdout_whatever_the_environment_prints(library):
    result = command("rank", f"{ENVS}:Chatty", "--probe", 50, "--inline", "--json")
    assert len(json.loads(result.stdout)) == 3
    assert "from C" in result.stderr


def test_a_ranking_says_how_sure_it_is_and_writes_nothing(solved):
    before = snapshot(solved.path)
    table = solved.rank("CartPole-v1")
    assert table.score.is_monotonic_increasing
    assert (table.source[0], table.chance_first[0], table.chance_first.sum()) == ("pole", 1, 1)
    assert (
        "too little to judge goals"
        in solved.rank("MountainCar-v0", probe=100).attrs["warnings"][-1]
    )
    assert (
        "Nothing in the library is close"
        in solved.rank("Pendulum-v1", source="pole").attrs["warnings"][0]
    )
    assert snapshot(solved.path) == before


def test_an_opposite_goal_is_told_apart(solved):
    def opposite():
        return gym.wrappers.TransformReward(gym.make("distrl/PendulumBalance-v0"), np.negative)

    assert solved.rank(opposite, source="pole").goal_gap[0] == 1
    assert solved.rank("distrl/PendulumBalance-v0", source="pole").goal_gap[0] == 0


def test_the_screen_aligns_only_the_shortlist(solved):
    table = solved.rank("CartPole-v1", settings={"shortlist": 1})
    assert list(table.source) == ["pole"]
    assert "Of 3 sources, the 1" in table.attrs["warnings"][-1]


def test_in_the_pairwise_table_each_task_is_nearest_to_itself(library):
    rows = pd.DataFrame(answer("rank", "--all", "--inline"))
    firsts = rows.groupby("target").first()
    assert (len(rows), list(firsts.source), rows.target_steps.sum()) == (9, list(firsts.index), 0)


def test_a_source_with_the_targets_own_sensors_is_tried_unchanged(library):
    """No smooth map fits a grid, so the search for φ would miss this policy."""
    library.add("FrozenLake-v1", set={"is_slippery": False}, settings={"source_steps": 20_000})
    other = {"desc": ["SFFF", "FHFH", "FFFH", "FFFG"], "is_slippery": False}
    settings = QUICK | {"sources_tried": 1}
    run = library.transfer(distrl.Task("FrozenLake-v1", other), budget=200, settings=settings)
    tried = pd.read_parquet(run.path / "contestants.parquet")
    assert tried[tried.contestant.str.contains("unchanged")].mean_return.tolist() == [1]
    assert run.mean_return == 1


def test_with_episodes_longer_than_the_budget_every_step_is_learned_from(empty):
    task = distrl.Task("distrl/PendulumSwingUp-v0", {"max_episode_steps": 5000})
    run = empty.transfer(task, budget=1000, no_transfer=True, settings=QUICK | {"rounds": 4})
    assert run.episodes.steps.max() < 400
    assert (
        pd.read_parquet(run.path / "contestants.parquet")
        .contestant.iloc[-1]
        .endswith("(1,000 steps)")
    )


def test_add_records_every_step_and_keeps_within_its_limit(empty):
    empty.add(COUNTING, name="counted", settings=QUICK)
    shown = empty.show("counted")
    assert shown["source_steps"] <= QUICK["source_steps"]
    assert (
        sum(shown[f"{kind}_steps"] for kind in ("source", "evaluation", "family")) == steps_taken()
    )


def test_a_ranking_predicts_the_return_and_puts_close_sources_first(solved):
    ranking = solved.rank("distrl/PendulumBalance-v0")
    first, own = ranking.iloc[0], solved.show("pole")
    gain = own["mean_return"] - own["random_return"]
    assert first.source == "pole" and first.close and ranking.close.is_monotonic_decreasing
    assert (ranking.rehearsal_gap[~ranking.close] == 1).all()
    assert first.predicted_return == pytest.approx(own["mean_return"], abs=0.35 * gain)
    assert first.predicted_low <= first.predicted_return <= first.predicted_high
    assert first.predicted_high == pytest.approx(own["mean_return"], abs=0.35 * gain)


@pytest.mark.parametrize(
    ("close", "safety", "plays", "doubted"),
    [
        (0, {}, True, True),
        (0, {"max_failures": 5}, False, True),
        (0, {"explore": lambda observation: int(observation[1] > 0)}, False, False),
        (9, {}, False, False),
    ],
)
def test_forecasts_cannot_dismiss_an_inexact_sources_policy_unless_the_plant_is_protected(
    solved, monkeypatch, close, safety, plays, doubted
):
    doubts = set()

    def against_mapped_policies(forecasts, finish=Forecasts.finish):
        doubts.add(forecasts._judge.doubted)
        mapped = [c for some, _ in forecasts._started for c in some if c.kind == "mapped"]
        finish(forecasts)
        for candidate in mapped:
            candidate.forecast, candidate.failing = candidate.forecast - 1000, 1.0

    monkeypatch.setattr(Forecasts, "finish", against_mapped_policies)
    monkeypatch.setattr(SourceChoice, "may_know_the_target", lambda _: False)
    monkeypatch.setattr("distrl.core.hyperparameters.CLOSE", close)
    options = {"source": "mass", "budget": 600, "settings": QUICK} | safety
    episodes = solved.transfer("distrl/SingleMass-v0", **options).episodes
    first = episodes[episodes.purpose != "probe"].contestant.iloc[0]
    assert first.startswith("mapped policy from mass") == plays
    assert doubts == {doubted}
