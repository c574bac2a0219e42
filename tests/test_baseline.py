"""Starting from the user's controller, and protecting the plant."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import distrl
from distrl.agents.baseline_copy import copy_baseline
from distrl.envs.baseline import Baseline
from distrl.envs.checked import CheckedEnv, Safety
from distrl.transfer.caution import barred
from distrl.transfer.ledger import Ledger
from tests.conftest import QUICK, answer, invoke
from tests.heaters import FILE, LINEAR, PI, PLANT, Heater, cost, episodes, plant
from tests.test_selection import candidate, finished_selection, probed

pytestmark = pytest.mark.usefixtures("no_pages")
ALONE = {"no_transfer": True, "settings": LINEAR}


class Exact:
    """No controller does better on `Heater()`."""

    def __call__(self, observation):
        temperature, setpoint = observation
        return [(setpoint - temperature + 0.1 * (temperature - 20)) / 8]


def moves(run):
    return pd.read_parquet(run.path / "steps.parquet").groupby("episode").action.diff().abs()


def test_a_sluggish_baseline_explores_plays_as_itself_and_is_beaten(empty):
    run = empty.transfer(
        PLANT,
        budget=800,
        memory="auto",
        baseline=PI,
        no_transfer=True,
        settings=LINEAR | {"rounds": 4},
    )
    summary, steps = run.summary, pd.read_parquet(run.path / "steps.parquet")
    for row in run.episodes[
        run.episodes.contestant.str.match("baseline( with dither)?$")
    ].itertuples():
        own, controller = steps[steps.episode == row.episode], PI()
        wanted = np.clip([controller(o)[0] for o in own[["obs_0", "obs_1"]].to_numpy("f4")], 0, 1)
        strayed = np.abs(own.action - wanted).max()
        assert strayed == pytest.approx(0.04 if row.purpose == "probe" else 0, abs=1e-6)
    assert set(pd.read_parquet(run.path / "contestants.parquet").kind) >= {"corrected", "plain"}
    assert summary["chosen_kind"] != "baseline"
    assert summary["failures"] == 0
    assert 0 < summary["baseline"]["gain"]["low"] < summary["baseline"]["gain"]["high"]
    assert cost(distrl.load_policy(run, baseline=PI())) < cost(PI()) / 2


def test_a_baseline_that_cannot_be_beaten_is_kept(empty):
    run = empty.transfer(Heater, budget=600, baseline=Exact(), **ALONE)
    assert run.summary["chosen_kind"] == "baseline"
    assert run.summary["verdict"].startswith("Keep the baseline")
    assert run.summary["sources"] == []
    seen = np.float32([50, 52])
    assert distrl.load_policy(run, Exact)(seen) == np.float32(Exact()(seen))
    for use in (lambda: distrl.load_policy(run), lambda: empty.evaluate(run, task=Heater)):
        with pytest.raises(distrl.InputError, match="uses the run's baseline"):
            use()
    with pytest.raises(distrl.InputError, match="keep your baseline"):
        empty.export(run, "policy.c")
    assert empty.evaluate(run, task=Heater, baseline=Exact)["mean_return"] > -40


@pytest.mark.parametrize(
    ("returns", "winner"),
    [([-100], "baseline"), ([-380, -560, -470], "baseline"), ([-150, -190, -170], "plain")],
)
def test_the_baseline_is_given_up_only_when_clearly_beaten(returns, winner):
    baseline = candidate("plain", [-420, -500, -580], -500, name="baseline")
    baseline.kind = "baseline"
    rival = candidate("plain", returns, np.mean(returns))
    assert finished_selection(probed("Pendulum-v1"), baseline, rival).leader().name == winner


@pytest.mark.parametrize("flaw", ["abandoned", "cut", "failed"])
def test_a_forecast_cannot_stand_in_for_whole_episodes_without_a_failure(flaw):
    baseline = candidate("plain", [-480, -500, -520], -500, name="baseline")
    baseline.kind, rival = "baseline", candidate("plain", [-100] * 12, -100)
    if flaw == "failed":
        rival.failed = 1 / 12
    else:
        rival.episodes = [
            replace(e, steps=2, episode_return=-1, ending=flaw) for e in rival.episodes
        ]
    assert finished_selection(probed("Pendulum-v1"), baseline, rival).leader() is baseline


def test_a_trip_without_a_penalty_is_a_failure_on_a_protected_plant(empty):
    env = gym.wrappers.TransformReward(Heater(power=30), lambda reward: reward * (reward > -999))
    run = empty.transfer(env, budget=1000, max_failures=1, **ALONE)
    assert run.summary["failures"] == (run.episodes.ending == "terminated").sum() == 1
    with pytest.raises(distrl.InputError, match="max_failures was 1"):
        empty.transfer(env, extend=100, out=run.path, **ALONE)
    more = empty.transfer(
        env, extend=1000 - run.target_steps, max_failures=3, out=run.path, **ALONE
    )
    assert more.target_steps > run.target_steps


def test_a_discrete_baseline_from_the_command_line(library, tmp_path):
    (tmp_path / "law.py").write_text("def law(o):\n    return int(o[2] + 0.3 * o[3] > 0)\n")
    options = ["--budget", 600, "--inline", "--settings", "quick.yaml", "--source", "pole"]
    (run,) = answer("transfer", "CartPole-v1", "--baseline", "law.py:law", *options)["runs"]
    assert run["chosen_kind"] == "baseline"
    result = answer("evaluate", run["path"], "--baseline", "law.py:law", "--episodes", 2)
    assert result["mean_return"] > 200


def test_the_copy_of_a_pi_controller_is_exact(rng):
    safety = Safety(baseline=Baseline(PI))
    ledger = Ledger(CheckedEnv(plant(), "plant", safety=safety), 200, 0)
    ledger.follow(ledger.probe(200))
    steps, baseline_actions = ledger.steps, ledger.baseline_actions
    copy = copy_baseline(steps, baseline_actions, ledger.action_set, rng)
    predicted = copy.act(np.hstack([steps.next_observations, steps.observations, baseline_actions]))
    np.testing.assert_allclose(predicted[:39], baseline_actions[1:40], atol=1e-5)


def test_a_limit_on_changes_binds_every_action(empty):
    run = empty.transfer(PLANT, budget=400, max_action_change=0.05, **ALONE)
    assert 0.049 < moves(run).max() <= 0.05
    for _, actions, _ in episodes(distrl.load_policy(run)):
        assert np.abs(np.diff(actions, axis=0)).max() <= 0.05


@pytest.mark.parametrize("limit", [0, 1, 4])
def test_the_trials_end_in_good_order_at_the_limit_on_failures(solved, limit):
    run = solved.transfer("CartPole-v1", budget=2000, max_failures=limit, settings=QUICK)
    ended = (run.episodes.ending == "terminated").to_numpy()
    assert run.summary["failures"] == ended.sum() == max(limit, 1)
    assert ended[-1]
    assert run.summary["finished"]
    assert "--max-failures" in " ".join(run.summary["warnings"])
    assert distrl.load_policy(run)(np.zeros(4)) in (0, 1)


@pytest.mark.parametrize("no_transfer", [False, True])
def test_a_failure_at_the_first_step_still_leaves_a_run(solved, no_transfer):
    env = gym.wrappers.TimeLimit(Heater(power=1e4, loss=-5), 40)
    options = {"max_failures": 1, "memory": "auto", "no_transfer": no_transfer}
    run = solved.transfer(env, budget=500, settings=QUICK, **options)
    assert (run.target_steps, run.summary["failures"]) == (1, 1)


def test_those_that_the_model_expects_to_fail_are_barred():
    safe, early, late, uncertain = field = [
        candidate("plain", [], total) for total in (90, 5, 80, 90)
    ]
    early.failing, late.failing, uncertain.uncertain = 1.0, 1.0, np.array([0.5])
    assert barred(field, False, 100, 0).tolist() == [False, True, False, False]
    assert barred(field, True, 100, 0).tolist() == [False, True, True, True]
    safe.failing = uncertain.failing = 1.0
    assert not barred(field, True, 100, 0).all()
    safe.kind = "baseline"
    assert barred(field, True, 100, 0).tolist() == [False, True, True, True]


def test_its_own_simulator_is_close_under_a_controller_and_keeps_strangers_off(library):
    library.add(f"{FILE}:Heater", settings=QUICK | {"family_updates": 2000, "source_steps": 12_000})
    table = library.rank(f"{FILE}:Heater", set={"noise": 0.0}, explore=_dithered_pi())
    assert table.source[0] == "Heater"
    assert table.close[0]
    run = library.transfer(PLANT, budget=500, baseline=PI, memory=2, settings=QUICK)
    entered = " ".join(pd.read_parquet(run.path / "contestants.parquet").contestant)
    assert "Heater" in entered
    assert not any(f"from {name}" in entered for name in ("car", "pole", "mass"))


def _dithered_pi():
    rng = np.random.default_rng(0)

    def explore(observation):
        duty = 0.35 + 0.08 * (observation[1] - observation[0]) + rng.uniform(-0.03, 0.03)
        return np.clip([duty], 0, 1)

    return explore


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--baseline", "controller"], "file.py:Name"),
        (["--baseline", f"{FILE}:Pi"], "defines no 'Pi'"),
        (["--baseline", f"{FILE}:Heater"], "cannot be called"),
        (["--baseline", f"{FILE}:plant"], "baseline failed on the observation"),
        (["--max-action-change", "0"], "above 0"),
        (["--max-action-change", "nan"], "above 0"),
        (["--max-failures", "-1"], "whole number"),
        (["--memory", "2", "--add-as", "new"], "drop --memory"),
        (["--extend", "100"], "needs --out"),
    ],
)
def test_mistakes_cost_no_step(flags, cause, tmp_path):
    result = invoke("transfer", PLANT, "--no-transfer", "--inline", *flags)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert not list(tmp_path.rglob("journal.jsonl"))


def test_a_limit_on_changes_needs_continuous_controls():
    result = invoke("transfer", "CartPole-v1", "--no-transfer", "--max-action-change", 0.1)
    assert "needs continuous controls" in result.stderr
