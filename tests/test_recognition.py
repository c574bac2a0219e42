"""Maps of single sensors and controls, at the size where the affine search fails."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import distrl
from benchmarks.bodies import Rewired, Slowed
from distrl.alignment.angles import Angles
from distrl.alignment.graph import Graph
from distrl.alignment.graph_matching import Matcher
from distrl.alignment.hints import hints
from distrl.alignment.known import Known
from distrl.alignment.missing_sensors import with_missing_sensors
from distrl.alignment.probe import Probe
from distrl.alignment.search import align
from distrl.alignment.seeding import Inferred, fitted_simulator
from distrl.alignment.units import Units, error_of
from distrl.cluster.inline import InlineWorkers
from distrl.core.samples import Experience
from distrl.dynamics.errors import Errors
from distrl.envs.checked import CheckedEnv
from distrl.ranking import fitting
from distrl.ranking.drbdist import DRBDist
from distrl.ranking.recognising import recognised_maps
from distrl.store.entries import read_entry
from distrl.store.shelf import Shelf
from distrl.transfer.ledger import Ledger
from distrl.transfer.rounds import Privileges, cleaned_experience
from tests.conftest import QUICK
from tests.user_envs import Chain


@pytest.fixture(scope="module")
def chains(tmp_path_factory):
    library = distrl.Library(tmp_path_factory.mktemp("chains"), inline=True)
    library.add(
        Chain, name="chain", settings=QUICK | {"source_steps": 9000, "family_updates": 2000}
    )
    return library


def probed(env, steps=600, **known_pairs):
    ledger = Ledger(CheckedEnv(env, "target"), steps, 0)
    ledger.follow(ledger.probe(steps))
    names = tuple(f"obs_{index}" for index in range(ledger.memory.sensors))
    return cleaned_experience(ledger, Privileges(names, known_pairs=known_pairs), InlineWorkers())


def maps_of(chains, env, **known_pairs):
    source, experience = read_entry(Shelf(chains.path), "chain").source, probed(env, **known_pairs)
    probe = Probe.of_target(experience, None, np.random.default_rng(0))
    return recognised_maps(source, experience, probe, 0)


def test_sixty_sensors_are_paired(rng):
    env = Rewired(Chain(30, mass=1.2, ties=1), wiring=1)
    ours, theirs = (Graph.of(probed(each, 2000).steps) for each in (env, Chain(30, ties=1)))
    best = Matcher(ours, theirs, np.zeros((2, 90, 90))).search(4, 50, rng)[0]
    np.testing.assert_array_equal(best[:60, :60], np.sign(env.sensors.T))
    # The machine, which this leaves out, settles the few controls whose graphs are alike.
    assert (best[60:-1, 60:-1] == env.motors.T).all(0).sum() >= 27


@pytest.mark.parametrize("quirks", [{}, {"noise": 0.03}, {"missing": 1, "extra": 2}], ids=str)
def test_the_wiring_and_the_units_of_a_changed_plant_are_found(chains, quirks):
    env = Rewired(Chain(mass=1.3), wiring=2, **quirks)
    (phi, *_), goal_gap = maps_of(chains, env)
    present, seen = env.sensors.any(1), env.reset(seed=0)[0]
    undone = env.sensors @ phi.observations.matrix[: env.sensors.shape[1]]
    # The heavier chain moves much like one whose sensors all have a scale of 1 / 1.3.
    np.testing.assert_allclose(undone[np.ix_(present, present)], np.eye(present.sum()), atol=0.25)
    np.testing.assert_allclose(phi.actions.transform.matrix, env.motors, atol=1e-9)
    true = np.r_[env.unwrapped.angles, env.unwrapped.rates]
    tolerance = 0.15 if "missing" in quirks else 0.05
    np.testing.assert_allclose(phi.observations(seen)[present], true[present], atol=tolerance)
    assert not phi.observations.matrix[env.sensors.shape[1] :].any()
    assert not phi.unchanged
    assert goal_gap < 0.2


def test_the_same_wiring_is_unchanged_and_an_opposite_goal_shows(chains):
    assert maps_of(chains, Chain(mass=1.3))[0][0].unchanged
    maps, goal_gap = maps_of(chains, gym.wrappers.TransformReward(Chain(), np.negative))
    assert maps[0].unchanged
    assert goal_gap > 0.85


def test_one_sensor_in_degrees_is_the_only_one_rescaled(chains):
    degrees = np.r_[57.3, np.ones(7)]
    env = gym.wrappers.TransformObservation(Chain(), lambda seen: seen * degrees, None)
    scales = np.diag(maps_of(chains, env)[0][0].observations.matrix)
    assert scales[0] == pytest.approx(1 / 57.3, rel=0.15)
    assert (scales[1:] == 1).all()


def test_a_sources_own_steps_of_learning_are_unchanged(chains, rng):
    source = read_entry(Shelf(chains.path), "chain").source
    experience = Experience(source.samples[-600:], source.action_set, 50, source.sensor_names)
    probe = Probe.of_target(experience, None, rng)
    assert recognised_maps(source, experience, probe, 0)[0][0].unchanged


def test_sensors_that_stand_still_do_not_lower_the_error():
    assert error_of(np.array([[0.9, 0.9, 0, 0]])) == error_of(np.array([[0.9, 0.9]]))


def test_another_system_of_the_same_size_is_not_recognised(chains, rng):
    mixing, env = np.linalg.qr(rng.normal(size=(8, 8)))[0], Chain()
    mixed = gym.wrappers.TransformObservation(env, lambda seen: seen @ mixing, None)
    assert maps_of(chains, mixed)[0] == []


def test_the_users_pairs_are_obeyed_even_if_wrong(chains):
    (phi, *_), _ = maps_of(chains, Chain(), obs_0="-v 2", action_1="action_0")
    assert phi.observations.matrix[0, 6] < 0
    assert phi.actions.transform.matrix[0, 1] == pytest.approx(1)


def test_only_real_names_are_hints():
    bonus = hints({}, ["Hip Angle", "obs_1", "action_0"], ["obs_1", "hip_angle", "action_0"])
    assert np.argwhere(bonus[0]).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ({"q0": "q 0"}, "Did you mean"),
        ({"q 0": "angle"}, "fits no source"),
        ({"q 0": "action_0"}, "a sensor with a control"),
        ({"q 0": "v 1", "q 1": "-v 1"}, "two partners"),
    ],
)
def test_pairs_that_cannot_be_are_refused(chains, pairs, cause):
    with pytest.raises(distrl.InputError, match=cause):
        chains.rank(Chain, settings={"known_pairs": pairs})


def test_a_run_transfers_through_the_map_and_shows_how_sure_it_is(chains):
    env = Rewired(Chain(mass=1.3), wiring=3)
    env.unwrapped.sensor_names = None
    run = chains.transfer(env, budget=1500, settings=QUICK)
    assert run.ranking.close[0]
    assert "from chain (careful" in " ".join(
        pd.read_parquet(run.path / "contestants.parquet").contestant
    )
    assert pd.read_parquet(run.path / "sureness.parquet").sureness.between(0.5, 1.001).sum() == 11
    assert "<th>sure</th>" in (run.path / "report.html").read_text()


def test_half_the_control_rate_is_found_and_the_scales_are_right(chains):
    env = Rewired(Slowed(Chain(), 2), wiring=4)
    (phi, *_), _ = maps_of(chains, env)
    assert phi.rate == 2
    np.testing.assert_allclose(env.sensors @ phi.observations.matrix, np.eye(8), atol=0.2)


@pytest.mark.parametrize(
    "make",
    [lambda: Rewired(Chain(), 2, missing=1, extra=2), lambda: Rewired(Slowed(Chain(), 2), 4)],
    ids=["other sensors", "another rate"],
)
def test_the_sources_machine_is_carried_through_a_map_that_cannot_be_undone(chains, make, rng):
    source, experience = read_entry(Shelf(chains.path), "chain").source, probed(make())
    steps, phi = experience.steps, maps_of(chains, make())[0][0]
    inferred, memory = Inferred(source, phi, experience), phi.memory
    translation = inferred.translation(rng)
    machine = fitted_simulator(None, inferred, translation, experience, memory, 100, rng).machine
    paired, predicted = make().sensors.shape[1], machine.predict(steps)
    assert Errors.of(predicted[:, :-1], steps).by_sensor[:paired].mean() < 0.5
    assert np.corrcoef(predicted[:, -1], steps.rewards)[0, 1] > 0.8
    assert translation.steps.observations.std(0).min() > 0


def test_a_missing_speed_is_estimated_from_the_past(chains, rng):
    def without_a_speed():
        space = gym.spaces.Box(-np.inf, np.inf, (7,), np.float64)
        return gym.wrappers.TransformObservation(Chain(mass=1.2), lambda seen: seen[:7], space)

    source, blind = read_entry(Shelf(chains.path), "chain").source, without_a_speed()
    blind.unwrapped.sensor_names = None
    phi, steps, truth = maps_of(chains, blind)[0][0], probed(blind).steps, probed(Chain(mass=1.2))
    speed = truth.steps.observations[:, 7]
    now, with_past = (
        np.abs(each.to_source(steps).observations[:, 7] - speed).mean() / speed.std()
        for each in (phi, with_missing_sensors(source, phi, rng))
    )
    assert with_past < 0.2 < 0.4 < now
    run = chains.transfer(blind, budget=600, settings=QUICK)
    assert run.summary["memory"] >= 2


def test_a_whole_joint_is_exchanged_or_reversed_in_one_move():
    graph = Graph.of(probed(Chain(), 1000).steps)
    joints, true = graph.joints(), np.eye(len(graph.kinds))
    assert len({*joints.ravel()}) == joints.size
    wrong = true.copy()
    wrong[:, joints[0]], wrong[:, joints[2]] = -true[:, joints[2]], true[:, joints[0]]
    moved = Matcher(graph, graph, 0).with_joints_moved(wrong)
    assert any(np.array_equal(pairing, true) for pairing in moved)


def test_a_small_task_with_a_sensor_to_spare_is_paired_and_not_mixed(empty):
    settings = QUICK | {"source_steps": 6000, "family_members": 100, "family_updates": 3000}
    empty.add(lambda: Chain(2), name="chain", settings=settings)
    (phi, *_), _ = maps_of(empty, env := Rewired(Chain(2, mass=1.2), wiring=3, extra=1))
    np.testing.assert_array_equal(np.sign(phi.observations.matrix[:4]), np.sign(env.sensors.T))
    assert phi.trusted
    assert not phi.observations.matrix[4].any()


class WithNinthSensor(Chain):
    def __init__(self):
        super().__init__()
        self.sensor_names = None
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (9,), np.float64)


class WithContact(WithNinthSensor):
    """Its last sensor tells whether the first link is past `stop`."""

    def __init__(self, stop):
        super().__init__()
        self.stop = stop

    def reset(self, **options):
        seen, info = super().reset(**options)
        return np.r_[seen, seen[0] > self.stop], info

    def step(self, action):
        seen, *rest = super().step(action)
        return np.r_[seen, seen[0] > self.stop], *rest


def test_a_switch_keeps_its_two_values_however_often_it_trips(empty):
    settings = QUICK | {"source_steps": 9000, "family_updates": 2000}
    empty.add(lambda: WithContact(0.4), name="chain", settings=settings)
    source, env = read_entry(Shelf(empty.path), "chain").source, Rewired(WithContact(-0.1), 2)
    experience, pairing = probed(env), np.eye(13)
    pairing[:9, :9], pairing[9:12, 9:12] = np.sign(env.sensors.T), env.motors.T
    units = Units(Known(source, Angles.none(9)), experience.steps, source.action_set, 1, 0)
    transform = units.transform(units.refined(units.guess(pairing), 3))
    assert set(transform(experience.steps.observations)[:, 8].round(6)) == {0, 1}


def test_the_affine_search_is_cut_short_only_beside_the_targets_own_system(empty, monkeypatch):
    settings, searched = QUICK | {"source_steps": 9000, "family_updates": 2000}, []
    empty.add(lambda: Chain(6), name="six", settings=settings)
    empty.add("Pendulum-v1", settings=settings)
    monkeypatch.setattr(
        fitting, "align", lambda source, *rest: searched.append(source.name) or align(source, *rest)
    )
    assert empty.rank(Rewired(Chain(6, mass=1.2), 1)).source[0] == "six"
    assert searched == []
    empty.rank(Rewired(Chain(6, mass=1.2), 1), exclude=["six"])
    assert searched == ["Pendulum-v1"]


@pytest.mark.parametrize(("links", "longest"), [(4, 300), (6, 100)])
def test_a_large_plants_random_episodes_are_short(links, longest):
    endless = Chain(links)
    endless.step = lambda action: (*Chain.step(endless, action)[:3], False, {})
    ledger = Ledger(CheckedEnv(gym.wrappers.TimeLimit(endless, 300), "target"), 600, 0)
    ledger.follow(ledger.probe(600))
    assert {episode.steps for episode in ledger.history.episodes} == {longest}
    assert ledger.horizon == 300


class Sinking(WithNinthSensor):
    """Its last sensor is a height, which sinks from 1 at about `pace`. It ends at 0."""

    def __init__(self, pace):
        super().__init__()
        self.pace = pace

    def reset(self, **options):
        self.height, (seen, info) = 1.0, super().reset(**options)
        return np.r_[seen, self.height], info

    def step(self, action):
        seen, reward, *_ = super().step(action)
        self.height -= self.pace * (1 + action[0] / 2)
        return np.r_[seen, self.height], reward, self.height < 0, False, {}


def test_starts_and_endings_give_the_units_that_other_physics_would_hide(empty):
    settings = QUICK | {"source_steps": 9000, "family_updates": 2000}
    empty.add(lambda: Sinking(0.02), name="chain", settings=settings)
    env = Rewired(Sinking(0.035), 2)
    gains = [(env.sensors @ phi.observations.matrix)[8, 8] for phi in maps_of(empty, env)[0]]
    assert min(gains) < 0.7
    assert max(gains) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("make", "rate"), [(lambda: Slowed(Chain(), 2), 2), (lambda: Chain(mass=2.5), 1)]
)
def test_known_sensors_have_another_rate_only_if_no_physics_explain_them(chains, make, rate):
    source, experience = read_entry(Shelf(chains.path), "chain").source, probed(make())
    probe = Probe.of_target(experience, None, np.random.default_rng(0))
    found = fitting.Fitting(source, {}, experience, probe, DRBDist(), 0, True).ranked([], False)
    assert found.maps[0].rate == rate
