"""Neural FQI on real steps and on steps imagined in a model (Sutton, 1991)."""

import numpy as np

from distrl.core.lanes import collect
from distrl.core.samples import Experience, Samples
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.learners.fitted_q import fit_q, reward_scale
from distrl.models.simulation import ModelLanes, most_promising, shortfalls
from distrl.models.smooth import SmoothModel
from distrl.models.tuning import tune
from distrl.policies.actors import Actor, MenuActor
from distrl.policies.exploration import Explorer
from distrl.policies.imitation import imitate
from distrl.policies.network import Network
from distrl.policies.regressor import QRegressor

_FEWEST_STAGES, _USUAL_STAGES = 2, 5
_UPDATES_PER_STAGE = 480
# Learning may take this many times as long, while the model shows that it is not done.
_OVERTIME = 3
_LEVEL = 0.1
_LANES = 128
_STEPS_PER_LANE = 64
_WIDTH = 64


class DynaNFQ:
    """Neural FQI in a smooth model. The policy that does best there is tuned and returned.

    Transferred samples shape the model where real steps are missing, add states to practise from,
    and supply a first policy to imitate.
    """

    def learn(
        self,
        experience: Experience,
        samples: Samples | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Network:
        if samples:
            # Even a lightly weighted sample widens the region in which the model is believed.
            kept = rng.random(len(samples.weights)) < samples.weights
            samples = Samples(samples.steps[kept], np.ones(kept.sum())) if kept.any() else None
        model = SmoothModel.fit(experience, samples, rng)
        action_set, choices = experience.action_set, len(experience.action_set)
        world = ModelLanes(model, _LANES, round(1 / (1 - settings.discount)), rng)
        regressor = QRegressor(model.frame, choices, _WIDTH, rng)
        scale = reward_scale(experience.steps.rewards)
        rates = np.geomspace(0.01, 0.3, _LANES)
        steps, behaviour, snapshots = experience.steps, Explorer(action_set, rng), list[Actor]()
        shown = [_shown_by(samples.steps, model, settings, rng)] if samples else []
        for guide in shown:
            following = Explorer(action_set, rng, guide.act, rates)
            steps = Transitions.concatenate([steps, collect(world, following, _STEPS_PER_LANE)])
        stages = settings.learner_updates // _UPDATES_PER_STAGE
        stages = min(max(stages, _FEWEST_STAGES), _USUAL_STAGES)
        updates = settings.learner_updates // stages
        for stage in range(_OVERTIME * stages):
            # Done once the last stage added little to a policy that already beat random.
            if stage >= stages and shortfalls(model, snapshots[-2:], rng)[0] < _LEVEL:
                break
            steps = Transitions.concatenate([steps, collect(world, behaviour, _STEPS_PER_LANE)])
            fit_q(regressor, steps, action_set, settings.discount, scale, updates, rng)
            snapshots.append(MenuActor(regressor.network(), action_set.menu))
            behaviour = Explorer(action_set, rng, snapshots[-1].act, rates)
        best = most_promising(model, snapshots[:0:-1] + shown, rng)
        return tune(model, best, settings.tuning_generations // 2, 0.15, rng).network


def _shown_by(
    steps: Transitions, model: SmoothModel, settings: Settings, rng: np.random.Generator
) -> Actor:
    """The policy that takes the samples' usual action, tuned in the model."""
    taken = model.action_set.nearest(steps.actions)
    regrets = 1.0 - np.eye(len(model.action_set))[taken]
    copy = imitate(steps.observations, regrets, rng, settings.learner_updates)
    return tune(
        model, MenuActor(copy, model.action_set.menu), settings.tuning_generations // 2, 0.3, rng
    )
