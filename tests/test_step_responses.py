"""The definitions of the tracking figures."""

import control
import numpy as np
import pytest

from distrl.core import tracking
from distrl.core.actions import ActionSet, Control
from distrl.core.tracking import Response

TIMES = np.arange(400) * 0.1
SYSTEMS = {
    "ringing": control.tf([1], [1, 0.4, 1]),
    "damped": control.tf([1], [1, 1.4, 1]),
    "first order": control.tf([1], [2, 1]),
    "inverse response": control.tf([-1, 1], [1, 1, 1]),
    "just short": control.tf([0.99], [1, 0.8, 1]),
    "too far": control.tf([1.1], [1, 0.8, 1]),
}


def unit_step(name):
    return control.step_response(SYSTEMS[name], TIMES).outputs


def figures(*found):
    return tracking.figures(found, tracking.noise(found))


@pytest.mark.parametrize("name", SYSTEMS)
@pytest.mark.parametrize(
    ("start", "goal"), [(0, 1), (0, -3), (300, 320), (60, 40), (5, 0), (-2, 7)]
)
def test_overshoot_and_settling_time_are_those_of_step_info(name, start, goal):
    values = start + (goal - start) * unit_step(name)
    expected = control.step_info(values - start, TIMES, yfinal=goal - start)
    found = figures(Response(values, goal))
    assert found["overshoot"] == pytest.approx(expected["Overshoot"], abs=1e-9)
    settled = np.nan if found["settling_time"] is None else 0.1 * found["settling_time"]
    assert settled == pytest.approx(expected["SettlingTime"], nan_ok=True)
    assert found["unsettled"] == (name == "too far")
    offset = abs((1 - SYSTEMS[name].dcgain()) * (goal - start))
    assert found["steady_error"] == pytest.approx(offset, abs=1e-3 * abs(goal - start))


def test_each_change_of_the_set_point_begins_a_response():
    up, down = 10 * unit_step("damped"), 10 - 6 * unit_step("ringing")
    values, set_points = np.concatenate([up, down]), np.repeat([10.0, 4.0], [400, 399])
    first, second = tracking.responses(values, set_points, failed=True)
    assert (first.failed, second.failed) == (False, True)
    for response, name in ((first, "damped"), (second, "ringing")):
        expected = control.step_info(unit_step(name), TIMES, yfinal=1)
        assert response.overshoot == pytest.approx(expected["Overshoot"])
    found = figures(first, second)
    assert (found["responses"], found["unsettled"], found["settling_time"]) == (2, 1, None)
    assert found["worst_overshoot"] == second.overshoot
    assert found["overshoot"] == pytest.approx((10 * first.overshoot + 6 * second.overshoot) / 16)
    assert found["steady_error"] == first.steady_error


def test_noise_widens_the_band_and_chatter_does_not(rng):
    clean = unit_step("first order")
    noisy = [Response(clean + rng.normal(0, 0.02, 400), 1) for _ in range(20)]
    assert tracking.noise(noisy) == pytest.approx(0.02, rel=0.1)
    assert tracking.figures(noisy, 0)["unsettled"] == 20
    assert 40 < figures(*noisy)["settling_time"] < figures(Response(clean, 1))["settling_time"]
    for period in (2, 3, 17):
        wave = 0.05 * np.cos(2 * np.pi * np.arange(400) / period)
        found = figures(Response(clean + wave + rng.normal(0, 1e-3, 400), 1))
        assert (found["settling_time"], found["unsettled"]) == (None, 1)


def test_passing_through_the_band_at_the_end_is_not_settling():
    assert figures(Response(1 - np.cos(np.linspace(0, 4.5 * np.pi, 200)), 1))["unsettled"] == 1


def test_steps_that_cannot_be_measured_give_only_errors(rng):
    drift = np.linspace(0, 0.5, 50)
    for values in (300 + drift, 299.9999 + drift, 300 + rng.normal(0, 0.1, 400)):
        found = figures(Response(values, 300))
        assert (found["responses"], found["overshoot"], found["settling_time"]) == (0, None, None)
        assert found["steady_error"] == pytest.approx(values[-40:].mean() - 300, abs=0.2)
    usual = [Response(unit_step("first order"), 1)] * 3
    assert figures(*usual, Response(0.99 + drift, 1))["overshoot"] == 0
    ramp = figures(*tracking.responses(np.arange(51.0), np.arange(50.0) + 3))
    assert (ramp["responses"], ramp["steady_error"], ramp["mean_error"]) == (0, None, 2)


def test_an_early_failure_keeps_its_overshoot_and_never_settles():
    found = figures(Response(np.array([0, 0.9, 2.5]), 1, failed=True))
    assert (found["overshoot"], found["unsettled"], found["steady_error"]) == (150, 1, None)


def test_saturation_and_movement_are_by_control_and_within_episodes():
    action_set = ActionSet((Control(-10, 10, False), Control(0, 1, True)))
    episodes = [np.array([[10, 0], [9.9, 1], [5.9, 1]]), np.array([[-10.0, 0]])]
    assert tracking.saturation(np.vstack(episodes), action_set) == [0.75, None]
    assert tracking.movement(episodes, action_set) == pytest.approx([0.1025, 0.5])
