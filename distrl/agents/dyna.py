"""Neural fitted Q-iteration on real steps and on the machine's rollouts (Sutton, 1991)."""

import numpy as np

from distrl.agents.fitted_q import fit_q, reward_scale
from distrl.agents.tuning import tune
from distrl.core.affine import whitening
from distrl.core.sampling import collect
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.dynamics.rollouts import ModelEnvs, most_promising, short_returns
from distrl.dynamics.simulator import Simulator
from distrl.policies.actors import Actor, DiscreteActor
from distrl.policies.exploration import Explorer
from distrl.policies.regressor import QRegressor

_FEWEST_STAGES, _USUAL_STAGES, _UPDATES_PER_STAGE = 2, 5, 480
# Learning may take this many times as long, until a stage adds less than that share of the gain.
_OVERTIME, _LEVEL = 3, 0.1
_PARALLEL_ENVS, _STEPS_PER_ENV, _WIDTH = 128, 64, 64


def fitted_q_policy(
    simulator: Simulator,
    steps: Transitions,
    guide: Actor | None,
    settings: Settings,
    rng: np.random.Generator,
) -> Actor:
    """The policy that does best in the simulator, tuned there.

    `steps` are the real ones, with stacked observations. Any `guide` takes the first rollouts.
    """
    action_set, scale = simulator.action_set, reward_scale(steps.rewards)
    world = ModelEnvs(simulator, _PARALLEL_ENVS, round(1 / (1 - settings.discount)), rng)
    scaling = whitening(simulator.scaling.inverse(simulator.visited), 0.02)
    regressor, rates = (
        QRegressor(scaling, len(action_set), _WIDTH, rng),
        np.geomspace(0.01, 0.3, _PARALLEL_ENVS),
    )
    if guide:
        following = Explorer(action_set, rng, guide.act, rates)
        steps = Transitions.concatenate([steps, collect(world, following, _STEPS_PER_ENV)])
    stages = np.clip(settings.learner_updates // _UPDATES_PER_STAGE, _FEWEST_STAGES, _USUAL_STAGES)
    behaviour, snapshots = Explorer(action_set, rng), list[Actor]()
    for stage in range(_OVERTIME * stages):
        if stage >= stages and _has_levelled_off(simulator, snapshots, rng):
            break
        steps = Transitions.concatenate([steps, collect(world, behaviour, _STEPS_PER_ENV)])
        updates = settings.learner_updates // stages
        fit_q(regressor, steps, action_set, settings.discount, scale, updates, rng)
        snapshots.append(DiscreteActor(regressor.network(), action_set.menu))
        behaviour = Explorer(action_set, rng, snapshots[-1].act, rates)
    best = most_promising(simulator, [*snapshots[:0:-1], *filter(None, [guide])], rng)
    return tune(simulator, best, settings.tuning_generations // 2, 0.15, rng)


def _has_levelled_off(
    simulator: Simulator, snapshots: list[Actor], rng: np.random.Generator
) -> bool:
    """Whether the last stage added little to a policy that already beat random actions."""
    starts = np.resize(simulator.starts, (16, simulator.scaling.size))
    before, now, random = short_returns(simulator, [*snapshots[-2:], None], starts, rng)
    return bool(before > random and now - before < _LEVEL * (now - random))
