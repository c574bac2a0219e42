"""Which candidates the selection tries, keeps, credits and returns, given their returns."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from distrl.cluster.inline import InlineWorkers
from distrl.core.episodes import Episode, History, episode_steps
from distrl.core.settings import Settings
from distrl.envs.checked import CheckedEnv
from distrl.operations.results import _verdict
from distrl.transfer.assignments import assignments
from distrl.transfer.episodes import EpisodeRequest
from distrl.transfer.forecasts import Forecasts, Judge
from distrl.transfer.ledger import Ledger
from distrl.transfer.loop import Loop
from distrl.transfer.pace import Pace
from distrl.transfer.schedule import Stage, stages
from distrl.transfer.selection import PolicySelection
from distrl.transfer.standings import Candidate, estimate

HORIZON = 200


def candidate(kind, returns, forecast, uncertain=0.0, name=None):
    episodes = [Episode(0, "race", kind, HORIZON, value, "truncated", 0) for value in returns]
    sources = {} if kind == "plain" else {"source": 1.0}
    rewards = np.full((1, HORIZON), forecast / HORIZON)
    return Candidate(
        name or kind, kind, None, sources, None, episodes, rewards, uncertain=np.array([uncertain])
    )


def probed(env_id, steps=1000, budget=None, **physics):
    ledger = Ledger(CheckedEnv(gym.make(env_id, **physics), env_id), budget or steps, 0)
    ledger.follow(ledger.probe(steps))
    return ledger


def finished_selection(ledger, *candidates):
    selection = PolicySelection(ledger, InlineWorkers())
    selection.candidates = list(candidates)
    ledger.follow(selection.run(Stage(ledger.spent, ledger.spent, True)))
    return selection


@pytest.mark.parametrize(
    ("returned", "kept", "credited", "winner"),
    [
        (-150, True, True, "mapped"),
        (-500, True, False, "plain"),
        (-800, False, False, "plain"),
        (-1600, False, False, "plain"),
    ],
)
def test_a_source_stands_by_its_chance_of_beating_the_plain_learner(
    returned, kept, credited, winner
):
    """Random actions return about -1,200."""
    luck = np.array([-60, 0, 60])
    selection = finished_selection(
        probed("Pendulum-v1"),
        candidate("plain", -500 + luck, -500),
        candidate("mapped", returned + luck, returned),
    )
    assert (bool(selection.promising_sources()), bool(selection.credited)) == (kept, credited)
    assert selection.leader().kind == winner


def test_a_source_that_beats_the_plain_learner_need_not_rival_the_best_source():
    returns = {"plain": -900, "good": -200, "level": -210, "poor": -600}
    field = [candidate("mapped", [value - 30, value + 30], value) for value in returns.values()]
    for each, name in zip(field, returns, strict=True):
        each.kind, each.sources = ("plain", {}) if name == "plain" else ("mapped", {name: 1.0})
    selection = finished_selection(probed("Pendulum-v1"), *field)
    assert selection.promising_sources() == ["good", "level", "poor"]
    assert (selection.rivals("level", "good"), selection.rivals("poor", "good")) == (True, False)


@pytest.mark.parametrize(("latest", "stuck"), [(-200, False), (-800, True), (-1000, True)])
def test_a_plain_learner_is_stuck_unless_its_latest_policies_lead(latest, stuck):
    values = enumerate([-800, -900, latest])
    field = [candidate("plain", [value - 30, value + 30], value, name=n) for n, value in values]
    selection = finished_selection(probed("Pendulum-v1"), *field)
    selection.everyone = field
    assert selection.plain_is_stuck() == stuck


def test_standing_still_is_not_perfect_where_winning_pays():
    ledger = probed("FrozenLake-v1", is_slippery=False, reward_schedule=(1, -1, 0))
    selection = finished_selection(
        ledger, candidate("plain", [0] * 12, 0), candidate("mapped", [1, 1], 0)
    )
    assert (selection.leader().kind, selection.settled()) == ("mapped", False)


def test_a_run_is_settled_by_ten_episodes_at_the_ceiling():
    for count, settled in ((9, False), (10, True)):
        selection = finished_selection(
            probed("CartPole-v1"), candidate("plain", [500] * count, 300)
        )
        assert (selection.perfect() is not None, selection.settled()) == (True, settled)


def test_a_task_without_luck_is_decided_by_small_differences():
    field = [candidate("plain", [-17, -17], -17), candidate("mapped", [-13, -13], -9000)]
    assert (
        finished_selection(probed("CliffWalking-v1", max_episode_steps=200), *field).leader().kind
        == "mapped"
    )


def test_a_confirmed_policy_outlasts_newer_ones_that_the_model_prefers():
    good = candidate("seeded", [2700, 2650], 2900, name="good")
    fallen = [candidate("seeded", [700 + n], 3100, name=n) for n in range(3)]
    untried = candidate("seeded", [], 3200, name="untried")
    assert (
        finished_selection(
            probed("CartPole-v1", max_episode_steps=5000), good, *fallen, untried
        ).leader()
        is good
    )


def test_a_rare_crash_counts_in_full():
    risky, steady = [250, 250, 250, 250, -500] * 4, [200, 180, 220, 190, 210] * 4
    means = estimate([candidate("plain", risky, 250), candidate("plain", steady, 200)], -200).means
    np.testing.assert_allclose(means, [np.mean(risky), 200], atol=70)
    assert means[0] < means[1]


def test_a_poor_forecast_deserves_an_episode_only_where_the_model_is_uncertain():
    proved = [candidate("plain", [value, value + 10], value) for value in (-50, -120, -190)]
    doubted = [candidate("mapped", [], -300, uncertain) for uncertain in (0.0, 1.0)]
    worth = estimate([*proved, *doubted], -200).worth_of_an_episode()
    assert worth.argmax() == 4
    assert worth[4] > 3 * worth[3]


@pytest.mark.parametrize("uncertain_starts", [1, 4, 10])
@pytest.mark.parametrize("last_is_cut", [False, True])
def test_a_charge_for_leaving_the_model_does_not_outweigh_real_episodes(
    uncertain_starts, last_is_cut
):
    def lander(name, returns, uncertain_starts):
        forecast = np.full((10, 100), -1.0)
        forecast[10 - uncertain_starts :, 50] = -20_000
        episodes = [
            Episode(n, "race", name, 100, r, "terminated", 0) for n, r in enumerate(returns)
        ]
        return Candidate(
            name, "mapped", None, {}, None, episodes, forecast, uncertain=forecast[:, 50] < -1
        )

    lands, crashes = (
        lander("lands", [257, 171, 277, 268], uncertain_starts),
        lander("crashes", [-22, -40], 0),
    )
    if last_is_cut:
        lands.episodes.append(Episode(9, "race", "lands", 20, 10, "cut", 0))
    means = estimate([lands, crashes], random_return=-280).means
    assert means[0] > means[1]
    assert abs(means[0] - np.mean(lands.returns)) < 150


def test_an_early_charge_does_not_flatter_an_episode_that_was_abandoned():
    spinning = candidate("mapped", [], 0, uncertain=0.5)
    spinning.forecast[0, 10] = -1500
    spinning.episodes.append(Episode(0, "race", "", 100, -600, "abandoned", 0))
    assert estimate([spinning, candidate("plain", [-150], -150)], -1200).means[0] < -900


def test_a_wild_forecast_does_not_bear_itself_out_by_completing_a_cut_episode():
    confirmed, hovering = candidate("mapped", [250], 100), candidate("seeded", [], 1500)
    hovering.forecast[:, : HORIZON // 2] = 0.2
    hovering.episodes = [Episode(0, "race", "seeded", HORIZON // 2, 20, "cut", 0)]
    assert estimate([confirmed, hovering], -200).means.argmax() == 0


@pytest.mark.parametrize(("ends_at_a_goal", "counted"), [(True, 150), (False, 600)])
def test_a_cut_episode_keeps_its_pace_unless_it_is_on_its_way_to_a_goal(ends_at_a_goal, counted):
    descending = candidate("seeded", [], 0, uncertain=1)
    descending.episodes = [Episode(0, "race", "seeded", HORIZON // 4, 150, "cut", 0)] * 20
    standings = estimate([descending], -200, 100, ends_at_a_goal)
    assert standings.means[0] == pytest.approx(counted, rel=0.15)


@pytest.mark.parametrize(("doubted", "winner"), [(False, "seeded"), (True, "mapped")])
def test_a_doubted_forecast_does_not_displace_a_policy_that_has_landed(
    monkeypatch, doubted, winner
):
    monkeypatch.setattr(Forecasts, "start", lambda *_: None)
    monkeypatch.setattr(Forecasts, "finish", lambda *_: None)
    monkeypatch.setattr(PolicySelection, "blind_to_clocks", lambda *_: None)
    ledger = probed("MountainCar-v0", HORIZON)
    landed, hovering = candidate("mapped", [250], 130), candidate("seeded", [], 950)
    hovering.forecast[:, : HORIZON // 2] = 1.4
    hovering.episodes = [Episode(0, "race", "seeded", HORIZON // 2, 140, "cut", 0)]
    selection = PolicySelection(ledger, InlineWorkers())
    landing = SimpleNamespace(terminated=np.array([False, True]), rewards=np.array([1, 100]))
    selection.guide = SimpleNamespace(samples=landing)
    selection.random_score = -480
    selection.admit([landed, hovering], Judge(None, None, ledger.memory, {}, 0.6, doubted))
    assert selection.leader().kind == winner


def test_the_probe_is_evidence_about_the_policy_that_took_it():
    ledger = probed("Pendulum-v1")
    guide, trained = candidate("mapped", [], -600), candidate("seeded", [], -500)
    assert finished_selection(ledger, guide, trained).leader() is trained
    guide.probes = candidate("mapped", [-150, -160], 0).episodes
    assert finished_selection(ledger, guide, trained).leader() is guide
    assert not guide.returns


def test_the_posterior_covers_planted_returns(rng):
    covered = []
    for _ in range(20):
        truths = rng.uniform(0, 100, 6)
        field = [
            candidate(
                "plain", truth + 15 * rng.normal(size=rng.integers(4)), truth + 15 * rng.normal()
            )
            for truth in truths
        ]
        low, high = np.quantile(estimate(field, 0).draws, [0.1, 0.9], axis=0)
        covered += list((low < truths) & (truths < high))
    assert 0.7 < np.mean(covered) < 0.95


def test_an_episode_stops_once_even_the_best_pace_could_not_save_it():
    history, seen = History(), np.zeros((HORIZON + 1, 1))
    history.add(
        episode_steps(seen, seen[1:], [-1.0] * HORIZON, "truncated"), "race", "", "truncated"
    )
    floors = Pace(history).floors(-400, HORIZON)
    np.testing.assert_allclose(floors[[0, 99, -1]], [-201, -300, -400])

    ledger = probed("Pendulum-v1", 200, budget=1000)
    hanging = ledger.play(EpisodeRequest(lambda _: np.zeros(1), "race", "", floors=floors))
    assert (hanging.ending, hanging.steps < 100) == ("abandoned", True)


def test_the_last_stage_has_room_for_a_whole_episode():
    *earlier, last = stages(500, 5000, 1000, 4, 3)
    assert (
        max(stage.until + stage.longest_episode(stage.until, 5000, 1000) for stage in earlier)
        == 4000
    )
    assert last.longest_episode(4000, 5000, 1000) >= 1000


@pytest.mark.parametrize(("smooth_return", "winner"), [(-215, "smooth"), (-350, "chattering")])
def test_smoothness_settles_a_near_tie_and_no_more(smooth_return, winner):
    luck = np.array([-20, 0, 20] * 3)
    chattering = candidate("plain", -200 + luck, -200, name="chattering")
    smooth = candidate("plain", smooth_return + luck, smooth_return, name="smooth")
    chattering.moves = 0.5
    assert finished_selection(probed("Pendulum-v1"), chattering, smooth).leader().name == winner


@pytest.mark.parametrize(
    ("trusted", "returned", "effort"), [(False, -1600, 0.25), (False, -150, 1), (True, -1600, 1)]
)
def test_only_a_doubtful_map_that_trails_trains_less(trusted, returned, effort):
    mapped = candidate("mapped", [returned] * 3, returned)
    mapped.phi = SimpleNamespace(trusted=trusted)
    selection = finished_selection(
        probed("Pendulum-v1"), mapped, candidate("plain", [-400] * 3, -400)
    )
    seeded, _ = assignments({"source": SimpleNamespace(source=None)}, selection, 1, False)
    assert seeded.effort == effort


@pytest.mark.parametrize(
    ("prediction_error", "plain_return", "helped"),
    [
        (0.95, -400, False),
        (0.95, -50, False),
        (0.55, -400, True),
        (0.55, -50, False),
        (0.3, -400, True),
        (0.3, -50, True),
    ],
)
def test_a_source_is_credited_as_far_as_it_explains(prediction_error, plain_return, helped):
    seeded = candidate("seeded", [-150] * 3, -150)
    seeded.policy, ledger = SimpleNamespace(kind="continuous"), probed("Pendulum-v1")
    loop = Loop(ledger, (), SimpleNamespace(settings=Settings(), memory=0), InlineWorkers())
    loop.selection = finished_selection(
        ledger, seeded, candidate("plain", [plain_return] * 3, plain_return)
    )
    loop.selection.credited = seeded.sources
    ranked = SimpleNamespace(source="source", misfit=prediction_error, close=prediction_error < 0.4)
    loop.choice.ranking = SimpleNamespace(sources=[ranked])
    assert loop.selection.leader().kind == ("seeded" if plain_return < -150 else "plain")
    assert (bool(loop.sources), _verdict(loop).startswith("No source helped")) == (
        helped,
        not helped,
    )


def test_an_episode_is_not_abandoned_for_a_hard_start():
    def least_allowed(by_start):
        own = candidate("plain", [-20.0, -21.0], -100.0)
        own.forecast = np.outer(by_start, np.full(HORIZON, 1 / HORIZON))
        own.uncertain = np.zeros(len(by_start))
        return finished_selection(probed("Pendulum-v1", 200), own)._hopeless_return()

    assert least_allowed([-20.0, -20.0, -900.0]) < -900 < least_allowed([-20.0] * 3)


@pytest.mark.parametrize(("left", "played"), [(500, "new"), (300, "tried")])
def test_the_last_episodes_go_to_a_rival_that_can_still_beat_the_baseline(left, played):
    field = [
        candidate("baseline", [-900.0] * 3, -900),
        candidate("plain", [-400.0], -400, name="tried"),
        candidate("plain", [], -200, name="new"),
    ]
    selection = finished_selection(probed("Pendulum-v1", 1400, 1400 + left), *field)
    assert selection._next().name == played
