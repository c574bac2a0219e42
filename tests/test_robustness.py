"""The forecast of a policy's robustness."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

import distrl
from benchmarks.robustness import agreement
from distrl.core.actions import ActionSet, Control
from distrl.core.affine import Affine
from distrl.core.memory import Memory
from distrl.dynamics.machine import never_ending
from distrl.dynamics.simulator import Simulator
from distrl.dynamics.three_way import SharedHiddenRBM
from distrl.envs.checked import CheckedEnv
from distrl.operations.robustness import stretched
from distrl.policies.actors import LinearActor
from distrl.transfer.ledger import Ledger
from distrl.transfer.perturbations import ClosedLoop, Perturbation, Sensitivity
from tests.conftest import QUICK
from tests.heaters import FILE, LINEAR, PI

pytestmark = pytest.mark.usefixtures("no_pages")
HEATER, CHANGED = f"{FILE}:Heater", {"power": 6.0, "loss": 0.08}
TUNED = LINEAR | {"learner_updates": 300}
AROUND = {"actuator.gain", "actuator.lag", "actuator.delay", "sensor.noise.temperature"}
SLIDE = ActionSet((Control(-4, 4, False),))


class Slide(gym.Env):
    """x' = x + a, which fails past 2."""

    observation_space = gym.spaces.Box(-9, 9, (1,), np.float64)
    action_space = gym.spaces.Box(-4, 4, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1.5, 1.5, 1)
        return self.x, {}

    def step(self, action):
        self.x = self.x + action
        return self.x, 1.0, bool(abs(self.x[0]) > 2), False, {}


@pytest.fixture(scope="module")
def slide():
    ledger = Ledger(CheckedEnv(gym.wrappers.TimeLimit(Slide(), 60), "slide"), 1500, 0)
    ledger.follow(ledger.probe(1500))
    return Simulator.learned(ledger.experience, 600, np.random.default_rng(0))


def failures(simulator, feedback, *perturbations):
    """Under the controller a = -feedback x."""
    policy = LinearActor.of(Affine.linear(-feedback * np.eye(1)), Affine.linear(np.eye(1)), SLIDE)
    starts = np.array([[-1.0], [-0.6], [0.6], [1.0]])
    closed = ClosedLoop(simulator, policy, Memory(1, SLIDE), starts, np.zeros(1))
    outcomes = closed.play(list(perturbations), np.random.default_rng(0))
    return (~np.isnan(outcomes.terminal_rewards)).mean(1).tolist()


def test_it_finds_the_margins_of_an_integrator(slide):
    """A feedback is stable below 2. With one step of delay that is 1, and with two, 0.62."""
    moves = [Perturbation(), Perturbation(delay=1), Perturbation(delay=2), Perturbation(gain=2)]
    assert failures(slide, 1.3, *moves) == [0, 1, 1, 1]
    assert failures(slide, 0.8, *moves) == [0, 0, 1, 0]
    assert failures(slide, 0.3, *moves) == [0, 0, 0, 0]


def test_noise_reaches_the_plant_only_through_the_policy(slide):
    assert failures(slide, 1.0, Perturbation(noise=0.1), Perturbation(noise=3.0)) == [0, 1]
    assert failures(slide, 0.02, Perturbation(noise=3.0)) == [0]


def test_the_policy_keeps_its_limit_on_changes(slide):
    """A slew limit turns a stable loop into a growing oscillation."""
    policy = LinearActor.of(Affine.linear(-1.5 * np.eye(1)), Affine.linear(np.eye(1)), SLIDE)
    for limit, fails in ((None, False), (0.01, True)):
        memory = Memory(1, SLIDE, 1, max_change=limit)
        simulator = replace(slide, machine=slide.machine.remembering(1), memory=memory)
        starts = np.append(1, memory.blank(np.ones(1)))[None]
        closed = ClosedLoop(simulator, policy.within(memory), memory, starts, np.zeros(1))
        outcomes = closed.play([Perturbation()], np.random.default_rng(0))
        assert np.isfinite(outcomes.terminal_rewards.item()) == fails


def test_a_rollout_that_runs_away_keeps_a_finite_return(slide):
    """No ending stops it here, and the further it goes, the more the hidden layer's move adds."""
    machine = slide.machine
    source, gates, target = machine.rbm.weights
    gates = np.random.default_rng(0).standard_normal(gates.shape, np.float32)
    endless = replace(machine, ending_layers=never_ending(machine.ending_layers))
    moving = replace(machine, rbm=SharedHiddenRBM(source, gates, target))
    policy = LinearActor.of(Affine.linear(-np.eye(1)), Affine.linear(np.eye(1)), SLIDE)
    closed = ClosedLoop(
        replace(slide, machine=endless, horizon=300),
        policy,
        Memory(1, SLIDE),
        np.array([[-1.0], [1.0]]),
        np.zeros(1),
        sensitivity=Sensitivity(moving, 0),
    )
    moves = [Perturbation(hidden=np.full(len(machine.hidden), size)) for size in (-1e3, 1e3)]
    outcomes = closed.play(moves, np.random.default_rng(0))
    assert outcomes.returns == pytest.approx(np.full((2, 2), 300))
    assert outcomes.novel.all()


def test_anchoring_keeps_the_order_and_the_bounds():
    forecasts = np.array([400.0, 0, 200, 450, 500])
    assert stretched(forecasts, 100, 0, 500).tolist() == [100, 0, 50, 300, 500]
    assert stretched(np.array([0.0, 0, 0.5, 1]), 0.5, 0, 1).tolist() == [0.5, 0.5, 0.75, 1]


@pytest.fixture(scope="module")
def heaters(tmp_path_factory):
    library = distrl.Library(tmp_path_factory.mktemp("heaters"), inline=True)
    library.add(HEATER, settings=QUICK | {"family_members": 150, "family_updates": 1500})
    return library


def table_of(run):
    return pd.read_parquet(run.path / "robustness.parquet")


def test_it_infers_a_changed_plant_and_ranks_its_points_as_real_episodes_do(heaters):
    run = heaters.transfer(HEATER, set=CHANGED, budget=400, same_sensors=True, settings=TUNED)
    table = table_of(run)
    inferred = table[table.inferred].set_index("parameter")
    assert sorted(inferred.index) == sorted({*CHANGED, *AROUND})
    assert inferred.value[list(CHANGED)].to_dict() == pytest.approx(CHANGED, rel=0.1)
    assert inferred["return"].nunique() == 1
    assert run.target_steps == len(pd.read_parquet(run.path / "steps.parquet")) == 400

    played = pd.DataFrame(agreement(run.path, 6, 0))
    for rows in (played, played[played.parameter.isin(CHANGED)]):
        assert spearmanr(rows.forecast_return, rows.real_return)[0] > 0.7


def test_without_a_source_it_starts_from_the_tasks_own_delay_and_noise(empty):
    """The policy has a baseline, a memory and a limit on changes."""
    own = {"actuator.delay": 1, "sensor.noise.temperature": 0.1}
    options = {"baseline": PI, "memory": 2, "max_action_change": 0.5, "no_transfer": True}
    table = table_of(empty.transfer(HEATER, set=own, budget=300, settings=LINEAR, **options))
    assert set(table.parameter) == AROUND
    lowest = table.groupby("parameter").first().loc[["actuator.delay", "sensor.noise.temperature"]]
    assert (lowest.value.tolist(), lowest.inferred.all()) == ([1, 0.1], True)
    assert np.isfinite(table[["return", "failure_chance"]]).all(axis=None)


def test_a_fault_loses_nothing_else_and_leaves_no_earlier_forecast(empty, monkeypatch, caplog):
    task, options = "distrl/PendulumBalance-v0", {"no_transfer": True, "settings": QUICK}
    whole = empty.transfer(task, budget=100, out="whole", **options)
    assert {name.rpartition(".")[0] for name in table_of(whole).parameter} == {"sensor.noise"}

    monkeypatch.setattr(ClosedLoop, "play", lambda *_: 1 / 0)
    broken = empty.transfer(task, budget=100, out="broken", **options)
    assert broken.summary["finished"]
    assert "has no forecast of its robustness: ZeroDivisionError" in caplog.text
    for file in ("policy.safetensors", "journal.jsonl"):
        assert (whole.path / file).read_bytes() == (broken.path / file).read_bytes()
    empty.transfer(task, budget=100, out="whole", extend=50, **options)
    assert not (whole.path / "robustness.parquet").exists()


def test_a_policy_from_a_log_gets_no_rows(empty):
    log = (
        empty.transfer(HEATER, budget=100, no_transfer=True, settings=QUICK).path / "steps.parquet"
    )
    table = table_of(empty.transfer(log, no_transfer=True, settings=QUICK, out="offline"))
    assert table.empty
    assert "never tried" in table.attrs["notes"][0]
