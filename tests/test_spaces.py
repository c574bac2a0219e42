import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import assume, given
from hypothesis import strategies as st

import distrl
from distrl.core.affine import Affine
from distrl.envs.spaces import Spaces
from distrl.exports.labels import Labels
from distrl.exports.python_file import python_file
from distrl.policies.actors import DiscreteActor
from distrl.policies.network import Network
from distrl.policies.policy import Policy
from distrl.policies.program import program_of
from tests.conftest import QUICK
from tests.user_envs import Spaced

SHAPES = st.sampled_from([(), (1,), (3,), (2, 2)])
BOUNDS = st.sampled_from([(-1, 2), (0.1, 0.3), (-np.inf, np.inf), (5, np.inf), (-1e30, -3), (1, 1)])
LEAVES = st.one_of(
    st.builds(
        lambda bounds, shape, dtype: spaces.Box(*map(dtype, bounds), shape, dtype),
        BOUNDS,
        SHAPES,
        st.sampled_from([np.float32, np.float64]),
    ),
    st.builds(
        spaces.Box, st.just(0), st.integers(1, 200), SHAPES, st.sampled_from([np.uint8, np.int64])
    ),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-9, 9)),
    st.builds(spaces.MultiDiscrete, st.just([2, 3]), start=st.just([-1, 4])),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, [2, 2]])),
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=2))
        | st.builds(
            spaces.Dict, st.dictionaries(st.text(max_size=3), inner, min_size=1, max_size=2)
        )
    ),
    max_leaves=3,
)


@given(SPACES, SPACES)
def test_spaces_survive_storage_and_flatten_as_gymnasium_does(observed, acted):
    ours = Spaces(observed, acted)
    again = Spaces.from_description(json.loads(json.dumps(ours.description, allow_nan=False)))
    assert again == ours
    observed.seed(0)
    observation = observed.sample()
    blurred = ours.flatten(observation) + 1e-12
    np.testing.assert_allclose(ours.flatten(ours.observation(blurred)), blurred, 1e-6, 1e-9)
    np.testing.assert_allclose(
        again.flatten(observation), spaces.flatten(observed, observation), 1e-6
    )


@given(SPACES)
def test_every_discretised_action_is_inside_the_space(acted):
    ours = Spaces(spaces.Discrete(2), acted)
    for row in ours.action_set.menu:
        assert ours.action(row) in acted
        np.testing.assert_allclose(ours.action_vector(ours.action(row)), row, rtol=1e-6)


@given(SPACES, SPACES, st.booleans())
def test_an_exported_policy_acts_as_the_loaded_one(observed, acted, radial):
    ours, rng = Spaces(observed, acted), np.random.default_rng(0)
    observed.seed(0)
    observations = [observed.sample() for _ in range(5)]
    assume(np.abs([ours.flatten(o) for o in observations]).max() < 1e6)
    sizes = (3, 4), (4, len(ours.action_set))
    weights = tuple(rng.normal(size=size).astype(np.float32) for size in sizes)
    scaling = Affine(rng.normal(size=(ours.sensors, 3)), np.zeros(3))
    network = Network(scaling, weights, tuple(w[0] for w in weights), radial)
    actor = DiscreteActor(network, ours.action_set.menu)
    Path("exported.py").write_text(python_file(program_of(actor, ours, None), Labels()))
    exported = runpy.run_path("exported.py")["policy"]
    for observation in observations:
        np.testing.assert_equal(exported(observation), Policy(actor, ours)(observation))


@pytest.mark.parametrize(
    "action_space",
    [
        spaces.Box(-1, 1, (2,)),
        spaces.MultiDiscrete([2, 3], start=[1, -1]),
        spaces.Dict(a=spaces.MultiBinary(2), b=spaces.Tuple([spaces.Discrete(2, start=3)])),
    ],
)
def test_the_loop_runs_on_composite_spaces_with_no_time_limit(solved, action_space, no_pages):
    env = Spaced(action_space)
    run = solved.transfer(env, budget=200, source="mass", settings=QUICK | {"rounds": 1})
    assert distrl.load_policy(run)(env.reset()[0]) in action_space
    steps = np.array(
        [
            json.loads(line).get("observation", [0] * 4)
            for line in (run.path / "journal.jsonl").open()
        ]
    )
    assert len(np.unique(steps[:, 0])) > 150
