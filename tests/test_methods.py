"""Every method by its name, through the same loop."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distrl
from distrl.core.methods import LEARNERS, MAPPINGS, MEASURES, NFQ
from tests.conftest import ENVS, QUICK, ROOT, answer, command

pytestmark = pytest.mark.usefixtures("no_pages")
# These favour some sources whatever the target, so they are compared for one source at a time.
BY_SOURCE = ("rbdist", "gromov-wasserstein")
SHARED = {"shared_variables": {"position": "position", "velocity": "velocity"}}


@pytest.mark.parametrize("measure", sorted(MEASURES.keys() - {"bisimulation", *BY_SOURCE}))
def test_each_measure_ranks_a_cars_kin_first(library, measure):
    rows = answer(
        "rank", "MountainCar-v0", "--measure", measure, "--inline", "--settings", "quick.yaml"
    )
    distances = {row["source"]: row["distance"] for row in rows if row["comparable"]}
    assert rows[0]["source"] == "car"
    # The published form compares networks that were trained apart, so its order is chance.
    assert 0 <= distances.pop("car") < min(distances.values()) or measure == "drbdist-published"


@pytest.mark.parametrize("measure", BY_SOURCE)
def test_a_source_is_nearer_to_its_kin_than_to_a_stranger(library, measure):
    kin, stranger = (
        library.rank(task, source="car", measure=measure, settings=QUICK).distance[0]
        for task in ("MountainCar-v0", "distrl/SingleMass-v0")
    )
    assert 0 < kin < stranger


def test_rbdist_shows_other_spaces_as_not_comparable(library):
    last = library.rank("MountainCar-v0", measure="rbdist", settings=QUICK).iloc[-1]
    assert (last.source, last.comparable, np.isnan(last.score)) == ("pole", False, True)


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_each_mapping_seeds_a_learner(solved, mapping):
    settings = QUICK | SHARED | {"rounds": 1}
    run = solved.transfer(
        "distrl/MountainCar-v0", budget=400, mapping=mapping, source="car", settings=settings
    )
    assert "seeded" in set(pd.read_parquet(run.path / "contestants.parquet").kind)
    samples = pd.read_parquet(run.path / "transferred.parquet")
    assert samples.source.tolist() == ["car"] * QUICK["transferred_samples"]
    # A car moves by its new velocity, and every step costs 1.
    assert (samples.next_obs_0 - samples.obs_0).corr(samples.next_obs_1) > (
        0.5 if mapping == "ftrrbm-published" else 0.9
    )
    assert samples.reward.mean() == pytest.approx(-1, abs=0.02)
    # The published machine learns from unpaired rows, and does not predict single steps.
    if mapping != "ftrrbm-published":
        limit = 0.3 if mapping == "sparse-coding" else 0.1
        assert pd.read_parquet(run.path / "held_out.parquet").error.max() < limit


@pytest.mark.parametrize("learner", [NFQ, *LEARNERS])
def test_each_learner_balances_a_pendulum(empty, learner):
    settings = {"rounds": 3, "learner_updates": 800, "features": 16, "discount": 0.95}
    task = distrl.Task("distrl/PendulumBalance-v0", {"max_episode_steps": 200})
    run = empty.transfer(task, budget=1500, learner=learner, no_transfer=True, settings=settings)
    assert run.mean_return > 2 * run.summary["random_return"]
    assert (run.summary["simulator_calls"] > 0) == (learner == "fvi")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"measure": "bisimulation"}, "Discrete observations"),
        ({"measure": "rbdist", "source": "pole"}, "same sensors and actions"),
        ({"mapping": "common-subspace"}, "shared_variables"),
        (
            {"mapping": "common-subspace", "settings": {"shared_variables": {"postion": "x"}}},
            "'position'",
        ),
        ({"learner": "fvi", "action_filter": lambda action: action}, "needs a simulator"),
        ({"learner": "lpsi"}, "Did you mean 'lspi'"),
        ({"measure": "json:JSONDecoder"}, "methods of distrl.Measure"),
    ],
)
def test_what_cannot_work_is_refused_before_any_step(solved, options, reason):
    with pytest.raises(distrl.InputError, match=reason):
        solved.transfer(f"{ENVS}:Counting", set={"tally": "tally"}, **options)
    assert not Path("tally").exists()


def test_a_measure_from_outside_the_package_runs_on_ray(library):
    shutil.copy(ROOT / "examples" / "speed_measure.py", ".")
    result = command("rank", "MountainCar-v0", "--measure", "speed_measure:SpeedGap")
    assert result.returncode == 0, result.stderr
    assert result.stdout.index("car") < result.stdout.index("pole")


class Constant:
    prepared = 0

    def __init__(self, value):
        self.value = value

    def prepare(self, source, settings, rng):
        Constant.prepared += 1
        return {"value": np.array([self.value])}

    def distance(self, prepared, pair):
        return prepared["value"][0]


def test_preparing_is_cached_by_entry_method_and_settings(library):
    def rank(value, **settings):
        table = library.rank("car", measure=Constant(value), source="car", settings=settings)
        return table.distance[0], Constant.prepared

    assert [rank(1.0), rank(1.0), rank(2.0), rank(2.0, features=9)] == [
        (1, 1),
        (1, 1),
        (2, 2),
        (2, 3),
    ]


class LeanAgainstTheFall:
    def learn(self, experience, samples, settings, rng):
        return lambda observations: (observations @ [3, 1])[:, None] * [1, -1]


def test_a_learner_may_return_a_function_of_action_values(empty):
    options = {"budget": 800, "no_transfer": True, "settings": {"rounds": 1}}
    run = empty.transfer("distrl/PendulumBalance-v0", learner=LeanAgainstTheFall(), **options)
    assert run.mean_return == 500


def test_a_prepared_measure_is_cached_until_its_modules_constants_change(library, monkeypatch):
    Path("scaled.py").write_text(
        "import numpy as np\nSCALE, CALLS = 1.0, []\nclass Measure:\n"
        "    def prepare(self, *_): CALLS.append(1); return {'scale': np.array([SCALE])}\n"
        "    def distance(self, prepared, pair): return prepared['scale'][0]"
    )
    monkeypatch.syspath_prepend(".")
    import scaled

    for scaled.SCALE in (1.0, 1.0, 2.0):
        assert (
            library.rank("car", source="car", measure="scaled:Measure").distance[0] == scaled.SCALE
        )
    assert len(scaled.CALLS) == 2
