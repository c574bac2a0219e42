"""What a release stored opens whole, and programs that follow its docs keep working."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distrl
from distrl.envs.spaces import Spaces
from distrl.store.entries import read_entry
from distrl.store.shelf import Shelf
from tests import release_program
from tests.conftest import ROOT
from tests.exported import Compiled, Session

CONTROLS = ROOT / "tests" / "format-1" / "controls"
EXPECTED = json.loads((CONTROLS / "expected.json").read_text())
FORMAT_2 = ROOT / "tests" / "format-2"
EXPECTED_2 = json.loads((FORMAT_2 / "expected.json").read_text())
PASSWORD = "made-up-hunter2"


@pytest.fixture
def second():
    shutil.copytree(FORMAT_2, ".", dirs_exist_ok=True)
    return distrl.Library("library", inline=True)


def given_back(name):
    """The user's code that a stored policy needs."""
    plants = runpy.run_path("plants.py")
    return {
        "runs/baseline": {"baseline": plants["sluggish"]},
        "runs/filtered": {"action_filter": plants["gentle"]},
    }.get(name, {})


@pytest.fixture
def old():
    shutil.copytree(CONTROLS, ".", dirs_exist_ok=True)
    return distrl.Library("library", inline=True)


@pytest.mark.parametrize("part", ["in_python", "on_the_command_line"])
def test_the_first_releases_program_runs(part):
    getattr(release_program, part)()


@pytest.mark.parametrize("name", EXPECTED)
def test_format_1_policies_take_the_actions_that_they_took(old, name):
    expected, entry = EXPECTED[name], read_entry(Shelf(old.path), name)
    old.export(f"runs/{name}", "exported.py")
    stored = distrl.Policy(entry.source.policy, Spaces.from_description(entry.manifest.task.spaces))
    for policy, actions in (
        (distrl.load_policy(f"runs/{name}"), expected["run_actions"]),
        (runpy.run_path("exported.py")["policy"], expected["run_actions"]),
        (stored, expected["entry_actions"]),
    ):
        np.testing.assert_equal([policy(seen) for seen in expected["observations"]], actions)
    returns = old.evaluate(f"runs/{name}", episodes=2)["returns"]
    np.testing.assert_allclose(returns, expected["evaluated"], rtol=1e-6)
    assert name in old.report(f"runs/{name}").read_text()


@pytest.mark.parametrize("name", ["one", "six", "geared"])
def test_format_1_entries_serve_as_sources(old, name, no_pages):
    settings = release_program.SETTINGS
    run = old.transfer(name, set={"gain": 1.1}, budget=200, source=name, settings=settings)
    candidates = pd.read_parquet(run.path / "contestants.parquet")
    assert candidates.contestant.str.contains(f"mapped policy from {name}").any()


def test_an_unfinished_format_1_run_resumes(old, no_pages):
    before = Path("runs/unfinished/journal.jsonl").read_text()
    run = old.transfer(
        "plants.py:Sleds", set={"count": 1, "gain": 0.8}, budget=400, source="one",
        settings="settings.yaml", out="runs/unfinished", resume=True,
    )  # fmt: skip
    assert (run.summary["finished"], run.target_steps) == (True, 400)
    assert Path("runs/unfinished/journal.jsonl").read_text().startswith(before)


def test_format_2_entries_open_whole_and_show_no_password(second):
    assert list(second.list().name) == ["locked", "sleds"]
    family = second.show("sleds")
    assert (family["members"], family["tags"], family["note"]) == (40, ["rail"], "A family.")
    assert list(family["vary"]["gain"]) == [0.5, 2.0]
    assert PASSWORD not in f"{second.show('locked')} {second.list().to_dict()}"


@pytest.mark.parametrize("name", EXPECTED_2)
def test_format_2_policies_and_their_exports_take_the_actions_that_they_took(second, name):
    expected, needs = EXPECTED_2[name], given_back(name)
    seen, actions = expected["observations"], np.array(expected["actions"])
    rows = [[*o["position"], *o["speed"]] if isinstance(o, dict) else o for o in seen]
    second.export(name, "law.py")
    vars(module := runpy.run_path("law.py")["policy"]).update(needs)
    policies = [(distrl.load_policy(name, library="library", **needs), seen), (module, seen)]
    if "action_filter" in needs:
        # The release left the filter out, so only its first action can be compared.
        actions = actions[:1].clip(-0.5, 0.5)
    else:
        for file, runner in (("law.c", Compiled), ("law.onnx", Session)):
            second.export(name, file)
            policies.append((runner(file, needs.get("baseline")), rows))
    for policy, inputs in policies:
        policy.reset()
        taken = [policy(each) for each in inputs[: len(actions)]]
        np.testing.assert_allclose(taken, actions, atol=1e-5)
    assert not any(PASSWORD.encode() in file.read_bytes() for file in Path().glob("law.*"))


@pytest.mark.parametrize("name", EXPECTED_2)
def test_format_2_policies_return_what_they_returned(second, name):
    secret = {"password": PASSWORD} if name == "locked" else None
    played = second.evaluate(name, episodes=2, set=secret, **given_back(name))
    np.testing.assert_allclose(played["returns"], EXPECTED_2[name]["returns"], rtol=1e-5)


@pytest.mark.parametrize("name", [name for name in EXPECTED_2 if name.startswith("runs/")])
def test_format_2_runs_are_reported(second, name):
    page = second.report(name).read_text()
    assert distrl.load_run(name).summary["chosen"] in page
    assert PASSWORD not in page


@pytest.mark.parametrize(("name", "task"), [("sleds", "Sled"), ("locked", "Named")])
def test_format_2_entries_serve_as_sources(second, name, task, no_pages):
    run = second.transfer(
        f"plants.py:{task}", set={"gain": 1.1}, budget=200, source=name, settings="settings.yaml"
    )
    assert run.episodes.contestant.str.contains(f"from {name}").any()


def test_a_format_2_family_calibrates(second):
    found = second.calibrate("sleds", "plants.py:Sled", set={"gain": 1.5}, probe=200)
    (gain,) = found["parameters"]
    assert gain["value"] == pytest.approx(1.5, rel=0.05)


def test_an_unfinished_format_2_run_resumes(second, no_pages):
    before = Path("runs/unfinished/journal.jsonl").read_text()
    assert not distrl.load_run("runs/unfinished").summary["finished"]
    run = second.transfer(
        "plants.py:Sled", set={"gain": 1.3}, budget=400, source="sleds",
        settings="settings.yaml", out="runs/unfinished", resume=True,
    )  # fmt: skip
    assert (run.summary["finished"], run.target_steps) == (True, 400)
    assert Path("runs/unfinished/journal.jsonl").read_text().startswith(before)
