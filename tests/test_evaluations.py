"""What `evaluate` measures, what a run keeps of it, and the verdict that follows."""

import json
import re
import runpy
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import distrl
from distrl.logs.matching import at_step
from distrl.operations.resolve import resolve
from distrl.report import pages
from distrl.report.sign_off import sign_off
from distrl.report.verdict import Case
from distrl.report.wording import number
from distrl.store.evaluations import evaluation_files
from distrl.store.journal import read_request
from distrl.store.runs import read_table, write_summary
from tests import tanks
from tests.conftest import answer, invoke, snapshot
from tests.rigs import ALONE, ALONE_FLAGS, files_holding, write_rig
from tests.tanks import with_gain
from tests.test_release import FORMAT_2

pytestmark = pytest.mark.usefixtures("no_pages")
SLOW, WRITE_REPORT = "tank.py:slow", pages.write_report


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "write_report", lambda folder: None)
        return tanks.make_run(tmp_path_factory.mktemp("tank"))


@pytest.fixture
def tank(made):
    return tanks.copy_here(made)


def case(folder="run"):
    return Case.of(Path(folder))


def said(folder="run"):
    verdict = case(folder).verdict()
    return " ".join([verdict.headline, *verdict.reasons])


def test_both_controllers_play_the_same_seeds_and_are_measured(tank):
    with_gain(1.5)
    alone, result = (answer("evaluate", "run", *flags) for flags in ([], ["--baseline", SLOW]))
    assert (alone["returns"], alone["baseline"], alone["gain"]) == (result["returns"], None, None)
    theirs, gain = result["baseline"], result["gain"]
    # A step's error is the first one's times 0.5 or 0.8, so equal starts give a constant ratio.
    np.testing.assert_allclose(np.divide(theirs["returns"], result["returns"]), 4 - 4 * 0.8**30)
    expected = stats.ttest_rel(result["returns"], theirs["returns"]).confidence_interval()
    assert (gain["low"], gain["high"]) == pytest.approx(tuple(expected))
    keys = "sensor", "set_point", "overshoot", "settling_time", "time_unit"
    assert [result["tracking"][0][key] for key in keys] == [
        "level", "goal", pytest.approx(50), 3, "s",
    ]  # fmt: skip
    assert [theirs["tracking"][0][key] for key in keys[2:4]] == [0, 9]
    assert (result["saturation"], result["measuring_steps"]) == ([0], 2 * 20 * 30)
    assert result["action_movement"] > 5 * theirs["action_movement"] > 0
    assert re.search(
        r"level: overshoot +50.0%.* 0.0%", invoke(*["evaluate", "run", "--baseline", SLOW]).stdout
    )


def test_a_set_point_may_be_a_number_and_times_may_be_steps(tank):
    with_gain(0, 9)
    Path("plain.py").write_text("import tank\nclass Plain(tank.Tank):\n    dt = set_points = None")
    assert answer("evaluate", "run", "--task", "plain.py:Plain")["tracking"] == []
    result = answer("evaluate", "run", "--task", "plain.py:Plain", "--track", "level=10")
    ((row,), failures) = result["tracking"], result["failures"]
    assert (row["set_point"], row["time_unit"], row["settling_time"]) == (10, "steps", None)
    assert (row["unsettled"], failures, result["saturation"]) == (20, 20, [1])
    assert tank.evaluate("run", task="plain.py:Plain", track={"level": 10})["tracking"] == [row]


@pytest.mark.parametrize(
    ("track", "message"),
    [
        (["level"], "SENSOR=SET_POINT"),
        (["levl=3"], "Did you mean.*level"),
        (["level=gaol"], "finite number or a sensor"),
        (["level=nan"], "finite number or a sensor"),
        ({"level": None}, "finite number or a sensor"),
        ("level=level", "its own set point"),
        (["level=1", "level=2"], "two set points"),
    ],
)
def test_a_wrong_track_is_refused_before_any_step(tank, track, message):
    with pytest.raises(distrl.InputError, match=message):
        tank.evaluate("run", track=track)
    assert evaluation_files(Path("run")) == []


@pytest.mark.parametrize(
    ("controller", "options", "headline"),
    [
        ((0.5,), None, "not been evaluated.*`distrl evaluate RUN`"),
        ((0.5,), {}, "did not fail, but has not been compared.*up to 16.8%.*--baseline"),
        ((0.5,), {"baseline": SLOW}, "supports using the policy.*on 20 paired episodes"),
        ((0.5,), {"baseline": SLOW, "episodes": 3}, "too few episodes.*--seed 1"),
        ((0.5,), {"baseline": SLOW, "episodes": 1}, "too few episodes.*gives no interval"),
        ((0.2,), {"baseline": SLOW}, "Keep the baseline"),
        ((0.5,), {"baseline": "tank.py:exact"}, "Keep the baseline: it beats the policy"),
        ((0, 9), {}, "Do not use the policy: it failed in 20 of 20"),
        ((0, 9), {"baseline": SLOW}, "Keep the baseline.* failed in 20 of 20"),
        ((0.01,), {"baseline": "tank.py:spilling"}, "supports using.*the baseline in 20"),
    ],
)
def test_the_verdict_follows_the_evidence(tank, controller, options, headline):
    with_gain(*controller)
    if options is not None:
        tank.evaluate("run", **options)
    assert re.search(headline, said())


def test_the_command_that_the_verdict_gives_adds_what_is_missing(tank):
    tank.evaluate("run", baseline="tank.py:spilling", episodes=10)
    tank.evaluate("run", baseline=SLOW, episodes=3)
    (command,) = re.findall("too few episodes.*`distrl (.*?)`", said())
    answer(*shlex.split(command.replace("RUN", "run")))
    assert "supports using" in said()


def test_the_verdict_gives_the_runs_baseline_as_it_was_written(tank):
    request = json.loads(Path("run/request.json").read_text())
    request["options"]["baseline"] = True
    request["invocations"][0]["command"] = "distrl transfer tank.py:Tank --baseline 'my lab/a.py:B'"
    Path("run/request.json").write_text(json.dumps(request))
    assert "`distrl evaluate RUN --baseline 'my lab/a.py:B'`" in said()


def test_a_mean_of_the_runs_own_episodes_has_the_estimate_beside_it(tank):
    candidates, summary = read_table(Path("run"), "contestants"), case().summary
    (estimate,) = candidates.loc[candidates["chosen"], "predicted_return"]
    assert summary["predicted_return"] == estimate
    for basis, shown in (("race episodes", True), ("fresh episodes", False)):
        write_summary(Path("run"), summary | {"mean_return": -1.0, "return_basis": basis})
        assert (f"estimate is {number(estimate)}" in said()) == shown


def test_tracking_is_compared_on_the_starts_that_both_played(tank):
    with_gain(0.05)
    Path("weak.py").write_text("def weak(seen): return [0.06 * (seen[1] - seen[0])]")
    paired = tank.evaluate("run", baseline="weak.py:weak", episodes=1)
    alone = sign_off(Path("run"))["tracking"]
    tank.evaluate("run", seed=1)
    ours, theirs = (side["tracking"][0]["steady_error"] for side in (paired, paired["baseline"]))
    assert f"steady error ({ours:.3g} m against {theirs:.3g} m)" in alone["worse"][0]
    assert sign_off(Path("run"))["tracking"]["worse"] == alone["worse"]


def test_a_runs_folder_as_a_task_is_the_log_of_its_real_steps(tank):
    (log,) = resolve("run")
    np.testing.assert_array_equal(log.steps.triples(), case().policy.steps.triples())
    assert (log.sensor_names, log.action_names) == (["level", "goal"], ["valve"])
    assert at_step(log, 0.5, "family", False, False) is log
    with pytest.raises(distrl.InputError, match=r"lasts 0.5 s, and one of 'family' lasts 1 s"):
        at_step(log, 1.0, "family", False, False)


def test_a_weak_baseline_does_not_hide_a_strong_one(tank):
    for baseline in ("tank.py:exact", SLOW, runpy.run_path("tank.py")["slow"]):
        tank.evaluate("run", baseline=baseline)
    assert [each.baseline.name for each in case().own.comparisons] == ["tank.py:exact", SLOW]
    assert said().startswith("Keep the baseline: it beats the policy")


def test_a_seed_counts_once_and_other_conditions_and_policies_not_at_all(tank):
    for options in ({"episodes": 5}, {"episodes": 8}, {"episodes": 5}, {"episodes": 4, "seed": 1}):
        assert tank.evaluate("run", **options)["on_target"]
    assert tank.evaluate("run", task="tank.py:Tank", seed=2, episodes=1)["on_target"]
    Path("other").mkdir()
    Path("other/tank.py").write_text(tanks.TANK.replace("area=1.0", "area=9.0"))
    for options in (
        {"set": {"area": 0.1, "password": "hunter2"}},
        {"task": "other/tank.py:Tank"},
        {"ending": "goal"},
        {"action_filter": lambda action: action / 2},
    ):
        assert not tank.evaluate("run", seed=3, episodes=2, **options)["on_target"]
    assert (case().own.outcomes["episodes"], len(case().apart)) == (13, 4)
    assert "failed in 2 of 8 episodes. Those are listed apart" in said()
    assert files_holding("hunter2", "run") == []
    with_gain(0.6)
    assert re.search("not been evaluated.*leaves out 9 earlier evaluations", said())


def test_the_plant_behind_a_log_decides_the_verdict_only_if_the_user_says_so(tank):
    Path("run").rename("played")
    tank.transfer("played", no_transfer=True, settings=ALONE["settings"], memory=0, out="run")
    with_gain(0.5)
    plant = {"task": "tank.py:Tank", "baseline": SLOW}
    assert not tank.evaluate("run", **plant)["on_target"]
    assert re.search("not been evaluated on its own target.*--task TASK --as-target", said())

    Path("fast.py").write_text(tanks.TANK.replace("}, 0.5", "}, 0.1"))
    with pytest.raises(distrl.InputError, match=r"its step lasts 0.1 s, and that of '.*' 0.5 s"):
        tank.evaluate("run", task="fast.py:Tank", as_target=True)
    with pytest.raises(distrl.InputError, match=r"cannot be rebuilt.*can, so leave it out"):
        tank.evaluate("played", **plant, as_target=True)

    flags = "--task", "tank.py:Tank", "--set", "password=hunter2", "--baseline", SLOW
    assert answer("evaluate", "run", *flags, "--as-target")["on_target"]
    assert re.match("The evidence supports.*distrl cannot check: tank.py:Tank", said())
    assert files_holding("hunter2", "run") == []


def test_a_luckier_repeat_on_a_rig_replaces_nothing(tank):
    leaky = tanks.TANK.replace("[action[0] /", "[9 * Path('leak').exists() + action[0] /")
    Path("tank.py").write_text(f"from pathlib import Path\n{leaky}")
    request = json.loads(Path("run/request.json").read_text())
    request["task"]["code"]["tank.py"] = Path("tank.py").read_text()
    Path("run/request.json").write_text(json.dumps(request))
    Path("leak").touch()
    unlucky = tank.evaluate("run")
    Path("leak").unlink()
    tank.evaluate("run")
    lucky = tank.evaluate("run")
    figures = case().own.outcomes
    assert (lucky["failures"], figures["failures"], figures["episodes"]) == (0, 20, 20)
    assert figures["mean_return"] == pytest.approx(
        (unlucky["mean_return"] + lucky["mean_return"]) / 2
    )


def test_stopping_an_evaluation_keeps_its_failures(tank):
    def progress(label, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with_gain(0, 9)
    with pytest.raises(KeyboardInterrupt):
        distrl.Library(progress=progress).evaluate("run")
    assert re.search("failed in 3 of 3 episodes.*stopped 1 evaluation", said())


@pytest.mark.parametrize("suffix", [".json", ".parquet"])
def test_a_damaged_evaluation_withholds_the_verdict(tank, suffix):
    for seed in (0, 1):
        tank.evaluate("run", baseline=SLOW, seed=seed)
    (path := evaluation_files(Path("run"))[0]).with_suffix(suffix).write_text("{")
    assert re.search(f"evidence is missing.*{path.name}", said())


def test_evaluations_at_once_all_reach_the_page(tank, monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: tank.evaluate("run", seed=seed, episodes=2), range(4)))

    def slow_page(folder):
        page = f"{case().own.outcomes['episodes']} episodes"
        if page == "8 episodes":
            tank.evaluate("run", seed=4, episodes=2)
        return page

    monkeypatch.setattr(pages, "_page", slow_page)
    assert WRITE_REPORT(Path("run")).read_text() == "10 episodes"


def test_what_cannot_keep_an_evaluation_is_evaluated_and_says_so(tank):
    # Unlike permissions, this also stops the superuser.
    Path("run/evaluations").touch()
    before = snapshot(FORMAT_2)
    for arguments in (["run"], ["sleds", "--library", FORMAT_2 / "library"]):
        result = invoke("evaluate", *arguments, "--episodes", 2, "--json")
        assert "othing was stored" in result.stderr
        assert [json.loads(result.stdout)[key] for key in ("episodes", "stored")] == [2, False]
    assert snapshot(FORMAT_2) == before


def test_only_the_runs_own_baseline_speaks_for_its_policy(tank):
    options = ALONE | {"budget": 200, "max_action_change": 0.2, "out": "kept"}
    tank.transfer("tank.py:Tank", baseline="tank.py:exact", **options)
    assert case("kept").kept_baseline
    own = tank.evaluate("kept", baseline="tank.py:exact", episodes=2)
    assert (own["on_target"], own["measuring_steps"], own["gain"]["mean"]) == (True, 60, 0)
    assert not tank.evaluate("kept", baseline="tank.py:spilling", episodes=2)["on_target"]
    assert said("kept").startswith("Keep the baseline. Over 2 fresh episodes")


def test_a_run_records_its_commands_without_secrets(tmp_path):
    task, flags = write_rig(folder=tmp_path / "lab"), [*ALONE_FLAGS, "--inline", "--out", "run"]
    secret = ["--set", "password=hunter2", "--set", "shape=[1, 2]"]
    answer("transfer", task, *flags, *secret)
    options = ALONE | {"set": {"password": "hunter2", "shape": [1, 2]}, "rest": lambda: None}
    distrl.Library(inline=True).transfer(task, out="run", extend=20, **options)
    first, second = (each.command for each in read_request(Path("run")).invocations)
    assert first == (
        "distrl transfer lab/rig.py:Rig --budget 100 --no-transfer --set 'password=***' "
        "--set 'shape=[1, 2]' --settings quick.yaml --seed 0"
    )
    assert re.fullmatch(r"library.transfer\('lab/rig.py:Rig', .*rest=<lambda>.*extend=20.*", second)
    assert files_holding("hunter2", "run") == []
    assert "`distrl evaluate RUN --set password=...`" in said()
