"""An angle in one task, and its sine and cosine in the other."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from benchmarks.bodies import Rewired, Unwound
from distrl.alignment.angles import Angles
from tests.conftest import QUICK
from tests.test_recognition import probed
from tests.user_envs import Chain


def circle():
    return gym.make("Pendulum-v1")


def dial():
    return Unwound(circle(), [(0, 1)])


@pytest.mark.parametrize(("make", "columns"), [(circle, 2), (dial, 1)])
def test_an_angle_is_found_in_any_units_and_opened_without_loss(make, columns):
    env = Rewired(make(), wiring=1)
    angles = Angles.of(steps := probed(env, 1000).steps)
    assert [len(each) for each in angles.columns] == [1, columns]
    opened = angles.opened_steps(steps)
    errors = np.abs(angles.closed(opened.observations) - steps.observations)
    if make is dial:
        # The two ends of a dial are one angle.
        (column,), turn = angles.found[0].columns, angles.found[0].turn
        assert turn == pytest.approx(2 * np.pi * np.abs(env.sensors[:, column]).max(), rel=0.005)
        errors[:, column] = np.minimum(errors[:, column], np.abs(errors[:, column] - turn))
    assert errors.max() < 1e-3
    # A pendulum's angle moves by 0.05 times its speed, across the wrap too.
    speed = (steps.next_observations - env._zeros) @ np.linalg.inv(env.sensors)[
        :, 2 if columns == 2 else 0
    ]
    np.testing.assert_allclose(np.abs(opened.changes[:, 1]), 0.05 * np.abs(speed), atol=0.03)


@pytest.mark.parametrize("make", [Chain, lambda: gym.make("MountainCarContinuous-v0")])
def test_other_sensors_are_no_angles(make):
    assert not Angles.of(probed(make()).steps).found


@pytest.mark.parametrize(("source", "target"), [(circle, dial), (dial, circle)])
def test_a_swing_up_is_carried_between_the_two_forms(empty, source, target, monkeypatch):
    monkeypatch.setattr("distrl.core.actions.ActionSet.suits_discretising", False)
    settings = QUICK | {"source_steps": 20_000, "family_members": 400, "family_updates": 9000}
    own = empty.add(source, name="source", settings=settings).mean_return[0]
    run = empty.transfer(Rewired(target(), wiring=2), budget=2000, settings=QUICK | {"rounds": 1})
    tried = pd.read_parquet(run.path / "contestants.parquet")
    mapped = tried[tried.contestant.str.startswith("mapped policy from source (map 1")]
    assert own > -300
    # A policy that fails to balance is below -650.
    assert empty.evaluate(run, task=Rewired(target(), wiring=2))["mean_return"] > -400
    assert mapped.predicted_return.iloc[0] > -400
    assert run.ranking.predicted_return[0] > -500
    assert len(pd.read_parquet(run.path / "sensors.parquet")) == 3
