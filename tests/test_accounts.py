"""No target step is lost, left uncounted or spent twice."""

import shutil
import sqlite3
import tempfile
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distrl
from distrl.core.episodes import History
from distrl.envs import watchdog
from distrl.store.claims import claimed
from distrl.store.journal import open_journal, replay
from tests.conftest import QUICK, snapshot
from tests.user_envs import Pointless, Shared

pytestmark = pytest.mark.usefixtures("no_pages")
SHORT = {"budget": 150, "settings": QUICK | {"rounds": 1}}
ALONE = SHORT | {"no_transfer": True, "out": "run"}


class Mortal(Pointless):
    """In each of the steps `deaths` it copies the run's folder as a kill would leave it."""

    def __init__(self, deaths=(), folder=Path("run")):
        self.deaths, self.folder, self.steps = deaths, folder, 0

    def step(self, action):
        self.steps += 1
        if self.steps in self.deaths:
            shutil.copytree(self.folder, self.folder.with_name("killed"))
            raise RuntimeError("killed")
        return super().step(action)

    def put_back_what_the_kill_left(self):
        shutil.rmtree(self.folder)
        self.folder.with_name("killed").rename(self.folder)


@settings(max_examples=6)
@given(deaths=st.sets(st.integers(1, 1500), min_size=2, max_size=4), hard=st.booleans())
def test_after_any_kills_the_environments_count_is_the_reported_one(solved, deaths, hard):
    with tempfile.TemporaryDirectory() as scratch:
        env, run = Mortal(deaths, Path(scratch, "run")), None
        options = SHORT | {"source": "mass", "compare": True, "out": env.folder, "resume": True}
        while run is None:
            try:
                run = solved.transfer(env, **options)
            except distrl.InputError as error:
                assert "killed" in str(error)
                env.put_back_what_the_kill_left() if hard else shutil.rmtree(f"{scratch}/killed")
        assert run.target_steps == run.summary["comparison"]["no_transfer_steps"] == 150
        assert run.target_steps + run.summary["measuring_steps"] == env.steps
        measured = History()
        replay(env.folder / "measuring.jsonl", measured)
        whole = pd.Series([e.contestant for e in measured.episodes if e.complete]).value_counts()
        assert set(whole) <= {5, 20}


def test_a_folder_is_claimed_before_the_target_is_built(empty):
    refusals = []

    def slow_to_start():
        for work in (empty.transfer, empty.rank):
            with pytest.raises(distrl.InputError, match="still working") as caught:
                work(Pointless, out="run")
            refusals.append(caught)
        return Pointless()

    assert empty.transfer(slow_to_start, **ALONE).target_steps == 150
    assert len(refusals) == 2
    with claimed(Path("runs")), pytest.raises(distrl.InputError, match="still working in"):
        empty.transfer(Pointless, **ALONE | {"out": "runs/Pointless-seed-0", "resume": True})
    assert not Path("runs").exists()


def test_without_its_journal_a_run_is_not_resumed_but_its_steps_are_used(empty):
    with pytest.raises(distrl.InputError, match="killed"):
        empty.transfer(env := Mortal({100}), **ALONE)
    Path("run/journal.jsonl").unlink()
    before = snapshot(Path("run"))
    with pytest.raises(distrl.InputError, match=r"journal.jsonl is missing.*--data run"):
        empty.transfer(env, **ALONE, resume=True)
    assert (env.steps, snapshot(Path("run"))) == (100, before)
    assert empty.transfer(env, **ALONE | {"out": "new"}, data="run").summary["data_steps"] == 99


@given(st.integers(0, 8000), st.integers(1, 600), st.sampled_from([b"\0", b"\xff"]))
def test_damage_to_a_journal_costs_only_the_episodes_that_it_touches(first, length, byte):
    with tempfile.TemporaryDirectory() as scratch:
        with open_journal(path := Path(scratch, "journal")) as journal:
            for step in range(100):
                if step % 10 == 0:
                    journal.reset(np.array([step]), "probe", "random")
                journal.action(np.zeros(1), step + 1)
                journal.result(np.array([step + 1]), 1.0, "truncated" * (step % 10 == 9))
        whole = path.read_bytes()
        path.write_bytes(whole[:first] + byte * length + whole[first + length :])
        lost = replay(path, history := History())
    assert (history.spent, history.rows + lost) == (100, 100) or first + length > len(whole) - 200
    assert sum(episode.complete for episode in history.episodes) >= 8
    assert (history.steps.changes == 1).all()


def test_a_run_goes_on_from_a_journal_that_ends_in_zeros(empty, caplog):
    with pytest.raises(distrl.InputError, match="killed"):
        empty.transfer(env := Mortal({100}), **ALONE)
    env.put_back_what_the_kill_left()
    journal = Path("run/journal.jsonl")
    journal.write_bytes(journal.read_bytes()[:-400] + bytes(400))
    assert empty.transfer(env, **ALONE, resume=True).target_steps == 150
    assert 148 <= env.steps <= 150
    assert "steps were lost, and still count as spent" in caplog.text


def test_a_target_is_built_once_and_stays_in_its_thread(library):
    class Connected(Pointless):
        def __init__(self):
            self.connection = sqlite3.connect(":memory:")
            events.append("open")

        def step(self, action):
            self.connection.execute("select 1")
            return super().step(action)

        def close(self):
            self.connection.close()
            events.append("close")

    events = []
    library.transfer(Connected, **SHORT, source="mass", compare=True)
    library.rank(Connected, probe=50, source="mass")
    library.add(Connected, policy=lambda observation: 0, settings=QUICK)
    with pytest.raises(distrl.InputError, match="--same-sensors"):
        library.transfer(Connected, same_sensors=True, source="car")
    assert events == ["open", "close"] * 4


def test_a_run_with_a_function_as_an_argument_resumes_after_a_hang(empty, monkeypatch):
    monkeypatch.setattr(watchdog, "_GRACE_SECONDS", 0.1)
    steps, release = [], threading.Lock()

    class Stuck(Pointless):
        def __init__(self, shaping):
            self.thread = threading.current_thread()

        def step(self, action):
            steps.append(self.thread)
            if len(steps) == 40:
                release.acquire()
            return super().step(action)

    options = ALONE | {"settings": SHORT["settings"] | {"step_timeout": 0.3}, "resume": True}
    functions = [lambda: None for _ in range(2)]
    with release:
        with pytest.raises(distrl.InputError, match="hung"):
            empty.transfer(Stuck, set={"shaping": functions[0]}, **options)
        assert empty.transfer(Stuck, set={"shaping": functions[1]}, **options).target_steps == 150
        finished = snapshot(Path("run"))
    steps[0].join()
    assert (len(steps), snapshot(Path("run"))) == (150, finished)


def test_seeds_that_run_at_once_take_turns_on_a_shared_simulator(empty, monkeypatch):
    monkeypatch.setattr("distrl.cluster.inline.InlineWorkers.capacity", 2)
    options = ALONE | {"learner": "nfq", "seeds": 2}
    for run in empty.transfer_many([Shared], **options):
        steps = pd.read_parquet(run.path / "steps.parquet")
        np.testing.assert_allclose(
            steps.next_obs_0 - steps.obs_0, 0.05 * steps.next_obs_1, atol=1e-9
        )


def test_long_episodes_are_cut_and_learned_from(empty):
    task = distrl.Task("Pendulum-v1", {"max_episode_steps": 5000})
    run = empty.transfer(task, budget=1000, no_transfer=True, learner="nfq", settings=QUICK)
    assert run.episodes.steps.max() <= 500
    assert "1,000 steps" in " ".join(pd.read_parquet(run.path / "contestants.parquet").contestant)


def test_adding_bounds_and_records_every_step_on_a_few_copies(empty):
    class Long(gym.Wrapper):
        def __init__(self):
            super().__init__(gym.make("MountainCar-v0", max_episode_steps=2000))
            nonlocal most_open
            now_open.add(self)
            most_open = max(most_open, len(now_open))

        def step(self, action):
            steps.append(action)
            return super().step(action)

        def close(self):
            now_open.discard(self)

    now_open, most_open, steps = set(), 0, []
    entry = empty.show(empty.add(Long, settings=QUICK)["name"][0])
    assert entry["source_steps"] <= QUICK["source_steps"]
    assert entry["source_steps"] + entry["evaluation_steps"] < 20_000
    assert entry["source_steps"] + entry["evaluation_steps"] + entry["family_steps"] == len(steps)
    assert len(steps) < 30_000
    assert most_open < 25


def test_brought_episodes_are_marked_and_are_not_the_runs_own(empty):
    first = empty.transfer(Pointless, **ALONE)
    second = empty.transfer(Pointless, **ALONE | {"out": "again", "data": first.path})
    stored = pd.read_parquet(second.path / "episodes.parquet")
    assert stored.steps[stored.brought].sum() == first.target_steps
    assert not second.episodes.brought.any()
    assert second.episodes.steps.sum() == second.target_steps
