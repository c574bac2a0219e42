"""Rollouts of a policy in the target's machine, with its physics, actuators or sensors changed."""

from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from distrl.alignment.seeding import Inferred
from distrl.core import hyperparameters as hyper
from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.memory import Memory
from distrl.dynamics.machine import Machine, behind
from distrl.dynamics.simulator import Simulator
from distrl.dynamics.states import inputs_of_states
from distrl.dynamics.stepper import Stepper
from distrl.policies.actors import Actor

# Rollouts stop here. In a longer episode, they are taken to go on as in their second half.
LONGEST_ROLLOUT = 1000


class Perturbation(NamedTuple):
    """What is added to the target as it is. The default changes nothing.

    Attributes:
        hidden: the move of the family's hidden layer.
        gain, lag, delay: as in `envs.actuators`.
        noise: the deviation of the noise on each sensor, in its own units.
    """

    hidden: Array | float = 0.0
    gain: float = 1.0
    lag: float = 0.0
    delay: float = 0.0
    noise: Array | float = 0.0


@dataclass(frozen=True)
class Sensitivity:
    """How a move of the hidden layer changes the outputs of the target's machine.

    Fine-tuning holds the hidden layer still, so the target's machine forgets what a move means, and
    a plain one never knew. The source's own `machine` says, and reads the target's states. The
    target's actions reach it so many steps `late`.
    """

    machine: Machine
    late: int

    @classmethod
    def of(cls, inferred: Inferred, tuned: Machine, late: int) -> "Sensitivity":
        first = tuned.layers[0]
        bare = np.vstack([first[: tuned.unstacked_inputs], first[-1:]])
        carried = inferred.first_machine(replace(tuned, layers=(bare, *tuned.layers[1:])))
        carried = carried.remembering(tuned.memory.length)
        layers = behind(inputs_of_states(carried), carried.layers[0]), *carried.layers[1:]
        return cls(replace(carried, layers=layers), late)

    def __call__(self, inputs: Array, moves: Array) -> Array:
        """The change in the standardised outputs, for states beside their actions' features."""
        source, hidden, target = self.machine.rbm.weights
        factors = self.machine.source_layer(inputs) @ source
        change = (factors * (moves.astype(np.float32) @ hidden[:-1])) @ target
        # It grows with the state, so without the machine's own bound a rollout could overflow.
        return change.clip(-hyper.LARGEST_CHANGE, hyper.LARGEST_CHANGE)


class Outcomes(NamedTuple):
    """Each has the axes (perturbations, starts).

    Attributes:
        returns: without the reward of a step that terminated.
        terminal_rewards: that reward, or NaN.
        novel: whether the rollout went where the machine knows nothing, before any ending.
    """

    returns: Array
    terminal_rewards: Array
    novel: Array


@dataclass(frozen=True)
class ClosedLoop:
    """A policy and the target's machine. `starts` are stacked observations, laid out by `memory`.

    The policy remembers what it read and commanded, and the machine what really happened. No
    rollout is truncated or discounted for novelty, since that would pass for a worse return.
    """

    simulator: Simulator
    policy: Actor
    memory: Memory
    starts: Array
    initial_action: Array
    baseline_copy: Actor | None = None
    sensitivity: Sensitivity | None = None

    @torch.inference_mode()
    def play(self, perturbations: list[Perturbation], rng: np.random.Generator) -> Outcomes:
        """A worker's job. Every perturbation meets the same starts and the same random numbers."""
        simulator, memory, episodes = self.simulator, self.memory, len(self.starts)
        hidden, gain, lag, delay, noise = (
            np.repeat(np.broadcast_arrays(*map(np.atleast_1d, column)), episodes, axis=0)
            for column in zip(*perturbations, strict=True)
        )
        plant = _Plant(simulator, self.sensitivity if hidden.any() else None, hidden)
        actuators = _Actuators(gain, lag, delay, memory.action_set, self.initial_action)
        rollout_ids, stacked = np.arange(len(gain)), np.tile(self.starts, (len(perturbations), 1))
        states = simulator.scaling(stacked[:, : memory.remembered]).astype(np.float32)
        steps = min(simulator.horizon, LONGEST_ROLLOUT)
        rewards, novel = np.zeros((len(rollout_ids), steps)), np.zeros(len(rollout_ids), bool)
        terminal_rewards, actions = np.full(len(rollout_ids), np.nan), None
        for age in range(steps):
            draws = rng.standard_normal((3, episodes, memory.sensors + 1))
            own, added, errors = draws[:, rollout_ids % episodes]
            read = states[:, : memory.sensors]
            if simulator.sensor_noise is not None:
                read = read + own[:, : len(simulator.sensor_noise)] @ simulator.sensor_noise
            read = simulator.machine.states.inverse(read) + noise[rollout_ids] * added[:, :-1]
            stacked = self._stacked(read, stacked, actions)
            actions = memory.limited(stacked, self.policy.act(stacked))
            states, paid, going, novelty = plant(
                states, actuators(actions, rollout_ids), errors, rollout_ids
            )
            rewards[rollout_ids, age] = paid * going
            novel[rollout_ids] |= going & (novelty > hyper.MOST_NOVELTY)
            if not going.all():
                last = plant.stepper.terminal_rewards(torch.from_numpy(states[~going]))
                terminal_rewards[rollout_ids[~going]] = last.numpy()
                rollout_ids, states = rollout_ids[going], states[going]
                stacked, actions = stacked[going], actions[going]
                if not rollout_ids.size:
                    break
        returns = rewards.sum(1)
        returns[rollout_ids] += (simulator.horizon - steps) * rewards[
            rollout_ids, steps // 2 :
        ].mean(1)
        return Outcomes(*(a.reshape(-1, episodes) for a in (returns, terminal_rewards, novel)))

    def _stacked(self, read: Array, before: Array, actions: Array | None) -> Array:
        """What the policy is given, after it took those `actions` in the step `before`."""
        memory, baseline_actions = self.memory, before[:, self.memory.remembered :]
        if actions is None:
            return np.hstack([read, memory.blank(read), baseline_actions])
        if self.baseline_copy:
            baseline_actions = self.baseline_copy.act(
                np.hstack([read, before[:, : memory.sensors], baseline_actions])
            )
        return np.hstack([read, memory.after(before, actions), baseline_actions])


class _Plant:
    """The simulator, with each rollout's own move of the `hidden` layer."""

    def __init__(self, simulator: Simulator, sensitivity: Sensitivity | None, hidden: Array):
        machine, memory = simulator.machine, replace(simulator.memory, max_change=None)
        self._simulator, self._sensitivity, self._hidden = simulator, sensitivity, hidden
        plain = replace(simulator, memory=memory, draws=machine.hidden[None])
        self.stepper = Stepper(plain, torch.device("cpu"))
        self._per_output = np.diag(machine.outputs.inverse.matrix)[:-1] * simulator.moving
        self._per_output *= np.diag(machine.states.matrix)
        self._earlier = list(memory.copies_of(tuple(range(memory.sensors))))[memory.sensors :]
        at_rest = np.append(np.zeros(simulator.scaling.size - memory.size), machine.rest)
        kept = 1 + (sensitivity.late if sensitivity else 0)
        self._actions = deque([np.tile(at_rest, (len(hidden), 1))] * kept, kept)

    def __call__(
        self, states: Array, actions: Array, noise: Array, rollout_ids: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Next states, rewards, which rows go on, and the novelty. `noise` is standard normal."""
        simulator, memory = self._simulator, self._simulator.memory
        controls, moved = simulator.action_set.features(actions), np.zeros(noise.shape)
        if self._sensitivity:
            self._actions.append(np.zeros_like(self._actions[0]))
            self._actions[-1][rollout_ids] = np.hstack([states[:, memory.size :], controls])
            inputs = np.hstack([states[:, : memory.size], self._actions[0][rollout_ids]])
            moved = self._sensitivity(inputs, self._hidden[rollout_ids])
        given = states, controls, noise, moved
        outcome = self.stepper.advance(*(torch.from_numpy(a.astype(np.float32)) for a in given))
        states, rewards, going, novelty = (part.numpy() for part in outcome)
        # A machine with a memory would take the move for a disturbance, and add it a second time.
        # So the earlier steps move too, which leaves their changes as it expected them.
        states[:, self._earlier] += np.tile(moved[:, :-1] * self._per_output, memory.length)
        if simulator.invariants:
            reached = states[:, : memory.sensors]
            reached += simulator.invariants.correction(reached)
        return states, rewards, going >= 0.5, novelty


class _Actuators:
    """Those of `envs.actuators`, with a row of arguments for each rollout."""

    def __init__(
        self, gain: Array, lag: Array, delay: Array, action_set: ActionSet, initial: Array
    ) -> None:
        ages = np.arange(int(np.ceil(delay.max())) + 1)
        self._shares = (1 - np.abs(delay - ages)).clip(0) * (1 - lag)
        self._gain, self._lag, self._bounds = gain, lag, action_set.bounds
        self._commands = np.zeros((len(gain), len(ages), len(action_set.controls))) + initial
        self._applied = self._commands[:, 0]

    def __call__(self, actions: Array, rollout_ids: Array) -> Array:
        self._commands = np.roll(self._commands, 1, axis=1)
        self._commands[rollout_ids, 0] = self._gain[rollout_ids] * actions.clip(*self._bounds)
        arriving = (self._shares[..., None] * self._commands).sum(1)
        self._applied = (self._lag * self._applied + arriving).clip(*self._bounds)
        return self._applied[rollout_ids]
