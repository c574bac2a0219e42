"""`rank` on a plant: its failures are counted and limited, and its steps are kept."""

import json
import shutil
from pathlib import Path

import pytest

import distrl
from tests.carriages import Carriage, controller
from tests.conftest import QUICK, ROOT, answer, invoke

TRIPS = f"{ROOT / 'tests' / 'carriages.py'}:Carriage"


@pytest.fixture
def old():
    shutil.copytree(ROOT / "tests" / "format-1" / "library", "distrl-library")
    return distrl.Library(inline=True)


def test_failures_are_counted_everywhere_and_the_steps_are_kept(old):
    table = old.rank(plant := Carriage(), source="pole", settings=QUICK)
    assert table.failures[0] == plant.trips > 0
    (folder,) = Path("distrl-runs").iterdir()
    assert table.attrs["path"] == str(folder)
    assert (
        json.loads((folder / "ranking.json").read_text())["ranking"][0]["failures"] == plant.trips
    )
    assert f"Failures: {plant.trips}." in (folder / "report.html").read_text()
    result = invoke("rank", TRIPS, "--source", "pole", "--inline")
    assert f"Failures: {plant.trips}." in result.stdout
    assert "500 steps taken are kept in distrl-runs/" in result.stderr
    assert (
        answer("rank", TRIPS, "--source", "pole", "--ending", "goal", "--inline")[0]["failures"]
        == 0
    )


@pytest.mark.parametrize("limit", [0, 2])
def test_the_probe_ends_for_max_failures(old, limit):
    table = old.rank(plant := Carriage(), source="pole", max_failures=limit, settings=QUICK)
    assert (table.failures[0], plant.trips, table.target_steps[0] < 500) == (1, 1, True)
    assert "--max-failures" in " ".join(table.attrs["warnings"])


def test_a_baseline_keeps_the_probe_from_tripping(old):
    table = old.rank(plant := Carriage(), source="pole", baseline=controller, settings=QUICK)
    assert (table.failures[0], plant.trips, table.target_steps[0]) == (0, 0, 500)


def test_same_sensors_ranks_only_the_sources_that_have_them(old):
    with pytest.raises(distrl.InputError, match="--same-sensors needs"):
        old.rank(Carriage, same_sensors=True)
    assert list(old.rank("pole", same_sensors=True, settings=QUICK).source) == ["pole"]
    assert not Path("distrl-runs").exists()
