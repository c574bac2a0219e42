"""Every training path, on torch's `meta` device.

Its tensors hold no values and mix with no others. So a path that finishes there has put each tensor
on the trainer's device, and has never waited for a value, as a GPU would have to.
"""

from contextvars import Context
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from distrl.agents import gradient
from distrl.agents.styles import styles
from distrl.cluster.inline import InlineWorkers
from distrl.core.actions import ActionSet, Control
from distrl.core.affine import Affine
from distrl.core.memory import Memory
from distrl.core.samples import Experience
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.dynamics.devices import device_name
from distrl.dynamics.machine import Machine
from distrl.dynamics.simulator import Simulator
from distrl.dynamics.training import fine_tune, train_family
from distrl.policies.actor_critic import ActorCritic
from distrl.thesis.mappings.machines import regress
from distrl.thesis.rbm.belief_network import BeliefNetwork

META, ACTIONS = torch.device("meta"), ActionSet((Control(-1.0, 1.0, False),) * 2)


class Watch(TorchDispatchMode):
    """Counts the copies between host and device, and refuses mixtures that `meta` lets pass."""

    copies = products = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        given = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        assert len({each.device for each in given if each.ndim}) <= 1, operation
        wanted = (kwargs or {}).get("device")
        if operation is torch.ops.aten._to_copy.default and wanted not in (None, args[0].device):
            self.copies += 1
            if args[0].is_meta:
                return 0.1 * torch.rand(args[0].shape)
        if "mm" in operation.__name__:
            assert given[0].is_meta, operation
            self.products += 1
        return operation(*args, **(kwargs or {}))


class MetaGenerator(torch.Generator):
    device = META


@pytest.fixture
def watched(monkeypatch):
    def watched(train):
        with monkeypatch.context() as patch, Watch() as watch:
            for module in ("dynamics.devices", "dynamics.training", "agents.gradient"):
                patch.setattr(f"distrl.{module}.best_device", lambda: META)
            patch.setattr("distrl.dynamics.tensors.torch_generator", lambda *_: MetaGenerator())
            train()
        return watch

    return watched


def made_up_steps(rng, one_hot=False):
    seen, actions = rng.normal(size=(201, 3)), ACTIONS.random(200, rng)
    seen = np.eye(3)[seen.argmax(1)] if one_hot else seen
    ends = np.arange(200) % 50 == 49
    return Transitions(seen[:-1], actions, seen[1:, 0], seen[1:], ends, np.zeros(200, bool))


def simulator_of(steps, rng, memory=None):
    memory = memory or Memory(3, ACTIONS)
    machine = Machine.untrained(steps, ACTIONS, 0, rng).remembering(memory.length)
    return Simulator.of(machine, Experience(steps, ACTIONS, 50), None, memory, rng)


def learners(simulator, count, rng):
    seen = simulator.scaling.inverse(simulator.real)
    return [ActorCritic.untrained(seen, ACTIONS, 1.0, rng) for _ in range(count)]


def trainings(rng):
    steps = made_up_steps(rng)
    family, codes = Machine.untrained(steps, ACTIONS, 2, rng), rng.uniform(-1, 1, (200, 2))
    settings, rows = Settings(rbm_hidden=4, rbm_factors=4), steps.observations
    remembering = simulator_of(steps, rng, Memory(3, ACTIONS, 2, max_change=0.1))
    with_dials = replace(remembering, dials=np.array([[-1.0, 0, 0], [2.0, 0, 0]]))
    finite = simulator_of(made_up_steps(rng, one_hot=True), rng)

    def improving(model):
        return lambda n: gradient.improve(learners(model, 3, rng), styles(3), model, n, 0.9, rng)

    def three_way(factored):
        given = rows, rows, rows
        return lambda n: regress(*given, replace(settings, rbm_updates=n), rng, factored, False)

    return {
        "a family": lambda n: train_family(family, steps, codes, n, rng),
        "a closer look": lambda n: train_family(family, steps, codes, n, rng, gently=True),
        "from far": lambda n: fine_tune(family, steps, n, rng),
        "from near": lambda n: fine_tune(family, steps, n, rng, steps, 0.5, near=True),
        "learners with a memory and dials": improving(with_dials),
        "learners in a finite task": improving(finite),
        "a belief network": lambda n: BeliefNetwork.train(rows, [4, 3], n, rng),
        "a factored RBM": three_way(True),
        "a full RBM": three_way(False),
    }


@pytest.mark.parametrize("name", trainings(np.random.default_rng(0)))
def test_training_stays_on_its_device_and_an_update_copies_nothing(watched, name, rng, monkeypatch):
    monkeypatch.setattr(gradient, "_POOL_STEPS", 3)
    train = trainings(rng)[name]
    short, long = (watched(partial(train, updates)) for updates in (2, 4))
    assert short.products < long.products
    assert short.copies == long.copies > 0


def test_a_learner_from_a_source_with_other_controls_trains(rng):
    model, ours = simulator_of(made_up_steps(rng), rng), len(ACTIONS.controls)
    seen, wider = model.scaling.inverse(model.real), ActionSet(ACTIONS.controls * 2)
    start = ActorCritic.untrained(seen, wider, 1.0, rng).carried(
        Affine.linear(np.eye(3)), Affine.linear(np.eye(2 * ours, ours)), 1.0
    )
    (learned,) = gradient.improve([start], styles(2)[:1], model, 10, 0.9, rng)
    before, after = (each.policy(ACTIONS).act(seen) for each in (start, learned))
    assert after.shape == (len(seen), ours) and not np.allclose(before, after)


def test_a_learner_in_a_batch_keeps_its_own_rate_and_ignores_the_others(rng):
    model, (careful, bold) = simulator_of(made_up_steps(rng), rng), styles(2)
    first, *others = learners(model, 3, rng)
    teams = [
        gradient.improve([first, other], [careful, style], model, 10, 0.9, np.random.default_rng(0))
        for other, style in zip(others, (bold, replace(bold, rate=1e-7, doubt=99)), strict=True)
    ]
    for part in ("actor", "critics"):
        np.testing.assert_array_equal(*(getattr(team[0], part).layers[1] for team in teams))
    pairs = (teams[0][0], first), (teams[1][1], others[1])
    moved, held = (np.abs(a.actor.layers[1] - b.actor.layers[1]).max() for a, b in pairs)
    assert held < 1e-5 < 1e-3 < moved


@pytest.mark.parametrize(("allowed", "trainers"), [(True, "a card"), (False, "cpu")])
def test_a_gpu_goes_only_to_a_trainer_that_may_have_one(monkeypatch, allowed, trainers):
    monkeypatch.setattr("distrl.dynamics.devices.gpu_fault", lambda: None)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda: "a card")
    workers, context = InlineWorkers(use_gpu=allowed), Context()
    jobs = [context.run(workers.submit, device_name, trainer=t) for t in (False, True, False)]
    assert [job.result() for job in jobs] == ["cpu", trainers, "cpu"]
