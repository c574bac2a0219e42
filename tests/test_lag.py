"""A large plant whose actuators lag, in a run that was given no memory."""

import gymnasium as gym
import numpy as np
import pytest

import distrl
from benchmarks.bodies import Lagging
from distrl.envs.checked import CheckedEnv
from distrl.loop.actor_critics import _corrected
from distrl.loop.ledger import Ledger
from distrl.models.dynamics import relative_miss
from distrl.models.lagged import with_earlier_actions
from distrl.models.past import Past
from distrl.store.entries import read_entry
from distrl.store.shelf import Shelf
from tests.conftest import QUICK
from tests.user_envs import Chain

pytestmark = pytest.mark.usefixtures("no_pages")


def late_chain():
    return Lagging(Chain(6), 1.0)


def probed(env, steps):
    ledger = Ledger(CheckedEnv(env, "plant"), steps, 0)
    ledger.follow(ledger.probe(steps))
    return ledger


def test_earlier_actions_stay_within_their_episode():
    ledger = probed(gym.make("Pendulum-v1", max_episode_steps=3), 6)
    a, b, c, d, e, f = ledger.steps.actions[:, 0]
    expected = [[a, 0, 0], [b, a, 0], [c, b, a], [d, 0, 0], [e, d, 0], [f, e, d]]
    assert with_earlier_actions(ledger.steps, ledger.action_set, 2).actions.tolist() == expected


def test_the_model_answers_an_action_as_late_as_the_plant(rng):
    ledger, env = probed(late_chain(), 1500), late_chain()
    start, actions = env.reset(seed=1)[0], np.outer([1, -1, 1, -1, 1], np.ones(5))
    real = np.diff([start, *(env.step(action)[0] for action in actions)], axis=0)

    def miss(lag):
        past = Past(ledger.experience, ledger.memory)
        model = _corrected(None, None, None, False, past, lag, None, 0, 600, 0.99, False, rng).model
        states = [model.frame(start[None])]
        for action in actions:
            states.append(model.step(states[-1], action[None], 0, rng)[0])
        assert not model.sensed(states[-1], rng)[:, 12:].any()
        changes = np.diff(model.frame.inverse(np.vstack(states)), axis=0)
        return relative_miss(changes[:, 6:11], real[:, 6:11])

    assert miss(2) < 0.3 < 0.8 < miss(0)


def test_such_a_run_needs_no_memory_goes_on_and_becomes_a_source(empty):
    empty.add(lambda: Chain(6), name="six", settings=QUICK)
    run = empty.transfer(late_chain, budget=900, settings=QUICK, add_as="late")
    assert "allowed for late actions" in " ".join(run.summary["warnings"])
    assert run.summary["memory"] == 0
    assert distrl.load_policy(run)(np.zeros(12)).shape == (5,)
    source = read_entry(Shelf(empty.path), "late").source
    assert source.ensemble.expected(source.samples)[0].shape == source.samples.changes.shape
    options = {"budget": 700, "settings": QUICK, "out": "run"}
    empty.transfer(late_chain, **options)
    assert empty.transfer(late_chain, extend=200, **options).target_steps == 900
