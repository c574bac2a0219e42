"""`distrl transfer`: run the loop for each target and seed, and store each run."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from distrl.core.errors import DistrlError, InputError
from distrl.core.methods import method_name
from distrl.core.seeds import generator
from distrl.core.workers import Workers
from distrl.distances import MEASURES
from distrl.envs.checked import CheckedEnv
from distrl.envs.task import Recipe
from distrl.learners import LEARNERS
from distrl.loop import comparison
from distrl.loop.comparison import Curve
from distrl.loop.entrants import Methods
from distrl.loop.select import Candidate
from distrl.loop.solve import Solution
from distrl.loop.transfer import Outcome, transfer
from distrl.mappings import MAPPINGS
from distrl.operations import adding, results
from distrl.operations.context import Context, raise_failures, side_by_side
from distrl.operations.ranking import candidates, ranking_table
from distrl.policies.exploration import uniform
from distrl.store.entries import Entry
from distrl.store.files import check_writable
from distrl.store.manifests import RunManifest
from distrl.store.runs import Run, check_empty, fresh_folder, write_run
from distrl.store.tasks import stored_task

_METRIC_COLUMNS = ["metric", "transfer", "no_transfer", "difference"]


@dataclass(frozen=True)
class Request:
    """What the runs of one command share. Without `entries` there is no transfer."""

    entries: Sequence[Entry]
    budget: int
    methods: Methods
    compare: bool
    add_as: str | None


@dataclass(frozen=True)
class _Plan:
    recipe: Recipe
    seed: int
    folder: Path


def transfer_all(
    context: Context,
    recipes: Sequence[Recipe],
    seeds: Sequence[int],
    request: Request,
    out: Path | None,
) -> list[Run]:
    plans = _plan(recipes, seeds, out)
    if request.add_as is not None:
        if len(plans) > 1:
            raise InputError("--add-as stores one run. Give one target and one seed.")
        context.shelf.check_free(request.add_as, replace=False)
        check_writable(context.shelf.path)
    for recipe in recipes:
        with recipe.build():
            pass
    with context.workers() as workers:
        sources = candidates(
            request.entries, request.methods.measure, request.methods.settings, workers
        )
        done = side_by_side(
            lambda plan: _run(context, workers, sources, request, plan), plans, workers
        )
    runs = [run for run in done if isinstance(run, Run)]
    finished = f"Finished: {', '.join(str(run.path) for run in runs)}." if runs else ""
    raise_failures([error for error in done if isinstance(error, DistrlError)], finished)
    return runs


def _plan(recipes: Sequence[Recipe], seeds: Sequence[int], out: Path | None) -> list[_Plan]:
    if not recipes:
        raise InputError("Name at least one target.")
    labels = [recipe.name.replace("/", "-").lstrip(".") for recipe in recipes]
    if len(set(labels)) < len(labels):
        raise InputError("Two targets have the same name. Name each once, or use --seeds.")
    root = out or fresh_folder(labels[0])
    check_empty(root)
    if len(recipes) * len(seeds) == 1:
        return [_Plan(recipes[0], seeds[0], root)]
    return [
        _Plan(recipe, seed, root / f"{label}-seed-{seed}")
        for recipe, label in zip(recipes, labels, strict=True)
        for seed in seeds
    ]


def _run(
    context: Context, workers: Workers, sources: Sequence[Candidate], request: Request, plan: _Plan
) -> Run:
    methods, budget = request.methods, request.budget
    with plan.recipe.build() as env:
        task = stored_task(plan.recipe, env)

        def save(
            outcome: Outcome, curve: Curve | None, extra: dict[str, Any], **tables: pd.DataFrame
        ) -> None:
            identity = {
                "path": str(plan.folder),
                "target": env.name,
                "seed": plan.seed,
                "budget": budget,
            }
            manifest = RunManifest(
                runs=[identity | results.summary(outcome, curve, bool(sources)) | extra],
                task=task,
                methods={
                    "measure": method_name(methods.measure, MEASURES),
                    "mapping": method_name(methods.mapping, MAPPINGS),
                    "learner": method_name(methods.learner, LEARNERS),
                },
                settings=asdict(methods.settings),
            )
            ranking = ranking_table(outcome.ranking, request.entries)
            tables |= results.tables(outcome) | {"ranking": ranking}
            write_run(plan.folder, manifest, outcome.winner.policy, tables)

        outcome = transfer(env, sources, budget, methods, plan.seed, workers, context.progress)
        # Stored before the comparison, so that a fault there cannot cost the run.
        unmeasured = {"measuring_steps": 0, "comparison": None}
        save(outcome, None, unmeasured, metrics=pd.DataFrame(columns=_METRIC_COLUMNS))
        if request.compare:
            control = transfer(env, [], budget, methods, plan.seed, workers, context.progress)
            curves, extra = _compare(env, outcome, control, budget, plan.seed)
            metrics = pd.DataFrame(extra["comparison"]["metrics"], columns=_METRIC_COLUMNS)
            save(
                outcome,
                curves["transfer"],
                extra,
                metrics=metrics,
                curves=results.curves_table(curves),
            )
    if request.add_as is not None:
        solution = _as_solution(outcome)
        adding.store(
            context, workers, request.add_as, task, solution, False, methods.settings, plan.seed
        )
    return Run(plan.folder)


def _compare(
    env: CheckedEnv, outcome: Outcome, control: Outcome, budget: int, seed: int
) -> tuple[dict[str, Curve], dict[str, Any]]:
    ours, theirs = Curve.of(outcome, env, seed), Curve.of(control, env, seed)
    random = uniform(len(env.spaces.action_set), generator(seed, "random"))
    random_returns, random_steps = comparison.measure(env, random, 5, seed)
    threshold = env.env.spec.reward_threshold if env.env.spec else None
    measuring = control.target_steps + ours.measuring_steps + theirs.measuring_steps + random_steps
    return {"transfer": ours, "no_transfer": theirs}, {
        "measuring_steps": measuring,
        "comparison": {
            "effect": comparison.effect(ours, theirs),
            "no_transfer_return": float(theirs.final_returns.mean()),
            "no_transfer_steps": control.target_steps,
            "metrics": comparison.five_metrics(
                ours, theirs, random_returns.mean(), budget, threshold
            ),
        },
    }


def _as_solution(outcome: Outcome) -> Solution:
    """The run's own steps and episodes: making the target a source costs no further step."""
    steps = outcome.experience.steps
    probed = sum(episode.steps for episode in outcome.episodes if episode.purpose == "probe")
    return Solution(
        policy=outcome.winner.policy,
        probe=steps[:probed],
        history=steps,
        returns=np.array(outcome.winner.returns),
        random_returns=np.array([outcome.random_return]),
        steps=outcome.target_steps,
    )
