"""Solving a source on samplers, and going on from checkpoints."""

import logging
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import pytest
from ray import cloudpickle

import distrl
from distrl.cluster.inline import InlineWorkers
from tests.conftest import QUICK, invoke

# Both solvers take two rounds, the second of them short.
SETTINGS = QUICK | {"source_steps": 9000}
GRAVITY = {"g": 10.0}


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=30, **GRAVITY)


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr("distrl.sources.solvers._STEPS_PER_ROUND", 2000)
    monkeypatch.setattr("distrl.sources.solvers._UPDATES_PER_FIT", 100)


def added(folder, stop_at=None):
    """The entry, and how many rounds this call took."""
    rounds = []

    def progress(label, done, total):
        if "best return" in label and done < total:
            rounds.append(done)
        if len(rounds) == stop_at:
            raise distrl.DistrlError("The power failed.")

    library = distrl.Library(folder, inline=True, progress=progress)
    library.add(pendulum, settings=SETTINGS)
    return library.show("pendulum"), len(rounds)


def result(entry):
    return [entry[key] for key in ("content_hash", "mean_return", "evaluation_steps")]


class CopyingSamplers:
    """As on Ray, each is sent its own copy of every call."""

    count, asked_for = 3, True

    @contextmanager
    def start(self, makers, patience):
        kept = [make() for make in makers]

        def crew(function):
            answers = [cloudpickle.loads(cloudpickle.dumps(function))(each) for each in kept]
            return lambda: answers

        yield crew


def test_the_number_of_samplers_does_not_change_the_entry(monkeypatch):
    alone, _ = added("alone")
    monkeypatch.setattr(InlineWorkers, "samplers", lambda *_: CopyingSamplers())
    assert result(added("shared")[0]) == result(alone)


@pytest.mark.parametrize("stop_at", [1, 4])
def test_a_stopped_add_goes_on_and_ends_as_a_whole_one_does(stop_at, caplog):
    whole, rounds = added("whole")
    with pytest.raises(distrl.DistrlError, match="power"):
        added("stopped", stop_at)
    assert distrl.Library("stopped").list().empty
    with caplog.at_level(logging.WARNING):
        resumed, further = added("stopped")
    assert (result(resumed), further) == (result(whole), rounds - stop_at)
    assert "goes on from" in caplog.text
    assert not Path("stopped/.unfinished").exists()


def test_checkpoints_that_are_damaged_or_of_a_changed_simulator_are_not_used(monkeypatch):
    for folder in ("damaged", "changed"):
        with pytest.raises(distrl.DistrlError):
            added(folder, 3)
    next(Path("damaged").rglob("1-*")).write_bytes(b"cut short")
    whole, rounds = added("whole")
    entry, further = added("damaged")
    assert (result(entry), further) == (result(whole), rounds - 1)
    monkeypatch.setitem(GRAVITY, "g", 5.0)
    assert added("changed")[1] == rounds


def test_the_command_shows_the_return_so_far():
    told = invoke("add", "CartPole-v1", "--inline", "--settings", "quick.yaml").stderr
    assert "Solving CartPole-v1 | best return " in told
