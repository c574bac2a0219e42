"""The tables of docs/speed.md."""


def tables(results, quick):
    speed, basics = (results[results.table == name] for name in ("speed", "basics"))
    return {
        "speed": speed.assign(ratio=speed.ratio.map("{:.2f}".format))[
            ["work", "goal", "ratio", "detail"]
        ],
        "basics": basics[["work", "goal", "detail"]].rename(columns={"detail": "measured"}),
    }
