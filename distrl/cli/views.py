"""Results as text for people. Users' names are never read as markup."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from distrl.report import wording
from distrl.report.wording import number, printable

Row = dict[Any, Any]

_NEAREST = 3


def _console() -> Console:
    # In a pipe a row stays on one line, where grep can find it.
    width = None if sys.stdout.isatty() else 1000
    return Console(markup=False, highlight=False, emoji=False, width=width)


def say(*lines: str) -> None:
    for line in lines:
        _console().print(printable(line), soft_wrap=True)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = (
        Column(header, justify="right" if index and header else "left", overflow="fold")
        for index, header in enumerate(headers)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(printable, row))
    _console().print(table)


def _returns(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """The headers and each row's cells for its return, and its success rate if any has one."""
    rated = wording.any_success_rate(rows)
    cells = [[number(row["mean_return"]), *[wording.success(row)] * rated] for row in rows]
    return ["return", *["success"] * rated], cells


def _all_steps(row: Row) -> int:
    """Those that were learned from, sampled members, or measured, if they were recorded."""
    measuring = row["evaluation_steps"]
    measuring = measuring if measuring and math.isfinite(measuring) else 0
    return int(row["source_steps"] + row["family_steps"] + measuring)


def entries(rows: Sequence[Row]) -> None:
    headers, returns = _returns(rows)
    cells = [
        (
            row["name"],
            str(row["observation_dim"]),
            f"{row['actions']} choices" if row["policy_kind"] == "menu" else row["policy_kind"],
            *own,
            number(row["random_return"]),
            f"{_all_steps(row):,}",
            number(row["seconds"]),
            (row["added"] or "-")[:10],
            ", ".join(row["tags"]),
            wording.standing(row["solved"]),
        )
        for row, own in zip(rows, returns, strict=True)
    ]
    figures = ["sensors", "actions", *headers, "random", "steps", "seconds"]
    _table(["source", *figures, "added", "tags", ""], cells)
    for row in rows:
        if row["note"]:
            say(f"{row['name']}: {row['note']}")
        if parents := ", ".join(parent["name"] for parent in row["parents"]):
            say(f"{row['name']} was learned from {parents}.")
        if row["members"]:
            over = f" that differ in {', '.join(row['vary'])}" if row["vary"] else ""
            say(f"{row['name']} is a family of {row['members']:,} members{over}.")
        if (lost := number(row["return_lost"])) != "-":
            say(
                f"{row['name']}: the policy that you brought returns "
                f"{number(row['policy_return'])}. Return lost in distilling it: {lost}."
            )


def added(rows: Sequence[Row]) -> None:
    entries(rows)
    for row in rows:
        if files := ", ".join(row["stored_files"]):
            say(f"{row['name']} keeps a copy of {files}.")


def sensor_map(rows: Sequence[Row]) -> None:
    terms = defaultdict[str, list[str]](list)
    for row in rows:
        terms[row["source_sensor"]].append(f"{row['weight']:+.2f} {row['target_sensor']}")
    _table(["the source's", "the plant's"], ((name, " ".join(own)) for name, own in terms.items()))


def details(row: Row) -> None:
    say(*(f"{key}: {value}" for key, value in row.items()))


def ranking(rows: list[Row], warnings: Sequence[str]) -> None:
    headers, cells, reading = wording.ranking_cells(rows)
    _table(headers, cells)
    say(reading, *(f"Note: {warning}" for warning in warnings))


def probe(row: Row) -> None:
    if row["target_steps"]:
        say(f"The probe took {row['target_steps']:,} target steps. Failures: {row['failures']:,}.")


def pairwise(rows: Sequence[Row]) -> None:
    nearest: dict[str, list[str]] = {row["target"]: [] for row in rows}
    for row in rows:
        if row["source"] != row["target"] and row["comparable"]:
            nearest[row["target"]].append(f"{row['source']} {row['score']:.2f}")
    cells = [(target, ", ".join(names[:_NEAREST])) for target, names in nearest.items()]
    _table(["target", "nearest other sources, and their scores"], cells)
    say("Lower is nearer. --json and --out give every pair.")


def calibration(result: Row) -> None:
    say(wording.calibration_verdict(result))
    _table(*wording.parameter_cells(result["parameters"]))
    if result["failures"]:
        say(f"Failures: {result['failures']:,} during the probe")
    error = f"{number(result['misfit'])} of a step's usual change, for the worst sensor"
    say(f"Systematic error: {error}", *(f"Note: {note}" for note in result["warnings"]))


def run_table(rows: Sequence[Row]) -> None:
    if not rows:
        return say("No runs were found.")
    headers, returns = _returns(rows)
    cells = [
        (
            row["path"],
            row["target"] or "-",
            _count(row["target_steps"]),
            *own,
            _count(row["failures"]),
            ", ".join(source["name"] for source in row["sources"]) or "-",
            f"{datetime.fromisoformat(row['date']).astimezone():%F %R}" if row["date"] else "-",
            "damaged" if row["error"] else "" if row["finished"] else "unfinished",
        )
        for row, own in zip(rows, returns, strict=True)
    ]
    _table(["run", "target", "steps", *headers, "failures", "sources", "date", ""], cells)


def _count(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"


def runs(summaries: Sequence[Row]) -> None:
    for summary in summaries:
        _run(summary)


def _run(summary: Row) -> None:
    spent = f"{summary['target_steps']:,} of {summary['budget']:,} target steps"
    say(
        "",
        f"{summary['target']}, seed {summary['seed']}: {spent if summary['budget'] else 'a log'}",
        summary["verdict"],
        *wording.extra_access(summary),
        f"Chosen: {summary['chosen']}",
        *(f"The run trained on: {name}" for name in summary.get("devices", ())),
    )
    if summary["mean_return"] is not None:
        say(f"Mean return: {number(summary['mean_return'])} over {wording.evidence(summary)}")
        say(*wording.expectation(summary))
    say(*(f"{heading}: {text}" for heading, text in wording.plant_facts(summary)))
    if bound := summary["loss_bound"]:
        say(
            f"The policy carried from {bound['source']} loses at most {number(bound['bound'])} of "
            f"discounted value; its true loss is {number(bound['true_loss'])}."
        )
    say(*(f"Note: {warning}" for warning in summary["warnings"]))
    if comparison := summary["comparison"]:
        cells = [
            (wording.METRICS[row["metric"]], number(row["transfer"]), number(row["no_transfer"]))
            for row in comparison["metrics"]
        ]
        if (rate := comparison.get("no_transfer_success_rate")) is not None:
            cells.append(("Success rate", wording.success(summary), f"{rate:.0%}"))
        _table(["at an equal budget", "transfer", "no transfer"], cells)
        say(
            wording.READING_METRICS,
            f"Effect of transfer on the final return, on this one seed: {comparison['effect']}. "
            f"Measuring it took {summary['measuring_steps']:,} more steps.",
        )
    say(f"Saved in {summary['path']}", f"Report: {summary['report']}")


def evaluation(result: Row) -> None:
    say(
        f"{result['target']}: mean return {number(result['mean_return'])}, standard deviation "
        f"{number(result['std_return'])}, over {result['episodes']} fresh episodes "
        f"({result['measuring_steps']:,} steps). Failures: {result['failures']:,}."
    )
    if result["success_rate"] is not None:
        say(f"Success rate: {wording.share(result['success_rate'])}")
    sides = {"policy": result}
    if baseline := result["baseline"]:
        sides["baseline"] = baseline
        say(
            f"The baseline, on the same seeds: mean return {number(baseline['mean_return'])}. "
            f"Failures: {baseline['failures']:,}.",
            f"Gain over the baseline: {wording.estimate(result['gain'])}",
        )
    rows = [
        [f"{sensor}: {heading}", *cells]
        for sensor, own in wording.tracking_cells(sides.values()).items()
        for heading, *cells in own
    ]
    _table(["", *sides], rows + wording.control_cells(result["control_names"], sides.values()))
    if result["stored"] and not result["on_target"]:
        say("This differs from the run's own target, so the report lists it apart.")
    if result["report"]:
        say(f"Report: {result['report']}")
