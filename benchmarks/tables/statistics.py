"""Estimates with 95% bootstrap intervals, after Agarwal et al. (2021)."""

import numpy as np
from scipy.stats import trim_mean


def iqm(values):
    return trim_mean(values, 0.25)


def estimate(rows, column, statistic=iqm, digits=2, strata="target", sign=""):
    """Seeds are resampled within each stratum."""
    rows, rng = rows.dropna(subset=column), np.random.default_rng(0)
    if rows.empty:
        return "-"
    groups = [group.to_numpy(float) for _, group in rows.groupby(strata)[column]]
    draws = np.hstack([rng.choice(group, (2000, len(group))) for group in groups])
    low, high = np.quantile([statistic(draw) for draw in draws], [0.025, 0.975])
    style = f"{sign},.{digits}f"
    return f"{statistic(np.concatenate(groups)):{style}} [{low:{style}}, {high:{style}}]"


def geometric_mean(values):
    return np.exp(np.log(values).mean())
