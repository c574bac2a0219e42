"""A machine as a simulator of the target, which learners can differentiate through."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from distrl.core import hyperparameters as hyper
from distrl.core.actions import ActionSet
from distrl.core.affine import Affine, InvertibleAffine, side_by_side, standardising, varying
from distrl.core.arrays import Array
from distrl.core.goals import Goal, discovery_reward
from distrl.core.memory import Memory
from distrl.core.samples import Experience
from distrl.core.transitions import Transitions
from distrl.dynamics.invariants import Invariants
from distrl.dynamics.machine import Machine, behind, going_on
from distrl.dynamics.tensors import affine, as_layer, as_tensor, deep
from distrl.dynamics.training import fine_tune

_MOST_ROWS, _REMEMBERED_ENDINGS = 6000, 256
_HIDDEN_DRAWS = 8


@dataclass(frozen=True)
class Simulator:
    """A state is the standardised stacked observation, and then the averages of earlier actions.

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
        worst_pace: the mean reward of the worst real episode, if that is a cost.
        discount: how strongly a forecast discounts the reward of a novel step.
        hopeful: whether a rollout that is lost goes on at its last reward, and not the worst pace.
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
    def frame(self) -> InvertibleAffine:
        return _state_frame(self.machine)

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
        return {name: value for name, value in vars(self).items() if name != "_tensors"}

    @cached_property
    def _tensors(self) -> "_Tensors":
        return _Tensors(self)

    def advance(
        self, states: Tensor, controls: Tensor, rng: np.random.Generator, draws: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """One step of each lane, under its draw of the hidden layer, with controls from -1 to 1.

        Returns the next states, the rewards, the chance of going on, and the step's novelty.
        """
        return self._tensors.advance(states, controls, rng, draws)

    def terminal_rewards(self, reached: Tensor) -> Tensor:
        """What ending in each of those states would pay: as much as the nearest known ending."""
        known = self._tensors.ending_states
        apart = torch.cdist(reached.detach()[:, : self.machine.sensors], known)
        return self._tensors.ending_rewards[apart.argmin(1)]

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
        draws = torch.from_numpy(rng.integers(_HIDDEN_DRAWS, size=len(states)))
        features = self.action_set.features(actions)
        inputs = (torch.from_numpy(each.astype(np.float32)) for each in (states, features))
        outcome = self._tensors.advance(next(inputs), next(inputs), rng, draws)
        following, rewards, going, novelty = (part.numpy() for part in outcome)
        ended, rewards = going < 0.5, rewards.astype(float)
        reached = following[:, : self.machine.sensors]
        if self.invariants:
            reached += self.invariants.correction(reached)
        lost = (novelty > hyper.MOST_NOVELTY) & ~ended
        if steps_left:
            floor = np.minimum(rewards, self.worst_pace)
            rewards = floor + (rewards - floor) * np.exp(-self.discount * novelty)
        if ended.any():
            rewards[ended] = self.terminal_rewards(torch.from_numpy(following[ended])).numpy()
        rewards[lost] = (rewards[lost] if self.hopeful else self.worst_pace) * steps_left
        if self.frontier is not None:
            lost = ((reached < self.frontier[0]) | (reached > self.frontier[1])).any(1) | lost
            rewards[lost] = discovery_reward(self.reward_range[0])
        return following, rewards, ended | lost, lost


class _Tensors:
    """A simulator's arrays as tensors, arranged so that a step takes few operations."""

    @torch.inference_mode(False)
    def __init__(self, simulator: Simulator) -> None:
        machine, memory, outputs = simulator.machine, simulator.memory, simulator.machine.outputs
        self._sizes = machine.sensors, memory.size - machine.sensors
        first = behind(_inputs_of_states(machine), machine.layers[0])
        self._layers, self._ending = (
            [as_tensor(layer) for layer in layers]
            for layers in ((first, *machine.layers[1:]), machine.ending_layers)
        )
        self._source, self._target = map(as_tensor, machine.rbm.weights[::2])
        self._gates = as_tensor(machine.rbm.gates(simulator.draws))
        self._noise, self._rest = as_tensor(simulator.noise), as_tensor(machine.rest)
        per_unit = np.append(np.diag(machine.states.matrix) * simulator.moving, 1)
        self._scale = as_tensor(np.diag(outputs.inverse.matrix) * per_unit)
        self._shift = as_tensor(outputs.inverse.offset * per_unit)
        self._novelty = as_layer(simulator.novelty)
        self._decays = as_tensor(np.repeat(hyper.ACTION_DECAYS, len(machine.rest)))
        controls = standardising(np.array(machine.action_set.bounds))
        self._as_remembered = as_layer(machine.action_set.from_features.then(controls))
        self._room = memory.max_change and 2 * memory.max_change
        self._reward_range = simulator.reward_range
        self._named = machine.states if simulator.one_hot else None
        self._dials = None
        if simulator.dials is not None:
            low, turn = simulator.dials
            self._dials = as_tensor(np.array([machine.states(low), turn @ machine.states.matrix]))
        self.ending_states = as_tensor(machine.states(simulator.endings.next_observations))
        self.ending_rewards = as_tensor(simulator.endings.rewards)

    def advance(
        self, states: Tensor, controls: Tensor, rng: np.random.Generator, draws: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        now, slots, averages = torch.split(states, [*self._sizes, len(self._decays)], dim=1)
        if self._room:
            flag = now.shape[1] + controls.shape[1]
            last, begun = slots[:, now.shape[1] : flag], slots[:, flag : flag + 1] > 0.5
            controls = controls.clamp(last - self._room, last + self._room).where(begun, controls)
        activity = deep(self._layers, torch.cat([states, controls], dim=1))
        outputs = (affine(activity, self._source) * self._gates[draws]) @ self._target
        noise = torch.from_numpy(rng.standard_normal(outputs.shape, np.float32))
        outputs = outputs.clamp(-hyper.LARGEST_CHANGE, hyper.LARGEST_CHANGE).addcmul(
            self._noise, noise
        )
        outputs = self._shift.addcmul(outputs, self._scale)
        changes, rewards = torch.split(outputs, [now.shape[1], 1], dim=1)
        reached = now + changes
        if self._dials is not None:
            low, turn = self._dials
            reached = reached - turn * ((reached - low) / turn.clamp(min=1e-9)).floor().detach()
        if self._named:
            reached = _drawn_state(reached, self._named, rng)
        moves = (controls - self._rest).repeat(1, len(hyper.ACTION_DECAYS))
        parts = [reached, moves.lerp(averages, self._decays)]
        if slots.shape[1]:
            newest = [now, affine(controls, self._as_remembered), torch.ones_like(rewards)]
            parts.insert(1, torch.cat([*newest, slots], dim=1)[:, : slots.shape[1]])
        going = torch.ones(len(now))
        if len(self.ending_rewards):
            going = affine(deep(self._ending[:-1], reached), self._ending[-1])[:, 0].neg().sigmoid()
        novelty = (affine(activity, self._novelty).norm(dim=1) - 1).relu()
        return torch.cat(parts, dim=1), rewards[:, 0].clamp(*self._reward_range), going, novelty


def states_of(machine: Machine, steps: Transitions) -> Array:
    """A simulator's state before each of the steps, which must be in order."""
    states = _state_frame(machine)(machine.memory.stack(steps).observations)
    states[:, machine.memory.size :] = machine.averages(steps)
    return states.astype(np.float32)


def _state_frame(machine: Machine) -> InvertibleAffine:
    """From a stacked observation to the state of an episode that has had no actions."""
    controls, flag = standardising(np.array(machine.action_set.bounds)), Affine.linear(np.eye(1))
    whole = side_by_side(machine.states, *[machine.states, controls, flag] * machine.memory.length)
    scales, averages = np.diag(whole.matrix), (0, len(hyper.ACTION_DECAYS) * len(machine.rest))
    back = Affine(np.pad(np.diag(1 / scales), (averages, (0, 0))), -whole.offset / scales)
    return InvertibleAffine(
        np.pad(whole.matrix, ((0, 0), averages)), np.pad(whole.offset, averages), back
    )


def _inputs_of_states(machine: Machine) -> Affine:
    """From a state, and an action's features after it, to the machine's inputs."""
    frame, features = _state_frame(machine), len(machine.rest)
    earlier, size = frame.inverse.then(machine.earlier_steps), frame.size
    read = np.r_[: machine.sensors, size : size + features, machine.memory.size : size]
    matrix = [np.eye(size + features)[:, read], np.pad(earlier.matrix, ((0, features), (0, 0)))]
    return Affine(np.hstack(matrix), np.pad(earlier.offset, (len(read), 0)))


def _drawn_state(
    predicted: Tensor, standardised: InvertibleAffine, rng: np.random.Generator
) -> Tensor:
    """One state of a finite task. Squaring the odds keeps small errors from adding up to one."""
    odds = standardised.inverse(predicted.numpy()).clip(1e-9) ** 2
    drawn = (odds / rng.exponential(size=odds.shape)).argmax(1)
    return as_tensor(standardised(np.eye(odds.shape[1])[drawn]))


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
    covariance = np.cov(known.T)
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
