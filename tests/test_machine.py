"""The machine: its family, its inference and its rollouts, against plants with known answers."""

from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import distrl
from benchmarks.bodies import Lagging
from distrl.agents.fitted_q import reward_scale
from distrl.agents.gradient import improve
from distrl.agents.styles import Style
from distrl.core.affine import Affine
from distrl.core.episodes import episode_steps
from distrl.core.settings import Settings
from distrl.dynamics.errors import Errors
from distrl.dynamics.machine import Machine
from distrl.dynamics.simulator import Simulator
from distrl.dynamics.states import states_of
from distrl.dynamics.training import fine_tune
from distrl.envs.baseline import Baseline
from distrl.envs.checked import CheckedEnv, Safety
from distrl.operations.resolve import resolve
from distrl.policies.actor_critic import ActorCritic
from distrl.ranking.prediction import random_return_by
from distrl.sources.discovery import find_parameters
from distrl.store.entries import read_entry
from distrl.store.shelf import Shelf
from distrl.transfer.ledger import Ledger
from tests import heaters
from tests.conftest import ENVS, QUICK, answer, invoke
from tests.test_actor_critic import Regulator
from tests.user_envs import Chain

pytestmark = pytest.mark.usefixtures("no_pages")


class Cart(gym.Env):
    """Only `mass` and `drag` change how it moves."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, mass=1.0, price=0.01, spread=1.0, colour=0.5):
        self.mass, self.price, self.spread, self.colour, self.drag = (
            mass,
            price,
            spread,
            colour,
            0.5,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.np_random.uniform(-self.spread, self.spread, 2), 0
        return self.state, {}

    def step(self, action):
        place, speed = self.state
        speed += 0.2 * (action[0] / self.mass - self.drag * speed)
        self.state, self.age = np.array([place + 0.2 * speed, speed]), self.age + 1
        return self.state, -(place**2) - self.price * action[0] ** 2, False, self.age >= 40, {}


def probed(env, steps):
    ledger = Ledger(CheckedEnv(env, "plant"), steps, 0)
    ledger.follow(ledger.probe(steps))
    return ledger


def simulator_of(ledger, updates, rng, experience=None):
    return Simulator.learned(experience or ledger.experience, updates, rng)


def reconstruction_error(machine, steps):
    return Errors.of(machine.predict(steps)[:, :-1], steps).mean


@pytest.fixture(scope="module")
def carts(tmp_path_factory):
    library = distrl.Library(tmp_path_factory.mktemp("carts"), inline=True)
    library.add(Cart, name="cart", settings=QUICK | {"family_members": 200, "family_updates": 2000})
    return library


@pytest.mark.parametrize(
    ("task", "some", "none"),
    [
        (Cart, {"mass", "self.drag", "actuator.lag"}, {"price", "spread", "colour", "self.mass"}),
        ("Pendulum-v1", {"g", "self.m", "self.l"}, {"self.g"}),
        ("CartPole-v1", {"self.gravity", "self.force_mag"}, {"self.x_threshold", "actuator.gain"}),
    ],
)
def test_only_what_changes_the_dynamics_is_a_parameter(task, some, none):
    found = set(find_parameters(resolve(task)[0], (), Settings()).ranges.bounds)
    assert some <= found and not none & found


def test_fix_holds_a_parameter_and_a_misspelt_one_is_named():
    options = ["--inline", "--settings", "quick.yaml"]
    assert (
        "Did you mean 'self.m'" in invoke("add", "Pendulum-v1", "--fix", "self.mm", *options).stderr
    )
    answer("add", "Pendulum-v1", "--fix", "g", *options)
    assert {"g", "self.m"} & set(answer("show", "Pendulum-v1")["parameters"]) == {"self.m"}


def test_a_live_object_is_never_varied(empty):
    env = Cart(mass=1.5)
    empty.add(env, name="rig", settings=QUICK)
    assert (env.mass, env.drag) == (1.5, 0.5)
    assert all(name.startswith("actuator.") for name in empty.show("rig")["parameters"])


def test_a_logs_own_machine_stands_in_for_a_simulator_in_calibration(empty):
    def log(env, name):
        steps = probed(env, 1200).steps
        columns = [*steps.observations.T, *steps.actions.T, steps.rewards, steps.ages == 39]
        table = pd.DataFrame(
            dict(zip(["obs_0", "obs_1", "action", "reward", "truncated"], columns, strict=True))
        )
        table.to_csv(name, index=False)
        return name

    empty.add(
        log(Cart(), "own.csv"),
        name="log",
        settings=QUICK | {"family_updates": 3000, "family_members": 200},
    )
    result = empty.calibrate("log", log(Cart(mass=1.4), "heavier.csv"), same_sensors=True)
    values = {row["name"]: row["value"] for row in result["parameters"]}
    assert values["actuator.gain"] == pytest.approx(1 / 1.4, rel=0.1)
    assert values["actuator.lag"] < 0.1


def test_noisy_sensors_do_not_bend_a_calibration(carts, rng):
    noisy = gym.wrappers.TransformObservation(
        Cart(mass=2.0), lambda seen: seen + rng.normal(0, [0.005, 0.1]), None
    )
    result = carts.calibrate("cart", noisy, probe=1500, same_sensors=True)
    values = {row["name"]: row["value"] for row in result["parameters"]}
    assert result["explained"]
    assert values["mass"] / values["actuator.gain"] == pytest.approx(2, rel=0.12)


def test_inference_explains_a_changed_plant_from_few_steps(carts):
    family = read_entry(Shelf(carts.path), "cart").source.family
    steps = probed(Lagging(Cart(mass=1.8), 0.4), 600).steps
    seen, unseen = steps[:40], steps[40:]
    before, after = (
        reconstruction_error(m, unseen) for m in (family.machine, family.inferred(seen))
    )
    assert after < 0.15 < 0.3 < before


def test_drbdist_grows_with_the_change(carts):
    rows = [carts.rank(distrl.Task(Cart, {"mass": m}), same_sensors=True) for m in (1.0, 1.3, 2.5)]
    own, near, far = (each.distance[0] for each in rows)
    assert own < near < far


def test_a_poorly_trained_source_is_still_the_nearest_to_its_own_task(carts):
    library, heavier = distrl.Library("both", inline=True), distrl.Task(Cart, {"mass": 1.15})
    carts.copy("cart", to=library)
    library.add(heavier, name="heavier", settings=QUICK | {"family_updates": 120})
    rows = library.rank(heavier, same_sensors=True).set_index("source")
    assert rows.distance["heavier"] < rows.distance["cart"] < rows.misfit["heavier"]


def test_calibration_needs_no_declared_family(carts):
    result = carts.calibrate("cart", distrl.Task(Cart, {"mass": 2.0}), same_sensors=True)
    values = {row["name"]: row["value"] for row in result["parameters"]}
    assert result["explained"]
    # A heavier cart and a weaker motor move alike.
    assert values["mass"] / values["actuator.gain"] == pytest.approx(2, rel=0.15)


def test_with_known_sensors_no_step_is_random(carts):
    task = distrl.Task(Cart, {"mass": 1.5})
    run = carts.transfer(task, budget=300, same_sensors=True, settings=QUICK)
    assert "random" not in set(run.episodes.contestant)
    assert (run.target_steps, run.summary["random_return"]) == (300, None)


def test_a_carried_machine_predicts_as_it_did(carts, rng):
    machine, steps = (
        read_entry(Shelf(carts.path), "cart").source.family.machine,
        probed(Cart(), 200).steps,
    )
    view, flip = (
        Affine(np.array([[0, 2.0], [-0.5, 0]]), np.array([1.0, -3])),
        Affine.linear(-np.eye(1)),
    )
    back = np.linalg.inv(view.matrix)
    theirs = replace(
        steps,
        observations=(steps.observations - view.offset) @ back,
        next_observations=(steps.next_observations - view.offset) @ back,
        actions=flip(steps.actions),
        rewards=3 * steps.rewards,
    )
    outputs = Affine.linear(np.block([[back, np.zeros((2, 1))], [np.array([0, 0, 3])]]))
    carried = machine.carried(
        Machine.untrained(theirs, machine.action_set, 0, rng), view, flip, outputs
    )
    np.testing.assert_allclose(carried.predict(theirs), outputs(machine.predict(steps)), atol=1e-3)


def test_rollouts_answer_an_action_as_late_as_the_plant(rng):
    env = Lagging(Chain(6), 1.0)
    model = simulator_of(probed(Lagging(Chain(6), 1.0), 1500), 600, rng)
    start, actions = env.reset(seed=1)[0], np.outer([1, -1, 1, -1, 1], np.ones(5))
    real = np.diff([start, *(env.step(action)[0] for action in actions)], axis=0)
    states = [model.scaling(start[None])]
    for action in actions:
        states.append(model.step(states[-1], action[None], 0, rng)[0])
    changes = np.diff(model.scaling.inverse(np.vstack(states)), axis=0)
    assert np.abs(changes - real)[:, 6:11].sum() < 0.3 * np.abs(real[:, 6:11]).sum()


def test_one_jolt_in_the_reward_is_not_charged_for_every_step_left(rng):
    ledger = probed(Cart(), 400)
    steps = replace(
        ledger.steps, rewards=np.where(np.arange(400) == 5, -30.0, 1e-9 * ledger.steps.rewards)
    )
    model = simulator_of(ledger, 5, rng, replace(ledger.experience, steps=steps))
    _, rewards, _, uncertain = model.step(
        model.starts + 1000, steps.actions[: len(model.starts)], 100, rng
    )
    assert uncertain.all()
    np.testing.assert_allclose(rewards, -100 * 30 / 40, rtol=1e-6)


def test_the_gradient_learner_nears_the_optimal_gain_of_a_linear_quadratic_task(rng):
    ledger = probed(Regulator(), 2000)
    model, start = (
        simulator_of(ledger, 600, rng),
        ActorCritic.untrained(
            ledger.steps.observations, ledger.action_set, reward_scale(ledger.steps.rewards), rng
        ),
    )
    (learned,) = improve([start], [Style("test", 2e-3, 0.1, 1.0)], model, 250, 0.8, rng)
    states = rng.uniform(-1, 1, (500, 2))
    gain = np.linalg.lstsq(states, learned.policy(ledger.action_set).act(states))[0].T
    assert np.linalg.norm(gain - Regulator.optimal_gain(0.8)) < 0.2 * np.linalg.norm(gain)


def test_a_lagging_plant_needs_no_memory_goes_on_and_becomes_a_source(empty):
    def late_chain():
        return Lagging(Chain(6), 1.0)

    empty.add(lambda: Chain(6), name="six", settings=QUICK)
    run = empty.transfer(late_chain, budget=900, settings=QUICK, add_as="late")
    assert run.summary["memory"] == 0
    assert distrl.load_policy(run)(np.zeros(12)).shape == (5,)
    source = read_entry(Shelf(empty.path), "late").source
    assert reconstruction_error(source.family.machine, source.samples) < 1
    options = {"budget": 700, "settings": QUICK, "out": "run"}
    empty.transfer(late_chain, **options)
    assert empty.transfer(late_chain, extend=200, **options).target_steps == 900


def test_replace_remembers_fix_and_never_steps_a_plant_that_a_run_added(empty):
    empty.add("Pendulum-v1", fix=["g"], settings=QUICK)
    empty.add("entry:Pendulum-v1", replace=True)
    assert {"g", "self.m"} & set(empty.show("Pendulum-v1")["parameters"]) == {"self.m"}
    plant = distrl.Task(f"{ENVS}:Counting", {"tally": str(tally := Path("tally").absolute())})
    empty.transfer(plant, budget=300, no_transfer=True, settings=QUICK, add_as="plant")
    empty.add("entry:plant", replace=True)
    assert tally.stat().st_size == 300


@pytest.mark.parametrize(
    ("task", "least", "most"), [("CartPole-v1", 1, 500), ("MountainCar-v0", -200, 0)]
)
def test_a_predicted_return_is_one_that_an_episode_could_have(solved, task, least, most):
    first = solved.rank(task).iloc[0]
    assert least <= first.predicted_low <= first.predicted_high <= most


class Guarded(Cart):
    def __init__(self, volts=2.0, password=4321.0, mass=0.2, dt=0.2):
        super().__init__(mass)
        self.supply, self.code, self.dt = volts, password, dt

    def step(self, action):
        USED.add((self.supply, self.code, self.dt))
        return super().step(action * self.supply * self.code / 1e5)


USED = set()


def test_what_is_fixed_or_secret_is_never_tried_even_when_the_task_is_added_again(empty):
    USED.clear()
    empty.add(Guarded, name="g", set={"password": 4321.0}, fix=["volts"], settings=QUICK)
    empty.add(
        Guarded,
        name="g",
        set={"password": 4321.0},
        fix=["self.price"],
        settings=QUICK,
        replace=True,
    )
    assert {(2.0, 4321.0, 0.2)} == USED
    assert "mass" in empty.show("g")["parameters"]


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, -10), (100, 0)])
def test_a_sources_random_return_is_carried_into_the_targets_rewards(carts, scale, offset):
    source, steps = read_entry(Shelf(carts.path), "cart").source, probed(Cart(), 400).steps
    carried = random_return_by(source, replace(steps, rewards=scale * steps.rewards + offset), 40)
    assert carried == pytest.approx(40 * (scale * source.probe.rewards.mean() + offset), rel=0.15)


def test_the_simulator_steps_as_a_machine_with_a_memory_predicts(rng):
    experience = probed(gym.make("CartPole-v1"), 300).experience
    steps = experience.steps
    start = Machine.untrained(steps, experience.action_set, 0, rng).remembering(2)
    first = start.layers[0] + rng.normal(0, 0.1, start.layers[0].shape).astype(np.float32)
    machine = replace(start, layers=(first, *start.layers[1:]))
    model = replace(Simulator.of(machine, experience, None, machine.memory, rng), noise=np.zeros(5))
    states, inside = states_of(machine, steps), np.flatnonzero(~steps.first_rows)
    following = model.step(states, steps.actions, 0, rng)[0]
    changes = model.scaling.inverse(following)[:, :4] - steps.observations
    np.testing.assert_allclose(changes, machine.predict(steps)[:, :4], atol=1e-4)
    np.testing.assert_allclose(following[inside - 1, 4:], states[inside, 4:], atol=1e-4)


def test_a_linear_plant_is_predicted_beyond_the_actions_that_its_controller_took(rng):
    calm, lively = (
        Ledger(CheckedEnv(heaters.plant(), "heater", safety=Safety(baseline=baseline)), 400, 0)
        for baseline in (Baseline.of(heaters.PI), None)
    )
    for ledger in (calm, lively):
        ledger.follow(ledger.probe(400))
    start = Machine.untrained(calm.steps, calm.action_set, 0, rng).remembering(4)
    predicted = fine_tune(start, calm.steps, 400, rng).predict(lively.steps)[:, :-1]
    assert Errors.of(predicted, lively.steps).mean < 0.4


def test_noise_cancels_in_a_prediction_error_and_a_bias_does_not(rng):
    seen = np.arange(401.0)[:, None] + rng.normal(0, 0.2, (401, 1))
    steps = episode_steps(seen, np.zeros((400, 1)), [0.0] * 400, "cut")
    exact, biased = (Errors.of(np.full((400, 1), pace), steps).mean for pace in (1.0, 0.7))
    assert exact < 0.08
    assert biased == pytest.approx(0.3, abs=0.02)


def test_a_finite_tasks_rollouts_have_its_odds(rng):
    ledger = probed(gym.make("FrozenLake-v1"), 4000)
    model, corner = simulator_of(ledger, 500, rng), np.eye(16)[[0] * 600]
    reached = model.scaling.inverse(model.step(model.scaling(corner), np.ones((600, 1)), 0, rng)[0])
    np.testing.assert_allclose(reached.mean(0), np.isin(range(16), [0, 1, 4]) / 3, atol=0.15)
