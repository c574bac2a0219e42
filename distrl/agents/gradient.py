"""A learner that follows the return's gradient through a few steps of the machine.

The critics value what comes after those steps (Heess et al., 2015; Xu et al., 2022).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from distrl.core import hyperparameters as hyper
from distrl.core.affine import standardising
from distrl.core.arrays import Array
from distrl.dynamics.simulator import Simulator
from distrl.dynamics.tensors import Adam, affine, as_layer, as_tensor
from distrl.policies.actor_critic import ActorCritic

_BATCH = 96
# The critics learn from the first steps of each rollout, whose returns rest least on themselves.
_VALUED_STEPS = 3
# Updates start from the states of long rollouts, which are renewed this often.
_POOL_LANES, _POOL_STEPS, _UPDATES_PER_POOL = 48, 60, 50


@dataclass(frozen=True)
class Style:
    """How boldly a learner learns. No one style suits every target, so a run has several.

    Attributes:
        rate: the actor's learning rate.
        noise: the deviation of the noise on its outputs, before their tanh.
        doubt: the price of a unit of novelty, in deviations of the reward.
    """

    name: str
    rate: float
    noise: float
    doubt: float


def improve(
    start: ActorCritic,
    simulator: Simulator,
    style: Style,
    updates: int,
    discount: float,
    rng: np.random.Generator,
) -> ActorCritic:
    learner = _Learner(start, simulator, style, discount, rng)
    for update in range(updates):
        if update % _UPDATES_PER_POOL == 0:
            pool = learner.pool()
        share = min(1, 2 * (1 - update / updates) + 0.05) * (
            update >= hyper.CRITIC_WARM_UP * updates
        )
        learner.update(pool[rng.integers(len(pool), size=_BATCH)], share * style.rate)
    return learner.learned()


class _Learner:
    def __init__(
        self,
        start: ActorCritic,
        simulator: Simulator,
        style: Style,
        discount: float,
        rng: np.random.Generator,
    ) -> None:
        self._start, self._simulator, self._style = start, simulator, style
        self._discount, self._rng = discount, rng
        self._actor = _split([layer[0] for layer in start.actor.layers], trained=True)
        self._critics = _split(start.critics.layers, trained=True)
        self._targets = _split(start.critics.layers, trained=False)
        self._actor_adam = Adam(self._actor, (0.7, 0.95))
        self._critic_adam = Adam(self._critics, (0.9, 0.99))
        controls = standardising(np.array(simulator.action_set.bounds))
        self._view = as_layer(simulator.frame.inverse.then(start.frame))
        self._readout = as_layer(start.controls.inverse.then(controls))

    def learned(self) -> ActorCritic:
        actor, critics = (
            tuple(layer[None] for layer in _joined(self._actor)),
            _joined(self._critics),
        )
        return replace(
            self._start,
            actor=replace(self._start.actor, layers=actor),
            critics=replace(self._start.critics, layers=critics),
        )

    @torch.no_grad()
    def pool(self) -> Tensor:
        """The states that the actor reaches from real steps, transferred samples and resets."""
        simulator = self._simulator
        kinds = simulator.real, simulator.transferred, simulator.starts
        states = as_tensor(
            np.vstack([k[self._rng.integers(len(k), size=_POOL_LANES)] for k in kinds])
        )
        draws, reached = self._draws(len(states)), []
        for _ in range(_POOL_STEPS):
            reached.append(states)
            _, _, (states, _, going, novelty) = self._step(states, draws)
            alive = (going > 0.5) & (novelty < hyper.MOST_NOVELTY)
            if not len(states := states[alive]):
                break
            draws = draws[alive]
        return torch.cat(reached)

    def update(self, states: Tensor, actor_rate: float) -> None:
        simulator, draws, path = self._simulator, self._draws(len(states)), []
        price = self._style.doubt * simulator.reward_spread
        with torch.set_grad_enabled(actor_rate > 0):
            for _ in range(hyper.GRADIENT_STEPS):
                seen, actions, (states, rewards, going, novelty) = self._step(states, draws)
                if simulator.endings:
                    rewards = simulator.terminal_rewards(states).lerp(rewards, going)
                scaled = self._start.reward_scale * (rewards - price * novelty)
                path.append((torch.cat([seen, actions], dim=1), scaled, self._discount * going))
            seen = affine(states, self._view)
            last = torch.cat([seen, self._means(seen).tanh()], dim=1)
            returns = [_values(self._targets, last).min(0).values]
            for _, rewards, discounts in reversed(path):
                returns.insert(0, rewards + discounts * returns[0])
        if actor_rate:
            slopes = torch.autograd.grad(-returns[0].mean(), self._actor)
            size = torch.nn.utils.get_total_norm(slopes).clamp(min=1)
            self._actor_adam.step([slope / size for slope in slopes], actor_rate)
        values = _values(self._critics, torch.cat([s[0] for s in path[:_VALUED_STEPS]]).detach())
        wanted = torch.cat(returns[:_VALUED_STEPS]).detach().expand_as(values)
        missed = functional.smooth_l1_loss(values, wanted)
        self._critic_adam.step(torch.autograd.grad(missed, self._critics), hyper.CRITIC_RATE)
        with torch.no_grad():
            for target, layer in zip(self._targets, self._critics, strict=True):
                target.lerp_(layer, hyper.CRITIC_TARGET_RATE)

    def _draws(self, count: int) -> Tensor:
        return torch.arange(count) % len(self._simulator.draws)

    def _means(self, seen: Tensor) -> Tensor:
        *hidden, last = _pairs(self._actor)
        for weights, bias in hidden:
            seen = torch.addmm(bias, seen, weights).relu_()
        return torch.addmm(last[1], seen, last[0]).chunk(2, dim=1)[0]

    def _step(
        self, states: Tensor, draws: Tensor
    ) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor, Tensor, Tensor]]:
        means = self._means(seen := affine(states, self._view))
        noise = torch.from_numpy(self._rng.standard_normal(means.shape, np.float32))
        actions = means.add(noise, alpha=self._style.noise).tanh()
        controls = affine(actions, self._readout).clamp(-1, 1)
        return seen, actions, self._simulator.advance(states, controls, self._rng, draws)


def _split(layers: Sequence[Array], trained: bool) -> list[Tensor]:
    """Weights and biases in turn. Gradients through slices of one tensor would be far slower."""
    parts = (part for layer in layers for part in (layer[..., :-1, :], layer[..., -1:, :]))
    return [as_tensor(part).requires_grad_(trained) for part in parts]


def _pairs(parts: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    return list(zip(parts[::2], parts[1::2], strict=True))


def _joined(parts: Sequence[Tensor]) -> tuple[Array, ...]:
    return tuple(torch.cat(pair, dim=-2).detach().numpy() for pair in _pairs(parts))


def _values(critics: Sequence[Tensor], inputs: Tensor) -> Tensor:
    """(critics, rows), as `Perceptrons` with normalised layers would give."""
    (*hidden, last), activity = _pairs(critics), inputs.expand(len(critics[0]), -1, -1)
    for weights, bias in hidden:
        summed = torch.baddbmm(bias, activity, weights)
        size = torch.linalg.vector_norm(summed, dim=-1, keepdim=True).clamp(min=1e-3)
        activity = summed.relu() * (summed.shape[-1] ** 0.5 / size)
    return torch.baddbmm(last[1], activity, last[0])[..., 0]
