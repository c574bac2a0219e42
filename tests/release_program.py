"""A program written against the first release. It uses every public name, flag and protocol.

Change it only for a break that users gain from, and then put the upgrade step in CHANGELOG.md.
"""

import json
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from typer.testing import CliRunner

import distrl
from distrl.cli.main import app

SETTINGS = dict(
    discount=0.95, source_steps=2000, live_source_steps=200, source_samples=500, shortlist=5,
    sources_tried=1, rounds=1, learner_updates=40, tuning_generations=1, transferred_samples=200,
    dbn_updates=20, rbm_updates=20, rbm_hidden=8, rbm_factors=8, features=8,
    fqi_regressor="linear", shared_variables={}, step_timeout=120.0,
)  # fmt: skip
ENTRY_KEYS = {
    "name", "env", "kwargs", "observation_dim", "actions", "mean_return", "random_return", "solved",
    "evaluated", "policy_return", "return_lost", "content_hash",
}  # fmt: skip
RANKING_KEYS = {
    "source", "score", "distance", "misfit", "goal_gap", "size_gap", "rehearsal_gap",
    "chance_first", "close", "comparable", "solved", "content_hash", "target_steps",
}  # fmt: skip
RUN_KEYS = {
    "path", "report", "target", "seed", "budget", "finished", "target_steps", "data_steps",
    "measuring_steps", "simulator_calls", "read_table", "sources", "chosen", "chosen_kind",
    "verdict", "warnings", "mean_return", "episodes", "return_basis", "random_return", "loss_bound",
    "comparison",
}  # fmt: skip
EVALUATION_KEYS = {
    "path", "target", "mean_return", "std_return", "episodes", "returns", "measuring_steps",
}  # fmt: skip
EPISODE_COLUMNS = {"episode", "purpose", "contestant", "steps", "return", "ending", "target_steps"}
SHORT = {"max_episode_steps": 20}
CALLED = set()


class Checked:
    def check(self, target, sources, settings):
        assert isinstance(settings, distrl.Settings)
        for task in (target, *sources):
            assert (bool(task.name), len(task.sensor_names), task.finite) == (True, 3, False)
        CALLED.add("check")


class MeanGap(Checked):
    def prepare(self, source, settings, rng):
        assert source.name and len(source.sensor_names) == source.samples.observations.shape[1]
        return {"mean": source.probe.observations.mean(0)}

    def distance(self, prepared, pair):
        CALLED.add("distance")
        seen = pair.phi.observations(pair.target_steps.observations)
        return float(np.tanh(np.linalg.norm(seen.mean(0) - prepared["mean"])))


class AsTheyAre(Checked):
    def translate(self, pair, settings, rng):
        CALLED.add("translate")
        steps, rows = pair.source.samples, slice(settings.transferred_samples)
        return distrl.Transitions(
            observations=steps.observations[rows],
            actions=steps.actions[rows],
            rewards=steps.rewards[rows],
            next_observations=steps.next_observations[rows],
            terminated=steps.terminated[rows],
            truncated=steps.truncated[rows],
        )


class Damper(Checked):
    """A learner that chooses from the menu of a continuous control."""

    def learn(self, experience, samples, settings, rng):
        CALLED.add("seeded" if samples else "plain")
        assert samples is None or len(samples.weights) == len(samples.steps.rewards)
        assert experience.steps.actions.shape[1] == 1
        menu = experience.action_set.menu
        assert menu.tolist() == [[-2], [-1], [0], [1], [2]]
        return lambda observations: -observations[:, 2:] * menu[:, 0]


def in_python():
    shown = []
    options = dict(address=None, inline=True, gpus=None, progress=lambda *told: shown.append(told))
    with distrl.Library("library", **options) as library:
        light = distrl.Task("Pendulum-v1", kwargs={"g": 5.0}, name="light")
        settings = distrl.Settings(**SETTINGS)
        added = library.add(light, set=SHORT, settings=settings, seed=1, standard=False)
        assert set(added.columns) >= ENTRY_KEYS and added.actions[0] == 5
        library.add(
            gym.make("Pendulum-v1", **SHORT), name="rig", policy=lambda seen: [-0.2 * seen[2]],
            vecnormalize=None, explore=lambda seen: [seen[1]], action_filter=lambda action: action,
            replace=True, settings=SETTINGS,
        )  # fmt: skip
        assert list(library.list()["name"]) == ["light", "rig"] and shown
        assert library.show("rig")["policy_return"] < 0
        assert len(library.rank(all=True, top=1, settings=SETTINGS)) == 2
        library.remove("rig")

        common = dict(set=SHORT, source="l*", exclude=(), settings=SETTINGS, seed=2)
        ranking = library.rank("Pendulum-v1", measure=MeanGap(), probe=60, out="ranking", **common)
        assert set(ranking.columns) >= RANKING_KEYS and ranking.target_steps[0] == 60
        assert isinstance(ranking.attrs["warnings"], list)
        run = library.transfer(
            "Pendulum-v1", budget=100, measure=MeanGap(), mapping=AsTheyAre(), learner=Damper(),
            compare=True, data="ranking", out="run", resume=True, add_as="learned",
            action_filter=lambda observation, action: action, **common,
        )  # fmt: skip
        assert {"check", "distance", "translate", "seeded", "plain"} == CALLED
        assert isinstance(run, distrl.Run) and distrl.load_run(run.path).summary == run.summary
        assert set(run.summary) >= RUN_KEYS and run.summary["data_steps"] == 60
        assert run.summary["chosen_kind"] in ("mapped", "seeded", "plain")
        comparison = {"effect", "no_transfer_return", "no_transfer_steps", "metrics"}
        assert set(run.summary["comparison"]) >= comparison
        assert set(run.episodes.columns) >= EPISODE_COLUMNS
        assert (run.target_steps, len(run.metrics), run.ranking.source[0]) == (100, 5, "light")
        assert run.mean_return < 0

        policy = distrl.load_policy(run.path, action_filter=lambda action: action)
        assert isinstance(policy, distrl.Policy)
        action = policy([1.0, 0.0, 0.5])
        assert action in gym.make("Pendulum-v1").action_space
        actions, state = policy.predict(np.eye(3), None, None, deterministic=True)
        assert (actions.shape, state) == ((3, 1), None)
        task = distrl.Task("Pendulum-v1", SHORT)
        played = library.evaluate(run, episodes=2, seed=1, task=task, action_filter=lambda a: a)
        assert set(played) >= EVALUATION_KEYS and played["measuring_steps"] == 40
        library.export(run, "policy.py")
        exported = runpy.run_path("policy.py")
        exported["policy"].action_filter = lambda action: action
        np.testing.assert_allclose(exported["policy"]([1.0, 0.0, 0.5]), action, atol=1e-5)
        assert exported["predict"](np.eye(3))[0].shape == (3, 1)
        assert library.report(run).exists()

        try:
            library.transfer_many(
                [task, "Nothing-v0"], seeds=2, budget=100, no_transfer=True, settings=SETTINGS
            )
        except distrl.DistrlError as error:
            assert isinstance(error, distrl.InputError) and len(error.finished) == 2
        else:
            raise AssertionError("An unknown task was accepted.")
    for protocol, method in (
        (distrl.Measure, MeanGap), (distrl.Mapping, AsTheyAre), (distrl.Learner, Damper),
    ):  # fmt: skip
        assert isinstance(method(), protocol)


def on_the_command_line():
    def distrl_says(line):
        result = CliRunner().invoke(app, [*line.split(), "--json", "--debug"])
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    Path("settings.yaml").write_text(json.dumps(SETTINGS))
    Path("mine.py").write_text("def act(observation):\n    return [0.0]\n")
    where = "--library cli --settings settings.yaml --inline --seed 3 --set max_episode_steps=20"
    distrl_says(f"add Pendulum-v1 --name mine --policy mine.py:act {where}")
    (entry,) = distrl_says(f"add Pendulum-v1 --name one --replace {where}")
    assert set(entry) >= ENTRY_KEYS and distrl_says("list --library cli")[1] == entry
    assert distrl_says("show one --library cli")["content_hash"] == entry["content_hash"]
    chosen = f"--source o* --exclude mine --measure dynamics {where}"
    (row,) = distrl_says(f"rank Pendulum-v1 --probe 60 --top 1 --out probed {chosen}")
    assert set(row) >= RANKING_KEYS
    assert "target" in distrl_says("rank --all --library cli --source one --inline")[0]
    (run,) = distrl_says(
        "transfer Pendulum-v1 --budget 100 --mapping affine --learner nfq --data probed --compare "
        f"--seeds 1 --out done --resume --add-as two {chosen}"
    )["runs"]
    assert set(run) >= RUN_KEYS
    distrl_says(f"transfer Pendulum-v1 --budget 100 --no-transfer --learner lspi {where}")
    played = distrl_says("evaluate done --episodes 2 --task two --library cli --seed 1")
    assert set(played) >= EVALUATION_KEYS
    assert Path(distrl_says("report done")["report"]).exists()
    distrl_says("export done samples.parquet")
    assert {"transferred", "source"} <= set(pd.read_parquet("samples.parquet").columns)
    assert distrl_says("remove two --library cli") == {"removed": "two"}
    # These need Ray, a brought agent or minutes, and have tests of their own.
    for command, flags in {
        "add": ["--standard", "--vecnormalize", "--address", "--gpus"],
        "rank": ["--address", "--gpus"],
        "transfer": ["--address", "--gpus"],
        "demo": ["--out", "--seed", "--json", "--debug", "--address", "--inline", "--gpus"],
    }.items():
        text = CliRunner().invoke(app, [command, "--help"]).stdout
        assert all(flag in text for flag in flags)
