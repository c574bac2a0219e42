"""What transferred samples may and may not change in the default learner."""

from dataclasses import replace

import numpy as np

from distrl.core.samples import Samples
from distrl.core.settings import Settings
from distrl.learners import dyna
from distrl.models.smooth import SmoothModel
from tests.conftest import mean_return, random_experience


def trusted(steps):
    return Samples(steps, np.ones(len(steps)))


def choosing(values):
    return lambda observation: values(observation).argmax()


def test_a_goal_that_only_samples_show_does_not_end_the_search(rng):
    experience = random_experience("MountainCar", rng)
    real = replace(experience, steps=experience.steps[:60])
    on_the_wrong_side = experience.steps.next_observations[:, 0] < -0.7
    assert on_the_wrong_side.any() and not real.steps.terminated.any()
    mirrored = replace(experience.steps, terminated=on_the_wrong_side)
    model = SmoothModel.fit(real, trusted(mirrored), rng)
    assert (model.exploring, model.endings) == (True, None)


def test_a_displaced_prize_in_the_samples_is_not_believed(rng):
    experience = random_experience("SingleMass", rng)
    steps = experience.steps
    elsewhere = np.abs(steps.next_observations[:, 0] + 0.5) < 0.3
    # Far more samples than real steps, as at the start of a run.
    wrong = replace(steps, rewards=np.where(elsewhere, 1.0, -1.0))[np.tile(np.arange(600), 20)]
    model = SmoothModel.fit(experience, trusted(wrong), rng)
    states, reached = model.frame(steps.observations), model.frame(steps.next_observations)
    rewards, _ = model.outcomes(states, steps.actions, reached)
    assert rewards[elsewhere].mean() < -0.8
    assert rewards[steps.rewards > 0].mean() > 0


def test_samples_show_a_way_to_act_when_values_have_not_been_learned(rng, monkeypatch):
    monkeypatch.setattr(dyna, "fit_q", lambda *arguments: None)
    experience = random_experience("PendulumBalance", rng)
    steps, menu = experience.steps, experience.action_set.menu
    leaning = steps.observations @ [1, 0.3] > 0
    steadying = steps[steps.actions[:, 0] == np.where(leaning, menu[0, 0], menu[-1, 0])]
    settings = Settings(learner_updates=500, tuning_generations=1)
    seeded, plain = (
        mean_return(
            choosing(dyna.DynaNFQ().learn(experience, samples, settings, rng)),
            "distrl/PendulumBalance-v0",
            3,
        )
        for samples in (trusted(steadying), None)
    )
    assert plain < 200 < 450 < seeded


def test_learning_goes_on_only_while_the_model_shows_a_need(rng, monkeypatch):
    experience, settings = random_experience("PendulumBalance", rng), Settings(learner_updates=80)
    for shortfalls, stages in (([0], 2), ([1, 0.5, 0.05], 4), ([1] * 4, 6)):
        fits, gaps = [], iter(shortfalls)
        monkeypatch.setattr(dyna, "fit_q", lambda *arguments, fits=fits: fits.append(arguments))
        monkeypatch.setattr(dyna, "shortfalls", lambda *_, gaps=gaps: [next(gaps)])
        dyna.DynaNFQ().learn(experience, None, settings, rng)
        assert len(fits) == stages
