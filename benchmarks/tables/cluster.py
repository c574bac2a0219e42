"""The tables of docs/cluster.md, and the demo's in docs/speed.md."""

import pandas as pd

_WORK = {
    "add": ("`add` of a simulator that waits 5 ms a step", "samplers", 5),
    "transfer": ("`transfer` to a drone, 3,000 steps", "workers", 1.6),
}


def tables(results, quick):
    parts = dict(list(results.groupby("table")))
    gains = [gain(parts[name], *words) for name, words in _WORK.items() if name in parts]
    return {"cluster-gains": pd.DataFrame(gains), "demo": demo(parts["demo"])}


def gain(rows, work, actors, goal):
    one, many = rows.sort_values("actors").to_dict("records")
    return {
        "work": work,
        "one": f"{one['seconds']:.0f} s",
        "several": f"{many['seconds']:.0f} s with {many['actors']:.0f} {actors}",
        "ratio": f"{one['seconds'] / many['seconds']:.2f}",
        "goal": str(goal),
        "the same result": "yes" if one["result"] == many["result"] else "no",
    }


def demo(rows):
    ours, control = rows["return"], rows.no_transfer_return
    cells = {
        "transfer helped": f"{(rows.effect == 'helped').sum()} of {len(rows)} seeds",
        "return: mean (worst)": f"{ours.mean():.0f} ({ours.min():.0f})",
        "without transfer: mean (best)": f"{control.mean():.0f} ({control.max():.0f})",
        "seconds on Ray": f"{rows.seconds.iloc[0]:.0f}",
    }
    return pd.DataFrame([cells])
