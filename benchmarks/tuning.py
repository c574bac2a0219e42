"""Fit the ranking on the tuning targets: python -m benchmarks.tuning

It prints the constants of distrl/ranking/prediction.py, and what other weights of the score gain.
"""

import os
from functools import partial

import numpy as np
import pandas as pd

import distrl
from benchmarks import rankings, sources, suite, targets
from benchmarks.cache import run_all, versioned
from distrl.ranking.prediction import SCORES
from distrl.ranking.scores import WEIGHTS

FOLDER = versioned("tuning")
_SMALL = [name for name in suite.SOURCES if name != "lander" and not name.startswith("linear")]
_QUANTILES = (0.1, 0.5, 0.9)


def jobs():
    def job(work, *arguments):
        return FOLDER, "-".join([work.__name__, *map(str, arguments)]), partial(work, *arguments)

    kin = [t.name for t in suite.TUNING if t.group in ("kin", "stranger")]
    real = [job(large, name, seed) for seed in (1, 2) for name in targets.TUNING]
    return real + [job(small, name, seed) for seed in (1, 2) for name in kin]


def small_library():
    library = distrl.Library(FOLDER / "library", inline=True)
    for name in sorted(set(_SMALL) - set(library.list()["name"])):
        library.add(suite.SOURCES[name], name=name, settings={"source_steps": 70_000})


def large(name, seed):
    return rankings.ranked(targets.TUNING[name], seed)


def small(name, seed):
    target = next(each for each in suite.TUNING if each.name == name)
    hidden = [pattern for pattern in target.exclude if not pattern.startswith("linear")]
    make = partial(target.disguised, seed)
    rows = rankings.against_returns(make, FOLDER / "library", hidden, seed)
    return [row | {"target": f"small {name}", "seed": seed} for row in rows]


def shares(rows):
    """Quantiles of the share kept, near each score. A source counts for less the lower it ranks."""
    kept = (
        ((rows["return"] - rows.floor) / (rows.ceiling - rows.floor))
        .replace([np.inf, -np.inf], np.nan)
        .dropna()
    )
    places = 1 + rows.groupby(["target", "seed"]).cumcount()[kept.index]
    near = [np.exp(-4 * np.log(rows.score[kept.index] / score) ** 2) / places for score in SCORES]
    found = [np.quantile(kept, _QUANTILES, weights=each, method="inverted_cdf") for each in near]
    # A worse score never predicts more.
    return np.minimum.accumulate(found).T.round(2)


def weights(rows):
    """The first pick's mean share of the best source's gain: under today's weights, under the best
    of many others, and under the best of those on the other targets."""
    today, rng = np.array(list(WEIGHTS.values())), np.random.default_rng(0)
    tried = np.vstack([today, today * rng.lognormal(0, 1, (2000, len(today)))])
    worth = {}
    for case, own in rows.groupby(["target", "seed"]):
        gains = (own["return"] - own.random).to_numpy()
        scores = own.score.to_numpy() + (tried - today) @ own[list(WEIGHTS)].to_numpy().T
        if gains.max() > 0:
            worth[case] = gains[scores.argmin(1)].clip(0) / gains.max()
    worth = pd.DataFrame(worth).T
    held_out = [
        row[worth.drop(name, level=0).mean().idxmax()] for (name, _), row in worth.iterrows()
    ]
    return {
        "today": worth[0].mean(),
        "fitted": (worth.mean().max(), tried[worth.mean().idxmax()].round(1).tolist()),
        "fitted, on targets held out": np.mean(held_out),
    }


if __name__ == "__main__":
    sources.build(os.cpu_count())
    small_library()
    ranked = pd.DataFrame(run_all("Rankings", jobs(), os.cpu_count()))
    print(shares(ranked).tolist(), weights(ranked), sep="\n")
