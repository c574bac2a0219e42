"""Logs and folders reach a task at its step and in its order. These tests train."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import distrl
from distrl import Task
from tests.carriage import Carriage, hold, recorded, saved
from tests.conftest import QUICK

LOG = recorded(drag=2.0)
SEEN = LOG[["position", "speed"]].to_numpy()[:-1]
BRIEF = {"budget": 100, "no_transfer": True, "settings": QUICK | {"rounds": 1}}

pytestmark = pytest.mark.usefixtures("no_pages")


@pytest.fixture(scope="module")
def carriages(tmp_path_factory):
    library = distrl.Library(tmp_path_factory.mktemp("carriages"), inline=True)
    settings = QUICK | {"family_updates": 1500}
    library.add(Carriage, name="carriages", vary={"drag": (0.5, 4)}, settings=settings)
    return library


def brought(run, rows):
    return pd.read_parquet(run.path / "steps.parquet")[["obs_0", "obs_1"]].to_numpy()[:rows]


def test_data_is_matched_by_name_and_resampled(empty):
    spelled = LOG.rename(columns={"speed": "Speed (m/s)", "position": "x"})
    data = [
        saved(LOG, "turned", observations=["speed", "position"]),
        saved(spelled, "spelled", observations=["speed", "x"], reward="-abs(x)"),
        saved(recorded(0.025, drag=2.0), "fast"),
        saved(recorded(0.02, drag=2.0), "uneven"),
    ]
    run = empty.transfer(Carriage, data=data, **BRIEF)
    np.testing.assert_allclose(brought(run, 4 * 199), np.tile(SEEN, (4, 1)), atol=2e-3)

    turned = Task(Carriage, {"names": ("speed", "position")})
    again = empty.transfer(turned, data=run.path, **BRIEF)
    np.testing.assert_array_equal(brought(again, 100 + 199)[100:], SEEN[:, ::-1])
    with pytest.raises(distrl.InputError, match=r"taken at 0.05 s.*steps at 0.1 s"):
        empty.transfer(Task(Carriage, {"dt": 0.1}), data=run.path, **BRIEF)


def test_calibrate_gives_one_answer_for_any_rate_and_order(carriages):
    def drag(table, **block):
        return carriages.calibrate("carriages", saved(table, **block))["parameters"][0]["value"]

    assert (clean := drag(LOG)) == pytest.approx(2, rel=0.15)
    assert drag(recorded(0.025, drag=2.0)) == pytest.approx(clean, rel=0.01)
    assert drag(LOG, observations={"SPEED": "speed", "x": "position"}) == pytest.approx(clean)
    for target in (saved(recorded(0.1)), Task(Carriage, {"dt": 0.1})):
        with pytest.raises(distrl.InputError, match=r"lasts 0.1 s.*'carriages' lasts 0.05 s"):
            carriages.calibrate("carriages", target)


def test_an_older_entry_takes_no_timed_log(carriages):
    library = distrl.Library(shutil.copytree(carriages.path, "older"), inline=True)
    (file,) = library.path.rglob("manifest.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 2}))
    with pytest.raises(distrl.InputError, match="distrl add carriages --replace"):
        library.calibrate("carriages", saved(LOG))


def test_calibrate_counts_and_limits_failures(carriages):
    plant = Task(Carriage, {"stop": 1.1})
    free = carriages.calibrate("carriages", plant, probe=600, out="free")
    endings = pd.read_parquet("free/episodes.parquet").ending
    assert free["failures"] == (endings == "terminated").sum() > 2
    assert carriages.calibrate("carriages", plant, probe=600, max_failures=2)["failures"] <= 2
    guarded = carriages.calibrate("carriages", plant, probe=600, baseline=hold)
    assert (guarded["failures"], guarded["target_steps"]) == (0, 600)


def test_steps_without_rewards_are_not_passed_on_as_rewarded(carriages):
    carriages.calibrate("carriages", saved(LOG, reward=None), out="fit")
    with pytest.raises(distrl.InputError, match="without their rewards"):
        carriages.transfer(Carriage, data="fit", **BRIEF)


def test_the_logs_of_a_family_are_matched_to_the_first(empty):
    first = saved(recorded(), "first")
    members = [saved(LOG, "clean"), saved(LOG, "turned", observations=["speed", "position"])]
    weights = []
    for number, member in enumerate(members):
        library = distrl.Library(f"library-{number}", inline=True)
        library.add(first, member, family="rigs", settings=QUICK)
        weights.append([file.read_bytes() for file in sorted(library.path.rglob("*.safetensors"))])
    assert weights[0] == weights[1] != []
    with pytest.raises(distrl.InputError, match=r"lasts 0.1 s.*lasts 0.05 s"):
        empty.add(first, saved(recorded(0.1)), family="rigs")
