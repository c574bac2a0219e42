import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import settings
from typer.testing import CliRunner

import distrl
from distrl.cli.main import app
from distrl.core.samples import Experience
from distrl.core.sampling import collect
from distrl.envs.parallel import open_envs
from distrl.operations.resolve import resolve
from distrl.policies.exploration import Explorer

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
ENVS = ROOT / "tests" / "user_envs.py"
# For tests of plumbing, where the quality of the policy does not matter.
QUICK = {
    "source_steps": 3000,
    "live_source_steps": 400,
    "source_samples": 1000,
    "rounds": 2,
    "learner_updates": 80,
    "tuning_generations": 1,
    "transferred_samples": 300,
    "dbn_updates": 50,
    "rbm_updates": 50,
    "family_members": 40,
    "family_updates": 100,
}
SOLVED = {"source_steps": 70_000, "family_members": 100, "family_updates": 2000}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session", autouse=True)
def own_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for kind in ("CACHE", "STATE"):
            patch.setenv(f"XDG_{kind}_HOME", str(tmp_path_factory.mktemp(kind.lower())))
        yield


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """Beside a busy process, torch's threads spin in wait for each other."""
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISTRL_LIBRARY", raising=False)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    (tmp_path / "quick.yaml").write_text(json.dumps(QUICK))


@pytest.fixture
def no_pages(monkeypatch):
    """Drawing a report takes longer than a quick run, and has its own tests."""
    monkeypatch.setattr("distrl.report.pages.write_report", lambda folder: None)


@pytest.fixture(scope="session")
def solved(tmp_path_factory):
    """A library of three really solved sources. Tests must not change it."""
    library = distrl.Library(tmp_path_factory.mktemp("solved"), inline=True)
    families = {"car": "MountainCar", "pole": "PendulumBalance", "mass": "SingleMass"}
    for name, family in families.items():
        library.add(f"distrl/{family}-v0", name=name, settings=SOLVED)
    return library


@pytest.fixture(scope="session")
def car_run(solved, tmp_path_factory):
    """A real transfer, compared with none. Tests must not change it."""
    out = tmp_path_factory.mktemp("car") / "run"
    return solved.transfer(
        "MountainCar-v0", budget=1000, compare=True, out=out, settings={"rounds": 2}
    )


@pytest.fixture
def library(solved, tmp_path):
    """A copy of `solved` to change, where the command line looks by default."""
    return distrl.Library(shutil.copytree(solved.path, tmp_path / "distrl-library"), inline=True)


@pytest.fixture
def empty():
    return distrl.Library(inline=True)


def invoke(*arguments):
    """The command line, in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def answer(*arguments):
    result = invoke(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def command_line(*arguments):
    return [sys.executable, "-m", "distrl", *map(str, arguments)]


def command(*arguments, **options):
    """The command line, in a process of its own."""
    return subprocess.run(command_line(*arguments), capture_output=True, text=True, **options)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "what the test waited for never happened"
        time.sleep(0.02)


def snapshot(folder):
    return {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def random_experience(family, rng):
    with open_envs(resolve(f"distrl/{family}-v0")[0].build, 3, rng) as envs:
        steps = collect(envs, Explorer(envs.action_set, rng), 200)
    return Experience(steps, envs.action_set, 200)


def mean_return(policy, env_id, episodes=20):
    """Played with Gymnasium alone."""
    env, total = gym.make(env_id), 0.0
    for episode in range(episodes):
        (observation, _), done = env.reset(seed=1000 + episode), False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, done = total + reward, terminated or truncated
    return total / episodes
