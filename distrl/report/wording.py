"""Words that the terminal and the pages share."""

import math
from collections.abc import Collection, Iterable
from typing import Any

SCORE_PARTS = {
    "distance": "distance",
    "misfit": "prediction error",
    "goal_gap": "goal",
    "size_gap": "size",
    "rehearsal_gap": "policy",
}
BOUNDS = {"loss_bound": "bound on loss", "true_loss": "true loss"}
METRICS = {
    "jumpstart": "Jumpstart: return of the first policy",
    "asymptotic_performance": "Asymptotic performance: final return",
    "total_reward": "Total reward: mean gain over random",
    "transfer_ratio": "Transfer ratio of total rewards",
    "time_to_threshold": "Time to threshold, in target steps",
}
READING_METRICS = (
    "The threshold is the task's own, or else 90% of the better run's gain over random actions. A "
    "dash marks one that was never reached, or a ratio to a run that gained nothing."
)
_READING_SCORES = (
    "The predicted return is that of the source's policy before any learning, with an 80% "
    "interval. A lower score is better. It adds the error of the source's dynamics model on the "
    "probe (distance), the error that is left once that model is adapted to the target (prediction "
    "error), the differences in the goal and in the number of sensors (size), and how far the "
    "policy trails the best one in the target's model (policy). 'First' is how often the source "
    "leads when the probe is resampled. A close source explains the target and shares its goal."
)
_READING_SUCCESS = (
    " 'Success' is the share of that policy's episodes that are forecast to reach the goal."
)
_READING_BOUNDS = (
    "Lower is better. The score is how far the worst-matched target state is from its nearest "
    "source state. The loss is the most discounted value that the carried policy gives up in any "
    "state; the true loss needs the target's own transition table."
)


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def evidence(summary: dict[str, Any]) -> str:
    """The episodes that a run's mean return rests on."""
    count, basis = summary["episodes"], summary["return_basis"]
    episodes = "episode" if count == 1 else "episodes"
    if basis == "fresh episodes":
        return f"{count} fresh {episodes}"
    return f"{count} {episodes} by which it was chosen; `distrl evaluate` plays fresh ones"


def expectation(summary: dict[str, Any]) -> list[str]:
    """A few episodes may all have had easy starts, so their mean is not shown alone."""
    if summary["return_basis"] != "race episodes" or summary.get("predicted_return") is None:
        return []
    return [
        f"The run's own estimate is {number(summary['predicted_return'])}. It also weighs "
        "forecasts from other starts, and may be far out too."
    ]


def standing(solved: bool | None) -> str:
    return "not known to beat random" if solved is None else "" if solved else "did not beat random"


def ranking_cells(rows: list[dict[Any, Any]]) -> tuple[list[str], list[list[str]], str]:
    """A ranking's headers, its rows as text, and a line on how to read it."""
    bounded = any("loss_bound" in row for row in rows)
    columns = {"score": "score"} | (BOUNDS if bounded else SCORE_PARTS | {"chance_first": "first"})

    def cell(row: dict[Any, Any], column: str) -> str:
        if (text := number(row[column])) == "-" or bounded:
            return text
        return format(row[column], ".0%" if column == "chance_first" else ".2f")

    def remark(row: dict[Any, Any]) -> str:
        fit = "not comparable" if not row["comparable"] else "close" if row["close"] else ""
        member = f"as {row['member']}" if row.get("member") else ""
        return ", ".join(filter(None, [fit, standing(row["solved"]), member]))

    def prediction(row: dict[Any, Any]) -> str:
        low, usual, high = (
            _rounded(row.get(f"predicted_{end}")) for end in ("low", "return", "high")
        )
        return usual if usual == "-" else f"{usual} ({low} to {high})"

    rated = any_success_rate(rows)
    cells = [
        [
            row["source"],
            *[prediction(row)] * (not bounded),
            *[success(row)] * rated,
            *(cell(row, c) for c in columns),
            remark(row),
        ]
        for row in rows
    ]
    forecasts = ["predicted return"] * (not bounded) + ["success"] * rated
    reading = _READING_BOUNDS if bounded else _READING_SCORES + _READING_SUCCESS * rated
    return ["source", *forecasts, *columns.values(), ""], cells, reading


def success(row: dict[Any, Any]) -> str:
    rate = row.get("success_rate")
    return "-" if rate is None or math.isnan(rate) else f"{rate:.0%}"


def any_success_rate(rows: Iterable[dict[Any, Any]]) -> bool:
    return any(success(row) != "-" for row in rows)


def _rounded(value: float | None) -> str:
    return number(None if value is None else float(f"{value:.2g}"))


def extra_access(summary: dict[str, Any]) -> list[str]:
    """What a run had beyond the steps that it counted."""
    recorded = f"{summary['data_steps']:,} recorded steps"
    sentences = {
        "data_steps": f"It {'also used' if summary['budget'] else 'learned from'} {recorded}.",
        "simulator_calls": f"Its learner took {summary['simulator_calls']:,} simulator steps.",
        "source_steps": f"It took {summary.get('source_steps', 0):,} steps in sources' simulators.",
        "read_table": "Its measure read the target's transition table.",
    }
    return [sentence for key, sentence in sentences.items() if summary.get(key)]


def share(value: float) -> str:
    return f"{100 * value:.3g}%"


def plant_facts(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Headings and sentences on what a run did to the plant. A format 1 run recorded none."""
    facts, baseline = [], summary.get("baseline")
    if "failures" in summary and summary["budget"]:
        own = f", {summary['winner_failures']:,} of them the chosen policy's" * bool(
            summary["failures"]
        )
        facts.append(("Failures", f"{summary['failures']:,} during the run{own}"))
    if (rate := summary.get("success_rate")) is not None:
        facts.append(("Success rate", f"{share(rate)} of the chosen policy's episodes"))
    if (moved := summary.get("action_movement")) is not None:
        text = f"{share(moved)} of the range in a step"
        if baseline and baseline["action_movement"] is not None:
            text += f"; the baseline's is {share(baseline['action_movement'])}"
        facts.append(("Action movement", text))
    if length := summary.get("memory"):
        facts.append(("Memory", f"{length} {'step' if length == 1 else 'steps'}"))
    if baseline and baseline["episodes"]:
        mean, episodes = number(baseline["mean_return"]), counted(baseline["episodes"], "episode")
        facts.append(("The baseline's return", f"{mean} over {episodes}"))
    if baseline and (gain := baseline["gain"]):
        text = f"{number(gain['mean'])} (95%: {number(gain['low'])} to {number(gain['high'])})"
        if gain["contestant"] != summary["chosen"]:
            text += f", for its best rival, the {gain['contestant']}"
        text += ". This is the run's estimate from equal starts, which also rests on its model"
        facts.append(("Gain over the baseline", text))
    return facts


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def estimate(figures: dict[str, Any], mean: str = "mean") -> str:
    if figures["low"] is None:
        return f"{number(figures[mean])} (one episode gives no interval)"
    low, high = number(figures["low"]), number(figures["high"])
    return f"{number(figures[mean])} (95% interval {low} to {high})"


def in_unit(value: float | None, unit: str | None) -> str:
    if value is None or not unit:
        return number(value)
    return f"{number(value)}{' ' * (unit != '%')}{unit}"


def outcome_cells(controllers: Collection[dict[str, Any]]) -> list[list[str]]:
    rows = [
        ["episodes", *(f"{each['episodes']:,}" for each in controllers)],
        ["mean return", *(number(each["mean_return"]) for each in controllers)],
        ["worst return", *(number(min(each["returns"])) for each in controllers)],
        ["failures", *(f"{each['failures']:,}" for each in controllers)],
    ]
    return rows + [["success rate", *map(success, controllers)]] * any_success_rate(controllers)


def tracking_cells(controllers: Iterable[dict[str, Any]]) -> dict[str, list[list[str]]]:
    """For each tracked sensor, rows that have a heading and a cell for each controller."""

    def column(row: dict[str, Any]) -> dict[str, str]:
        overshoot = settling = "no step to measure"
        if count := row["responses"]:
            overshoot = f"{row['overshoot']:.1f}% (worst {row['worst_overshoot']:.1f}%)"
            usual, worst = (
                "not settled" if row[key] is None else in_unit(row[key], row["time_unit"])
                for key in ("settling_time", "worst_settling_time")
            )
            settling = usual if row["settling_time"] is None else f"{usual} (worst {worst})"
        return {
            "overshoot": overshoot,
            "median settling time": settling,
            "responses that settled": f"{count - row['unsettled']:,} of {count:,}",
            "steady error": in_unit(row["steady_error"], row["unit"]),
            "mean error": in_unit(row["mean_error"], row["unit"]),
        }

    found = {}
    for rows in zip(*(each["tracking"] for each in controllers), strict=True):
        sensor, columns = rows[0]["sensor"], list(map(column, rows))
        found[sensor] = [[key, *(c[key] for c in columns)] for key in columns[0]]
    return found


def control_cells(names: list[str], controllers: Collection[dict[str, Any]]) -> list[list[str]]:
    figures = {"saturation": "time in saturation", "movement": "movement in a step"}
    rows = {
        f"{name}: {heading}": [each[key][index] for each in controllers]
        for index, name in enumerate(names)
        for key, heading in figures.items()
    }
    return [[heading, *map(share, row)] for heading, row in rows.items() if None not in row]


def calibration_verdict(result: dict[str, Any]) -> str:
    steps = f"the {result['target_steps'] + result['data_steps']:,} steps of {result['target']}"
    if not result["explained"]:
        return f"No member of {result['family']} explains {steps}."
    known = sum(parameter["identified"] for parameter in result["parameters"])
    return (
        f"A member of {result['family']} explains {steps}. They identify {known} of its "
        f"{len(result['parameters'])} parameters."
    )


def parameter_cells(parameters: list[dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
    cells = [
        [
            row["name"],
            number(row["value"]),
            f"{number(row['low'])} to {number(row['high'])}",
            "" if row["identified"] else "not identified",
        ]
        for row in parameters
    ]
    return ["parameter", "value", "95% interval", ""], cells


def printable(text: str) -> str:
    """With control characters spelled out, so that a user's text cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
