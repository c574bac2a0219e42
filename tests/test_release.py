"""The two promises: released programs keep working, and what a release stored opens whole."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import distrl
from distrl.envs.spaces import Spaces
from distrl.store.entries import read_entry
from distrl.store.shelf import Shelf
from tests import release_program
from tests.conftest import ROOT

CONTROLS = ROOT / "tests" / "format-1" / "controls"
EXPECTED = json.loads((CONTROLS / "expected.json").read_text())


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
    assert run.episodes.contestant.str.contains(f"mapped policy from {name}").any()


def test_an_unfinished_format_1_run_resumes(old, no_pages):
    before = Path("runs/unfinished/journal.jsonl").read_text()
    run = old.transfer(
        "plants.py:Sleds", set={"count": 1, "gain": 0.8}, budget=400, source="one",
        settings="settings.yaml", out="runs/unfinished", resume=True,
    )  # fmt: skip
    assert (run.summary["finished"], run.target_steps) == (True, 400)
    assert Path("runs/unfinished/journal.jsonl").read_text().startswith(before)
