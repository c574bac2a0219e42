"""Learners that follow the return's gradient through a few steps of the machine.

The critics value what comes after those steps (Heess et al., 2015; Xu et al., 2022). Any number of
learners train as one batch, on a GPU where there is one.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from distrl.agents.batched import Batched
from distrl.agents.styles import Style
from distrl.core import hyperparameters as hyper
from distrl.core.affine import Affine, standardising
from distrl.core.arrays import Array
from distrl.dynamics.devices import best_device
from distrl.dynamics.simulator import Simulator
from distrl.dynamics.stepper import Stepper, lengths
from distrl.dynamics.tensors import UPDATES_PER_UPLOAD, Layer, as_tensor, uploaded
from distrl.policies.actor_critic import ActorCritic

_BATCH = 96
# The critics learn from the first steps of each rollout, whose returns rest least on themselves.
_VALUED_STEPS = 3
# Updates start from the states of long rollouts, which are renewed with each upload.
_POOL_ROLLOUTS, _POOL_STEPS = 48, 60


def improve(
    starts: Sequence[ActorCritic],
    styles: Sequence[Style],
    simulator: Simulator,
    updates: int,
    discount: float,
    rng: np.random.Generator,
) -> list[ActorCritic]:
    """Train each start in its style. Their networks must have one shape."""
    learners = _Learners(starts, styles, simulator, discount, rng)
    for update in range(updates):
        if update % UPDATES_PER_UPLOAD == 0:
            batches = learners.batches()
        share = min(1, 2 * (1 - update / updates) + 0.05)
        warm = update >= hyper.CRITIC_WARM_UP * updates
        learners.update(batches[update % UPDATES_PER_UPLOAD], share * warm)
    return learners.learned()


class _Learners:
    """Tensors have the leading axes (learners, rollouts), except that a simulator's rows run
    through the learners fastest. Each learner so meets every draw of the hidden layer."""

    def __init__(
        self,
        starts: Sequence[ActorCritic],
        styles: Sequence[Style],
        simulator: Simulator,
        discount: float,
        rng: np.random.Generator,
    ) -> None:
        self._starts, self._simulator, self._discount, self._rng = starts, simulator, discount, rng
        self._device = device = best_device()
        self._stepper, count = Stepper(simulator, device), len(starts)
        self._actors = Batched(
            [start.actor for start in starts], [style.rate for style in styles], (0.7, 0.95), device
        )
        self._critics = Batched(
            [start.critics for start in starts], [hyper.CRITIC_RATE] * count, (0.9, 0.99), device
        )
        self._slow_critics = self._critics.weights.clone()
        self._targets = self._critics.layers_of(self._slow_critics)
        controls = standardising(np.array(simulator.action_set.bounds))
        self._view = _stacked([simulator.scaling.inverse.then(s.scaling) for s in starts], device)
        self._readout = _stacked([s.controls.inverse.then(controls) for s in starts], device)
        self._spreads, self._prices, self._reward_scales = (
            as_tensor(np.array(column), device)
            for column in (
                [[[style.noise]] for style in styles],
                [style.doubt * simulator.reward_spread for style in styles],
                [start.reward_scale for start in starts],
            )
        )
        self._noise = uploaded(lambda n: self._normal(n, hyper.GRADIENT_STEPS, _BATCH), device)

    def learned(self) -> list[ActorCritic]:
        parts = zip(self._starts, self._actors.networks(), self._critics.networks(), strict=True)
        return [replace(start, actor=actor, critics=critics) for start, actor, critics in parts]

    @torch.no_grad()
    def batches(self) -> Tensor:
        """For each of the next updates, states that each actor reaches from real steps, transferred
        samples and resets."""
        simulator, rng, count = self._simulator, self._rng, len(self._starts)
        kinds = simulator.real, simulator.transferred, simulator.starts
        firsts = rng.permutation(np.vstack([rng.choice(k, _POOL_ROLLOUTS * count) for k in kinds]))
        noise = self._normal(_POOL_STEPS, len(firsts) // count)
        shares = rng.random((count, UPDATES_PER_UPLOAD * _BATCH))
        states, noises, places = (as_tensor(a, self._device) for a in (firsts, noise, shares))
        reached, alive = [states], [torch.ones_like(states[:, 0], dtype=torch.bool)]
        for each in noises[1:]:
            _, _, (following, _, going, novelty) = self._step(reached[-1], each)
            alive.append(alive[-1] & (going > 0.5) & (novelty < hyper.MOST_NOVELTY))
            reached.append(following.where(alive[-1][:, None], reached[-1]))
        # Drawn by their running count, since a mask would make the device wait to learn its size.
        living = torch.cat(alive).view(-1, count).T.cumsum(1).float().contiguous()
        rows = torch.searchsorted(living, places * living[:, -1:]).T
        chosen = torch.cat(reached)[rows * count + torch.arange(count, device=self._device)]
        return chosen.reshape(UPDATES_PER_UPLOAD, _BATCH * count, -1)

    def update(self, states: Tensor, actor_share: float) -> None:
        """`actor_share` is the share of its rate at which each actor learns."""
        count, inputs, rewards, discounts = len(self._starts), [], [], []
        with torch.set_grad_enabled(actor_share > 0):
            for noise in next(self._noise):
                seen, actions, (states, paid, going, novelty) = self._step(states, noise)
                if self._simulator.endings:
                    paid = self._stepper.terminal_rewards(states).lerp(paid, going)
                paid = paid.view(-1, count).addcmul(novelty.view(-1, count), self._prices, value=-1)
                inputs.append(torch.cat([seen.detach(), actions.detach()], dim=2))
                rewards.append(paid * self._reward_scales)
                discounts.append(going.view(-1, count))
            seen = self._seen(states)
            last = torch.cat([seen, self._means(seen).tanh()], dim=2)
            returns = [_values(self._targets, last).amin(1).T]
            for paid, going in zip(rewards[::-1], discounts[::-1], strict=True):
                returns.insert(0, paid.addcmul(going, returns[0], value=self._discount))
        if actor_share:
            self._actors.descend(returns[0].sum() / -_BATCH, actor_share, clipped=True)
        values = _values(self._critics.layers, torch.cat(inputs[:_VALUED_STEPS], dim=1))
        wanted = torch.cat(returns[:_VALUED_STEPS]).detach().T[:, None].expand_as(values)
        self._critics.descend(count * functional.smooth_l1_loss(values, wanted))
        self._slow_critics.lerp_(self._critics.weights, hyper.CRITIC_TARGET_RATE)

    def _normal(self, *shape: int) -> Array:
        """Noise for the actors and the machine, with the rollouts last in `shape`."""
        columns = self._starts[0].controls.size + len(self._simulator.noise)
        rows = shape[-1] * len(self._starts)
        return self._rng.standard_normal((*shape[:-1], rows, columns), np.float32)

    def _by_learner(self, rows: Tensor) -> Tensor:
        return rows.view(-1, len(self._starts), rows.shape[1]).transpose(0, 1)

    def _seen(self, states: Tensor) -> Tensor:
        return _affine(self._by_learner(states), self._view)

    def _means(self, seen: Tensor) -> Tensor:
        *hidden, last = self._actors.layers
        for layer in hidden:
            seen = _affine(seen, layer).relu_()
        return _affine(seen, last).chunk(2, dim=2)[0]

    def _step(
        self, states: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor, Tensor, Tensor]]:
        means = self._means(seen := self._seen(states))
        own, machines = noise.tensor_split([means.shape[2]], dim=1)
        actions = means.addcmul(self._by_learner(own), self._spreads).tanh()
        controls = _affine(actions, self._readout).clamp(-1, 1).transpose(0, 1).flatten(0, 1)
        return seen, actions, self._stepper.advance(states, controls, machines)


def _stacked(transforms: Sequence[Affine], device: torch.device) -> Layer:
    biases, weights = zip(
        *((transform.offset[None], transform.matrix) for transform in transforms), strict=True
    )
    return as_tensor(np.array(biases), device), as_tensor(np.array(weights), device)


def _affine(activity: Tensor, layer: Layer) -> Tensor:
    return torch.baddbmm(layer[0], activity, layer[1])


def _values(critics: Sequence[Layer], inputs: Tensor) -> Tensor:
    """(learners, critics, rows), as `Perceptrons` with normalised layers would give."""
    *hidden, (bias, weights) = critics
    activity, scale = inputs.repeat_interleave(len(bias) // len(inputs), dim=0), None
    for layer in hidden:
        summed = _affine(activity if scale is None else activity * scale, layer)
        activity, scale = summed.relu(), summed.shape[2] ** 0.5 / lengths(summed)
    assert scale is not None
    # Scaling the one output costs less than scaling its inputs.
    values = bias.addcmul(activity @ weights, scale)
    return values.view(len(inputs), -1, inputs.shape[1])
