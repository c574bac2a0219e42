"""The tables of docs/benchmarks.md. Each shows whatever rows have been measured."""

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.autonomy import ARMS
from benchmarks.targets import PEERS_BUDGET, REPORTED

_PEERS, _THRESHOLD = ("SAC, fine-tuned",), 0.7


def tables(results, quick):
    scored = _scored(results)
    parts = dict(list(scored.groupby("table")))
    final = parts["runs"]
    if "peers" in parts:
        # A peer is credited with its best checkpoint, which costs it no steps.
        checkpoints = parts["peers"][parts["peers"].steps <= PEERS_BUDGET]
        best = checkpoints.groupby(["target", "arm"]).points.idxmax()
        final = pd.concat([final, scored.loc[best]])
    found = {"targets": targets(final, parts["references"]), "arms": arms(final)}
    found["errors"] = errors(parts["errors"])
    if "curves" in parts:
        found["steps"] = steps(scored)
    found |= {name: rankings(parts[name]) for name in ("rankings", "nearest") if name in parts}
    return found


def _scored(results):
    """A score of 1 is the best long training by any method, or a short one's mean if higher."""
    long = results[results.table.isin(["references", "peers"])].set_index("target")["return"]
    short = results[results.table == "runs"].groupby(["target", "arm"])["return"].mean()
    trained = pd.concat([long, short.droplevel("arm")]).groupby(level=0).max()
    random = results[results.table == "references"].set_index("target").random
    top, bottom = results.target.map(trained), results.target.map(random)
    return results.assign(points=(results["return"] - bottom) / (top - bottom), top=top)


def _mean_and_worst(values):
    worst = f" ({values.min():.2f})" * (len(values) > 1)
    return f"{values.mean():.2f}{worst}" if len(values) else "-"


def _lead(differences):
    """The mean, with a 95% Student's t interval."""
    if len(values := differences.dropna()) < 2:
        return "-"
    half = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return f"{values.mean():+.2f} [{values.mean() - half:+.2f}, {values.mean() + half:+.2f}]"


def targets(final, references):
    main = [label for label, arm in ARMS.items() if not arm.against]
    shown = [arm for arm in (*main, *_PEERS) if (final.arm == arm).any()]
    ends = references.set_index("target")
    unchanged = (ends.unchanged - ends.random) / (ends.top - ends.random)
    return pd.DataFrame(
        {"target": name, "return at 1": f"{ends.top[name]:,.4g}"}
        | {"the source's policy": f"{unchanged[name]:.2f}"}
        | {arm: _mean_and_worst(own.points[own.arm == arm]) for arm in shown}
        for name in REPORTED
        if len(own := final[final.target == name])
    )


def arms(final):
    """A peer has one seed, so it is paired by target. A control is paired by target and seed."""

    def cells(label, own):
        keys = ["target"] if label in _PEERS else ["target", "seed"]
        against = "known, 2,000" if label in _PEERS else ARMS[label].against
        theirs = final[final.arm == against].groupby(keys).points.mean()
        lead = _lead(theirs - own.groupby(keys).points.mean())
        said = own.said_no_source_helped.dropna()
        return {
            "method": label,
            "runs": str(len(own)),
            "mean (worst)": _mean_and_worst(own.points),
            "trails": f"{against}, by {lead}" if against else "",
            "said that no source helped": f"{sum(said):.0f} of {len(said)}" if len(said) else "",
            "processor seconds": "" if label in _PEERS else f"{own.seconds.median():.0f}",
        }

    every = (*ARMS, *_PEERS)
    return pd.DataFrame(cells(arm, own) for arm in every if len(own := final[final.arm == arm]))


def errors(rows):
    means = rows.pivot_table("error", "target", "arm", sort=False)
    return means.map("{:.3f}".format).reset_index()


def steps(scored):
    def first(curve):
        passed = curve.steps[curve.points >= _THRESHOLD]
        return f"{passed.min():,.0f}" if len(passed) else f"over {curve.steps.max():,.0f}"

    def cells(name, own):
        peer = scored[(scored.target == name) & (scored.arm == "CrossQ")]
        ours = "; ".join(first(curve) for _, curve in own.groupby("seed"))
        return {
            "target": name,
            "distrl, each seed": ours,
            "CrossQ": first(peer) if len(peer) else "-",
        }

    return pd.DataFrame(cells(*each) for each in scored[scored.table == "curves"].groupby("target"))


def rankings(rows):
    """Each way of picking, by its pick's share of the best source's gain over random actions."""
    without = rows.score - rows.distance - rows.misfit
    picks = {
        "the score": rows.score,
        "the score without DRBDist": without,
        "DRBDist alone": rows.distance,
    }
    cases = [rows.target, rows.seed]
    gains = rows["return"] - rows.random
    shares = gains / gains.groupby(cases).transform("max")

    def worth(distances):
        firsts = distances.dropna().groupby(cases).idxmin()
        return pd.Series(shares[firsts].to_numpy(), firsts.index)

    def own(distances):
        picked = rows.loc[distances.dropna().groupby(cases).idxmin()]
        named = rows.target.isin(rows.source).all()
        return f"{(picked.source == picked.target).sum()} of {len(picked)}" if named else "-"

    def order(distances):
        """Spearman's correlation of nearness with the real return, in each ranking."""
        pairs = pd.DataFrame({"near": -distances, "real": rows["return"]})
        return pairs.groupby(cases).corr("spearman").near.xs("real", level=-1)

    first = rows.loc[rows.score.dropna().groupby(cases).idxmin()]
    covered = first["return"].between(first.predicted_low, first.predicted_high)
    return pd.DataFrame(
        {
            "the pick of": name,
            "rankings": str(len(found := worth(distances))),
            "share of the best: mean (worst)": _mean_and_worst(found),
            "the target's own version": own(distances),
            "rank correlation": _mean_and_worst(order(distances).dropna()),
            "its interval holds its return": "" if index else f"{np.sum(covered)} of {len(first)}",
        }
        for index, (name, distances) in enumerate(picks.items())
    )
