"""Ask and tell, pausing, and extending."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distrl
from distrl.core.actions import ActionSet, Control
from distrl.core.seeds import draw_seed, generator
from distrl.store.learners import read_learners
from tests.conftest import QUICK, ROOT, answer, invoke, wait_until
from tests.heaters import PI, PLANT, Heater, cost, plant
from tests.test_export import Compiled

pytestmark = pytest.mark.usefixtures("no_pages")
SPACES = Heater.observation_space, Heater.action_space, 40
OPTIONS = {"budget": 400, "no_transfer": True, "settings": QUICK}


def play(episode, env, number):
    """From the start that distrl would have given the environment itself."""
    observation, _ = env.reset(seed=draw_seed(generator(0, "reset", number)))
    while not episode.over:
        observation, reward, terminated, *_ = env.step(episode.ask(observation))
        episode.tell(observation, reward, terminated)


def steps_of(run):
    return pd.read_parquet(Path(run) / "steps.parquet")


@pytest.mark.parametrize("inline", [True, False], ids=["inline", "on Ray"])
def test_an_experiment_is_the_same_run_as_a_transfer(solved, inline):
    options = OPTIONS | {"no_transfer": False, "source": "mass", "memory": 2, "baseline": PI}
    library, rests = distrl.Library(solved.path, inline=inline), []
    with library.experiment(*SPACES, rest=lambda: rests.append(1), **options) as experiment:
        for number, episode in enumerate(experiment):
            play(episode, plant(), number)
    run = solved.transfer(plant(), **options)
    pd.testing.assert_frame_equal(steps_of(experiment.run), steps_of(run))
    assert experiment.run.summary["chosen"] == run.summary["chosen"]
    assert experiment.run.summary["finished"]
    assert len(rests) >= 3


def test_the_plant_of_an_experiment_counts_as_its_target_if_the_user_says_so(empty):
    with empty.experiment(*SPACES, out="run", **OPTIONS) as experiment:
        for number, episode in enumerate(experiment):
            play(episode, plant(), number)
    evaluate = partial(empty.evaluate, "run", task=plant, episodes=2)
    assert (evaluate()["on_target"], evaluate(as_target=True)["on_target"]) == (False, True)


def test_misuse_is_refused_and_loses_no_step(empty):
    def refused(cause, call, *arguments, **keywords):
        with pytest.raises(distrl.InputError, match=cause):
            call(*arguments, **keywords)

    experiment, seen = empty.experiment(*SPACES, out="run", **OPTIONS), [30.0, 50.0]
    refused("`with` block", next, experiment)
    with experiment:
        episode = next(experiment)
        refused("not been played", next, experiment)
        refused("Call ask first", episode.tell, seen, 0.0)
        refused("3 values", episode.ask, [1, 2, 3])
        assert episode.ask(seen) in Heater.action_space
        refused("twice in a row", episode.ask, seen)
        refused("no result yet", next, experiment)
        refused("finite", episode.tell, [np.nan, 0], 0.0)
        refused("one finite reward", episode.tell, seen, None)
        refused("one finite reward", episode.tell, seen, [1, 2])
        refused("outside the action space", episode.tell, seen, 0.0, applied=[7.0])
        episode.tell([31.0, 50.0], -19.0, applied=[0.125])
        later = next(experiment)
        refused("is over", episode.ask, seen)
        later.ask(seen)
        later.tell(seen, -1000, True)
        assert later.over
        refused("no policy yet", lambda: experiment.run)
    assert steps_of("run").action[0] == 0.125
    assert steps_of("run").reward.tolist() == [-19, -1000]
    with empty.experiment(*SPACES, out="run", resume=True, **OPTIONS) as experiment:
        for number, episode in enumerate(experiment):
            play(episode, plant(), number)
    assert steps_of("run").action[0] == 0.125
    assert len(steps_of("run")) == experiment.run.target_steps == 400
    assert experiment.run.summary["failures"] == steps_of("run").terminated.sum() > 0


def test_leaving_the_block_is_a_pause_and_a_finished_experiment_can_be_extended(empty):
    def visit(episodes, **options):
        with empty.experiment(*SPACES, out="run", baseline=PI, **OPTIONS, **options) as experiment:
            for number, episode in zip(range(episodes), experiment, strict=False):
                play(episode, plant(), number)
        return experiment.run.target_steps, experiment.run.summary["finished"]

    assert visit(7) == (280, False)
    with pytest.raises(distrl.InputError, match="not finished"):
        visit(1, extend=200)
    assert visit(99, resume=True) == visit(99, resume=True) == (400, True)
    assert visit(2, extend=200) == (480, False)
    assert visit(99, resume=True) == (600, True)


def test_an_operators_stop_is_no_whole_episode(empty):
    with empty.experiment(*SPACES, out="run", **OPTIONS) as experiment:
        (episode := next(experiment)).ask([30, 50])
        episode.tell([30, 50], -20, truncated=True)
        assert episode.over
    assert pd.read_parquet("run/episodes.parquet").ending.tolist() == ["cut"]
    with pytest.raises(distrl.InputError, match="max_episode_steps was 40"):
        empty.experiment(*SPACES[:2], 7, out="run", resume=True, **OPTIONS).__enter__()


def test_another_baseline_is_measured_again(empty, caplog):
    empty.transfer(PLANT, out="run", baseline=PI, **OPTIONS)
    empty.transfer(PLANT, out="run", baseline=PI, extend=80, **OPTIONS)
    assert "another controller" not in caplog.text
    run = empty.transfer(PLANT, out="run", baseline=lambda seen: [0.0], extend=120, **OPTIONS)
    assert "another controller" in caplog.text
    assert run.summary["baseline"]["action_movement"] == 0


def test_an_extended_run_keeps_its_steps_its_winner_and_its_learners():
    # In a second round, a plain actor-critic that has stopped improving would start afresh.
    Path("once.yaml").write_text(str(QUICK | {"rounds": 1}))
    options = [PLANT, "--no-transfer", "--inline", "--settings", "once.yaml", "--out", "run"]
    (first,) = answer("transfer", *options, "--budget", 300, "--memory", 2)["runs"]
    steps, before = (
        steps_of("run"),
        read_learners(Path("run"), ActionSet((Control(0, 1, False),)))[None],
    )
    assert "memory was 2" in invoke("transfer", *options, "--extend", 200).stderr
    (second,) = answer("transfer", *options, "--memory", 2, "--extend", 200)["runs"]
    assert (second["budget"], second["target_steps"], second["finished"]) == (500, 500, True)
    pd.testing.assert_frame_equal(steps_of("run")[:300], steps)
    assert first["chosen"] in set(pd.read_parquet("run/contestants.parquet").contestant)
    after = read_learners(Path("run"), ActionSet((Control(0, 1, False),)))[None]
    for weights in (lambda s: s.actor_critic.critics.layers[1], lambda s: s.machine.layers[1]):
        assert 0.7 < np.corrcoef(weights(before).ravel(), weights(after).ravel())[0, 1] < 1


def test_the_example_is_killed_resumes_and_exports_to_c():
    shutil.copytree(ROOT / "examples" / "heater", ".", dirs_exist_ok=True)
    command = [sys.executable, "tune.py"]
    with subprocess.Popen(command) as first:
        wait_until(Path("run/run.json").exists)
        first.kill()
    assert not distrl.load_run("run").summary["finished"]
    subprocess.run(command, check=True)
    summary = distrl.load_run("run").summary
    assert (summary["target_steps"], summary["failures"]) == (1000, 0)
    corrects = summary["chosen_kind"] == "corrected"
    assert cost(Compiled("heater.c", PI() if corrects else None)) < cost(PI()) / 2
