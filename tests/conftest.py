import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import distrl

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")

ENVS = Path(__file__).parent / "user_envs.py"
# For tests of plumbing, where the quality of the policy does not matter.
QUICK = {
    "source_steps": 6000,
    "source_samples": 1000,
    "rounds": 2,
    "learner_updates": 160,
    "tuning_generations": 2,
    "transferred_samples": 300,
    "dbn_updates": 50,
    "rbm_updates": 50,
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISTRL_LIBRARY", raising=False)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture(scope="session")
def solved(tmp_path_factory):
    """A library of three really solved sources. Tests must not change it."""
    library = distrl.Library(tmp_path_factory.mktemp("solved"), inline=True)
    for name, family in (
        ("car", "MountainCar"),
        ("pole", "PendulumBalance"),
        ("mass", "SingleMass"),
    ):
        library.add(f"distrl/{family}-v0", name=name, settings={"source_steps": 70_000})
    return library


@pytest.fixture
def library(solved, tmp_path):
    """A copy of `solved` to change, where the command line looks by default."""
    return distrl.Library(shutil.copytree(solved.path, tmp_path / "distrl-library"), inline=True)


@pytest.fixture
def quick_file(tmp_path):
    (path := tmp_path / "quick.yaml").write_text(json.dumps(QUICK))
    return path


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "distrl", *map(str, arguments)], capture_output=True, text=True
    )


def snapshot(folder):
    return {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}
