"""Fit the ranking's predicted return on the tuning targets: python -m benchmarks.tuning

It prints the constants of distrl/ranking/prediction.py.
"""

import os
from functools import partial

import numpy as np
import pandas as pd

import distrl
from benchmarks import rankings, sources, suite, targets
from benchmarks.cache import run_all, versioned
from distrl.ranking.prediction import SCORES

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
    rows, _ = rankings.against_returns(make, FOLDER / "library", hidden, seed)
    return [row | {"target": f"small {name}", "seed": seed} for row in rows]


def shares(rows):
    """Quantiles of the share kept, among the first three of each ranking, near each score."""
    rows = rows.groupby(["target", "seed"]).head(3)
    kept = ((rows["return"] - rows.floor) / (rows.ceiling - rows.floor)).dropna()
    # Each ranking counts as much as any other, and so does its first source beside the two others.
    firsts = 1 + (rows.groupby(["target", "seed"]).cumcount() == 0)[kept.index]
    near = [firsts * np.exp(-8 * np.log(rows.score[kept.index] / score) ** 2) for score in SCORES]
    found = [np.quantile(kept, _QUANTILES, weights=each, method="inverted_cdf") for each in near]
    # A worse score never predicts more.
    return np.minimum.accumulate(found).T.round(2)


if __name__ == "__main__":
    sources.build(os.cpu_count())
    small_library()
    print(shares(pd.DataFrame(run_all("Rankings", jobs(), os.cpu_count()))).tolist())
