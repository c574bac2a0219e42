"""What a user could do instead, on one core: CrossQ from scratch, or SAC from the best source.

Each returns the fresh return of its policy at several numbers of steps. Those episodes are free.
"""

from functools import partial

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import CrossQ
from sb3_contrib.common.torch_layers import BatchRenorm
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy
from torch import nn

from benchmarks import sources
from benchmarks.targets import PEERS_BUDGET
from distrl.core.seeds import generator
from distrl.policies.actor_critic import _HALF_RANGE, _MIDDLE, WIDTH, ActorCritic
from distrl.policies.imitation import continuous_clone

_CHECK_EVERY, _EPISODES = 500, 10
# The rates of the actor and the critics, the critics' updates in a step, and their updates to one
# of the actor's. The second setting is the one that is published for real robots.
_FINE_TUNINGS = ((1e-4, 1e-4, 1, 1), (1e-5, 3e-4, 4, 20))
_WARM_UP = 500


def _curve(model, make, steps, labels, every=_CHECK_EVERY):
    rows = []
    for done in range(every, steps + 1, every):
        model.learn(done - model.num_timesteps, reset_num_timesteps=False)
        rows.append(_checked(model, make, labels))
    return rows


def _checked(model, make, labels):
    reached = float(evaluate_policy(model, make(), _EPISODES, warn=False)[0])
    return labels | {"table": "peers", "steps": model.num_timesteps, "return": reached}


def crossq(target, seed, steps):
    """On the undisguised sensors. Its critics are 256 wide, since 1,024 is made for a GPU."""
    torch.set_num_threads(1)
    widths = {"net_arch": {"pi": [256, 256], "qf": [256, 256]}}
    model = CrossQ(
        "MlpPolicy", target.plain(), learning_starts=1000, policy_kwargs=widths, seed=seed
    )
    for layer in model.policy.modules():
        if isinstance(layer, BatchRenorm):
            layer.forward = partial(fused_renorm, layer)
    labels = {"target": target.name, "arm": "CrossQ", "seed": seed}
    return _curve(model, target.plain, steps, labels, 5 * _CHECK_EVERY)


def fused_renorm(layer, batch):
    """The layer's own arithmetic in one call, since its many calls are half of CrossQ's time."""
    if layer.training and layer.steps > layer.warmup_steps:
        return BatchRenorm.forward(layer, batch)
    layer.steps += layer.training
    # The layer divides by the unbiased variance, and PyTorch by the biased one.
    shrink = 1 - layer.training / len(batch)
    kept = layer.ra_mean, layer.ra_var, layer.scale * shrink**0.5, layer.bias
    return nn.functional.batch_norm(
        batch, *kept, layer.training, layer.momentum, layer.eps * shrink
    )


def fine_tuned(target, seed):
    """Stable-Baselines3's SAC, given the source's actor and critics, under each of its settings."""
    return [row for setting in _FINE_TUNINGS for row in _fine_tuned(target, seed, *setting)]


class _SlowActor(SAC):
    """Its actor has a rate of its own, and sits out all but one of so many updates."""

    actor_rate, delay = 0.0, 1

    def _update_learning_rate(self, optimizers):
        super()._update_learning_rate(optimizers)
        moves = self.num_timesteps > _WARM_UP and self._n_updates % self.delay == 0
        self.actor.optimizer.param_groups[0]["lr"] = self.actor_rate * moves

    def train(self, gradient_steps, batch_size):
        for _ in range(gradient_steps):
            super().train(1, batch_size)


def _fine_tuned(target, seed, actor_rate, critic_rate, updates, delay):
    torch.set_num_threads(1)
    source, rng = sources.source(target.body), generator(seed)
    seen = source.samples.observations
    start = source.actor_critic or ActorCritic.around(
        continuous_clone(seen, source.policy.act(seen), source.action_set, rng), 1.0, rng
    )

    def make():
        space = gym.spaces.Box(-np.inf, np.inf, (start.scaling.size,), float)
        return gym.wrappers.TransformObservation(target.plain(), start.scaling, space)

    # It learns in the units of reward that the source's critics know.
    env = gym.wrappers.TransformReward(
        make(), lambda paid: paid * start.reward_scale / target.repeat
    )
    options = {
        "policy_kwargs": {"net_arch": [WIDTH, WIDTH]},
        "batch_size": 128,
        "learning_rate": critic_rate,
    }
    price = f"auto_{np.exp(start.log_temperature[0])}"
    model = _SlowActor("MlpPolicy", env, learning_starts=0, ent_coef=price, seed=seed, **options)
    model.actor_rate, model.delay = actor_rate, delay
    _copy_networks(start, model)
    labels = {"target": target.name, "arm": "SAC, fine-tuned", "seed": seed}
    first = _checked(model, make, labels)
    # Its own policy fills the buffer, and the critics learn the target before the actor moves.
    model.gradient_steps = 0
    model.learn(model.batch_size)
    model.gradient_steps = updates
    return [first, *_curve(model, make, PEERS_BUDGET, labels)]


def _copy_networks(start, model):
    """Exactly, so SAC's critics gain normalised layers and its actor a bounded spread."""
    first, second, last = (layer[0] for layer in start.actor.layers)
    actor, (means, spreads) = model.actor, np.hsplit(last, 2)
    actor.latent_pi = nn.Sequential(_linear(first), nn.ReLU(), _linear(second), nn.ReLU())
    actor.mu, actor.log_std = _linear(means), nn.Sequential(_linear(spreads), _Spread())
    for critic in (model.critic, model.critic_target):
        for member, network in enumerate(critic.q_networks):
            del network[:]
            for layer in start.critics.layers:
                network.extend([_linear(layer[member]), nn.RMSNorm(WIDTH, 1e-6, False), nn.ReLU()])
            del network[-2:]
    for part in (actor, model.critic):
        part.optimizer = torch.optim.Adam(part.parameters())


def _linear(layer):
    linear = nn.Linear(len(layer) - 1, layer.shape[1])
    linear.load_state_dict({"weight": torch.tensor(layer[:-1].T), "bias": torch.tensor(layer[-1])})
    return linear


class _Spread(nn.Module):
    def forward(self, outputs):
        return _MIDDLE + _HALF_RANGE * outputs.tanh()
