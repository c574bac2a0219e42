"""A policy as plain data, from which it is run and from which every export is written.

All of them compute in 64 bits, so that they agree however each orders its sums.
"""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from distrl.core.memory import Memory
from distrl.core.transitions import Transitions
from distrl.envs.spaces import Spaces
from distrl.policies.actors import Actor, ContinuousActor, DiscreteActor, LinearActor
from distrl.policies.ranges import fits_32_bits, trusted_range

_NO_BOUND = 1e300


def program_of(
    actor: Actor,
    spaces: Spaces,
    max_change: float | None,
    steps: Transitions | None = None,
    zeroed_clocks: bool = False,
    filtered: bool = False,
) -> dict[str, Any]:
    """The policy, which was learned from `steps`, as a dict of plain data. Its main keys are:

    layers, activations: weights and biases on a stacked observation, and what follows each layer.
    discretised_actions: what the last outputs score. If empty, they are the action itself, which is
        then held between `low` and `high`.
    state_size, middle: the size of the slots, and the action in a blank one.
    with_baseline: whether the baseline's action follows them.
    largest_move: of each control in one step, or nothing if there is no limit.
    single_precision: whether the action is rounded to 32 bits, as its space asks.
    trusted_low, trusted_high: beyond these, a sensor is far outside the steps.
    fits_32_bits: whether inputs and outputs of 32 bits would do.
    filtered: whether its actions must pass through the user's filter.
    """
    layout = actor.layout(Memory(spaces.sensors, spaces.action_set, max_change=max_change))
    if max_change and not layout.length:
        layout = Memory(layout.sensors, layout.action_set, 1, layout.with_baseline, max_change)
    network = actor.within(layout).network
    layers = [(network.scaling.matrix, network.scaling.offset)]
    layers += zip(network.weights, network.biases, strict=True)
    hidden = ["softmax" if network.radial else "relu"] * (len(layers) - 2)
    activations, bounds = ["", *hidden, ""], spaces.action_bounds
    if isinstance(actor, ContinuousActor):
        layers.append((actor.readout.matrix, actor.readout.offset))
        activations[-1:] = ["" if isinstance(actor, LinearActor) else "tanh", ""]
        bounds = np.array([actor.low, actor.high])
    low, high = bounds.clip(-_NO_BOUND, _NO_BOUND).tolist()
    space, sensors = spaces.action_space, tuple(range(layout.sensors))
    weights = np.abs(network.scaling.matrix[list(layout.copies_of(sensors))]).max(1)
    gains = weights.reshape(-1, layout.sensors).sum(0)
    trusted = np.outer([-np.inf, np.inf], np.ones(layout.sensors))
    if steps is not None:
        trusted = trusted_range(steps, spaces, gains == 0, zeroed_clocks)
    trusted_low, trusted_high = trusted.clip(-_NO_BOUND, _NO_BOUND).tolist()
    return {
        "observation_space": spaces.description["observation_space"],
        "action_space": spaces.description["action_space"],
        "sensors": layout.sensors,
        "layers": [(weights.tolist(), bias.tolist()) for weights, bias in layers],
        "activations": activations,
        "discretised_actions": actor.discretised_actions.tolist()
        if isinstance(actor, DiscreteActor)
        else [],
        "low": low,
        "high": high,
        "state_size": layout.length * layout.slot,
        "middle": layout.middle_action.tolist(),
        "with_baseline": layout.with_baseline,
        "largest_move": layout.largest_move.tolist() if max_change else [],
        "single_precision": isinstance(space, Box) and space.dtype == np.float32,
        "trusted_low": trusted_low,
        "trusted_high": trusted_high,
        "fits_32_bits": steps is None or fits_32_bits(steps, spaces, gains),
        "filtered": filtered,
    }
