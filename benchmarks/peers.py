"""What a user could do instead, on one core: CrossQ from scratch, or SAC from the best source.

Each returns the fresh return of its policy at several numbers of steps. Those episodes are free.
"""

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import CrossQ
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks import sources
from benchmarks.references import fresh_mean
from benchmarks.targets import BUDGET
from distrl.core.seeds import generator
from distrl.envs.checked import CheckedEnv
from distrl.policies.actor_critic import WIDTH, ActorCritic, squashed
from distrl.policies.imitation import continuous_clone

_CHECK_EVERY, _EPISODES = 2500, 10
_CRITIC_UPDATES, _BATCH = 3000, 256


def _curve(model, make, steps, labels):
    rows = []
    for done in range(_CHECK_EVERY, steps + 1, _CHECK_EVERY):
        model.learn(done - model.num_timesteps, reset_num_timesteps=False)
        reached = float(evaluate_policy(model, make(), _EPISODES, warn=False)[0])
        rows.append(labels | {"table": "peers", "steps": done, "return": reached})
    return rows


def crossq(target, seed, steps=BUDGET):
    """On the undisguised sensors. Its critics are 256 wide, since 1,024 is made for a GPU."""
    torch.set_num_threads(1)
    widths = {"net_arch": {"pi": [256, 256], "qf": [256, 256]}}
    model = CrossQ(
        "MlpPolicy", target.plain(), learning_starts=1000, policy_kwargs=widths, seed=seed
    )
    return _curve(
        model, target.plain, steps, {"target": target.name, "arm": "CrossQ", "seed": seed}
    )


def fine_tuned(target, seed):
    """Stable-Baselines3's SAC, given the source's actor and critics through the true map."""
    torch.set_num_threads(1)
    source, rng = _best_source(target, seed), generator(seed)
    seen = source.samples.observations
    start = source.actor_critic or ActorCritic.around(
        continuous_clone(seen, source.policy.act(seen), source.action_set, rng), 1.0, rng
    )

    def make():
        env = _LegsTied(target.plain()) if target.hidden else target.plain()
        space = gym.spaces.Box(-np.inf, np.inf, (start.frame.size,), float)
        return gym.wrappers.TransformObservation(env, start.frame, space)

    price = float(np.exp(start.log_temperature[0])) / start.reward_scale * target.repeat
    options = {"policy_kwargs": {"net_arch": [WIDTH, WIDTH]}, "ent_coef": f"auto_{price}"}
    model = SAC("MlpPolicy", make(), learning_starts=0, seed=seed, **options)
    _copy_actor(start, model.actor)
    if source.actor_critic:
        _copy_critics(start, model, start.frame(seen).astype(np.float32), target.repeat, rng)
    # Its own policy fills the buffer before the first update, in place of random actions.
    model.gradient_steps = 0
    model.learn(_BATCH)
    model.gradient_steps = 1
    labels = {"target": target.name, "arm": "SAC, fine-tuned", "seed": seed}
    return _curve(model, make, BUDGET, labels)


def _best_source(target, seed):
    """Of its body's versions, the one whose policy does best in it. Those episodes are free."""
    if target.hidden:
        return sources.source("Hopper-v5")
    versions = [name for name in sources.VERSIONS if name.startswith(target.body.split("-")[0])]

    def reached(source):
        return fresh_mean(
            lambda: CheckedEnv(target.plain(), target.name), source.policy.act, _EPISODES, seed
        )

    return max(map(sources.source, [target.body, *versions]), key=reached)


def _copy_actor(start, actor):
    first, second, last = (layer[0] for layer in start.actor.layers)
    copies = (actor.latent_pi[0], first), (actor.latent_pi[2], second)
    for linear, layer in (*copies, (actor.mu, last[:, : start.controls.size])):
        linear.weight.data, linear.bias.data = torch.tensor(layer[:-1].T), torch.tensor(layer[-1])
    actor.log_std.weight.data.zero_()
    actor.log_std.bias.data.fill_(-1.5)


def _copy_critics(start, model, states, gain, rng):
    """By regression, since SAC's critics have no normalised layers."""
    optimiser = torch.optim.Adam(model.critic.parameters())
    for rate in np.linspace(3e-3, 0, _CRITIC_UPDATES, endpoint=False):
        batch = states[rng.integers(len(states), size=_BATCH)]
        actions = squashed(start.actor(batch)[0], rng)[0]
        actions[::2] = rng.uniform(-1, 1, actions[::2].shape)
        wanted = torch.tensor(start.critics(np.hstack([batch, actions])))
        values = torch.stack(model.critic(torch.tensor(batch), torch.tensor(actions)))
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(values, wanted).backward()
        optimiser.step()
    for network in model.critic.q_networks:
        for parameter in network[-1].parameters():
            parameter.data *= gain / start.reward_scale
    model.critic_target.load_state_dict(model.critic.state_dict())


class _LegsTied(gym.Wrapper):
    """Walker2d as a hopper: both legs get one command, and are seen as their mean."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (11,), float)
    action_space = gym.spaces.Box(-1, 1, (3,), np.float32)
    _LEFT, _RIGHT = np.r_[0:5, 8:14], np.r_[0:2, 5:11, 14:17]

    def reset(self, *, seed=None, options=None):
        seen, info = self.env.reset(seed=seed, options=options)
        return (seen[self._LEFT] + seen[self._RIGHT]) / 2, info

    def step(self, action):
        seen, *rest = self.env.step(np.tile(action, 2))
        return (seen[self._LEFT] + seen[self._RIGHT]) / 2, *rest
