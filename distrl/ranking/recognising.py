"""Maps that pair single sensors and controls, which the source's machine checks."""

from dataclasses import replace

import numpy as np

from distrl.alignment.action_map import ActionMap
from distrl.alignment.angles import Angles
from distrl.alignment.bending import Bend, Bent
from distrl.alignment.hints import MOST_SENSORS, hints, known_places, node_names
from distrl.alignment.known import Known
from distrl.alignment.phi import Phi
from distrl.alignment.probe import Probe
from distrl.alignment.recognition import Recognised, recognise
from distrl.alignment.source import Source
from distrl.core import hyperparameters as hyper
from distrl.core.affine import Affine, InvertibleAffine
from distrl.core.regression import with_constant
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.transitions import Transitions
from distrl.policies.imitation import relearned

# Among fewer sensors, one relation that any system has, such as a speed's, lowers the mean error.
# So every sensor must then be explained.
_FEWEST_SENSORS = 6
_FEWEST_STEPS = 100
# Of the larger task's sensors, the share that the smaller must have.
_SHARED = 0.7
# Up to this error, a large task's pairing is still a better guess than an affine map.
_DOUBTFUL = 0.65


def recognised_maps(
    source: Source, experience: Experience, probe: Probe, seed: int
) -> tuple[list[Phi], float]:
    """The best first, and its gap in goals. There are none unless the target may be the source's
    own system, or the user has fixed some pairs."""
    ours, theirs = len(experience.sensor_names), len(source.sensor_names)
    able = source.action_set.continuous and experience.action_set.continuous
    steps, told = experience.random_steps, told_pairs(source, experience)
    if not (able and max(ours, theirs) <= MOST_SENSORS and (told or len(steps) >= _FEWEST_STEPS)):
        return [], np.nan
    rng, found = generator(seed, "recognise", source.name), list[Recognised]()
    # The affine search pairs a few sensors itself, unless the target has some to spare.
    many = min(ours, theirs) >= _FEWEST_SENSORS
    if told or ((many or ours > theirs) and _comparable(ours, theirs)):
        bonus = hints(experience.known_pairs, _names(experience), _names(source))
        found = recognise(Known(source, Angles.none(theirs)), steps, probe.action_set, bonus, rng)
        found = [each for each in found if told or many or each.worst_error < hyper.SURE]
    if not told and (bent := _through_angles(source, steps, probe, found[:1], rng)):
        return bent
    if not (found and (told or found[0].error <= (_DOUBTFUL if probe.large else hyper.RECOGNISED))):
        return [], np.nan
    return [_as_map(each, source, probe) for each in found], _goal_gap(found[0])


def _through_angles(
    source: Source,
    steps: Transitions,
    probe: Probe,
    direct: list[Recognised],
    rng: np.random.Generator,
) -> tuple[list[Phi], float] | None:
    """Where one task has an angle, and the other its sine and cosine. Also where both have those
    and the `direct` map had to change them, since it cannot turn one circle against another."""
    ours, theirs = Angles.of(steps), Angles.of(source.probe)
    wanted = ours.circles != theirs.circles or (ours.circles and direct and not direct[0].unchanged)
    if not (wanted and source.actor_critic) or not _comparable(
        len(ours.columns), len(theirs.columns)
    ):
        return None
    found, *_ = recognise(Known(source, theirs), ours.opened_steps(steps), probe.action_set, 0, rng)
    error = found.error if len(theirs.columns) >= _FEWEST_SENSORS else found.worst_error
    if error >= min([hyper.RECOGNISED, *(each.error for each in direct)]):
        return None
    bend = Bend(ours, found.observations, theirs)
    return [_as_bent_map(found, bend, source, steps, probe, rng)], _goal_gap(found)


def _comparable(sensors: int, others: int) -> bool:
    return min(sensors, others) >= _SHARED * max(sensors, others)


def told_pairs(source: Source, experience: Experience) -> bool:
    """Whether the user's `known_pairs` apply to this source."""
    return bool(known_places(experience.known_pairs, _names(experience), _names(source)))


def _names(task: Experience | Source) -> list[str]:
    return node_names(task.sensor_names, len(task.action_set.controls))


def _goal_gap(found: Recognised) -> float:
    return min(1, found.reward_error / 2)


def _as_map(found: Recognised, source: Source, probe: Probe) -> Phi:
    return Phi(
        observations=found.observations,
        actions=ActionMap.paired(source.action_set, probe.action_set, found.controls),
        error=found.error,
        unchanged=found.unchanged and found.error <= hyper.RECOGNISED,
        rate=found.rate,
        sureness=found.sureness,
    )


def _as_bent_map(
    found: Recognised,
    bend: Bend,
    source: Source,
    steps: Transitions,
    probe: Probe,
    rng: np.random.Generator,
) -> Phi:
    seen, owners = steps.observations, np.zeros(len(source.sensor_names), int)
    for place, columns in enumerate(bend.source.columns):
        owners[columns] = place
    fit = np.linalg.lstsq(with_constant(seen), bend(seen))[0]
    sureness = np.append(found.sureness[owners], found.sureness[len(bend.source.columns) :])
    linear = InvertibleAffine.of(Affine(fit[:-1], fit[-1]))
    phi = _as_map(replace(found, observations=linear, sureness=sureness), source, probe)
    # The target's own states cover the turns of an angle that the source's leave out.
    own = seen[rng.integers(len(seen), size=len(source.samples))]
    samples = np.where(bend.pairs.any(1), bend.back(source.samples.observations), own)
    states = np.vstack([samples, own[: len(own) // 4]])
    assert source.actor_critic and phi.actions.transform
    same_sensors = Affine.linear(np.eye(len(source.sensor_names)))
    teacher = source.actor_critic.carried(same_sensors, phi.actions.transform, 1.0)
    return replace(phi, bent=Bent(bend, relearned(teacher, states, bend(states), rng)))
