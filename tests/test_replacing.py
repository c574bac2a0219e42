"""`add --replace` loses nothing, and an entry's figures are honest."""

import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distrl
from distrl.sources.preparing import beats_random
from tests.conftest import QUICK, ROOT, invoke

pytestmark = pytest.mark.usefixtures("no_pages")
TINY = QUICK | {"source_steps": 1000, "source_samples": 500}
SIM = """
import gymnasium as gym
import numpy as np

class Sim(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)
    dt = 0.02

    def __init__(self, gain=0.1):
        self.gain = gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.age = self.np_random.uniform(-1, 1), 0
        return np.float32([self.x]), {}

    def step(self, action):
        self.x, self.age = self.x + self.gain * (2 * action - 1), self.age + 1
        return np.float32([self.x]), -abs(self.x), False, self.age == 20, {}
"""


class Watched(distrl.Library):
    """`solves` says whether an `add` solved its task."""

    def __init__(self):
        super().__init__(inline=True, progress=lambda label, *_: self.labels.append(label))
        self.labels = []

    def solves(self, *tasks, **options):
        self.labels.clear()
        self.add(*tasks, replace=True, **options)
        return any("best return" in label for label in self.labels)


@pytest.fixture
def watched():
    Path("sim.py").write_text(SIM)
    return Watched()


def stored(name, file):
    return next(Path("distrl-library", name).glob(f"*/{file}"))


def test_only_another_task_is_solved_again_and_the_labels_stay(watched):
    watched.add("sim.py:Sim", name="n", tag="a", note="Kept", settings=TINY)
    before = watched.show("n")
    assert not watched.solves("n", tag="b")
    assert not watched.solves("sim.py:Sim", name="n")
    assert not watched.solves("sim.py:Sim", name="n", seed=0, settings=TINY)
    assert watched.show("n") == before | {"tags": ["a", "b"]}
    steps = sum(before[f"{kind}_steps"] for kind in ("source", "evaluation", "family"))
    assert f"{steps:,}" in invoke("list").stdout
    assert watched.solves("sim.py:Sim", name="n", seed=1, settings=TINY)
    assert watched.solves("n", set={"gain": 0.2})
    Path("sim.py").write_text(SIM.replace("-abs(self.x)", "-self.x**2"))
    assert watched.solves("sim.py:Sim", name="n", set={"gain": 0.2}, seed=1, settings=TINY)
    assert (watched.show("n")["tags"], watched.show("n")["note"]) == (["a", "b"], "Kept")


def test_damage_is_mended_with_as_little_work_as_it_needs(watched):
    watched.add("sim.py:Sim", name="n", tag="a", settings=TINY)
    before = watched.show("n")
    stored("n", "model.safetensors").write_bytes(b"{")
    assert (watched.solves("n"), watched.show("n")) == (False, before)
    stored("n", "policy.safetensors").unlink()
    assert (watched.solves("n"), watched.show("n")["tags"]) == (True, ["a"])
    Path("distrl-library/n/manifest.json").write_text("{")
    assert watched.solves("sim.py:Sim", name="n", settings=TINY)


def test_a_family_keeps_its_policy_and_its_ranges(watched):
    watched.add("sim.py:Sim", name="n", vary={"gain": (0.05, 0.2)}, settings=TINY)
    before, policy = watched.show("n"), stored("n", "policy.safetensors").read_bytes()
    stored("n", "machine.safetensors").unlink()
    assert not watched.solves("n")
    assert watched.show("n") | {"content_hash": ""} == before | {"content_hash": ""}
    assert stored("n", "policy.safetensors").read_bytes() == policy
    assert watched.calibrate("n", "sim.py:Sim", probe=60, settings=TINY)["target_steps"] == 60
    assert len(list(Path("distrl-runs").glob("*/journal.jsonl"))) == 1


def test_a_logs_entry_needs_no_file_and_a_changed_log_is_learned_again(empty, rng, caplog):
    x, action = rng.uniform(-1, 1, 300), rng.integers(2, size=300)
    log = pd.DataFrame({"obs_0": x, "action": action, "next_obs_0": x + action - 0.5})
    log.assign(reward=-abs(x), terminated=0, truncated=1).to_csv("log.csv", index=False)
    empty.add("log.csv", name="n", settings=TINY)
    before = empty.show("n")
    empty.add("log.csv", name="n", replace=True)
    Path("log.csv").unlink()
    empty.add("n", replace=True)
    assert (empty.show("n"), caplog.text.count("keeps its solution")) == (before, 2)
    log.assign(reward=abs(x), terminated=0, truncated=1).to_csv("log.csv", index=False)
    empty.add("log.csv", name="n", replace=True, settings=TINY)
    assert empty.show("n")["content_hash"] != before["content_hash"]


def test_two_at_once_keep_a_format_1_entrys_solution_and_both_tags(empty):
    shutil.copytree(ROOT / "tests" / "format-1" / "library", empty.path)
    seen = np.random.default_rng(0).normal(size=(50, 2))
    before = list(map(distrl.load_policy("pole"), seen))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda tag: empty.add("pole", replace=True, tag=tag, settings=TINY), "ab"))
    entry = empty.show("pole")
    assert (sorted(entry["tags"]), entry["mean_return"]) == (["a", "b"], 200)
    assert list(map(distrl.load_policy("pole"), seen)) == before
    assert json.loads((empty.path / "pole" / "manifest.json").read_text())["task"]["step_seconds"]


def test_an_id_means_itself_and_is_refused_where_its_entry_has_arguments(watched):
    watched.add("CartPole-v1", settings=TINY)
    assert not watched.solves("CartPole-v1", tag="x")
    assert watched.solves("CartPole-v1", seed=1, settings=TINY)
    assert watched.solves("CartPole-v1", set={"max_episode_steps": 30}, settings=TINY)
    with pytest.raises(distrl.InputError, match="entry:CartPole-v1"):
        watched.add("CartPole-v1", replace=True)


def test_an_entry_is_open_to_all_who_may_write_to_the_library(watched):
    watched.path.mkdir()
    watched.path.chmod(0o770)
    earlier = os.umask(0o077)
    try:
        watched.add("sim.py:Sim", settings=TINY)
    finally:
        os.umask(earlier)
    for path in watched.path.rglob("*"):
        wanted = stat.S_IRWXG if path.is_dir() else stat.S_IRGRP
        assert (path.stat().st_mode & wanted, path.stat().st_mode & stat.S_IWOTH) == (wanted, 0)
    assert (watched.path / ".lock").stat().st_mode & stat.S_IWGRP


def test_a_runs_entry_has_the_return_of_fresh_episodes_or_none(watched):
    options = {"budget": 150, "settings": TINY | {"rounds": 1}}
    tried = watched.transfer("sim.py:Sim", no_transfer=True, add_as="raced", **options)
    assert (tried.mean_return is not None, watched.show("raced")["mean_return"]) == (True, None)
    run = watched.transfer("sim.py:Sim", compare=True, add_as="measured", **options)
    assert watched.show("measured")["mean_return"] == pytest.approx(run.mean_return)


def test_too_few_episodes_leave_it_unknown_whether_a_policy_beat_random(rng):
    assert beats_random(np.array([-150.0, -350.0]), np.array([-900.0, -1400.0])) is None
    assert beats_random(rng.normal(2, 1, 40), rng.normal(0, 1, 40)) is True
    assert beats_random(rng.normal(-0.3, 1, 40), rng.normal(0, 1, 40)) is False
    assert beats_random(np.full(5, -200.0), np.full(5, -200.0)) is False
