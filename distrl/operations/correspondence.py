"""φ in the names that users know: which sensors and actions stand for which."""

import numpy as np
import pandas as pd

from distrl.alignment.action_map import ActionMap
from distrl.alignment.hints import node_names
from distrl.core.arrays import Array
from distrl.transfer.loop import Loop

_SENSORS_NAMED = 3
_NOTABLE = 0.25


def correspondence_tables(loop: Loop, controls: list[str]) -> dict[str, pd.DataFrame]:
    """For the sources of the result, or else for the one that ranked first."""
    sensors, actions, sureness = [], [], []
    if ranking := loop.choice.ranking:
        leader, observations = loop.selection.leader(), loop.ledger.steps.observations
        used = [ranked for ranked in ranking.sources if ranked.source in loop.leading_sources]
        for ranked in used or ranking.sources[:1]:
            own = leader.phi if ranked.source in leader.sources else None
            source, phi = ranking.shared[ranked.source].source, own or ranked.maps[0]
            if ranked.carried and not own:
                continue
            # In standard deviations of each side, so that units do not matter.
            spread = phi.observations(observations).std(0) + 1e-12
            weights = observations.std(0)[:, None] * phi.observations.matrix / spread
            weights = phi.bent.bend.pairs if phi.bent else weights
            for name, column in zip(source.sensor_names, weights.T, strict=True):
                sensors += [
                    (source.name, name, loop.privileges.sensor_names[row], column[row])
                    for row in np.argsort(-np.abs(column))[:_SENSORS_NAMED]
                    if abs(column[row]) > _NOTABLE * np.abs(column).max()
                ]
            if phi.sureness is not None:
                names = node_names(source.sensor_names, len(source.action_set.controls))
                sureness += [(source.name, *pair) for pair in zip(names, phi.sureness, strict=True)]
            actions += [(source.name, *pair) for pair in _action_pairs(phi.actions, controls)]
    return {
        "sensors": pd.DataFrame(
            sensors, columns=["source", "source_sensor", "target_sensor", "weight"]
        ),
        "sureness": pd.DataFrame(sureness, columns=["source", "name", "sureness"]),
        "actions": pd.DataFrame(actions, columns=["source", "target_action", "source_action"]),
    }


def _action_pairs(actions: ActionMap, controls: list[str]) -> list[tuple[str, str]]:
    """Each target action beside the source's; for continuous ones, each control."""
    if actions.transform is None:
        pairs = zip(actions.target.menu, actions.source.menu[actions.rows], strict=True)
        return [(_written(ours), _written(theirs)) for ours, theirs in pairs]

    def mixture(weights: Array) -> str:
        notable = np.flatnonzero(np.abs(weights) >= _NOTABLE * np.abs(weights).max())
        return " ".join(f"{weights[index]:+.3g} × action_{index}" for index in notable)

    return list(zip(controls, map(mixture, actions.transform.matrix.T), strict=True))


def _written(action: Array) -> str:
    return ", ".join(f"{value:.3g}" for value in action)
