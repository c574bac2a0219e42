import runpy
import subprocess
import sys

import minari
import numpy as np
import pandas as pd
import pytest

import distrl
from distrl.logs.reading import read_log
from tests.conftest import ROOT, answer, invoke, mean_return

ALONE = "import sys; sys.modules.update(dict.fromkeys({})); {}"


def test_the_exported_policy_needs_numpy_alone(car_run):
    answer("export", car_run.path, "policy.py")
    code = ALONE.format(["distrl", "gymnasium", "torch"], "import policy; policy.predict([[0, 0]])")
    subprocess.run([sys.executable, "-c", code], check=True)
    policies = runpy.run_path("policy.py")["policy"], distrl.load_policy(car_run.path)
    assert len({mean_return(policy, "MountainCar-v0", 3) for policy in policies}) == 1


def test_loading_a_policy_needs_neither_ray_nor_torch(car_run):
    load = f"import distrl; assert distrl.load_policy('{car_run.path}')([-0.5, 0]) in (0, 1, 2)"
    assert (
        subprocess.run([sys.executable, "-c", ALONE.format(["ray", "torch"], load)]).returncode == 0
    )


def test_samples_are_marked_and_only_real_ones_read_back_as_a_log(car_run, empty, tmp_path):
    empty.export(car_run, "samples.parquet")
    empty.export(car_run, "dataset")
    table = pd.read_parquet("samples.parquet")
    real = table[~table.transferred]
    assert len(real) == car_run.target_steps
    assert {"car"} <= set(table[table.transferred].source) <= set(car_run.ranking.source)
    episodes = list(minari.MinariDataset("dataset/data").iterate_episodes())
    assert sum(len(e) for e in episodes if e.infos["transferred"].all()) == table.transferred.sum()
    for name in ("samples.parquet", "dataset"):
        steps = read_log(tmp_path / name).steps
        np.testing.assert_array_equal(steps.next_observations, real.filter(regex="^next"))
        np.testing.assert_array_equal(steps.terminated, real.terminated)


@pytest.mark.parametrize(
    ("file", "cause"), [("policy.onnx", "End it in .py"), ("mine.py", "exists")]
)
def test_an_export_overwrites_nothing(car_run, tmp_path, file, cause):
    (tmp_path / "mine.py").write_text("mine")
    assert cause in invoke("export", car_run.path, file).stderr
    assert (tmp_path / "mine.py").read_text() == "mine"


def test_the_replay_buffer_example(car_run, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example", str(car_run.path)])
    example = runpy.run_path(ROOT / "examples" / "seed_replay_buffer.py")
    assert example["model"].replay_buffer.size() == len(example["samples"]) + 200
