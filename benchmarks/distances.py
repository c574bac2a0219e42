"""Other forms of DRBDist, for telling versions of one body apart. The product uses none of them.

They see further target steps, which the first-ranked source's policy takes.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks import sources
from benchmarks.cache import CACHE
from distrl.cluster.inline import InlineWorkers
from distrl.core.frames import standardising
from distrl.core.lanes import collect
from distrl.core.seeds import generator
from distrl.envs.checked import CheckedEnv
from distrl.envs.lanes import open_lanes
from distrl.family.evidence import Evidence
from distrl.family.family import Family
from distrl.operations.resolve import stored_recipe
from distrl.policies.exploration import dithered
from distrl.rbm.belief_network import BeliefNetwork
from distrl.sources.study import Study
from distrl.store.files import write_whole
from distrl.store.shelf import Shelf
from distrl.store.tensors import decode_model, encode_model

_VERSIONS = ("HalfCheetah-v5", *sources.VERSIONS)
_STEPS, _SIGMA, _SWEEPS = 500, 0.25, 5


def on_competent_steps(make, ranking, seed):
    """Each form's distance, for each version that was recognised."""
    versions = [each for each in ranking.sources if each.source in _VERSIONS and each.trusted]
    if not versions:
        return {}
    rng, first = generator(seed, "competent"), versions[0]
    policy = dithered(first.trusted.policy_of(ranking.shared[first.source].source), 0.2, rng)
    with open_lanes(lambda: CheckedEnv(make(), "target"), 1, rng) as world:
        steps = collect(world, policy, _STEPS)
    hidden = _hidden(first.trusted.to_source(steps))
    return {
        each.source: _reconstruction(each.source, each.trusted.to_source(steps))
        | {"hidden_layer": float(np.linalg.norm(hidden - _hidden(_competent(each.source))))}
        for each in versions
    }


@cache
def _competent(name):
    return sources.source(name).samples[-6000:]


def _rows(steps):
    return np.hstack([steps.observations, steps.actions, steps.changes])


@cache
def _network(name):
    frame = standardising(_rows(_competent(name)), _SIGMA)
    visible = frame(_rows(_competent(name)))
    return frame, BeliefNetwork.train(visible, (96, 64), 1000, generator(0, name))


def _reconstruction(name, steps):
    """Of whole steps; and of the change alone, from nothing, with the state and action clamped."""
    frame, network = _network(name)

    def errors(steps):
        rows = frame(_rows(steps))
        free = np.arange(rows.shape[1]) >= rows.shape[1] - steps.changes.shape[1]
        guess = rows * ~free
        for _ in range(_SWEEPS):
            guess = np.where(free, network.reconstruct(guess), rows)
        misses = rows - network.reconstruct(rows), rows - guess
        return np.median(np.linalg.norm(misses, axis=2), axis=1)

    whole, clamped = np.abs(np.log(errors(steps) / errors(_competent(name)))).tolist()
    return {"competent": whole, "clamped": clamped}


@cache
def _family():
    file = CACHE / f"{sources.FOLDER.name}-versions.safetensors"
    if not file.exists():
        shelf = Shelf(sources.FOLDER)
        recipes = [stored_recipe(name, shelf.manifest(name).task) for name in _VERSIONS]
        settings = replace(sources.SETTINGS, family_updates=5000)
        study = Study(sources.source(_VERSIONS[0]), settings, 0, InlineWorkers())
        write_whole(file, encode_model(study.of_tasks(recipes)))
    return decode_model(Family, file.read_bytes())


def _hidden(steps):
    return Evidence.of(_family().machine, steps[:2000], calibrating=False).hidden()
