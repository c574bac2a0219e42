"""One step of a simulator, on any device, which learners can differentiate through."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from distrl.core import hyperparameters as hyper
from distrl.core.affine import standardising
from distrl.dynamics.machine import behind
from distrl.dynamics.states import inputs_of_states
from distrl.dynamics.tensors import affine, as_layer, as_tensor, deep

if TYPE_CHECKING:
    from distrl.dynamics.simulator import Simulator


class Stepper:
    """A simulator's arrays as tensors, arranged so that a step takes few operations."""

    @torch.inference_mode(False)
    def __init__(self, simulator: "Simulator", device: torch.device) -> None:
        machine, memory, outputs = simulator.machine, simulator.memory, simulator.machine.outputs
        self._sizes = machine.sensors, memory.size - machine.sensors
        first = behind(inputs_of_states(machine), machine.layers[0])
        self._layers, self._ending = (
            [as_layer(layer, device) for layer in layers]
            for layers in ((first, *machine.layers[1:]), machine.ending_layers)
        )
        translations = np.array([machine.rbm.translation(hidden) for hidden in simulator.draws])
        self._translations = tuple(
            as_tensor(part, device) for part in (translations[:, -1:], translations[:, :-1])
        )
        self._noise, self._rest = (as_tensor(a, device) for a in (simulator.noise, machine.rest))
        per_unit = np.append(np.diag(machine.states.matrix) * simulator.moving, 1)
        self._scale = as_tensor(np.diag(outputs.inverse.matrix) * per_unit, device)
        self._shift = as_tensor(outputs.inverse.offset * per_unit, device)
        self._novelty = as_layer(simulator.novelty, device)
        self._decays = as_tensor(np.repeat(hyper.ACTION_DECAYS, len(machine.rest)), device)
        controls = standardising(np.array(machine.action_set.bounds))
        self._as_remembered = as_layer(machine.action_set.from_features.then(controls), device)
        self._room = memory.max_change and 2 * memory.max_change
        self._reward_range, self._one_hot = simulator.reward_range, simulator.one_hot
        self._standardised = as_layer(machine.states, device)
        self._observed = as_layer(machine.states.inverse, device)
        self._cost = (cost := simulator.tracking_cost) and (
            as_layer(cost.errors, device),
            cost.power,
            as_layer(cost.prices, device),
        )
        self._dials = None
        if simulator.dials is not None:
            low, turn = simulator.dials
            dials = np.array([machine.states(low), turn @ machine.states.matrix])
            self._dials = as_tensor(dials, device)
        self._ending_states = as_tensor(machine.states(simulator.endings.next_observations), device)
        self._ending_rewards = as_tensor(simulator.endings.rewards, device)

    def advance(
        self, states: Tensor, controls: Tensor, noise: Tensor, moved: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The next states, the rewards, the chance of going on, and the step's novelty.

        Each draw of the hidden layer takes an equal run of the rows. Controls run from -1 to 1, and
        `noise` is standard normal, with a column for each of the machine's outputs. Any `moved`
        is added to those outputs.
        """
        now, slots, averages = torch.split(states, [*self._sizes, len(self._decays)], dim=1)
        if self._room:
            flag = now.shape[1] + controls.shape[1]
            last, begun = slots[:, now.shape[1] : flag], slots[:, flag : flag + 1] > 0.5
            controls = controls.clamp(last - self._room, last + self._room).where(begun, controls)
        activity = deep(self._layers, torch.cat([states, controls], dim=1))
        bias, weights = self._translations
        outputs = torch.baddbmm(bias, activity.view(len(bias), -1, activity.shape[1]), weights)
        outputs = outputs.view_as(noise).clamp(-hyper.LARGEST_CHANGE, hyper.LARGEST_CHANGE)
        outputs = outputs if moved is None else outputs + moved
        outputs = self._shift.addcmul(outputs.addcmul(self._noise, noise), self._scale)
        changes, rewards = torch.split(outputs, [now.shape[1], 1], dim=1)
        reached = now + changes
        if self._cost:
            errors, power, prices = self._cost
            expected = reached - (self._noise * self._scale * noise)[:, :-1]
            priced = affine(torch.cat([controls, controls**2, controls.abs()], dim=1), prices)
            rewards = priced - (affine(expected, errors).abs() ** power).sum(1, keepdim=True)
        if self._dials is not None:
            low, turn = self._dials
            reached = reached - turn * ((reached - low) / turn.clamp(min=1e-9)).floor().detach()
        if self._one_hot:
            reached = self._drawn_state(reached.detach(), noise[:, :-1])
        moves = torch.cat([controls - self._rest] * len(hyper.ACTION_DECAYS), dim=1)
        parts = [reached, moves.lerp(averages, self._decays)]
        if slots.shape[1]:
            newest = [now, affine(controls, self._as_remembered), torch.ones_like(rewards)]
            parts.insert(1, torch.cat([*newest, slots], dim=1)[:, : slots.shape[1]])
        going = states.new_ones(len(now))
        if len(self._ending_rewards):
            odds = affine(deep(self._ending[:-1], reached), self._ending[-1])
            going = odds.view(-1).neg().sigmoid()
        novelty = (lengths(affine(activity, self._novelty)).view(-1) - 1).relu()
        rewards = rewards.squeeze(1).clamp(*self._reward_range)
        return torch.cat(parts, dim=1), rewards, going, novelty

    def terminal_rewards(self, reached: Tensor) -> Tensor:
        """What ending in each of those states would pay: as much as the nearest known ending."""
        known = self._ending_states
        now = reached.detach()[:, : known.shape[1]]
        apart = torch.addmm(known.square().sum(1), now, known.T, alpha=-2)
        return self._ending_rewards[apart.argmin(1)]

    def _drawn_state(self, predicted: Tensor, noise: Tensor) -> Tensor:
        """One state of a finite task. Squared odds keep small errors from adding up to one."""
        odds = affine(predicted, self._observed).clamp(min=1e-9) ** 2
        exponential = -torch.special.log_ndtr(noise)
        offset, each_state = self._standardised
        return offset + each_state[(odds / exponential).argmax(1)]


def lengths(rows: Tensor) -> Tensor:
    """Each row's length, in a last axis of size 1. torch's own has a gradient four times slower."""
    length = torch.linalg.vector_norm(rows.detach(), dim=-1, keepdim=True).clamp(min=1e-3)
    if not rows.requires_grad:
        return length
    return ((rows * rows.detach()).sum(-1, keepdim=True) / length).clamp(min=1e-3)
