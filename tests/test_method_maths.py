"""The thesis's and the baselines' maths, each against something independent of it."""

import numpy as np
import pytest
import torch
from scipy.stats import ortho_group
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from distrl.core.transitions import Transitions
from distrl.thesis.mappings.common_subspace import LocalRegression, paired_states
from distrl.thesis.mappings.sparse_coding import nearest_in_shared_code
from distrl.thesis.mappings.spgp import SPGP, kernel, posterior
from distrl.thesis.measures import rbdist
from distrl.thesis.measures.gromov_wasserstein import gromov_wasserstein


def flow(states, matrix):
    flags = np.zeros(len(states), bool)
    return Transitions(states, states[:, :1] * 0, flags * 0.0, states @ matrix, flags, ~flags)


def test_spgp_is_the_full_process_when_its_pseudo_inputs_are_the_data(rng):
    inputs, outputs, queries = (rng.normal(size=(n, 2)) for n in (20, 20, 7))
    x, lengths = torch.tensor(inputs), torch.tensor([0.7, 1.1], dtype=torch.float64)
    weights, loss = posterior(x, torch.tensor(outputs), x, lengths, torch.tensor(0.1).double())
    full = GaussianProcessRegressor(RBF([0.7, 1.1]), alpha=0.1, optimizer=None).fit(inputs, outputs)
    ours = kernel(torch.tensor(queries), x, lengths) @ weights
    np.testing.assert_allclose(ours, full.predict(queries), atol=1e-4)
    likelihood = -loss - outputs.size * np.log(2 * np.pi) / 2
    assert likelihood == pytest.approx(full.log_marginal_likelihood(), rel=1e-5)


def test_spgp_fits_a_planted_function_with_few_pseudo_inputs(rng):
    inputs = rng.uniform(-3, 3, (400, 1)) * 100
    outputs = 5 * np.sin(inputs / 100)
    assert np.abs(SPGP.fit(inputs, outputs, 10, rng).predict(inputs) - outputs).max() < 0.15


def test_sparse_codes_pair_rows_with_their_rescaled_copies(rng):
    source, order = rng.normal(size=(200, 5)), rng.permutation(200)
    partners = nearest_in_shared_code(source, 40 * source[order] + 3, rng)
    np.testing.assert_array_equal(partners, order)


def test_the_common_subspace_recovers_a_planted_map(rng):
    source = flow(rng.normal(size=(4000, 2)), 0.9 * np.eye(2))
    target = flow(rng.normal(size=(400, 3)), 0.9 * np.eye(3))
    chi = LocalRegression(*paired_states(target, [2, 0], source, [0, 1]))
    queries = rng.uniform(-1, 1, (20, 3))
    images, slopes = chi.with_slopes(queries)
    np.testing.assert_allclose(images, queries[:, [2, 0]], atol=0.05)
    np.testing.assert_allclose(slopes.mean(0), [[0, 1], [0, 0], [1, 0]], atol=0.05)


def test_gromov_wasserstein_is_zero_for_an_isometric_copy_in_another_space(rng):
    cloud = rng.normal(size=(60, 2)) * [3, 1]
    copy = 5 * rng.permutation(cloud) @ ortho_group.rvs(4, random_state=rng)[:2]
    assert gromov_wasserstein(cloud, copy) < 1e-6
    assert gromov_wasserstein(cloud, rng.normal(size=(60, 6))) > 0.2


def test_rbdist_grows_with_a_planted_change_of_dynamics(rng):
    def turning(angle):
        cos, sin = np.cos(angle), np.sin(angle)
        return flow(rng.normal(size=(1000, 2)), np.array([[cos, sin], [-sin, cos]]))

    machine = rbdist.train(turning(0.1), 600, rng)
    errors = [rbdist.reconstruction_error(machine, turning(a)) for a in (0.1, 0.4, 0.8, 1.6)]
    assert (np.diff(errors) > 0.05).all()
