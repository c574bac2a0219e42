"""`distrl add`: solve tasks and store them as sources."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from distrl.core.arrays import Array
from distrl.core.errors import DistrlError, InputError
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.workers import Workers
from distrl.distances.drbdist import DRBDist
from distrl.envs.resolve import TaskLike, resolve
from distrl.envs.spaces import Spaces
from distrl.envs.task import Recipe
from distrl.loop.prepare import fit_source
from distrl.loop.solve import Solution, solve
from distrl.operations.context import Context, raise_failures, side_by_side
from distrl.store.entries import encode_entry
from distrl.store.files import check_writable
from distrl.store.manifests import EntryManifest, StoredTask
from distrl.store.tasks import stored_task


def add(
    context: Context,
    tasks: Sequence[TaskLike],
    name: str | None,
    kwargs: dict[str, Any] | None,
    overwrite: bool,
    settings: Settings,
    seed: int,
) -> list[EntryManifest]:
    if not tasks:
        raise InputError("Name a task to add, or use --standard for the standard library.")
    if name is not None and len(tasks) > 1:
        raise InputError("--name names one task, but several were given. Add them one at a time.")
    planned: dict[str, tuple[Recipe, StoredTask]] = {}
    errors: list[DistrlError] = []
    for task in tasks:
        try:
            for recipe in _recipes(context, task, kwargs):
                recipe = replace(recipe, name=recipe.name if name is None else name)
                context.shelf.check_free(recipe.name, overwrite)
                if recipe.name in planned:
                    raise InputError(f"Two tasks are named '{recipe.name}'. Give one another name.")
                with recipe.build() as env:
                    planned[recipe.name] = recipe, stored_task(recipe, env)
        except InputError as error:
            errors.append(error)

    added: list[EntryManifest] = []
    if planned:
        check_writable(context.shelf.path)
        with context.workers() as workers:

            def add_one(plan: tuple[Recipe, StoredTask]) -> None:
                recipe, task = plan
                solution = workers.submit(solve, recipe.build, recipe.name, settings, seed).result()
                added.append(
                    store(context, workers, recipe.name, task, solution, overwrite, settings, seed)
                )
                context.progress("Solving sources", len(added), len(planned))

            context.progress("Solving sources", 0, len(planned))
            errors += filter(None, side_by_side(add_one, list(planned.values()), workers))
    added.sort(key=lambda manifest: list(planned).index(manifest.name))
    raise_failures(errors, f"Added: {', '.join(m.name for m in added)}." if added else "")
    return added


def _recipes(context: Context, task: TaskLike, kwargs: dict[str, Any] | None) -> list[Recipe]:
    try:
        return context.recipes(task, kwargs)
    except InputError:
        # `add ID --replace` must be able to mend the damaged entry of the same name.
        if isinstance(task, str) and task in context.shelf:
            return resolve(task, kwargs)
        raise


def store(
    context: Context,
    workers: Workers,
    name: str,
    task: StoredTask,
    solution: Solution,
    overwrite: bool,
    settings: Settings,
    seed: int,
) -> EntryManifest:
    """Fit a solved task's models, and write its entry."""
    action_set = Spaces.from_description(task.spaces).action_set
    source = workers.submit(fit_source, name, action_set, solution, seed).result()
    rng = generator(seed, name, "prepare")
    network = workers.submit(DRBDist().prepare, source, settings, rng, trainer=True).result()
    manifest, files = encode_entry(
        source,
        network,
        task,
        settings,
        mean_return=_mean(solution.returns),
        random_return=_mean(solution.random_returns),
        source_steps=solution.steps,
        seed=seed,
    )
    context.shelf.write(manifest, files, overwrite)
    return manifest


def _mean(returns: Array) -> float | None:
    return float(returns.mean()) if len(returns) else None
