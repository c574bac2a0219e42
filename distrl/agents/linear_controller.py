"""A linear controller on a stacked observation, searched for in a model by CMA-ES (Hansen and
Ostermeier, 2001).

With a memory of past steps, such a controller can express a PI controller, a filter and
compensation for a delay. It settles on a set-point far more exactly than a network trained on
action values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from cmaes import CMA, SepCMA

from distrl.core import hyperparameters as hyper
from distrl.core.affine import Affine, standardising, whitening
from distrl.core.arrays import Array
from distrl.core.memory import Memory
from distrl.core.regression import ridge, with_constant
from distrl.core.seeds import draw_seed
from distrl.dynamics.rollouts import TRAINING_HORIZON, Dynamics, play, training_starts
from distrl.policies.actors import Actor, LinearActor

_POPULATION, _STARTS, _FINAL_STARTS = 24, 12, 48
_RANDOM_STARTS = 96
_SCALING_FLOOR = 1e-3
# With more gains than this, the search uses a diagonal covariance (sep-CMA-ES).
_MOST_CORRELATED = 100
# A search stops after its first quarter if its cost is still this many times the best rival's.
_OUTCLASSED = 2.0


@dataclass(frozen=True)
class LinearLearner:
    """Learns a linear controller. If `memory` holds the baseline's action, the controller's
    output is added to that.

    Attributes:
        model: the dynamics of the stacked observations that `memory` lays out.
        rivals: policies on those stacked observations. The search may begin at a linear copy of
            one.
        best_reward: the reward of the best real steps. A cost is a shortfall from it.
    """

    model: Dynamics
    memory: Memory
    rivals: Sequence[Actor]
    best_reward: float

    def learn(self, generations: int, rng: np.random.Generator) -> LinearActor:
        search = _Search(self, rng)
        guesses, starts = search.guesses(), search.starts(_FINAL_STARTS)
        first = guesses[search.costs(guesses, starts[:: _FINAL_STARTS // _STARTS]).argmin()]
        to_beat = min((search.cost_of(rival, starts) for rival in self.rivals), default=np.inf)
        kind = CMA if first.size <= _MOST_CORRELATED else SepCMA
        # SepCMA moves the very array that it is given.
        strategy = kind(
            first.copy(), hyper.LINEAR_SPREAD, population_size=_POPULATION, seed=draw_seed(rng)
        )
        means = [first]
        for generation in range(1, generations + 1):
            controllers = np.array([strategy.ask() for _ in range(_POPULATION)])
            costs = search.costs(controllers, search.starts(_STARTS))
            strategy.tell(list(zip(controllers, costs.tolist(), strict=True)))
            means.append(strategy.mean.copy())
            if generation == generations // 4 and costs.min() > _OUTCLASSED * to_beat:
                break
        # The search's mean is noisy, because the starts are random, so its average competes too.
        finalists = np.array([first, means[-1], np.mean(means[-1 - len(means) // 4 :], axis=0)])
        return search.actor(finalists[search.costs(finalists, starts).argmin()])


class _Search:
    """Evaluates controllers in the model. Each is a flattened (features, controls) matrix.

    The features are the whitened stacked observation and a constant, and each control runs from -1
    to 1.
    """

    def __init__(self, task: LinearLearner, rng: np.random.Generator) -> None:
        self._task, self._rng, model = task, rng, task.model
        self._seen = model.scaling.inverse(
            model.visited[rng.integers(len(model.visited), size=2000)]
        )
        remembered = Affine.linear(np.eye(task.memory.size, task.memory.remembered))
        self._features = remembered.then(whitening(remembered(self._seen), _SCALING_FLOOR))
        self._controls = standardising(np.array(model.action_set.bounds))
        # What a controller's output is added to.
        self._base = Affine.linear(np.zeros((task.memory.size, task.memory.controls)))
        if task.memory.with_baseline:
            baseline_actions = np.eye(
                task.memory.size, task.memory.controls, -task.memory.remembered
            )
            self._base = Affine.linear(baseline_actions).then(self._controls)

    def starts(self, count: int) -> Array:
        return training_starts(self._task.model, count, self._rng)

    def guesses(self) -> Array:
        """Starting points: zero gains, a linear copy of each rival, and some random gains.

        The random ones help where all gains near the others fail alike, leaving no slope to follow.
        """
        features = with_constant(self._features(self._seen))
        controllers = [np.zeros((features.shape[1], self._task.memory.controls))]
        for rival in self._task.rivals:
            actions = self._controls(rival.act(self._seen))
            # An action at a bound says little about the gains behind it.
            weights = np.where((np.abs(actions) < 1 - 1e-9).all(1), 1, 1e-3)
            controllers.append(ridge(features, actions - self._base(self._seen), 1e-6, weights))
        # Random search works only with few gains, so these read only the present observation.
        now = self._seen[:, : self._task.memory.sensors]
        present = ridge(features, with_constant(standardising(now)(now)), 1e-6, np.ones(len(now)))
        gains = self._rng.normal(
            size=(_RANDOM_STARTS, present.shape[1], self._task.memory.controls)
        )
        drawn = (
            present @ gains * np.geomspace(hyper.LINEAR_SPREAD, 1, _RANDOM_STARTS)[:, None, None]
        )
        return np.concatenate([controllers, drawn]).reshape(len(controllers) + _RANDOM_STARTS, -1)

    def actor(self, controller: Array) -> LinearActor:
        gains, base = controller.reshape(-1, self._task.memory.controls), self._base
        own = self._features.then(Affine(gains[:-1], gains[-1]))
        memory = self._task.memory
        outputs = Affine(own.matrix + base.matrix, own.offset + base.offset)
        return LinearActor.of(
            outputs, self._controls.inverse, memory.action_set, memory.with_baseline
        )

    def costs(self, controllers: Array, starts: Array) -> Array:
        gains = controllers.reshape(len(controllers), -1, self._task.memory.controls).repeat(
            len(starts), 0
        )

        def act(stacked: Array, rollout_ids: Array) -> Array:
            own = (with_constant(self._features(stacked))[:, None] @ gains[rollout_ids])[:, 0]
            return self._controls.inverse((own + self._base(stacked)).clip(-1, 1))

        return (
            self._costs(act, np.tile(starts, (len(controllers), 1)))
            .reshape(len(controllers), -1)
            .mean(1)
        )

    def cost_of(self, policy: Actor, starts: Array) -> float:
        return float(self._costs(lambda stacked, _: policy.act(stacked), starts).mean())

    def _costs(self, act: Callable[[Array, Array], Array], starts: Array) -> Array:
        """Each rollout's shortfall from the best reward at every step, plus a charge for moving."""
        model, horizon = self._task.model, min(self._task.model.horizon, TRAINING_HORIZON)
        played = play(
            model,
            lambda states, rollout_ids: act(model.scaling.inverse(states), rollout_ids),
            starts,
            horizon,
            self._rng,
        )
        shortfalls = horizon * self._task.best_reward - played.rewards.sum(1)
        return shortfalls + np.abs(shortfalls) * hyper.PRICE_OF_MOVING * played.moves
