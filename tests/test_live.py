"""An environment that exists once."""

import threading
from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest

import distrl
from distrl.cluster.inline import run_job
from distrl.envs import watchdog
from tests.carriages import Carriage, controller
from tests.conftest import QUICK

pytestmark = pytest.mark.usefixtures("no_pages")


class Rig(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("MountainCar-v0"))
        self.applied, self.closed, self.journalled = [], False, []

    def step(self, action):
        assert threading.current_thread() is threading.main_thread()
        self.applied.append(action)
        if (journal := Path("run/journal.jsonl")).exists():
            self.journalled.append(journal.read_text().count('"action"'))
        return super().step(action)

    def close(self):
        self.closed = True

    def __reduce_ex__(self, protocol):
        raise AssertionError("the rig was copied")


def test_the_controller_probes_and_the_filtered_action_is_the_one_recorded(solved):
    rig, explored, filtered = Rig(), [], []

    def explore(observation):
        explored.append(len(explored) // 10 % 3)
        return explored[-1]

    def never_coast(observation, action):
        assert observation in rig.observation_space
        filtered.append(action)
        return 2 if action == 1 else action

    run = solved.transfer(
        rig, budget=400, explore=explore, action_filter=never_coast, out="run", settings=QUICK
    )
    assert filtered[:200] == explored
    assert 1 in filtered
    assert 1 not in rig.applied
    assert list(pd.read_parquet("run/steps.parquet").action) == rig.applied
    assert rig.journalled == list(range(1, 401))
    assert set(run.episodes.purpose) == {"probe", "race"}
    assert not rig.closed


@pytest.mark.parametrize("action_filter", [lambda action: 7, lambda action: None, lambda a: 1 / 0])
def test_no_action_is_sent_when_the_filter_fails(solved, action_filter):
    with pytest.raises(distrl.InputError, match="no action was sent"):
        solved.rank(rig := Rig(), action_filter=action_filter)
    assert rig.applied == []


def test_a_controller_that_never_varies_still_gives_a_policy(solved):
    run = solved.transfer(Rig(), budget=300, explore=lambda observation: 1, settings=QUICK)
    assert run.target_steps == 300


def test_a_live_source_is_solved_within_its_own_budget(empty):
    row = empty.add(
        rig := Rig(), name="rig", action_filter=lambda a: min(a, 1), settings=QUICK
    ).iloc[0]
    assert set(rig.applied) == {0, 1}
    assert (len(rig.applied), row["name"], rig.closed) == (400, "rig", False)
    with pytest.raises(distrl.InputError, match="cannot be rebuilt"):
        empty.transfer("rig")


def test_a_rigs_steps_are_kept_when_its_entry_cannot_be_written(empty):
    def block_the_entry(action):
        (empty.path / "rig" / "stray").mkdir(parents=True, exist_ok=True)
        return action

    with pytest.raises(distrl.InputError, match="400 steps taken are kept in") as caught:
        empty.add(Rig(), name="rig", action_filter=block_the_entry, settings=QUICK)
    folder = Path(str(caught.value).split("kept in ")[1].split(",")[0])
    assert len(pd.read_parquet(folder / "steps.parquet")) == 400
    (empty.path / "rig" / "stray").rmdir()
    empty.add(rig := Rig(), name="rig", action_filter=lambda action: action, settings=QUICK)
    assert (rig.applied, folder.exists()) == ([], False)


class Stopping(Carriage):
    """It counts its steps, and raises `fault` in one of them."""

    def __init__(self, offset=1.0, fault=None):
        super().__init__(offset=offset, length=20)
        self.fault, self.steps = fault, 0

    def step(self, action):
        self.steps += 1
        if self.fault and self.steps == 250:
            raise self.fault
        return super().step(action)


@pytest.mark.parametrize(
    ("fault", "policy"), [(RuntimeError("snapped"), None), (KeyboardInterrupt(), controller)]
)
def test_a_stopped_add_of_a_rig_goes_on_from_its_steps(empty, fault, policy):
    with pytest.raises((distrl.InputError, KeyboardInterrupt)):
        empty.add(Stopping(fault=fault), policy=policy, settings=QUICK)
    row = empty.add(rig := Stopping(), policy=policy, settings=QUICK).iloc[0]
    assert 0 < rig.steps <= 150
    assert row.source_steps + row.evaluation_steps == 250 + rig.steps
    assert row.evaluated
    assert not (empty.path / ".unfinished").exists()


def test_a_guarded_add_goes_on_after_a_hang(empty, monkeypatch):
    monkeypatch.setattr(watchdog, "_GRACE_SECONDS", 0.1)
    steps, release = [], threading.Lock()

    class Stuck(Carriage):
        def step(self, action):
            steps.append(threading.current_thread())
            if len(steps) == 100:
                release.acquire()
            return super().step(action)

    options = {
        "policy": controller,
        "rest": lambda: None,
        "settings": QUICK | {"step_timeout": 1.0},
    }
    with release:
        with pytest.raises(distrl.InputError, match="hung"):
            empty.add(Stuck, **options)
        assert empty.add(Stuck, **options).source_steps[0] == len(steps) <= 400
    steps[0].join()


def test_another_rig_of_the_same_name_does_not_take_over_the_steps(empty):
    with pytest.raises(distrl.InputError, match="250 steps taken are kept"):
        empty.add(Stopping(fault=RuntimeError("snapped")), policy=controller, settings=QUICK)
    row = empty.add(other := Stopping(offset=5.0), policy=controller, settings=QUICK).iloc[0]
    assert row.source_steps == other.steps > 250
    assert len(list(empty.path.rglob("journal.jsonl"))) == 1


class Latching(gym.Wrapper):
    """The drive holds its last command until it is released."""

    def __init__(self, snaps_at=None):
        super().__init__(gym.make("Pendulum-v1"))
        self.driven, self.steps, self.snaps_at = False, 0, snaps_at

    def release(self):
        self.driven = False

    def reset(self, **options):
        self.release()
        return super().reset(**options)

    def step(self, action):
        self.driven, self.steps = True, self.steps + 1
        if self.steps == self.snaps_at:
            raise KeyboardInterrupt
        return super().step(action)


@pytest.mark.parametrize("own_rest", [False, True])
def test_a_rig_is_at_rest_whenever_distrl_thinks(library, own_rest, monkeypatch):
    rig, while_thinking, rests = Latching(), [], []

    def watched_job(*job):
        while_thinking.append(rig.driven)
        return run_job(*job)

    monkeypatch.setattr("distrl.cluster.inline.run_job", watched_job)
    rest = {"rest": lambda: rests.append(rig.release())} if own_rest else {}
    options = {"settings": QUICK, **rest}
    run = library.transfer(rig, budget=450, source="pole", **options)
    library.add(rig, name="rig", policy=lambda observation: [0.0], **options)
    library.rank(rig, probe=50, **options)
    library.evaluate(run, episodes=1, task=rig, **rest)
    assert (len(while_thinking) > 20, any(while_thinking), rig.driven) == (True, False, False)
    assert bool(rests) == own_rest


def test_a_rig_is_left_at_rest_after_a_signal_and_a_failure_to_rest_is_named(empty):
    options = {"no_transfer": True, "settings": QUICK}
    with pytest.raises(KeyboardInterrupt):
        empty.transfer(rig := Latching(snaps_at=30), **options)
    assert not rig.driven
    with pytest.raises(distrl.InputError, match="may still hold its last command"):
        empty.transfer(Latching(), rest=lambda: 1 / 0, **options)


def test_a_safe_controller_is_not_taken_for_the_random_baseline(empty):
    def balance(observation):
        return int(observation @ [3, 1] < 0)

    task = distrl.Task("distrl/PendulumBalance-v0", {"max_episode_steps": 20})
    row = empty.add(task, policy=balance, explore=balance, settings=QUICK).iloc[0]
    assert (row.mean_return, row.random_return, row.solved, row.evaluated) == (20, None, None, True)
