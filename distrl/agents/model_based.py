"""An actor-critic that trains on short rollouts in a model (Janner et al., 2019)."""

from collections import deque
from copy import deepcopy
from dataclasses import replace

import numpy as np

from distrl.agents.soft_actor_critic import BATCH, SoftActorCritic, draw, lookahead_for
from distrl.core import hyperparameters as hyper
from distrl.core.arrays import Array
from distrl.core.samples import Experience
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.dynamics.rollouts import Dynamics, play_each
from distrl.policies.actor_critic import ActorCritic
from distrl.policies.actors import Actor

_UPDATES_PER_ROLLOUT = 250
_ROLLOUTS, _ROLLOUT_STEPS = 400, 10
_ROLLOUTS_KEPT = 4
# How strongly a log's own actions hold the actor.
_OFFLINE_ANCHOR = 1.0
_SNAPSHOTS = 8
_JUDGING_EPISODES = 16


def train_in_model(
    start: SoftActorCritic,
    model: Dynamics,
    experience: Experience,
    updates: int,
    warm: bool,
    offline: bool,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Actor, SoftActorCritic]:
    """The snapshot that does best in the model, and the learner after its `updates`.

    A `warm` learner started from a source's. An `offline` one is never tried on the target.
    """
    trainer = deepcopy(start)
    real, recent = trainer.rows(experience.steps), deque[Array](maxlen=_ROLLOUTS_KEPT)
    real_rows = round(BATCH * (hyper.OFFLINE_REAL_SHARE if offline else hyper.REAL_SHARE))
    rollouts, snapshots = max(1, round(updates / _UPDATES_PER_ROLLOUT)), []
    lookahead = lookahead_for(experience.steps)
    # A fresh learner is not charged for leaving the small region that the model knows, or it
    # would never explore. It is charged if the task can end, since an ending may lie there.
    cautious = warm or offline or experience.steps.terminated.any()
    steps_charged = round(1 / (1 - settings.discount)) if cautious else 0
    bare = warm and settings.ablation == "no-samples"
    critic_rate, actor_rate = hyper.WARM_SAC_RATES if warm else hyper.FRESH_SAC_RATES
    for _ in range(rollouts):
        steps = experience.steps if bare else imagine(model, trainer.learned, steps_charged, rng)
        recent.append(trainer.rows(steps, lookahead))
        imagined = np.concatenate(recent)
        for _ in range(updates // rollouts):
            rows = [draw(real, real_rows, rng), draw(imagined, BATCH - real_rows, rng)]
            # The critics adapt to the target first, or the actor would follow stale values.
            waiting = warm and trainer.updates < _UPDATES_PER_ROLLOUT
            anchor = _OFFLINE_ANCHOR * offline
            trainer.update(
                np.concatenate(rows), critic_rate, actor_rate * (not waiting), rng, anchor
            )
        snapshots.append(trainer.learned.policy(model.action_set))
    latest = snapshots[::-1][:: max(1, rollouts // (2 * _SNAPSHOTS))][:_SNAPSHOTS]
    starts = model.starts[rng.integers(len(model.starts), size=_JUDGING_EPISODES)]
    played = play_each(model, latest, starts, model.horizon, rng)
    returns = played.charged(experience).sum((1, 2))
    return latest[int(returns.argmax())], trainer


def imagine(
    model: Dynamics, learned: ActorCritic, steps_charged: int, rng: np.random.Generator
) -> Transitions:
    """Rollouts of the actor from visited states, one after another.

    An uncertain rollout terminates with a charge for `steps_charged` steps. If that is 0, it is
    only truncated.
    """
    states = model.visited[rng.integers(len(model.visited), size=_ROLLOUTS)]
    rollout_ids, parts, owners = np.arange(len(states)), [], []
    for _ in range(_ROLLOUT_STEPS):
        observations = model.scaling.inverse(states)
        actions = learned.explore(observations, model.action_set, rng)
        states, rewards, ended, uncertain = model.step(states, actions, steps_charged, rng)
        reached = model.scaling.inverse(states)
        kept = ~uncertain | bool(steps_charged)
        parts.append(Transitions(observations, actions, rewards, reached, ended, ended)[kept])
        owners.append(rollout_ids[kept])
        rollout_ids, states = rollout_ids[~ended], states[~ended]
        if not rollout_ids.size:
            break
    order = np.argsort(owner := np.concatenate(owners), kind="stable")
    steps, last = Transitions.concatenate(parts)[order], np.diff(owner[order], append=-1) != 0
    return replace(steps, truncated=last & ~steps.terminated)
