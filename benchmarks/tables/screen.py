"""The screen's table in docs/speed.md."""

import pandas as pd


def tables(results, quick):
    gain = (results.exhaustive - results.random).abs()
    within = results.screened >= results.exhaustive - 0.05 * gain
    row = {
        "targets": len(results),
        "the same pick": (results.screened_pick == results.exhaustive_pick).sum(),
        "within 5% of the exhaustive pick's gain over random, or better": within.sum(),
        "misses": ", ".join(results.target[~within]) or "none",
    }
    return {"screen": pd.DataFrame([row])}
