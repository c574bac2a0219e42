"""The family's machine against other ways to use a few target steps."""

import numpy as np

from benchmarks.references import fresh_mean
from distrl.core.regression import with_constant
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.family.evidence import validated_ridge
from distrl.family.survey import survey
from distrl.learners.practice import PractisingAgent
from distrl.learners.soft_actor_critic import SoftActorCritic
from distrl.models.ensemble import Ensemble
from distrl.models.ensemble_model import EnsembleModel
from distrl.operations.resolve import resolve
from distrl.sources.retraining import train_in
from distrl.store.tasks import stored_task

_SETTINGS = Settings()
_REFERENCE_STEPS, _EPISODES = 200_000, 12
_FITTED_STEPS, _HELD_OUT_STEPS, _SEEDING_STEPS = 200, 900, 300
_MODEL_UPDATES, _AGENT_UPDATES = 1200, 6000


def stored(task):
    (recipe,) = resolve(task)
    with recipe.build() as env:
        return stored_task(recipe, env)


def _mean_return(recipe, behaviour):
    return fresh_mean(recipe.build, behaviour, _EPISODES, 0)


def reference(source, task):
    """The family's policy, trained on in the target itself; and random actions."""
    (recipe,), rng = resolve(task), generator(0, "reference")
    size = source.action_set.workload(len(source.sensor_names)) ** 0.5
    best = train_in([recipe] * 16, source, round(size * _REFERENCE_STEPS), _SETTINGS, rng).best
    return {
        "return": _mean_return(recipe, best.policy.act),
        "random": _mean_return(recipe, None),
        "untuned": _mean_return(recipe, source.policy.act),
    }


def _probe(recipe, source, steps, rng):
    taken = survey([recipe], source.policy, None, steps, None, _SETTINGS, rng)[0][0]
    with recipe.build() as env:
        return Experience(taken, source.action_set, env.time_limit)


def errors(nominal, source, task, seed):
    """The mean absolute error of each sensor's change, as a share of its spread, on other steps."""
    (recipe,), rng = resolve(task), generator(seed, "errors")
    experience, held = (_probe(recipe, source, n, rng) for n in (_FITTED_STEPS, _HELD_OUT_STEPS))
    steps, held, ensemble = experience.steps, held.steps, nominal.ensemble

    def inputs(rows):
        return with_constant(np.hstack([ensemble.states(rows.observations), rows.actions]))

    plain = ensemble.expected(held)[0]
    fit = validated_ridge(inputs(steps), steps.changes - ensemble.expected(steps)[0])[0]
    tuned = EnsembleModel.fit(ensemble, nominal.samples, experience, _MODEL_UPDATES, rng)
    predictions = {
        "the source's model": plain,
        "linear correction": plain + inputs(held) @ fit,
        "fine-tuning": tuned.predicted_changes(held),
        "FTrRBM": source.family.model(steps).expected(held)[0],
    }
    return {
        arm: float((np.abs(predicted - held.changes) / held.changes.std(0)).mean())
        for arm, predicted in predictions.items()
    }


def returns(nominal, source, task, seed):
    """The family's actor-critic practises in each model, with the same target steps."""
    (recipe,), rng = resolve(task), generator(seed, "samples")
    experience = _probe(recipe, source, _SEEDING_STEPS, rng)
    machine = source.family.model(experience.steps)
    untrained = Ensemble.untrained(experience.steps, source.action_set, rng)
    translated = source.family.translated(machine)
    models = {
        "the FTrRBM's samples": EnsembleModel.fit(machine, translated, experience, 0, rng, True),
        "the source's raw samples": EnsembleModel.fit(
            nominal.ensemble, nominal.samples, experience, 0, rng, True
        ),
        "the target's steps alone": EnsembleModel.fit(
            untrained, None, experience, _MODEL_UPDATES, rng
        ),
    }
    trainer = SoftActorCritic(source.actor_critic, _SETTINGS.discount)
    agents = {
        arm: PractisingAgent(trainer, model, _AGENT_UPDATES, True, False)
        for arm, model in models.items()
    }
    return {
        arm: _mean_return(recipe, agent.learn(experience, _SETTINGS, rng).policy.act)
        for arm, agent in agents.items()
    }
