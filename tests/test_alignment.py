from dataclasses import replace

import numpy as np
import pytest

from distrl.alignment.denoising import denoised
from distrl.alignment.probe import Probe
from distrl.alignment.search import align
from distrl.alignment.signature import signature
from distrl.alignment.unchanged import reads_alike
from distrl.core.sampling import collect
from distrl.dynamics.rollouts import ModelEnvs
from distrl.dynamics.simulator import Simulator
from distrl.policies.exploration import Explorer
from distrl.store.entries import read_entry
from distrl.store.shelf import Shelf
from tests.conftest import random_experience


def seen_through(experience, view):
    """With other sensors, and the actions reversed."""
    steps = experience.steps
    hidden = replace(
        steps,
        observations=view(steps.observations),
        next_observations=view(steps.next_observations),
        actions=len(experience.action_set) - 1 - steps.actions,
    )
    return replace(experience, steps=hidden)


@pytest.mark.parametrize("seed", range(3))
def test_phi_recovers_a_planted_map(solved, seed):
    rng, source = np.random.default_rng(seed), read_entry(Shelf(solved.path), "mass").source
    plain = random_experience("SingleMass", rng)
    mixing, shift = rng.normal(size=(2, 3)) * [0.1, 1, 30], rng.normal(size=3)
    target = seen_through(plain, lambda x: x @ mixing + shift)
    maps = align(source, Probe.of_target(target, None, rng), rng)
    # A linear system fits its own mirror image too, so policy selection chooses between the two.
    phi = next(phi for phi in maps if phi.actions.rows.tolist() == [2, 1, 0])

    truth = plain.steps.observations
    errors = (phi.observations(target.steps.observations) - truth) / truth.std(0)
    # Linear dynamics leave the scale to the probe's spread. An unrelated map misses by about 1.4.
    assert np.sqrt((errors**2).mean()) < 0.4
    assert phi.rate == pytest.approx(1, rel=0.2)


def test_a_signature_ignores_the_order_and_units_of_sensors():
    plain = random_experience("CartPoleBalance", np.random.default_rng(0))
    hidden = seen_through(plain, lambda x: x[:, [2, 0, 3, 1]] * [100, -0.01, 3, 1] + 7)
    other = random_experience("DoubleMass", np.random.default_rng(0))
    ours, same, theirs = (
        np.array(list(signature(Probe.of_target(e, None, np.random.default_rng(0))).values()))
        for e in (plain, hidden, other)
    )
    np.testing.assert_allclose(same, ours, atol=0.02)
    assert np.abs(theirs - ours).sum() > 2


def test_denoising_brings_sensors_nearer_the_truth_and_leaves_clean_ones(rng):
    clean = random_experience("MountainCar", rng)
    assert denoised(clean, rng) is clean
    steps = clean.steps
    noise = 0.05 * steps.observations.std(0) * rng.normal(size=(len(steps) + 1, 2))
    noisy = replace(
        steps,
        observations=steps.observations + noise[:-1],
        next_observations=steps.next_observations + noise[1:],
    )
    smoothed = denoised(replace(clean, steps=noisy), rng).steps
    assert ((smoothed.observations - steps.observations).std(0) < 0.6 * noise.std(0)).all()


def test_a_machines_states_stay_on_the_circle_that_real_ones_lie_on(rng):
    model = Simulator.learned(random_experience("PendulumSwingUp", rng), 800, rng)
    steps = collect(ModelEnvs(model, 16, 100, rng), Explorer(model.action_set, rng), 200)
    assert np.quantile(np.abs(np.hypot(*steps.next_observations[:, :2].T) - 1), 0.9) < 0.01


@pytest.mark.parametrize(
    ("view", "alike"),
    [
        (lambda x: x, True),
        (lambda x: 1.5 * x, True),
        (lambda x: x[:, ::-1], False),
        (lambda x: 10 * x, False),
        (lambda x: x[:, :1], False),
    ],
)
def test_sensors_read_alike_only_in_the_same_order_and_units(view, alike, rng):
    first, second = (random_experience("PendulumBalance", rng) for _ in range(2))
    profiles = [
        Probe.of_target(experience, None, rng).coordinates.profile
        for experience in (first, seen_through(second, view))
    ]
    assert reads_alike(*profiles) == alike
