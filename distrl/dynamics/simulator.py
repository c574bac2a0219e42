"""A machine as a simulator of the target."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from distrl.core import hyperparameters as hyper
from distrl.core.actions import ActionSet
from distrl.core.affine import Affine, InvertibleAffine, varying
from distrl.core.arrays import Array
from distrl.core.goals import Goal, discovery_reward
from distrl.core.memory import Memory
from distrl.core.samples import Experience
from distrl.core.transitions import Transitions
from distrl.dynamics.invariants import Invariants
from distrl.dynamics.machine import Machine, going_on
from distrl.dynamics.states import state_scaling, states_of
from distrl.dynamics.stepper import Stepper
from distrl.dynamics.tracking_cost import TrackingCost
from distrl.dynamics.training import fine_tune

_MOST_ROWS, _REMEMBERED_ENDINGS = 6000, 256
_HIDDEN_DRAWS = 8


@dataclass(frozen=True)
class Simulator:
    """What rollouts need to know of the target, beside its machine.

    Attributes:
        real, transferred: the states of real steps, and of transferred samples.
        draws: the hidden layers that rollouts choose among.
        noise: the deviation of the noise on each standardised output.
        sensor_noise: turns standard normal draws into the sensors' noise, if the steps had it taken
            out.
        moving: a mask of the sensors that change within an episode, unlike a set-point.
        one_hot: whether an observation names a state, so that a prediction gives each one's odds.
        invariants: the identities that the standardised sensors obey, if there are any.
        novelty: takes the source layer to a vector whose length is 1 at the edge of what is known.
        frontier: while nothing is known of the goal, the bounds past which a rollout has found it.
        endings: steps that terminated; real ones if there are any.
        tracking_cost: gives the rewards in place of the machine, if it predicts them better.
        worst_pace: the mean reward of the worst real episode, if that is a cost.
        discount: how strongly a forecast discounts the reward of a novel step.
        hopeful: whether an uncertain rollout goes on at its last reward, and not the worst pace.
        dials: the lowest reading and the turn of each sensor that wraps round; zeros for others.
    """

    machine: Machine
    memory: Memory
    horizon: int
    real: Array
    transferred: Array
    starts: Array
    draws: Array
    noise: Array
    sensor_noise: Array | None
    moving: Array
    one_hot: bool
    invariants: Invariants | None
    novelty: Affine
    frontier: Array | None
    endings: Transitions
    reward_range: tuple[float, float]
    tracking_cost: TrackingCost | None
    worst_pace: float
    discount: float = hyper.NOVELTY_DISCOUNT
    hopeful: bool = False
    dials: Array | None = None

    @classmethod
    def of(
        cls,
        machine: Machine,
        experience: Experience,
        samples: Transitions | None,
        memory: Memory,
        rng: np.random.Generator,
    ) -> "Simulator":
        """`machine` reads the stacked observations that `memory` lays out."""
        steps, parts = experience.steps, [experience.steps, *filter(None, [samples])]
        chosen = [rng.permutation(len(part))[:_MOST_ROWS] for part in parts]
        inputs = [machine.inputs(part)[rows] for part, rows in zip(parts, chosen, strict=True)]
        real, transferred = (states_of(machine, part) for part in (steps, parts[-1]))
        fitted, known = steps[chosen[0]], Transitions.concatenate(parts)
        errors = machine.targets(fitted) - machine.outputs(machine.mean(inputs[0]))
        errors = errors[fitted.going_on]
        moves = hyper.HIDDEN_SPREAD * rng.standard_normal((_HIDDEN_DRAWS // 2, len(machine.hidden)))
        rewards, noisy = going_on(known).rewards, experience.sensor_noise
        ended = steps if steps.terminated.any() else known
        return cls(
            machine=machine,
            memory=memory,
            horizon=experience.horizon,
            real=real[chosen[0]],
            transferred=transferred[chosen[-1]],
            starts=real[steps.first_rows],
            draws=machine.hidden + np.vstack([moves, -moves]),
            noise=hyper.ROLLOUT_NOISE * np.median(np.abs(errors), axis=0) * (not steps.one_hot),
            sensor_noise=None if noisy is None else noisy @ machine.states.matrix,
            moving=steps.changes.any(0) | (_moves(parts[-1]) & ~varying(steps.observations)),
            one_hot=steps.one_hot,
            invariants=Invariants.find(real[:, : machine.sensors].astype(float)),
            novelty=_novelty([machine.source_layer(rows)[:, :-1] for rows in inputs]),
            frontier=_frontier(machine, steps, known),
            endings=ended[ended.terminated][-_REMEMBERED_ENDINGS:],
            reward_range=(float(rewards.min()), float(rewards.max() + 0.2 * np.ptp(rewards))),
            tracking_cost=_tracking_cost(machine, parts),
            worst_pace=min(0.0, _worst_pace(steps)),
        )

    @classmethod
    def learned(cls, experience: Experience, updates: int, rng: np.random.Generator) -> "Simulator":
        """From the real steps alone, and without a memory."""
        start = Machine.untrained(experience.steps, experience.action_set, 0, rng)
        machine = fine_tune(start, experience.steps, updates, rng)
        return cls.of(machine, experience, None, machine.memory, rng)

    def exploring(self) -> "Simulator":
        """Where nothing is known to end an episode, unknown states that look good are sought."""
        return self if self.endings else replace(self, discount=0.0, hopeful=True)

    @cached_property
    def scaling(self) -> InvertibleAffine:
        return state_scaling(self.machine)

    @property
    def action_set(self) -> ActionSet:
        return self.machine.action_set

    @cached_property
    def visited(self) -> Array:
        """Real states, and a third as many transferred ones."""
        return np.vstack([self.real, self.transferred[: len(self.real) // 3]])

    @cached_property
    def reward_spread(self) -> float:
        return float(self.machine.outputs.inverse.matrix[-1, -1])

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_stepper"}

    @cached_property
    def _stepper(self) -> Stepper:
        return Stepper(self, torch.device("cpu"))

    def sensed(self, states: Array, rng: np.random.Generator) -> Array:
        if self.sensor_noise is None:
            return states
        noise = rng.standard_normal((len(states), len(self.sensor_noise))) @ self.sensor_noise
        return states + np.pad(noise, ((0, 0), (0, states.shape[1] - noise.shape[1])))

    @torch.inference_mode()
    def step(
        self, states: Array, actions: Array, steps_left: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array, Array]:
        """As `Dynamics`. Unless `steps_left` is 0, a novel step earns less."""
        # The stepper gives each draw of the hidden layer an equal run of rows, so rows are dealt.
        dealt = rng.permutation(len(states) + -len(states) % _HIDDEN_DRAWS)
        given = (rows[dealt % len(states)] for rows in (states, self.action_set.features(actions)))
        noise = rng.standard_normal((len(dealt), len(self.noise)), np.float32)
        outcome = self._stepper.advance(
            *(torch.from_numpy(each.astype(np.float32, copy=False)) for each in (*given, noise))
        )
        rollout_ids = dealt.argsort()[: len(states)]
        following, rewards, going, novelty = (part.numpy()[rollout_ids] for part in outcome)
        ended, rewards = going < 0.5, rewards.astype(float)
        reached = following[:, : self.machine.sensors]
        if self.invariants:
            reached += self.invariants.correction(reached)
        uncertain = (novelty > hyper.MOST_NOVELTY) & ~ended
        if steps_left:
            floor = np.minimum(rewards, self.worst_pace)
            rewards = floor + (rewards - floor) * np.exp(-self.discount * novelty)
        if ended.any():
            paid = self._stepper.terminal_rewards(torch.from_numpy(following[ended]))
            rewards[ended] = paid.numpy()
        rewards[uncertain] = (rewards[uncertain] if self.hopeful else self.worst_pace) * steps_left
        if self.frontier is not None:
            uncertain = ((reached < self.frontier[0]) | (reached > self.frontier[1])).any(
                1
            ) | uncertain
            rewards[uncertain] = discovery_reward(self.reward_range[0])
        return following, rewards, ended | uncertain, uncertain


def _tracking_cost(machine: Machine, parts: list[Transitions]) -> TrackingCost | None:
    """It must beat the machine on the real steps, and hold in any samples' wider range."""
    action_set, real = machine.action_set, parts[0].thinned(_MOST_ROWS)
    if real.one_hot or not action_set.continuous or action_set.workload(machine.sensors) == 1:
        return None

    def table(steps: Transitions) -> tuple[Array, Array, Array, Array]:
        predicted, rows = machine.predict(steps), steps.going_on
        reached = machine.states(steps.observations + predicted[:, :-1] * real.changes.any(0))
        columns = reached, action_set.features(steps.actions), steps.rewards, predicted[:, -1]
        return columns[0][rows], columns[1][rows], columns[2][rows], columns[3][rows]

    reached, controls, rewards, machines = table(real)
    if not (cost := TrackingCost.fitted(reached, controls, rewards)):
        return None
    if np.abs(cost(reached, controls) - rewards).mean() >= np.abs(machines - rewards).mean():
        return None
    reached, controls, rewards, _ = table(parts[-1].thinned(_MOST_ROWS))
    error = np.abs(cost(reached, controls) - rewards).mean() / rewards.std()
    return cost if error < hyper.TRACKING_COST_ERROR else None


def _frontier(machine: Machine, real: Transitions, known: Transitions) -> Array | None:
    """A task whose steps only cost can have its goal nowhere but beyond the known states."""
    goal = Goal.of(real, machine.action_set)
    if known.terminated.any() or not (goal.unseen and goal.ending_is_good):
        return None
    if np.ptp(known.rewards) > np.ptp(real.rewards) + abs(np.median(real.rewards)):
        return None
    states = machine.states(np.vstack([known.observations, known.next_observations]))
    margin = np.where(varying(states), hyper.FRONTIER * np.ptp(states, axis=0), 0.5)
    return np.array([states.min(0) - margin, states.max(0) + margin])


def _novelty(layers: list[Array]) -> Affine:
    """The Mahalanobis distance from the known steps. Real ones count for at least a third."""
    real, *transferred = layers
    repeats = max([1, *(len(part) // (2 * len(real)) for part in transferred)])
    known = np.vstack([real] * repeats + transferred, dtype=float)
    covariance = np.cov(known.T, bias=len(known) == 1)
    floor = 1e-3 * max(np.trace(covariance) / len(covariance), 1e-6)
    matrix = np.linalg.cholesky(np.linalg.inv(covariance + 10 * floor * np.eye(len(covariance))))
    share = hyper.KNOWN_SHARE_OF_SAMPLES if transferred else hyper.KNOWN_SHARE_OF_STEPS
    distances = np.linalg.norm((known - known.mean(0)) @ matrix, axis=1)
    # No real step may be near the limit, however rare it is, as the first of an episode can be.
    matrix /= (
        max(np.quantile(distances, share), distances[: len(real)].max() / hyper.MOST_NOVELTY) or 1
    )
    return Affine(matrix, -known.mean(0) @ matrix)


def _moves(steps: Transitions) -> Array:
    """Predicted changes are never exactly zero, so a sensor's own readings are compared."""
    changes = np.abs(np.diff(steps.observations, axis=0)[~steps.first_rows[1:]])
    return np.asarray((changes > 1e-9 * np.abs(steps.observations).max(0)).any(0))


def _worst_pace(steps: Transitions) -> float:
    """An unusually short episode counts as one of the usual length."""
    firsts = np.flatnonzero(steps.first_rows)
    lengths = np.diff(firsts, append=len(steps))
    return float((np.add.reduceat(steps.rewards, firsts) / lengths.clip(np.median(lengths))).min())
