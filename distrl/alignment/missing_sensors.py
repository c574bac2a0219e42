"""Estimate a source's sensor that the target lacks, from the target's latest steps."""

from dataclasses import replace

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.source import Source
from distrl.core.affine import Affine, standardising
from distrl.core.memory import Memory
from distrl.core.regression import ridge, with_constant

_LENGTH, _PENALTY = 2, 1e-3


def with_missing_sensors(source: Source, phi: Phi, rng: np.random.Generator) -> Phi:
    """The map, reading a stacked observation if it is trusted and a sensor has no partner.

    The estimate is linear, so that it can be a layer of any policy. It is fitted to the samples of
    the source's whole family, so it does not rest on the source's own physics.
    """
    missing = ~phi.observations.inverse.matrix.any(1)
    if phi.bent or not (phi.trusted and missing.any()):
        return phi
    theirs, sensors = source.trained.samples, len(phi.observations.matrix)
    actions = phi.actions.to_target(theirs.actions, rng)[0]
    seen = phi.back(theirs.observations)
    ours = replace(theirs, observations=seen, actions=actions, next_observations=seen)
    stacked = Memory(sensors, phi.actions.target, _LENGTH).stack(ours).observations
    scores = standardising(stacked)
    design, penalty = with_constant(scores(stacked)), _PENALTY * len(stacked)
    fit = ridge(design, theirs.observations - phi.there(seen), penalty, np.ones(len(stacked)))
    further = scores.then(Affine(fit[:-1] * missing, fit[-1] * missing))
    present = Affine.linear(np.eye(stacked.shape[1], sensors)).then(phi.observations)
    return replace(
        phi, stacked=Affine(present.matrix + further.matrix, present.offset + further.offset)
    )
