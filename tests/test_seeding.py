"""What transferred samples may and may not change in the machine and its learners."""

from dataclasses import replace

import numpy as np

from distrl.agents import dyna
from distrl.alignment.seeding import Inferred, fitted_simulator
from distrl.alignment.translation import Translation
from distrl.alignment.unchanged import unchanged_map
from distrl.core.actions import ActionSet, Control
from distrl.core.affine import Affine
from distrl.core.memory import Memory
from distrl.core.settings import Settings
from distrl.dynamics.simulator import Simulator
from distrl.policies.actors import DiscreteActor
from distrl.policies.network import Network
from distrl.sources.stand_in import own_family
from distrl.store.entries import read_entry
from distrl.store.shelf import Shelf
from tests.conftest import mean_return, random_experience


def test_a_goal_that_only_a_fitted_map_shows_does_not_end_the_search(solved, rng):
    source, experience = (
        read_entry(Shelf(solved.path), "car").source,
        random_experience("MountainCar", rng),
    )
    real = replace(experience, steps=experience.steps[:60].closed())
    trusted, memory = unchanged_map(source, real.action_set, True), Memory(2, real.action_set)
    assert not real.steps.terminated.any()
    for phi in (trusted, replace(trusted, unchanged=False)):
        inferred = Inferred(source, phi, real)
        model = fitted_simulator(None, inferred, inferred.translation(rng), real, memory, 20, rng)
        assert (model.frontier is None, bool(model.endings)) == (phi.trusted, phi.trusted)


def test_an_unchanged_map_that_explains_nothing_is_trusted_only_on_the_users_word(solved):
    source = read_entry(Shelf(solved.path), "mass").source
    failed = replace(unchanged_map(source, source.action_set, False), error=0.9)
    assert (failed.trusted, replace(failed, vouched_for=True).trusted) == (False, True)


def test_a_logs_machine_ends_episodes_beyond_the_states_at_which_they_ended(rng):
    actions = (steps := random_experience("PendulumBalance", rng).steps).actions
    action_set = ActionSet((Control(actions.min(), actions.max(), False),))
    machine = own_family(steps, action_set, 400, rng).machine
    assert machine.ends(1.3 * steps.next_observations[steps.terminated]).mean() > 0.95


def test_a_displaced_reward_in_the_samples_is_not_believed(rng):
    experience = random_experience("SingleMass", rng)
    steps = experience.steps
    elsewhere = np.abs(steps.next_observations[:, 0] + 0.5) < 0.3
    wrong = replace(steps, rewards=np.where(elsewhere, 1.0, -1.0))
    translation = Translation(wrong, steps, np.column_stack([wrong.changes, wrong.rewards]))
    memory = Memory(2, experience.action_set)
    machine = fitted_simulator(None, None, translation, experience, memory, 300, rng).machine
    rewards = machine.predict(steps)[:, -1]
    assert translation.trust.tolist() == [1, 1, 0]
    assert rewards[elsewhere].mean() < -0.8
    assert rewards[steps.rewards > 0].mean() > 0


def test_a_sources_policy_shows_a_way_to_act_when_values_have_not_been_learned(rng, monkeypatch):
    monkeypatch.setattr(dyna, "fit_q", lambda *arguments: None)
    experience = random_experience("PendulumBalance", rng)
    leaning = Network(Affine.linear(np.array([[1, -1], [0.3, -0.3]])), (np.eye(2),), (np.zeros(2),))
    steadying = DiscreteActor(leaning, experience.action_set.menu)
    model, settings = Simulator.learned(experience, 300, rng), Settings(tuning_generations=1)
    guided, plain = (
        dyna.fitted_q_policy(model, experience.steps, guide, settings, rng)
        for guide in (steadying, None)
    )
    returns = [
        mean_return(lambda seen, p=p: int(p.act(seen)[0]), "distrl/PendulumBalance-v0", 3)
        for p in (plain, guided)
    ]
    assert returns[0] < 200 < 450 < returns[1]


def test_learning_goes_on_only_while_the_machine_shows_a_need(rng, monkeypatch):
    experience, settings = random_experience("PendulumBalance", rng), Settings(learner_updates=80)
    model = Simulator.learned(experience, 20, rng)
    # The returns of the last two policies, and of random actions.
    level, rising, no_better = (9, 9, 0), (5, 9, 0), (0, 0, 0)
    for returns, stages in (([level], 2), ([no_better, rising, level], 4), ([no_better] * 4, 6)):
        fits, seen = [], iter(returns)
        monkeypatch.setattr(dyna, "fit_q", lambda *arguments, fits=fits: fits.append(arguments))
        monkeypatch.setattr(dyna, "short_returns", lambda *_, seen=seen: next(seen))
        dyna.fitted_q_policy(model, experience.steps, None, settings, rng)
        assert len(fits) == stages
