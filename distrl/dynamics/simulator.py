"""A machine as a simulator of the target, which learners can differentiate through."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.frames import Frame, Whitening, standardising
from distrl.core.memory import Memory
from distrl.core.samples import Experience
from distrl.core.transitions import Transitions
from distrl.dynamics.family import endings_of
from distrl.dynamics.machine import ACTION_DECAYS, CHANGE_DECAYS, LARGEST_CHANGE, Machine, going_on
from distrl.dynamics.training import affine, deep

_MOST_ROWS = 6000
# Rollouts draw the hidden layer around the inferred one, this many deviations of its prior away.
_HIDDEN_SPREAD, _HIDDEN_DRAWS = 0.08, 8
# Rollouts add noise of this many times the typical error, which is measured on fitted steps.
_NOISE = 2.0
# A step is novel if its source layer lies further out than this share of the known steps do. The
# first is for transferred samples, which reach further than the target will.
_KNOWN_SHARE_OF_SAMPLES, _KNOWN_SHARE_OF_STEPS = 0.75, 0.99
# In a forecast, novelty n leaves exp(-_DISCOUNT n) of a step's gain over the worst pace. Past the
# second figure, the rollout is truncated for uncertainty.
_DISCOUNT, MOST_NOVELTY = 2.0, 3.0


def tensor(array: Array) -> Tensor:
    return torch.tensor(array, dtype=torch.float32)


@dataclass(frozen=True)
class Simulator:
    """A state is the standardised stacked observation, and then the machine's recent past.

    Attributes:
        real, transferred: the states of real steps, and of transferred samples.
        draws: the hidden layers that rollouts choose among.
        noise: the deviation of the noise on each standardised output.
        moving: a mask of the sensors that change within an episode, unlike a set-point.
        novelty: takes the source layer to a vector whose length is 1 at the edge of what is known.
        endings: steps that terminated; real ones if there are any.
        worst_pace: the mean reward of the worst real episode, if that is a cost.
    """

    machine: Machine
    memory: Memory
    horizon: int
    frame: Whitening
    starts: Array
    real: Array
    transferred: Array
    draws: Array
    noise: Array
    moving: Array
    novelty: Frame
    endings: Transitions
    reward_range: tuple[float, float]
    worst_pace: float

    @classmethod
    def of(
        cls,
        machine: Machine,
        experience: Experience,
        samples: Transitions | None,
        memory: Memory,
        rng: np.random.Generator,
    ) -> "Simulator":
        steps, frame = experience.steps, _state_frame(machine, memory)
        parts = [steps, *filter(None, [samples])]
        chosen = [rng.permutation(len(part))[:_MOST_ROWS] for part in parts]
        inputs = [machine.inputs(part)[rows] for part, rows in zip(parts, chosen, strict=True)]
        states = [
            frame(memory.situated(part).observations[rows]).astype(np.float32)
            for part, rows in zip(parts, chosen, strict=True)
        ]
        for own, rows in zip(states, inputs, strict=True):
            own[:, memory.size :] = rows[:, machine.sensors + memory.controls :]
        fitted = steps[chosen[0]]
        errors = machine.targets(fitted) - machine.outputs(machine.mean(inputs[0]))
        errors = errors[~fitted.terminated | fitted.terminated.all()]
        moves = _HIDDEN_SPREAD * rng.standard_normal((_HIDDEN_DRAWS // 2, len(machine.hidden)))
        rewards = np.concatenate([going_on(part).rewards for part in parts])
        return cls(
            machine=machine,
            memory=memory,
            horizon=experience.horizon,
            frame=frame,
            starts=frame(memory.situated(steps).observations[steps.first_rows]),
            real=states[0],
            transferred=states[-1],
            draws=machine.hidden + np.vstack([moves, -moves]),
            noise=_NOISE * np.median(np.abs(errors), axis=0),
            moving=np.logical_or(steps.changes.any(0), _readings_change(parts[-1])),
            novelty=_novelty([machine.source_layer(rows)[:, :-1] for rows in inputs]),
            endings=endings_of(steps if steps.terminated.any() else parts[-1]),
            reward_range=(float(rewards.min()), float(rewards.max() + 0.2 * np.ptp(rewards))),
            worst_pace=min(0.0, _worst_pace(steps)),
        )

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
        return states

    @torch.no_grad()
    def step(
        self, states: Array, actions: Array, steps_left: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array, Array]:
        """As `Dynamics`. Unless `steps_left` is 0, a novel step earns less."""
        draws = torch.from_numpy(rng.integers(_HIDDEN_DRAWS, size=len(states)))
        outcome = self.advance(
            tensor(states), tensor(self.action_set.features(actions)), rng, draws
        )
        following, rewards, going, novelty = (part.numpy() for part in outcome)
        ended, rewards = going < 0.5, rewards.astype(float)
        lost = (novelty > MOST_NOVELTY) & ~ended
        if steps_left:
            floor = np.minimum(rewards, self.worst_pace)
            rewards = floor + (rewards - floor) * np.exp(-_DISCOUNT * novelty)
        if ended.any():
            rewards[ended] = self.terminal_rewards(tensor(following[ended])).numpy()
        rewards[lost] = self.worst_pace * steps_left
        return following, rewards, ended | lost, lost


class _Tensors:
    """A simulator's arrays as tensors, arranged so that a step takes few operations."""

    def __init__(self, simulator: Simulator) -> None:
        machine, memory, outputs = simulator.machine, simulator.memory, simulator.machine.outputs
        self._sizes = machine.sensors, memory.size - machine.sensors
        self._layers, self._ending = (
            [tensor(layer) for layer in layers]
            for layers in (machine.layers, machine.ending_layers)
        )
        # Where no weights read the earlier changes, they are left out of the arithmetic.
        self._read = len(machine.layers[0]) - 1 - len(CHANGE_DECAYS) * machine.sensors
        self._reads_changes = bool(machine.layers[0][self._read : -1].any())
        if not self._reads_changes:
            self._layers[0] = torch.cat([self._layers[0][: self._read], self._layers[0][-1:]])
        self._source, self._target = map(tensor, machine.rbm.weights[::2])
        self._gates = tensor(machine.rbm.gates(simulator.draws))
        self._noise, self._rest = tensor(simulator.noise), tensor(machine.rest)
        per_unit = np.append(np.diag(machine.states.matrix) * simulator.moving, 1)
        self._scale = tensor(np.diag(outputs.inverse.matrix) * per_unit)
        self._shift = tensor(outputs.inverse.offset * per_unit)
        spreads = np.diag(machine.states.inverse.matrix)
        self._to_change = tensor(spreads * np.diag(outputs.matrix)[:-1])
        self._novelty = tensor(np.vstack([simulator.novelty.matrix, simulator.novelty.offset]))
        sizes = [memory.controls] * len(ACTION_DECAYS) + [machine.sensors] * len(CHANGE_DECAYS)
        self._decays = tensor(np.repeat(ACTION_DECAYS + CHANGE_DECAYS, sizes))
        self._room = memory.max_change and 2 * memory.max_change
        self._reward_range = simulator.reward_range
        self.ending_states = tensor(machine.states(simulator.endings.next_observations))
        self.ending_rewards = tensor(simulator.endings.rewards)

    def advance(
        self, states: Tensor, controls: Tensor, rng: np.random.Generator, draws: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        now, slots, past = torch.split(states, [*self._sizes, len(self._decays)], dim=1)
        if self._room:
            flag = now.shape[1] + controls.shape[1]
            last, begun = slots[:, now.shape[1] : flag], slots[:, flag : flag + 1] > 0.5
            controls = controls.clamp(last - self._room, last + self._room).where(begun, controls)
        inputs = torch.cat([now, controls, past], dim=1)
        activity = deep(self._layers, inputs if self._reads_changes else inputs[:, : self._read])
        outputs = (affine(activity, self._source) * self._gates[draws]) @ self._target
        noise = torch.from_numpy(rng.standard_normal(outputs.shape, np.float32))
        outputs = outputs.clamp(-LARGEST_CHANGE, LARGEST_CHANGE).addcmul(self._noise, noise)
        outputs = self._shift.addcmul(outputs, self._scale)
        changes, rewards = torch.split(outputs, [now.shape[1], 1], dim=1)
        latest = [controls - self._rest] * len(ACTION_DECAYS)
        latest += [changes * self._to_change] * len(CHANGE_DECAYS)
        parts = [reached := now + changes, torch.cat(latest, dim=1).lerp(past, self._decays)]
        if slots.shape[1]:
            moved_on = torch.cat([now, controls, torch.ones_like(rewards), slots], dim=1)
            parts.insert(1, moved_on[:, : slots.shape[1]])
        going = torch.ones(len(now))
        if len(self.ending_rewards):
            going = affine(deep(self._ending[:-1], reached), self._ending[-1])[:, 0].neg().sigmoid()
        novelty = (affine(activity, self._novelty).norm(dim=1) - 1).relu()
        return torch.cat(parts, dim=1), rewards[:, 0].clamp(*self._reward_range), going, novelty


def _state_frame(machine: Machine, memory: Memory) -> Whitening:
    """From a stacked observation to the state of an episode that has no past."""
    controls, flag = standardising(np.array(machine.action_set.bounds)), Frame.linear(np.eye(1))
    parts = [machine.states, *[machine.states, controls, flag] * memory.length]
    scales = np.concatenate([np.diag(part.matrix) for part in parts])
    offset = np.concatenate([part.offset for part in parts])
    past = (0, len(machine.layers[0]) - 1 - machine.sensors - memory.controls)
    back = Frame(np.pad(np.diag(1 / scales), (past, (0, 0))), -offset / scales)
    return Whitening(np.pad(np.diag(scales), ((0, 0), past)), np.pad(offset, past), back)


def _novelty(layers: list[Array]) -> Frame:
    """The Mahalanobis distance from the known steps. Real ones count for at least a third."""
    real, *transferred = layers
    repeats = max([1, *(len(part) // (2 * len(real)) for part in transferred)])
    known = np.vstack([real] * repeats + transferred, dtype=float)
    covariance = np.cov(known.T)
    floor = 1e-3 * max(np.trace(covariance) / len(covariance), 1e-6)
    matrix = np.linalg.cholesky(np.linalg.inv(covariance + 10 * floor * np.eye(len(covariance))))
    share = _KNOWN_SHARE_OF_SAMPLES if transferred else _KNOWN_SHARE_OF_STEPS
    matrix /= np.quantile(np.linalg.norm((known - known.mean(0)) @ matrix, axis=1), share) or 1
    return Frame(matrix, -known.mean(0) @ matrix)


def _readings_change(steps: Transitions) -> Array:
    """Predicted changes are never exactly zero, so a sensor's own readings are compared."""
    return np.asarray(np.diff(steps.observations, axis=0)[~steps.first_rows[1:]].any(0))


def _worst_pace(steps: Transitions) -> float:
    """An unusually short episode counts as one of the usual length."""
    firsts = np.flatnonzero(steps.first_rows)
    lengths = np.diff(firsts, append=len(steps))
    return float((np.add.reduceat(steps.rewards, firsts) / lengths.clip(np.median(lengths))).min())
