"""`distrl rank`: probe a target and order the library for it."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from distrl.alignment.source import Source
from distrl.core.errors import InputError, did_you_mean
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.workers import Workers
from distrl.distances.drbdist import DRBDist
from distrl.distances.protocol import Measure
from distrl.envs.checked import DEFAULT_TIME_LIMIT
from distrl.envs.resolve import TaskLike
from distrl.envs.task import Recipe
from distrl.loop import select
from distrl.loop.ledger import Ledger
from distrl.loop.select import Candidate, Ranking
from distrl.loop.transfer import take_probe
from distrl.models.denoising import denoised
from distrl.operations.context import Context
from distrl.store.entries import Entry, read_entry
from distrl.store.shelf import Shelf, each_whole

_COLUMNS = ["source", "score", *select.WEIGHTS, "chance_first", "close", "solved", "content_hash"]


def chosen_entries(shelf: Shelf, only: Sequence[str], exclude: Sequence[str]) -> list[Entry]:
    """The entries that match `only` and not `exclude`. A damaged one is skipped with a warning."""
    names = shelf.names()
    if not names:
        raise InputError(
            f"The library at {shelf.path} is empty. Fill it with `distrl add --standard` or "
            "`distrl add TASK`, or name another with --library."
        )

    def matching(pattern: str) -> set[str]:
        return {name for name in names if name == pattern or fnmatchcase(name, pattern)}

    for pattern in [*only, *exclude]:
        if not matching(pattern):
            raise InputError(f"No source matches '{pattern}'.{did_you_mean(pattern, names)}")
    wanted = set[str]().union(*map(matching, only or ["*"])).difference(*map(matching, exclude))
    if not wanted:
        raise InputError("--source and --exclude leave no source to rank.")
    return each_whole(lambda name: read_entry(shelf, name), sorted(wanted))


def candidates(
    entries: Sequence[Entry], measure: Measure, settings: Settings, workers: Workers
) -> list[Candidate]:
    shared = [workers.share(entry.source) for entry in entries]
    if type(measure) is DRBDist:
        prepared = [entry.belief_network for entry in entries]
    else:
        jobs = [
            workers.submit(
                measure.prepare, source, settings, generator(0, e.source.name), trainer=True
            )
            for e, source in zip(entries, shared, strict=True)
        ]
        prepared = [job.result() for job in jobs]
    return list(map(Candidate, (entry.source for entry in entries), shared, prepared))


def ranking_table(ranking: Ranking | None, entries: Sequence[Entry]) -> pd.DataFrame:
    hashes = {entry.source.name: entry.manifest.content_hash for entry in entries}
    rows = [
        [*(getattr(match, column) for column in _COLUMNS[:-1]), hashes[match.source]]
        for match in (ranking.matches if ranking else [])
    ]
    table = pd.DataFrame(rows, columns=_COLUMNS)
    table.attrs["warnings"] = ranking.warnings if ranking else []
    return table


def one_recipe(context: Context, task: TaskLike, kwargs: dict[str, Any] | None) -> Recipe:
    recipes = context.recipes(task, kwargs)
    if len(recipes) != 1:
        raise InputError(f"{task} describes {len(recipes)} tasks, and one target is needed here.")
    return recipes[0]


def ranking_target(
    context: Context, task: TaskLike, kwargs: dict[str, Any] | None
) -> Recipe | Source:
    """A library task is ranked from its stored steps, without building its environment."""
    if isinstance(task, str) and task in context.shelf and not kwargs:
        return read_entry(context.shelf, task).source
    return one_recipe(context, task, kwargs)


def rank(
    context: Context,
    target: Recipe | Source,
    entries: Sequence[Entry],
    measure: Measure,
    probe_steps: int,
    settings: Settings,
    seed: int,
) -> pd.DataFrame:
    if isinstance(target, Source):
        experience, spent = Experience(target.probe, target.action_set, DEFAULT_TIME_LIMIT), 0
    else:
        with target.build() as env:
            ledger = Ledger(
                env,
                probe_steps,
                generator(seed, "resets"),
                lambda spent: context.progress(f"Probing {env.name}", spent, probe_steps),
            )
            take_probe(ledger, probe_steps, seed)
        experience, spent = ledger.experience, ledger.spent
    with context.workers() as workers:
        sources = candidates(entries, measure, settings, workers)
        experience = workers.submit(denoised, experience, generator(seed, "noise", 0)).result()
        ranking = select.rank(sources, experience, None, measure, seed, workers, context.progress)
    return ranking_table(ranking, entries).assign(target_steps=spent)
