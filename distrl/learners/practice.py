"""An actor-critic that practises on short rollouts in a model (Janner et al., 2019)."""

from collections import deque
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from distrl.core.arrays import Array
from distrl.core.samples import Experience
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.learners.soft_actor_critic import BATCH, SoftActorCritic, draw, lookahead_for
from distrl.models.dynamics import Dynamics
from distrl.models.simulation import play_each
from distrl.policies.actor_critic import ActorCritic
from distrl.policies.actors import Actor

_UPDATES_PER_ROLLOUT = 250
_ROLLOUT_LANES, _ROLLOUT_STEPS = 400, 10
_ROLLOUTS_KEPT = 4
# Learning rates of the critics and the actor. A warm start uses lower ones, to keep what it knows.
_FRESH_RATES, _WARM_RATES = (1e-3, 1e-3), (6e-4, 3e-4)
_REAL_SHARE = 0.25
# Without trials to correct the model, real steps count for more, and hold the actor near them.
_OFFLINE_REAL_SHARE, _OFFLINE_ANCHOR = 0.5, 1.0
_SNAPSHOTS = 8
_JUDGING_EPISODES = 16


@dataclass(frozen=True)
class PractisingAgent:
    """Makes `updates` updates in `model`, and returns the snapshot that does best there.

    A `warm` agent started from a source's. An `offline` one is never tried on the target.
    """

    trainer: SoftActorCritic
    model: Dynamics
    updates: int
    warm: bool
    offline: bool

    def learn(
        self, experience: Experience, settings: Settings, rng: np.random.Generator
    ) -> tuple[SoftActorCritic, Actor]:
        trainer, model = deepcopy(self.trainer), self.model
        real, recent = trainer.rows(experience.steps), deque[Array](maxlen=_ROLLOUTS_KEPT)
        real_rows = round(BATCH * (_OFFLINE_REAL_SHARE if self.offline else _REAL_SHARE))
        rollouts, snapshots = max(1, round(self.updates / _UPDATES_PER_ROLLOUT)), []
        lookahead = lookahead_for(experience.steps)
        # A fresh learner is not charged for leaving the small region that the model knows, or it
        # would never explore. It is charged if the task can end, since an ending may lie there.
        cautious = self.warm or self.offline or experience.steps.terminated.any()
        steps_charged = round(1 / (1 - settings.discount)) if cautious else 0
        bare = self.warm and settings.ablation == "no-samples"
        critic_rate, actor_rate = _WARM_RATES if self.warm else _FRESH_RATES
        for _ in range(rollouts):
            steps = (
                experience.steps if bare else imagine(model, trainer.learned, steps_charged, rng)
            )
            recent.append(trainer.rows(steps, lookahead))
            imagined = np.concatenate(recent)
            for _ in range(self.updates // rollouts):
                rows = [draw(real, real_rows, rng), draw(imagined, BATCH - real_rows, rng)]
                # The critics adapt to the target first, or the actor would follow stale values.
                waiting = self.warm and trainer.updates < _UPDATES_PER_ROLLOUT
                anchor = _OFFLINE_ANCHOR * self.offline
                trainer.update(
                    np.concatenate(rows), critic_rate, actor_rate * (not waiting), rng, anchor
                )
            snapshots.append(trainer.learned.policy(model.action_set))
        latest = snapshots[::-1][:: max(1, rollouts // (2 * _SNAPSHOTS))][:_SNAPSHOTS]
        starts = model.starts[rng.integers(len(model.starts), size=_JUDGING_EPISODES)]
        played = play_each(model, latest, starts, model.horizon, rng)
        returns = played.charged(experience).sum((1, 2))
        return trainer, latest[int(returns.argmax())]


def imagine(
    model: Dynamics, learned: ActorCritic, steps_charged: int, rng: np.random.Generator
) -> Transitions:
    """Rollouts of the actor from visited states, lane by lane.

    A lost rollout terminates with a charge for `steps_charged` steps. If that is 0, the rollout is
    only truncated.
    """
    states = model.visited[rng.integers(len(model.visited), size=_ROLLOUT_LANES)]
    lanes, parts, owners = np.arange(len(states)), [], []
    for _ in range(_ROLLOUT_STEPS):
        observations = model.frame.inverse(states)
        actions = learned.explore(observations, model.action_set, rng)
        states, rewards, ended, lost = model.step(states, actions, steps_charged, rng)
        reached = model.frame.inverse(states)
        kept = ~lost | bool(steps_charged)
        parts.append(Transitions(observations, actions, rewards, reached, ended, ended)[kept])
        owners.append(lanes[kept])
        lanes, states = lanes[~ended], states[~ended]
        if not lanes.size:
            break
    order = np.argsort(owner := np.concatenate(owners), kind="stable")
    steps, last = Transitions.concatenate(parts)[order], np.diff(owner[order], append=-1) != 0
    return replace(steps, truncated=last & ~steps.terminated)
