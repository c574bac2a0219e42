"""Maps that pair single sensors and controls, for a source that has an ensemble to check them."""

from dataclasses import replace

import numpy as np

from distrl.alignment.hints import MOST_SENSORS, hints, known_places, node_names
from distrl.alignment.phi import RECOGNISED, Phi
from distrl.alignment.probe import Probe
from distrl.alignment.recognition import Recognised, recognise
from distrl.alignment.search import around
from distrl.alignment.source import Source
from distrl.alignment.task_map import ActionMap
from distrl.core.samples import Experience
from distrl.core.seeds import generator

# With fewer sensors the affine search finds the map, and a graph has too few edges to match.
_FEWEST_SENSORS = 6
_FEWEST_STEPS = 100
# Of the larger task's sensors, the share that the smaller must have.
_SHARED = 0.7


def recognised_maps(
    source: Source, experience: Experience, probe: Probe, seed: int
) -> tuple[list[Phi], float]:
    """The best first, and its gap in goals. There are none unless the target is the source's own
    system, or the user has fixed some pairs."""
    ours = node_names(experience.sensor_names, len(experience.action_set.controls))
    theirs = node_names(source.sensor_names, len(source.action_set.controls))
    fewer, more = sorted(map(len, (experience.sensor_names, source.sensor_names)))
    steps, told = experience.random_steps, known_places(experience.known_pairs, ours, theirs)
    suits = max(_FEWEST_SENSORS, _SHARED * more) <= fewer
    able = source.ensemble and experience.action_set.continuous and more <= MOST_SENSORS
    if not (able and (told or (suits and len(steps) >= _FEWEST_STEPS))):
        return [], np.nan
    rng, bonus = (
        generator(seed, "recognise", source.name),
        hints(experience.known_pairs, ours, theirs),
    )
    found = recognise(source, steps, experience.action_set, bonus, rng)
    if not told and found[0].miss > RECOGNISED:
        return [], np.nan
    return [_as_map(each, source, probe, rng) for each in found], min(1, found[0].reward_miss / 2)


def _as_map(found: Recognised, source: Source, probe: Probe, rng: np.random.Generator) -> Phi:
    view, actions = (
        found.observations,
        ActionMap.paired(source.action_set, probe.action_set, found.controls),
    )
    unchanged = not view.offset.any() and all(
        np.array_equal(matrix, np.eye(len(matrix))) for matrix in (view.matrix, found.controls)
    )
    return replace(
        around(source, probe, view, rng),
        actions=actions,
        residual=found.miss**2,
        unchanged=unchanged and found.miss <= RECOGNISED,
        sureness=found.sureness,
    )
