"""Which sources a race keeps and credits, given what their contestants returned."""

import gymnasium as gym
import numpy as np
import pytest

from distrl.cluster.inline import InlineWorkers
from distrl.core.episodes import Episode
from distrl.envs.checked import CheckedEnv
from distrl.loop.ledger import Ledger
from distrl.loop.race import Race
from distrl.loop.standings import Contestant


def finished_race(kind, returned, close, monkeypatch):
    """A source's contestant beside a plain learner that returns -500. Random is near -1,200."""
    ledger = Ledger(CheckedEnv(gym.make("Pendulum-v1"), "pendulum"), 1000, 0)
    ledger.probe(1000)
    race = Race(ledger, InlineWorkers())
    race.kin = {"source"} if close else set()
    for own_kind, sources, value in (("plain", {}, -500), (kind, {"source": 1.0}, returned)):
        episodes = [Episode(0, "race", own_kind, 200, value, "truncated", 0)] * 3
        predicted = np.full((1, 200), value / 200)
        race.contestants.append(
            Contestant(own_kind, own_kind, None, sources, None, episodes, predicted)
        )
    monkeypatch.setattr(race, "_predict", lambda contestants: None)
    race.run(1000)
    return race


@pytest.mark.parametrize(
    ("kind", "returned", "close", "kept", "credited"),
    [
        ("seeded", -500, True, True, True),
        ("seeded", -500, False, False, False),
        ("seeded", -150, False, True, False),
        ("mapped", -150, False, True, True),
        ("mapped", -500, False, True, False),
        ("mapped", -800, False, False, False),
        ("mapped", -800, True, True, False),
        ("mapped", -1600, True, False, False),
    ],
)
def test_a_distant_source_needs_more_evidence_than_a_close_one(
    kind, returned, close, kept, credited, monkeypatch
):
    race = finished_race(kind, returned, close, monkeypatch)
    assert (bool(race.promising_sources()), bool(race.guides)) == (kept, credited)
