"""φ in the names that users know: which sensors and actions stand for which."""

import numpy as np
import pandas as pd

from distrl.core.arrays import Array
from distrl.loop.transfer import Loop

_SENSORS_NAMED = 3
_NOTABLE = 0.25


def correspondence_tables(loop: Loop) -> dict[str, pd.DataFrame]:
    """For the sources of the result, or else for the one that ranked first."""
    sensors, actions = [], []
    if ranking := loop.ranking:
        leader, observations = loop.race.leader(), loop.ledger.history.steps.observations
        used = [match for match in ranking.matches if match.source in loop.sources]
        for match in used or ranking.matches[:1]:
            source, phi = ranking.candidates[match.source].source, leader.phi or match.maps[0]
            if match.carried and not leader.phi:
                continue
            # In standard deviations of each side, so that units do not matter.
            spread = phi.observations(observations).std(0) + 1e-12
            weights = observations.std(0)[:, None] * phi.observations.matrix / spread
            for name, column in zip(source.sensor_names, weights.T, strict=True):
                sensors += [
                    (source.name, name, loop.privileges.sensor_names[row], column[row])
                    for row in np.argsort(-np.abs(column))[:_SENSORS_NAMED]
                    if abs(column[row]) > _NOTABLE * np.abs(column).max()
                ]
            pairs = zip(
                loop.ledger.action_set.menu, source.action_set.menu[phi.actions], strict=True
            )
            actions += [(source.name, _written(ours), _written(theirs)) for ours, theirs in pairs]
    return {
        "sensors": pd.DataFrame(
            sensors, columns=["source", "source_sensor", "target_sensor", "weight"]
        ),
        "actions": pd.DataFrame(actions, columns=["source", "target_action", "source_action"]),
    }


def _written(action: Array) -> str:
    return ", ".join(f"{value:.3g}" for value in action)
