"""The bisimulation metric between finite tasks, as a measure."""

from collections.abc import Sequence

import numpy as np

from distrl.alignment.pair import Pair
from distrl.alignment.source import Source
from distrl.core.affine import Affine
from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.core.privileges import Outline, estimate_table
from distrl.core.settings import Settings
from distrl.policies.actors import Actor, DiscreteActor
from distrl.policies.network import Network
from distrl.thesis.finite.transfer import transfer_policy

MAX_COMPARISONS = 100_000


class Bisimulation:
    """How far the target's worst-matched state is from its nearest source state. It reads the
    target's transition table if there is one, and otherwise estimates it from the steps."""

    reads_table = True

    def check(self, target: Outline, sources: Sequence[Outline], settings: Settings) -> None:
        if not target.finite:
            raise InputError(
                f"bisimulation needs Discrete observations and actions, which '{target.name}' does "
                "not have. Use --measure drbdist."
            )
        shape = len(target.sensor_names), len(target.action_set)
        if not any(
            source.finite and _comparable((len(source.sensor_names), len(source.action_set)), shape)
            for source in sources
        ):
            raise InputError(
                f"bisimulation needs a source with Discrete observations and {shape[1]} Discrete "
                f"actions, and at most {MAX_COMPARISONS:,} pairs of states times actions."
            )

    def prepare(
        self, source: Source, settings: Settings, rng: np.random.Generator
    ) -> dict[str, Array]:
        return {"discount": np.array([settings.discount])}

    def distance(self, prepared: dict[str, Array], pair: Pair) -> float:
        return self.carry(prepared, pair)[1]["distance"]

    def carry(
        self, prepared: dict[str, Array], pair: Pair
    ) -> tuple[Actor | None, dict[str, float]]:
        source, experience = pair.source, pair.experience
        states, choices = experience.steps.observations.shape[1], len(experience.action_set)
        own = len(source.sensor_names), len(source.action_set)
        if source.table is None or not _comparable(own, (states, choices)):
            return None, dict.fromkeys(("distance", "loss_bound", "true_loss"), np.nan)
        target = experience.table or estimate_table(experience.steps, experience.action_set)
        policy = np.append(source.action_set.nearest(source.policy.act(np.eye(own[0]))), 0)
        found = transfer_policy(source.table, policy, target, float(prepared["discount"][0]))
        weights, bias = np.eye(choices)[found.policy[:-1]], np.zeros(choices)
        table = Network(Affine.linear(np.eye(states)), (weights,), (bias,))
        return DiscreteActor(table, experience.action_set.menu), {
            "distance": found.distance,
            "loss_bound": found.bound,
            "true_loss": found.loss if target.exact else np.nan,
        }


def _comparable(source: tuple[int, int], target: tuple[int, int]) -> bool:
    """Each is (states, actions)."""
    return source[1] == target[1] and source[0] * target[0] * target[1] <= MAX_COMPARISONS
