"""What eight learners score beside the usual two, with known sensors and 500 steps."""

import pandas as pd

from benchmarks import arms
from benchmarks.results import by, some, spread
from benchmarks.targets import REPORTED, SEEDS

_WIDE = arms.Arm("population of 8", 500, True, arms.FEW.name, {"settings": {"population": 8}})
_BODIES = "weak Hopper", "lagging Hopper", "lame HalfCheetah", "uphill HalfCheetah", "slow Walker2d"


def jobs():
    """The runs with two learners are those of the part `transfer`."""
    return [
        arms.job(REPORTED[name], _WIDE, seed, turn)
        for turn, seed in enumerate(SEEDS)
        for name in _BODIES
    ]


def _pairs(results):
    two, eight = (arms.final(results, name) for name in (_WIDE.against, _WIDE.name))
    return some(pd.merge(two, eight, on=["target", "seed"], suffixes=("_2", "_8")))


def _table(results):
    def cells(own):
        return {
            "seeds": len(own),
            "2 learners": spread(own.score_2),
            "8 learners": spread(own.score_8),
        }

    return by(_pairs(results), ["target"], cells)


def _higher(results):
    pairs = _pairs(results)
    two, eight = pairs.score_2, pairs.score_8
    met = eight.mean() > two.mean() and eight.min() > two.min()
    return f"{spread(eight)} against {spread(two)}", len(pairs), met


TABLES = {"population": _table}
GOALS = {("Score of 8 learners against 2, 500 steps", "A higher mean and a higher worst"): _higher}
