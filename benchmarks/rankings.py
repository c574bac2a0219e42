"""Rankings of the library and of one body's versions, beside what each source really returns."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks import sources
from benchmarks.bodies import changed
from benchmarks.jobs import Job
from benchmarks.playing import checked, fresh_mean
from benchmarks.results import count, spread
from benchmarks.targets import REPORTED, SEEDS
from distrl.cluster.inline import InlineWorkers
from distrl.core.seeds import generator
from distrl.core.workers import silent
from distrl.operations.catalogue import Catalogue
from distrl.operations.results import ranking_table
from distrl.ranking.drbdist import DRBDist
from distrl.ranking.ranker import rank
from distrl.ranking.scores import PREDICTION
from distrl.store.shelf import Shelf
from distrl.transfer.ledger import Ledger
from distrl.transfer.rounds import Privileges, cleaned_experience

_PROBE, _EPISODES = 500, 4
_VERSIONS = {"HalfCheetah-v5": {}} | sources.VERSIONS
_COLUMNS = ["source", "score", "distance", "misfit", *PREDICTION]


def jobs():
    found = []
    for turn, seed in enumerate(SEEDS):
        found.append(Job(versions, (seed,), needs=list(_VERSIONS), turn=turn))
        found += [Job(ranked, (t, seed), needs=sources.MAIN, turn=turn) for t in REPORTED.values()]
    return found


def ranked(target, seed):
    build, labels = checked(partial(target.disguised, seed)), {"target": target.name, "seed": seed}
    ranking = ranking_of(
        build, Catalogue(Shelf(sources.FOLDER), DRBDist(), sources.SETTINGS, sources.MAIN), seed
    )
    labels |= {"table": "rankings", "random": fresh_mean(build, None, _EPISODES, seed)}
    rows = ranking_table(ranking)[_COLUMNS].to_dict("records")
    return [
        labels | row | {"return": mapped_return(build, ranking, place, _EPISODES, seed)}
        for place, row in enumerate(rows)
    ]


def ranking_of(build, catalogue, seed):
    """Unlike the table that `rank` returns, it holds each source's map."""
    ledger, workers = Ledger(build(), _PROBE, seed), InlineWorkers()
    ledger.follow(ledger.probe(_PROBE))
    names = tuple(f"obs_{index}" for index in range(ledger.memory.sensors))
    experience = cleaned_experience(ledger, Privileges(names), workers)
    shortlist = partial(catalogue.shortlist, workers, list(catalogue.hashes))
    return rank(shortlist, experience, None, DRBDist(), seed, workers, silent)


def mapped_return(build, ranking, place, episodes, seed):
    each = ranking.sources[place]
    policy = each.maps[0].policy_of(ranking.shared[each.source].source)
    return fresh_mean(build, policy.act, episodes, seed)


def versions(seed):
    """Each version of HalfCheetah, with its physics moved by a further 7%, among all eight."""
    rng, rows = generator(seed, "nearest"), []
    for own, physics in _VERSIONS.items():
        moved = {
            name: np.multiply(physics.get(name, 1.0), rng.choice([0.93, 1.07])).tolist()
            for name in ("mass", "gears", "gravity", "friction")
        }
        make = partial(changed, "HalfCheetah-v5", **moved)
        options = {"source": list(_VERSIONS), "probe": 200, "same_sensors": True, "out": own}
        table = sources.library().rank(make, seed=seed, **options)
        labels = {"table": "versions", "target": own, "seed": seed}
        labels["random"] = fresh_mean(checked(make), None, 2, seed)
        for row in table[_COLUMNS].to_dict("records"):
            act = sources.source(row["source"]).policy.act
            rows.append(labels | row | {"return": fresh_mean(checked(make), act, 2, seed)})
    return rows


def _picks(rows, distances):
    """Each ranking's first source, with its share of the best one's gain over random actions."""
    cases, gains = [rows.target, rows.seed], rows["return"] - rows.random
    rows = rows.assign(worth=gains / gains.groupby(cases).transform("max"))
    return rows.loc[distances.dropna().groupby(cases).idxmin()]


def _table(kind, results):
    rows, lines = results(kind), []
    ways = {
        "the score": rows.score,
        "the score without DRBDist": rows.score - rows.distance - rows.misfit,
        "DRBDist alone": rows.distance,
    }
    for name, distances in ways.items():
        picks, pairs = _picks(rows, distances), rows[["return"]].assign(near=-distances)
        order = pairs.groupby([rows.target, rows.seed]).corr("spearman").near.xs("return", level=-1)
        line = {
            "the pick of": name,
            "rankings": len(picks),
            "share of the best": spread(picks.worth),
        }
        if kind == "versions":
            line["the target's own version"] = count(picks.source == picks.target)
        covered = picks["return"].between(picks.predicted_low, picks.predicted_high)
        lines.append(
            line
            | {"rank correlation": spread(order), "its interval holds its return": count(covered)}
        )
    return pd.DataFrame(lines)


def _nearest_first(results):
    picks = _picks(rows := results("versions"), rows.distance)
    own = picks.source == picks.target
    return count(own), len(own), own.mean() >= 0.9


def _worth(results):
    worth = _picks(rows := results("versions"), rows.distance).worth
    return spread(worth), len(worth), worth.mean() >= 0.9


TABLES = {kind: partial(_table, kind) for kind in ("rankings", "versions")}
GOALS = {
    ("DRBDist puts the nearest of 8 versions first", "9 of 10"): _nearest_first,
    ("Its pick's share of the best version's gain", "0.9"): _worth,
}
