"""The actor-critic's update in torch, from its losses alone: a peer for speed, and a check."""

import torch
from torch.nn import functional


def run(layers, inputs, normalised):
    activity = inputs.expand(len(layers[0]), *inputs.shape)
    for layer in layers[:-1]:
        activity = torch.baddbmm(layer[:, -1:], activity, layer[:, :-1])
        if normalised:
            activity = functional.rms_norm(activity, activity.shape[-1:], eps=1e-6)
        activity = activity.relu()
    return torch.baddbmm(layers[-1][:, -1:], activity, layers[-1][:, :-1])


class TorchTwin:
    def __init__(self, start, rate):
        self.actor, self.critics = (
            [torch.tensor(layer, requires_grad=True) for layer in networks.layers]
            for networks in (start.actor, start.critics)
        )
        self.targets = [layer.detach().clone() for layer in self.critics]
        self.log_temperature = torch.tensor(start.log_temperature, requires_grad=True)
        self.critic_adam, self.actor_adam = (
            torch.optim.Adam(parameters, rate, eps=1e-9, fused=True)
            for parameters in (self.critics, self.actor)
        )
        self.actor_adam.add_param_group({"params": [self.log_temperature], "lr": 3e-3})
        self.sizes, self.updates = (
            [start.scaling.size, start.controls.size, start.scaling.size, 1, 1],
            0,
        )

    def sample(self, states, rng):
        mean, spread = run(self.actor, states, False)[0].chunk(2, -1)
        deviation = (-1.5 + 3.5 * spread.tanh()).exp()
        drawn = mean + deviation * torch.from_numpy(rng.standard_normal(mean.shape, "float32"))
        density = torch.distributions.Normal(mean, deviation, validate_args=False).log_prob(drawn)
        actions = drawn.tanh()
        return actions, (density - (1.000001 - actions**2).log()).sum(-1, keepdim=True)

    def update(self, rows, rng):
        states, taken, following, rewards, discounts = rows.split(self.sizes, 1)
        temperature = self.log_temperature.detach().exp()
        with torch.no_grad():
            actions, log_densities = self.sample(following, rng)
            future = run(self.targets, torch.cat([following, actions], 1), True).amin(0)
            wanted = rewards + discounts * (future - temperature * log_densities)
        values = run(self.critics, torch.cat([states, taken], 1), True)
        self.descend(self.critic_adam, ((values - wanted) ** 2).mean())
        with torch.no_grad():
            for target, layer in zip(self.targets, self.critics, strict=True):
                target.lerp_(layer, 0.015)
        self.updates += 1
        if self.updates % 2 == 0:
            actions, log_densities = self.sample(states, rng)
            frozen = [layer.detach() for layer in self.critics]
            values = run(frozen, torch.cat([states, actions], 1), True).mean(0)
            surplus = -log_densities.detach().mean() + 0.5 * actions.shape[1]
            loss = (temperature * log_densities - values).mean() + self.log_temperature * surplus
            self.descend(self.actor_adam, loss)

    @staticmethod
    def descend(adam, loss):
        adam.zero_grad()
        loss.backward()
        adam.step()
